//! How watch events and responses change the cache.

use super::collection::Change;
use super::store::Cache;
use crate::api::watch::WatchId;
use crate::data::object::Object;
use crate::data::resource::View;
use std::sync::Arc;

/// The changes of one step, and the events that its watch shows to `event` handlers.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) changes: Vec<Change>,
    pub(crate) events: Vec<(&'static str, Arc<Object>)>,
    /// Whether the step showed that etcd has been restored from a backup.
    pub(crate) is_restore: bool,
}
impl Cache {
    pub(crate) fn start_list(&mut self, id: WatchId) {
        if let Some(watch) = self.watches.get_mut(&id) {
            watch.lists += 1;
            // Answers to requests may have taken the cache further than the watch had come.
            let cached = self
                .collections
                .get(&watch.key.view)
                .into_iter()
                .flat_map(|all| all.in_namespace(&watch.key.namespace));
            watch.known_before_list = cached
                .filter_map(|object| object.revision())
                .fold(watch.position, u64::max);
        }
    }

    pub(crate) fn apply_page(
        &mut self,
        id: WatchId,
        objects: Vec<Object>,
        version: &str,
        outcome: &mut Outcome,
    ) {
        let Some(watch) = self.watches.get_mut(&id) else {
            return;
        };
        watch.list_revision = version.parse().unwrap_or(0);
        outcome.is_restore = watch.is_rewound();
        // A list is the truth about its own revision, whatever the cache has from before that.
        let overrules = if watch.is_rewound() {
            u64::MAX
        } else {
            watch.list_revision
        };
        objects
            .into_iter()
            .for_each(|object| self.show(id, object, overrules, outcome));
    }

    pub(crate) fn apply_event(&mut self, id: WatchId, object: Object, outcome: &mut Outcome) {
        let Some(watch) = self.watches.get_mut(&id) else {
            return;
        };
        watch.position = watch.position.max(object.revision().unwrap_or(0));
        self.show(id, object, 0, outcome);
    }

    /// It replaces any cached state up to the revision that it `overrules`.
    fn show(&mut self, id: WatchId, object: Object, overrules: u64, outcome: &mut Outcome) {
        let view = self.watches[&id].key.view.clone();
        let is_same = |other: &Object| {
            other.uid == object.uid && other.resource_version() == object.resource_version()
        };
        let cached = self.get(&view, &object.key).cloned();
        let is_newer = match &cached {
            Some(cached) if object.is_newer_than(cached) => true,
            Some(cached) => {
                let is_undone = !is_same(cached)
                    && cached
                        .revision()
                        .is_some_and(|revision| revision <= overrules);
                outcome.is_restore |= is_undone;
                is_undone
            }
            None => {
                // What is listed at a revision that the watch has not passed is there, although it
                // was deleted before a restore.
                let is_current = self.collections.get(&view).is_some_and(|collection| {
                    collection
                        .covering(object.namespace())
                        .all(|other| self.watches[&other].position <= overrules)
                });
                is_current || !self.has_passed(&view, &object, Some(id))
            }
        };
        let object = cached
            .filter(|cached| is_same(cached))
            .unwrap_or_else(|| Arc::new(object));
        if let Some(collection) = self.collections.get_mut(&view).filter(|_| is_newer) {
            collection.put(object.clone(), &mut outcome.changes);
        }

        let Some(watch) = self.watches.get_mut(&id) else {
            return;
        };
        let mut before = watch
            .shown
            .insert(object.key.clone(), (object.clone(), watch.lists))
            .map(|(before, _)| before);
        outcome.events.extend(
            before
                .take_if(|before| before.uid != object.uid)
                .map(|replaced| ("deleted", replaced)),
        );
        match before {
            Some(before) if before.resource_version() == object.resource_version() => {}
            Some(_) => outcome.events.push(("modified", object)),
            None => outcome
                .events
                .push((if watch.synced { "added" } else { "listed" }, object)),
        }
    }

    /// Ends a list. A watch with a label selector cannot tell whether what the list lacks was
    /// deleted, so those objects are returned for a look at the API server.
    pub(crate) fn finish_list(&mut self, id: WatchId, outcome: &mut Outcome) -> Vec<Arc<Object>> {
        let Some(watch) = self.watches.get_mut(&id) else {
            return Vec::new();
        };
        let missing = watch
            .shown
            .values()
            .filter(|(_, list)| *list != watch.lists)
            .map(|(object, _)| object.clone());
        let missing: Vec<_> = missing.collect();
        let key = watch.key.clone();
        let rewound = watch.is_rewound();
        let revision = watch.list_revision;
        watch.synced = true;
        self.has_watch_changed = true;
        if key.labels.is_empty() {
            missing
                .iter()
                .for_each(|object| self.delete(id, object.clone(), outcome));
        }
        let (Some(watch), Some(collection)) = (
            self.watches.get_mut(&id),
            self.collections.get_mut(&key.view),
        ) else {
            return Vec::new();
        };
        watch.position = revision;
        if !key.labels.is_empty() {
            return missing;
        }
        // What came from a write or a closed watch, and was deleted before this watch could show
        // it.
        let gone = watch
            .not_shown(collection.range(&key.namespace, None))
            .filter(|object| rewound || object.revision().unwrap_or(0) <= revision);
        for object in gone.cloned().collect::<Vec<_>>() {
            outcome
                .changes
                .extend(collection.take(&object.key).map(Change::Deleted));
        }
        Vec::new()
    }

    pub(crate) fn delete(&mut self, id: WatchId, object: Arc<Object>, outcome: &mut Outcome) {
        let Some(watch) = self.watches.get_mut(&id) else {
            return;
        };
        watch.position = watch.position.max(object.revision().unwrap_or(0));
        watch.shown.remove(&object.key);
        let collection = self.collections.get_mut(&watch.key.view);
        let collection = collection.filter(|collection| {
            collection
                .get(&object.key)
                .is_some_and(|cached| cached.uid == object.uid)
        });
        if let Some(cached) = collection.and_then(|collection| collection.take(&object.key)) {
            outcome
                .changes
                .push(Change::Deleted(if object.is_newer_than(&cached) {
                    object.clone()
                } else {
                    cached
                }));
        }
        outcome.events.push(("deleted", object));
    }

    pub(crate) fn leave(&mut self, id: WatchId, object: &Arc<Object>, outcome: &mut Outcome) {
        let Some(watch) = self.watches.get_mut(&id) else {
            return;
        };
        watch.shown.remove(&object.key);
        let view = watch.key.view.clone();
        outcome.changes = self.overlay(&view, object);
        outcome
            .changes
            .extend(self.drop_if_unwatched(&view, &object.key));
    }

    /// Takes in an object from the response to a request, ahead of the watch.
    pub(crate) fn overlay(&mut self, view: &View, object: &Arc<Object>) -> Vec<Change> {
        self.put_ahead(
            view,
            object,
            self.complete(view, object.namespace()).is_some(),
        )
    }

    /// `may_add` if a watch is sure to show the object later, and so also its deletion.
    pub(crate) fn put_ahead(
        &mut self,
        view: &View,
        object: &Arc<Object>,
        may_add: bool,
    ) -> Vec<Change> {
        let is_newer = match self.get(view, &object.key) {
            // The write that removes the last finalizer changes the object and not its version.
            Some(cached) => {
                object.is_newer_than(cached)
                    || (object.deleting
                        && !cached.is_newer_than(object)
                        && cached.json() != object.json())
            }
            None => may_add && !self.has_passed(view, object, None),
        };
        let mut changes = Vec::new();
        if let Some(collection) = self.collections.get_mut(view).filter(|_| is_newer) {
            collection.put(object.clone(), &mut changes);
        }
        changes
    }

    /// Whether a watch has delivered everything up to this version, so that its absence means
    /// deleted.
    fn has_passed(&self, view: &View, object: &Object, except: Option<WatchId>) -> bool {
        let watches = self
            .collections
            .get(view)
            .into_iter()
            .flat_map(|collection| collection.covering(object.namespace()));
        let mut others = watches
            .filter(|id| Some(*id) != except)
            .map(|id| &self.watches[&id]);
        // A watch that fails may turn out to have its position from before a restore.
        others.any(|watch| {
            watch.is_current()
                && object
                    .revision()
                    .is_some_and(|revision| revision <= watch.position)
        })
    }
}
