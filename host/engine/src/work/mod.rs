//! The plain values that the state, passes and calls hand to each other.

pub(crate) mod child;
pub(crate) mod key;
pub(crate) mod outcome;
pub(crate) mod rate_limits;
pub(crate) mod rollout;
pub(crate) mod stop;
pub(crate) mod store;

pub(crate) mod deletion_guard;

pub(crate) mod call_input;
pub(crate) mod origin;
pub(crate) mod output;
pub(crate) mod route;
pub(crate) mod version;

pub(crate) mod patch;

pub(crate) mod progress;

pub(crate) mod quiet;

pub(crate) mod inbox;

pub(crate) mod job;
