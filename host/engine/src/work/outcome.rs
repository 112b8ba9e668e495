//! How the calls of one pass went, by which a rollout judges the version that made them.

use crate::declare::handler::Cause;

#[derive(Default)]
pub(crate) struct Outcome {
    /// Indexes and predicates do not count.
    pub(crate) has_called: bool,
    pub(crate) has_trapped: bool,
    /// Whether it left a call for later, as in an outage.
    pub(crate) was_held_back: bool,
    /// Whether it made every call that was due.
    pub(crate) is_complete: bool,
    pub(crate) failure: Option<FailedCall>,
}

#[derive(Clone)]
pub(crate) struct FailedCall {
    pub(crate) cause: Cause,
    /// Whether it has failed before, or gets no retry.
    pub(crate) persists: bool,
    /// Fit for an Event.
    pub(crate) error: String,
}
