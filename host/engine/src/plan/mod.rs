//! What a pass decides: which handlers are due, what an outcome does to the record, and what is to
//! be written.
//!
//! These are functions over values. None of them waits, takes a lock or reads the clock. `pass`
//! makes the calls and sends the requests.

pub(crate) mod child_patch;
mod draft;
mod matches;
pub(crate) mod reporter;
pub(crate) mod task;

pub(crate) mod pass_plan;

pub(crate) mod kopf;

pub(crate) mod begun;
pub(crate) mod bookkeeping;
pub(crate) mod conditions;
pub(crate) mod failover;
mod failure;
pub(crate) mod guard;
pub(crate) mod inputs;
pub(crate) mod leave;
pub(crate) mod managers;
pub(crate) mod restore;
pub(crate) mod subscriptions;
pub(crate) mod timers;

pub(crate) mod attempt;
pub(crate) mod close;
pub(crate) mod due;
pub(crate) mod entries;
pub(crate) mod writes;

pub(crate) mod messages;

#[cfg(test)]
mod tests;
