//! From a plugin's bytes and YAML to a checked version, without changing anything in the cluster.

pub(crate) mod context;
pub(crate) mod error;

pub(crate) mod account;
pub(crate) mod bundle;
pub(crate) mod settings;

pub(crate) mod last_good;

pub(crate) mod candidate;
