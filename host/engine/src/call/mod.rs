//! One call of a handler: what it can see, and what it can do.
//!
//! Everything that each language would need is here, so that the sandbox's bindings and the SDKs
//! only pass values along. Whatever a call asks for that makes no sense fails that call alone.

pub(crate) mod handle;

mod answers;
mod context;
mod deletions;
mod edits;
pub(crate) mod guest;
mod relations;
mod reporting;
mod subscriptions;

pub(crate) mod daemon;
pub(crate) mod requests;
pub(crate) mod values;

mod children;
mod kopf;
mod marks;
mod quiet;

mod raw;
pub(crate) mod resident;
