//! The changes that span several parts of the state.
//!
//! An input, such as a watch event, only notes what is out of date. `poll` then brings
//! subscriptions, watches and matches into line before it starts any pass of that plugin, so that a
//! pass never sees a half-made change.

pub(crate) mod daemons;
pub(crate) mod explain;
pub(crate) mod overview;
mod publish;
pub(crate) mod rollout;
mod tracking;
pub(crate) mod unmatched;

pub(crate) mod activate;
pub(crate) mod dispatch;
pub(crate) mod footprint;
pub(crate) mod observe;
mod rebind;
mod resync;

pub(crate) mod poll;
