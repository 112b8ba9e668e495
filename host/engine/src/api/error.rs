//! A request that has failed.

use std::sync::Arc;
use std::time::Duration;

/// Refusals that the API server sends as a 500: etcd's and gRPC's of a large object, and
/// server-side apply's of one that does not fit its schema. Only the words tell them from a failure
/// that will pass.
const REFUSALS_AS_500: [&str; 4] = [
    "request is too large",
    "larger than max",
    "failed to create typed",
    "failed to convert new object",
];

/// A request that failed, at the API server or before it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status; 0 if no answer came.
    pub code: u16,
    /// Such as `NotFound`.
    pub reason: String,
    /// For people.
    pub message: String,
    /// The wait that the server asked for.
    pub retry_after: Option<Duration>,
    /// Whether the API server named fields or policies at fault.
    pub has_causes: bool,
    /// Whether the API server is serving no request at all.
    pub is_outage: bool,
    /// The `Status` that the API server sent, as JSON.
    pub status: Option<Arc<str>>,
}

impl ApiError {
    /// An error with no wait.
    pub fn new(code: u16, reason: &str, message: impl Into<String>) -> Self {
        Self {
            code,
            reason: reason.into(),
            message: message.into(),
            retry_after: None,
            has_causes: false,
            is_outage: false,
            status: None,
        }
    }

    /// No usable answer came, so a write may or may not have happened.
    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(0, "Unreachable", message)
    }

    /// The plugin asked for something that makes no sense.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(403, "Forbidden", message)
    }

    /// For a deletion that the version's guard does not let through.
    pub(crate) fn held() -> Self {
        Self::new(
            423,
            "Held",
            "this version has reached maxDeletions, and is held until `kopje rollout promote`",
        )
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(409, "Conflict", message)
    }

    /// Whether the same request would be refused again.
    pub(crate) fn is_refusal(&self) -> bool {
        !self.is_transient() && self.reason != "Conflict"
    }

    /// A quota's refusal has no cause or reason of its own, so only its words tell.
    pub(crate) fn is_full_quota(&self) -> bool {
        self.code == 403 && self.message.contains("exceeded quota")
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 401 | 408 | 429 | 500..)
            && !REFUSALS_AS_500
                .iter()
                .any(|words| self.message.contains(words))
    }
}
