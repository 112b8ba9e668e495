//! What a plugin declares, and the checked form in which the engine uses it.

pub(crate) mod access;
pub(crate) mod declaration;
pub(crate) mod kopf;
pub(crate) mod quotas;

mod admission;
mod metrics;
pub(crate) mod retry;

pub(crate) mod schedule;

pub(crate) mod handler;

pub(crate) mod subscription;

mod needs;
pub(crate) mod tenancy;

pub(crate) mod policy;

pub(crate) mod manifest;

mod rbac;
pub(crate) mod rollout;
pub(crate) mod targets;
