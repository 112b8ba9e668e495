//! When a failed handler is tried again.

use super::declaration::HandlerSpec;
use crate::time::{Backoff, later};
use jiff::Timestamp;
use std::time::Duration;

const DEFAULT_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(300),
};
/// No delay is shorter, so that a handler cannot keep a worker busy by failing.
pub(crate) const SHORTEST_DELAY: Duration = Duration::from_millis(10);

/// How an error counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    /// Try again, after the given delay or else with backoff.
    Temporary(Option<Duration>),
    /// Wait for an edit or a new version of the plugin.
    Permanent,
    /// Report it, and count the change as handled.
    Ignored,
    /// Nothing is wrong, but the change needs another call after the delay.
    Postponed(Duration),
}

#[derive(Debug)]
pub(crate) struct RetryPolicy {
    /// For errors that do not say how they count.
    pub(crate) severity: Severity,
    backoff: Backoff,
    attempts: Option<u32>,
    timeout: Option<Duration>,
}

impl RetryPolicy {
    pub(crate) fn check(spec: &HandlerSpec) -> Result<Self, String> {
        let severity = match spec.errors.as_deref() {
            None | Some("temporary") => Severity::Temporary(None),
            Some("permanent") => Severity::Permanent,
            Some("ignored") => Severity::Ignored,
            Some(other) => {
                return Err(format!(
                    "errors are temporary, permanent or ignored, not {other:?}"
                ));
            }
        };
        let backoff = spec
            .backoff
            .map_or(DEFAULT_BACKOFF, |(first, longest)| Backoff {
                first,
                longest,
            });
        if backoff.first < SHORTEST_DELAY || backoff.longest < backoff.first {
            return Err(
                "its backoff must start at 10 ms or more, and end no lower than it starts".into(),
            );
        }
        if spec.attempts == Some(0) {
            return Err("its attempt limit must be at least 1".into());
        }
        Ok(Self {
            severity,
            backoff,
            attempts: spec.attempts,
            timeout: spec.timeout,
        })
    }

    /// When to try again after `attempts` failures, or why not to.
    pub(crate) fn next(&self, failed: &Failed, now: Timestamp) -> Result<Timestamp, &'static str> {
        let delay = failed
            .delay
            .unwrap_or_else(|| self.backoff.delay(failed.attempts, failed.jitter));
        let next = later(now, delay.max(SHORTEST_DELAY));
        if self.attempts.is_some_and(|limit| failed.attempts >= limit) {
            Err("its attempts are used up")
        } else if self
            .timeout
            .is_some_and(|timeout| next > later(failed.started, timeout))
        {
            Err("its timeout is over")
        } else {
            Ok(next)
        }
    }
}

/// The failures at one change so far.
pub(crate) struct Failed {
    pub(crate) attempts: u32,
    pub(crate) started: Timestamp,
    /// The delay that the handler asked for.
    pub(crate) delay: Option<Duration>,
    pub(crate) jitter: f64,
}
