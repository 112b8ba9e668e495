//! What the commands and the project tools share, and a host that is embedded has no use for.

pub(crate) mod admin_client;
pub(crate) mod cluster_query;
pub(crate) mod files;
pub(crate) mod known_resources;
pub(crate) mod log_queue;
pub(crate) mod object_argument;
pub(crate) mod process;
pub(crate) mod roles;
pub(crate) mod terminal;
pub(crate) mod verdict;

pub(crate) mod installation;
pub(crate) mod local;
pub(crate) mod log_format;
pub(crate) mod rollout_target;
