//! Declared children, and the children in other namespaces that Kubernetes will not collect.

use super::{Pass, READ_RETRY};
use crate::call::relations::Child;
use crate::data::catalog::{Resource, View};
use crate::data::digest::Digest;
use crate::data::json::{contains, merge};
use crate::data::object::{OWNER_UID_LABEL, Object};
use crate::declare::handler::Handler;

use crate::declare::subscription::SubscriptionId;
use crate::request::{self, ApiError, Request, Verb};
use crate::stored::footprint::Place;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// `PLUGIN SUBSCRIPTION`: who declared the child, and so who may delete it as surplus.
const DECLARED_BY: &str = "child.kopje.dev/declared-by";
/// A digest of the declaration, which shows a field that is no longer declared.
const DECLARATION: &str = "child.kopje.dev/declaration";
const DELETION_POLL: Duration = Duration::from_secs(1);

type Existing = (Arc<Resource>, Arc<Object>);

impl Pass<'_> {
    /// Returns once the record on the object names these places, and its finalizer is on.
    pub(super) async fn note_places(&mut self, places: Vec<Place>) -> Result<(), ApiError> {
        if self.is_ending() || self.ledger.is_frozen() {
            return Err(ApiError::bad_request(
                "an object that is being deleted, or has a newer record, cannot adopt outside its namespace",
            ));
        }
        let is_known = places.iter().all(|place| self.ledger.record.children.contains(place));
        self.ledger.record.children.extend(places);
        let is_noted = (is_known && !self.ledger.has_changes()) || self.commit().await;
        if is_noted && !self.is_ending() && !self.is_missing {
            Ok(())
        } else {
            Err(ApiError::unreachable("the owner's record could not be written first"))
        }
    }

    /// Applies the children that differ, and deletes those that are no longer declared. One child's
    /// failure does not hold up the others.
    pub(super) async fn keep_children(
        &mut self,
        id: &SubscriptionId,
        handler: &Handler,
        declared: Vec<Child>,
    ) -> Result<(), String> {
        if handler.owns.is_empty() {
            return Ok(());
        }
        let catalog = self.engine.catalog();
        let owned: Vec<Arc<Resource>> =
            handler.owns.iter().filter_map(|name| catalog.resolve_one(name).ok().flatten()).collect();
        let distant: Vec<Place> = declared.iter().filter_map(|child| child.distant.clone()).collect();
        if !distant.is_empty() {
            self.note_places(distant.clone()).await.map_err(|error| error.message)?;
        }
        let existing =
            self.existing_children(&owned).await.map_err(|error| format!("its children cannot be listed: {error}"))?;

        let mut failures = Vec::new();
        for (resource, object) in &existing {
            let is_declared = declared.iter().any(|child| child.key == object.key && child.resource.is(resource));
            if !is_declared && !object.deleting && self.is_declared_by(id, object) {
                let deleted = self.delete_child(resource, object).await;
                failures.extend(
                    deleted
                        .err()
                        .map(|error| format!("child {} cannot be deleted: {error}", object.reference(resource))),
                );
            }
        }
        for child in declared {
            let current =
                existing.iter().find(|(resource, object)| object.key == child.key && resource.is(&child.resource));
            let name = format!("{}/{}", child.resource.kind, child.key.name);
            let applied = self.apply_child(id, child, current.map(|(_, object)| object)).await;
            failures.extend(applied.err().map(|error| format!("child {name} cannot be applied: {error}")));
        }
        let used: BTreeSet<Place> =
            existing.iter().map(|(resource, object)| Place::new(resource, object.namespace())).chain(distant).collect();
        self.ledger.record.children.retain(|place| {
            used.contains(place) || !owned.iter().any(|resource| resource.to_string() == place.resource)
        });
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    /// From the cache, and from the API server for the places that the cache does not cover.
    async fn existing_children(&self, owned: &[Arc<Resource>]) -> Result<Vec<Existing>, ApiError> {
        let (uid, mut existing) = (&self.job.key.uid, Vec::new());
        for resource in owned {
            let view = self.job.version.view(resource.clone());
            let near = Place::new(resource, self.finish.object.namespace());
            let mut places: BTreeSet<&Place> =
                self.ledger.record.children.iter().filter(|place| place.resource == near.resource).collect();
            places.insert(&near);
            {
                let state = self.engine.state();
                places.retain(|place| state.cache.complete(&view, &place.namespace).is_none());
                let is_listed = |object: &Object| {
                    places.iter().any(|place| place.namespace.is_empty() || place.namespace == object.namespace())
                };
                let cached =
                    state.cache.collections.get(&view).into_iter().flat_map(|collection| collection.owned_by(uid));
                existing.extend(
                    cached.filter(|object| !is_listed(object)).map(|object| (resource.clone(), object.clone())),
                );
            }
            for place in places {
                existing.extend(
                    self.list_children(&view, place).await?.into_iter().map(|object| (resource.clone(), object)),
                );
            }
        }
        Ok(existing)
    }

    async fn list_children(&self, view: &View, place: &Place) -> Result<Vec<Arc<Object>>, ApiError> {
        let mut request = Request::new(Verb::List, view, &place.namespace, "");
        if self.ledger.record.children.contains(place) {
            request = request.with("labelSelector", format!("{OWNER_UID_LABEL}={}", self.job.key.uid));
        }
        let mut children = Vec::new();
        let listed = request::list(self.engine.outside(), &request, |object| {
            children.extend(object.is_owned_by(&self.job.key.uid).then(|| Arc::new(object)));
            Ok(())
        });
        listed.await.map(|()| children)
    }

    fn is_declared_by(&self, id: &SubscriptionId, child: &Object) -> bool {
        let value = child.to_value().unwrap_or_default();
        let Some((plugin, theirs)) =
            value["metadata"]["annotations"][DECLARED_BY].as_str().and_then(|text| text.split_once(' '))
        else {
            return false;
        };
        let theirs = SubscriptionId::from(theirs);
        *plugin == *self.job.version.name
            && self.job.version.handler(theirs.handler()).is_some_and(|h| theirs.with_handler(&h.id) == *id)
    }

    async fn apply_child(
        &mut self,
        id: &SubscriptionId,
        mut child: Child,
        current: Option<&Arc<Object>>,
    ) -> Result<(), ApiError> {
        let view = self.job.version.view(child.resource.clone());
        let digest = Digest::of_value(&self.job.key.uid, &child.body);
        let declared_by = format!("{} {id}", self.job.version.name);
        merge(&mut child.body, &json!({"metadata": {"annotations": {DECLARED_BY: declared_by, DECLARATION: digest}}}));
        match current {
            // Its deletion wakes the owner, which then makes it again.
            Some(current) if current.deleting => return Ok(()),
            Some(current) if current.to_value().is_ok_and(|actual| contains(&actual, &child.body)) => return Ok(()),
            Some(_) => {}
            None => self.check_vacant(&view, &child).await?,
        }
        let request = Request { body: Some(child.body.to_string()), ..Request::on(Verb::Apply, &view, &child.key) }
            .with("force", "true");

        match (self.send(request).await, current) {
            (Err(error), Some(current)) if error.code == 422 && is_about_immutability(&error) && child.replace => {
                self.delete_child(&child.resource, current).await
            }
            (Err(error), Some(_)) if error.code == 422 && is_about_immutability(&error) => Err(ApiError {
                message: format!(
                    "it differs in a field that cannot change; delete it, or declare it as replaceable: {error}"
                ),
                ..error
            }),
            (result, _) => result.map(drop),
        }
    }

    /// Applying would take over a stranger's object, and later delete it. A child of ours that has
    /// lost its owner reference is no stranger.
    async fn check_vacant(&self, view: &View, child: &Child) -> Result<(), ApiError> {
        let cached = self
            .engine
            .state()
            .cache
            .complete(view, &child.key.namespace)
            .map(|collection| collection.get(&child.key).cloned());
        let namesake = match cached {
            Some(namesake) => namesake,
            None => self.engine.read(view, &child.key).await?,
        };
        let annotation = |object: &Value| object["metadata"]["annotations"][DECLARATION].clone();
        let is_ours = |object: &Arc<Object>| {
            object.is_owned_by(&self.job.key.uid)
                || object.to_value().is_ok_and(|value| annotation(&value) == annotation(&child.body))
        };
        match namesake.filter(|object| !is_ours(object)) {
            Some(_) => Err(ApiError::conflict(
                "an object of that name exists, and is not this one's child; remove it, or choose another name",
            )),
            None => Ok(()),
        }
    }

    async fn delete_child(&mut self, resource: &Arc<Resource>, child: &Object) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": child.uid()}, "propagationPolicy": "Background"});
        let request = Request {
            body: Some(options.to_string()),
            ..Request::on(Verb::Delete, &self.job.version.view(resource.clone()), &child.key)
        };
        match self.send(request).await {
            Err(error) if !matches!(error.code, 404 | 409) => Err(error),
            _ => Ok(()),
        }
    }

    /// After the `delete` handlers, deletes the distant children and waits until they are gone.
    pub(super) async fn release_children(&mut self) {
        if self.ledger.record.entries.values().any(|entry| entry.finalizer) {
            return;
        }
        for place in self.ledger.record.children.clone() {
            match self.clear_place(&place).await {
                Ok(true) => drop(self.ledger.record.children.remove(&place)),
                Ok(false) => self.wake_after(DELETION_POLL),
                Err(error) => {
                    self.warn_once(&format!(
                        "deleting its children in {place} is blocked, and is being retried: {error}"
                    ));
                    self.wake_after(READ_RETRY);
                }
            }
        }
    }

    /// Returns whether the place was empty already.
    async fn clear_place(&mut self, place: &Place) -> Result<bool, ApiError> {
        let Some(resource) = self.engine.catalog().named(&place.resource) else { return Ok(true) };
        let children = self.list_children(&View::metadata(resource.clone()), place).await?;
        for child in children.iter().filter(|child| !child.deleting) {
            self.delete_child(&resource, child).await?;
        }
        Ok(children.is_empty())
    }
}

/// Replacing a child whose declaration is simply invalid would only lose it.
fn is_about_immutability(error: &ApiError) -> bool {
    ["immutable", "may not change", "updates to", "may not be changed", "cannot change"]
        .iter()
        .any(|words| error.message.contains(words))
}
