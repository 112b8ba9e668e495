//! A query: how `kopje status` and `kopje why` reach the hosts with nothing but a kubeconfig.
//!
//! The command creates the object, each replica adds its answer to the status, and the command
//! deletes it. So RBAC decides who may ask: a `PluginQuery` is about the plugins of its namespace,
//! and a `ClusterPluginQuery` about all.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Query {
    pub(crate) spec: Question,
    #[serde(skip_serializing)]
    pub(crate) status: Answers,
}

/// What `kopje status` or `kopje why` asks.
#[derive(Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Question {
    /// The object to explain. Without one, the question is about the plugins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) object: Option<Subject>,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Subject {
    /// As kubectl takes it.
    pub(crate) resource: String,
    /// Ignored for a cluster-scoped resource.
    pub(crate) namespace: String,
    /// The object's name.
    pub(crate) name: String,
}

/// What the hosts say.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Answers {
    /// By replica.
    #[serde(default)]
    pub(crate) answers: BTreeMap<String, Answer>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub(crate) struct Answer {
    /// The replicas of the same host, whose answers are also to come.
    pub(crate) replicas: BTreeSet<String>,
    /// What the command prints as JSON.
    pub(crate) json: String,
    /// Why there is none.
    pub(crate) error: String,
}
