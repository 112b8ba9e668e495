//! What a plugin declares, and the checked form in which the engine uses it.

pub(crate) mod declaration;
pub(crate) mod handler;
pub(crate) mod manifest;
pub(crate) mod policy;
pub(crate) mod retry;
pub(crate) mod schedule;
pub(crate) mod shares;
pub(crate) mod subscription;
