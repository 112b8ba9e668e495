//! A Kubernetes Event to be posted.

use crate::data::object::Reference;
use std::sync::Arc;

/// A Kubernetes Event, with its texts already within the API's limits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KubernetesEvent {
    /// The plugin that reports it.
    pub plugin: Arc<str>,
    /// The plugin's account, if it has one.
    pub account: Option<Arc<str>>,
    /// Whether the host reports it. It is then posted as the account only where the host itself
    /// may not.
    pub is_hosts: bool,
    /// The object it is about.
    pub regarding: Reference,
    /// Whether its type is Warning rather than Normal.
    pub warning: bool,
    /// Why, in UpperCamelCase.
    pub reason: String,
    /// The handler.
    pub action: String,
    /// For people.
    pub note: String,
    /// If it goes to the core API, as kopf's do.
    pub core: Option<CoreEvent>,
}

/// What a kopf operator chooses of an Event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CoreEvent {
    /// Its `type`, which may be any word.
    pub kind: String,
    /// Its `generateName`.
    pub name_prefix: String,
    /// What reports it.
    pub component: String,
    /// Which copy of that.
    pub instance: String,
}
