//! A route: one subscription on one resource, with its names resolved against discovery.

use super::key::TrackKey;
use crate::api::watch::WatchId;
use crate::data::namespaces::NamespaceSet;
use crate::data::object::{Object, Reference};
use crate::data::path::FieldReader;
use crate::data::resource::{Resource, View};
use crate::declare::subscription::Subscription;
use crate::stored::reserved::is_reserved;
use std::sync::Arc;

/// One subscription on one resource, with its names resolved.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) plugin: Arc<str>,
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) view: View,
    /// None for all.
    pub(crate) namespaces: Option<NamespaceSet>,
    pub(crate) owner: Option<Arc<Resource>>,
    pub(crate) watches: Vec<WatchId>,
}

impl Route {
    /// For a timer or daemon of the plugin itself.
    pub(crate) fn without_resource(plugin: &Arc<str>, subscription: &Arc<Subscription>) -> Self {
        Self {
            plugin: plugin.clone(),
            subscription: subscription.clone(),
            view: TrackKey::plugin().view,
            namespaces: None,
            owner: None,
            watches: Vec::new(),
        }
    }
    pub(crate) fn covers(&self, namespace: &str) -> bool {
        self.namespaces
            .as_ref()
            .is_none_or(|namespaces| namespaces.contains(namespace))
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        self.matches_with(object, &FieldReader::new(object.json()))
    }

    pub(crate) fn matches_with(&self, object: &Object, fields: &FieldReader<'_>) -> bool {
        self.passes_filters(object, fields) && !is_reserved(&self.view.resource, object.name())
    }

    /// A reserved name must not get an object past a policy. The API server itself spares the
    /// host's own.
    pub(crate) fn reviews(&self, object: &Object) -> bool {
        self.passes_filters(object, &FieldReader::new(object.json()))
    }

    fn passes_filters(&self, object: &Object, fields: &FieldReader<'_>) -> bool {
        self.covers(object.namespace())
            && (self.owner.is_none() || self.parent_of(object).is_some())
            && self.subscription.accepts(object, fields)
    }

    pub(crate) fn parent_of(&self, object: &Object) -> Option<Reference> {
        let resource = self.owner.as_ref()?;
        let parent = object
            .owners
            .iter()
            .find(|owner| owner.kind == resource.kind && owner.group() == resource.group)?;
        let namespace = if resource.namespaced {
            parent.namespace.clone()
        } else {
            String::new()
        };
        Some(Reference {
            namespace,
            ..parent.clone()
        })
    }

    /// Whether the two match the same objects in any namespace that both cover.
    pub(crate) fn has_filters_of(&self, other: &Self) -> bool {
        (&self.view, &self.owner, &self.subscription.spec)
            == (&other.view, &other.owner, &other.subscription.spec)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.subscription, &other.subscription)
            && (&self.view, &self.namespaces, &self.owner, &self.watches)
                == (&other.view, &other.namespaces, &other.owner, &other.watches)
    }
}
