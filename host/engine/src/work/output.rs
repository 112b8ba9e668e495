//! What a call has asked for. None of it takes effect before the call has ended.

use super::child::Child;
use crate::api::error::ApiError;
use crate::data::redactor::Redactor;
use crate::declare::declaration::SubscriptionSpec;
use crate::declare::retry::Severity;
use crate::stored::record::Steps;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Output {
    pub(crate) failure: Option<Failure>,
    /// The first thing it asked for that made no sense.
    pub(crate) mistake: Option<String>,
    pub(crate) edits: Edits,
    pub(crate) again: Option<Duration>,
    pub(crate) steps: Steps,
    pub(crate) rows: Vec<(String, String)>,
    /// Whether an `index` call leaves the object's rows as they are.
    pub(crate) keeps_rows: bool,
    /// A predicate's answer. In any other call, whether the handler's own filters let it run.
    pub(crate) accepted: bool,
    pub(crate) denial: Option<String>,
    pub(crate) denial_code: Option<u16>,
    pub(crate) warnings: Vec<String>,
    /// What a probe shows, as JSON.
    pub(crate) result: Option<Value>,
    /// None ends the subscription of that key.
    pub(crate) subscriptions: BTreeMap<String, Option<SubscriptionSpec>>,
    pub(crate) children: Vec<Child>,
    /// Whether it asked how a child stands, and whether it heard that one is refused.
    pub(crate) asked_for_child: bool,
    pub(crate) heard_of_refusal: bool,
    pub(crate) has_trapped: bool,
    /// Whether the deletion guard held a request of the call.
    pub(crate) was_held: bool,
    pub(crate) is_resident: bool,
    pub(crate) redactor: Redactor,
    pub(crate) wrote: bool,
    pub(crate) duration: Duration,
    pub(crate) was_stopped: bool,
    pub(crate) bytes: usize,
    pub(crate) lines: usize,
}

impl Output {
    /// As metrics and traces have it.
    pub(crate) fn result_name(&self) -> &'static str {
        match (&self.failure, &self.denial) {
            (Some(_), _) if self.has_trapped => "trap",
            (Some(_), _) if self.was_held => "ok",
            (Some(failure), _) if matches!(failure.severity, Severity::Postponed(_)) => "ok",
            (Some(_), _) => "error",
            (None, Some(_)) => "denied",
            (None, None) => "ok",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) severity: Severity,
    pub(crate) message: String,
    /// Whether a request of the call failed in an outage of the API server, or was held, so that
    /// the attempt does not count.
    pub(crate) is_outage: bool,
    /// Whether it is a child that failed, whose note has the words that may be shown.
    pub(crate) is_childs: bool,
}

impl Failure {
    /// Of a call whose deletion the guard has held.
    pub(crate) fn held() -> Self {
        Self {
            severity: Severity::Temporary(None),
            message: ApiError::held().message,
            is_outage: true,
            is_childs: false,
        }
    }
}

/// Changes to the call's own object.
#[derive(Default)]
pub(crate) struct Edits {
    pub(crate) patches: Vec<Value>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) observe_generation: bool,
    /// About the bytes that they take.
    pub(crate) weight: usize,
}

impl Edits {
    pub(crate) fn sets_ready(&self) -> bool {
        let lists = self
            .patches
            .iter()
            .filter_map(|patch| patch["status"]["conditions"].as_array());
        self.conditions.iter().any(|one| one.kind == "Ready")
            || lists.flatten().any(|one| one["type"] == "Ready")
    }
    pub(crate) fn is_empty(&self) -> bool {
        self.patches.is_empty() && self.conditions.is_empty() && !self.observe_generation
    }
}

/// A condition for `status.conditions`, less what the host fills in.
#[derive(Clone, Debug)]
pub struct Condition {
    /// Its `type`, such as `Ready`.
    pub kind: String,
    /// None for `Unknown`.
    pub status: Option<bool>,
    /// Why, in UpperCamelCase.
    pub reason: String,
    /// For people.
    pub message: String,
}
