//! A pass: all that one plugin has to do for one object now.
//!
//! It asks `plan` what is due, makes the calls in order, and commits once. Each handler sees the
//! patches of those before it. A pass never waits for a time: it says when it wants to run again,
//! and ends. `run` has the order of its steps.

mod context;

mod commit;
mod verify;

mod calls;
mod children;

mod attempt;

mod filters;
mod kopf;
mod leave;

mod triggers;

pub(crate) mod run;
