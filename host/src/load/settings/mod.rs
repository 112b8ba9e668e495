//! A plugin's YAML: its `shape`, and what that comes to on this host.

mod scalars;

mod references;
pub(crate) mod rollout;

mod resolver;
pub(crate) mod shape;

pub(crate) mod tenant;

pub(crate) mod resolve;
pub(crate) mod restrictions;
mod warnings;

#[cfg(test)]
mod tests;
