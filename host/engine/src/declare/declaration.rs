//! What a plugin's `register` said, as plain data. Nothing here has been checked yet.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::Duration;

/// Everything that `register` declared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    /// The plugin's name.
    pub name: String,
    /// The author's version, for logs.
    pub version: String,
    /// The handlers, in the order in which they run.
    pub handlers: Vec<HandlerSpec>,
    /// Subscriptions by key. One that names no handler only fills the cache.
    pub subscriptions: Vec<(String, SubscriptionSpec)>,
    /// Further rights: a resource, perhaps with `/subresource`, and its verbs.
    pub needs: Vec<(String, Vec<String>)>,
    /// Handlers whose entries are to be removed.
    pub retired: Vec<String>,
    /// Its own metrics.
    pub metrics: Vec<MetricSpec>,
    /// Whether it wants its instance kept.
    pub is_resident: bool,
    /// Whether a kept instance can run many calls at once.
    pub has_event_loop: bool,
}

/// One of a plugin's own metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MetricSpec {
    /// Without the prefix that the host adds.
    pub name: String,
    /// `counter`, `gauge` or `histogram`.
    pub kind: String,
    /// For people.
    pub help: String,
    /// The names of its labels.
    pub labels: Vec<String>,
    /// A histogram's upper bounds.
    pub buckets: Vec<f64>,
}

/// One handler.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HandlerSpec {
    /// Its stable id.
    pub id: String,
    /// The causes for which it runs.
    pub triggers: Vec<String>,
    /// The resources of its subscriptions that name none.
    pub resources: Vec<String>,
    /// The fields it watches instead of the essence.
    pub fields: Vec<String>,
    /// Tests that the state before an update must pass.
    pub old_tests: Vec<FieldTestSpec>,
    /// Tests that the state after an update must pass.
    pub new_tests: Vec<FieldTestSpec>,
    /// Whether `delete` does without a finalizer.
    pub optional: bool,
    /// Its earlier ids.
    pub formerly: Vec<String>,
    /// The indexes it looks things up in.
    pub reads: Vec<String>,
    /// The resources of its children.
    pub owns: Vec<String>,
    /// How a plain error counts: `temporary`, `permanent` or `ignored`.
    pub errors: Option<String>,
    /// The first and the longest delay between attempts.
    pub backoff: Option<(Duration, Duration)>,
    /// The most attempts at one change.
    pub attempts: Option<u32>,
    /// How long one change is retried.
    pub timeout: Option<Duration>,
    /// The time between a timer's runs.
    pub interval: Option<Duration>,
    /// Whether the interval counts from the start of a run.
    pub sharp: bool,
    /// How long the object must be unchanged before a timer runs.
    pub idle: Option<Duration>,
    /// The wait before a timer's or daemon's first run.
    pub initial_delay: Option<Duration>,
    /// A timer's cron pattern.
    pub cron: Option<String>,
    /// How long a daemon may take to stop.
    pub grace: Option<Duration>,
    /// The operations that an admission handler reviews.
    pub operations: Vec<String>,
    /// The subresource whose requests it reviews.
    pub subresource: Option<String>,
    /// Whether a request is admitted when it cannot be reviewed.
    pub fails_open: bool,
    /// Whether it lets other calls run on the event loop while it waits.
    pub is_async: bool,
    /// If it follows kopf's rules, its id in kopf.
    pub kopf_id: Option<String>,
}

/// One subscription. Run-time ones are saved in records in this form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionSpec {
    /// The id of the handler.
    pub handler: String,
    /// Resource names; the handler's if empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// Namespaces or patterns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Label selectors on namespaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespace_labels: Vec<Value>,
    /// Object names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Label selectors on objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Value>,
    /// Tests on fields and annotations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldTestSpec>,
    /// CEL filters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cel: Vec<String>,
    /// The resource of a required owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owned_by: Option<String>,
    /// Whether the handler's predicate has the last word.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub predicate: bool,
    /// JSON that the handler's calls can read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Value>,
    /// Whether to filter the cluster-wide stream instead of opening one for each namespace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cluster_watch: bool,
    /// Whether the API server applies the label selectors.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub server_side: bool,
    /// Whether objects are cut down to their metadata.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub metadata_only: bool,
    /// Keys that a later host wrote.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, Value>,
}

/// A test on one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldTestSpec {
    /// The path of the field.
    pub path: String,
    /// The values to compare with; null stands for an absent field.
    pub values: Vec<Value>,
    /// Whether the field must be none of the values, rather than one of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub negated: bool,
    /// Keys that a later host wrote.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, Value>,
}
