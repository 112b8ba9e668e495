//! The parts of the state that each plugin has for itself. They last across a swap.

mod begun;
pub(crate) mod bound;
mod places;
pub(crate) mod readers;
pub(crate) mod resyncs;
pub(crate) mod tracked;
pub(crate) mod trials;
mod unread;

pub(crate) mod canary;
pub(crate) mod objects;
mod subscriptions;
pub(crate) mod unattributed;

pub(crate) mod indexes;
pub(crate) mod sources;

pub(crate) mod drains;

pub(crate) mod state;

pub(crate) mod states;
