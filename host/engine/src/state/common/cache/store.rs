//! The cached objects by view, and the opening and closing of their watches.

use super::collection::{Change, Collection, OBJECT_OVERHEAD};
use super::watch::Watch;
use crate::api::error::ApiError;
use crate::api::watch::{WatchId, WatchKey};
use crate::data::object::{Object, ObjectKey};
use crate::data::resource::View;
use crate::ports::io::{Io, discard};
use crate::state::common::matcher::Matcher;
use crate::work::job::Work;
use crate::work::route::Route;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Cache {
    pub(super) collections: BTreeMap<View, Collection>,
    pub(super) watches: BTreeMap<WatchId, Watch>,
    /// Watches that stay open until a time, although nothing uses them now.
    lingering: Vec<(Timestamp, Vec<WatchId>)>,
    /// Whether a watch has synced, failed or recovered since that was last asked.
    pub(super) has_watch_changed: bool,
    ids: BTreeMap<WatchKey, WatchId>,
    /// Watches that were made or lost a user since the last poll.
    unsettled: BTreeSet<WatchId>,
    last_id: u64,
}

/// Panics for a watch that has not been acquired.
impl std::ops::Index<WatchId> for Cache {
    type Output = Watch;

    fn index(&self, id: WatchId) -> &Watch {
        &self.watches[&id]
    }
}

impl Cache {
    pub(crate) fn acquire(&mut self, key: WatchKey) -> WatchId {
        let id = *self.ids.entry(key.clone()).or_insert_with(|| {
            self.last_id += 1;
            WatchId(self.last_id)
        });
        let watch = self.watches.entry(id).or_insert_with(|| {
            let collection = self.collections.entry(key.view.clone()).or_default();
            if key.labels.is_empty() {
                collection.plain.insert(key.namespace.clone(), id);
            } else {
                collection.filtered.insert(id);
            }
            self.unsettled.insert(id);
            Watch::new(key)
        });
        watch.users += 1;
        id
    }

    /// About the memory that the objects take.
    pub(crate) fn size(&self) -> usize {
        self.collections
            .values()
            .map(|collection| collection.bytes() + collection.len() * OBJECT_OVERHEAD)
            .sum()
    }

    pub(crate) fn watch(&self, id: WatchId) -> Option<&Watch> {
        self.watches.get(&id)
    }

    pub(crate) fn watches(&self) -> impl Iterator<Item = (&WatchId, &Watch)> {
        self.watches.iter()
    }

    pub(crate) fn collection(&self, view: &View) -> Option<&Collection> {
        self.collections.get(view)
    }

    pub(crate) fn collections(&self) -> impl Iterator<Item = (&View, &Collection)> {
        self.collections.iter()
    }

    /// The routes on a view. None if it has no watch.
    pub(crate) fn matcher(&self, view: &View) -> Option<&Matcher> {
        self.collections
            .get(view)
            .map(|collection| &collection.matcher)
    }

    pub(crate) fn add_route(&mut self, route: &Arc<Route>) {
        self.collections
            .entry(route.view.clone())
            .or_default()
            .matcher
            .add(route);
    }

    pub(crate) fn remove_route(&mut self, route: &Arc<Route>) {
        if let Some(collection) = self.collections.get_mut(&route.view) {
            collection.matcher.remove(route);
        }
    }

    pub(crate) fn set_failure(&mut self, id: WatchId, failure: Option<ApiError>, io: &dyn Io) {
        if let Some(watch) = self.watches.get_mut(&id) {
            self.has_watch_changed |= watch.set_failure(failure, io);
        }
    }

    /// Whether a watch has synced, failed or recovered since this was last asked.
    pub(crate) fn take_watch_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_watch_changed)
    }

    pub(crate) fn is_open(&self, key: &WatchKey) -> bool {
        self.ids.contains_key(key)
    }

    /// Keeps these watches open until a time, even if all their users release them.
    pub(crate) fn keep_open(&mut self, ids: Vec<WatchId>, until: Timestamp) {
        for id in &ids {
            if let Some(watch) = self.watches.get_mut(id) {
                watch.users += 1;
            }
        }
        self.lingering.push((until, ids));
    }

    /// When `settle` has something to do at the latest.
    pub(crate) fn next_release(&self) -> Option<Timestamp> {
        self.lingering.iter().map(|(until, _)| *until).min()
    }

    /// The watch stays open until the next `settle`, so that a swap never reopens one.
    pub(crate) fn release(&mut self, id: WatchId) {
        if let Some(watch) = self.watches.get_mut(&id) {
            watch.users -= 1;
            self.unsettled.insert(id);
        }
    }

    /// Opens and closes watches, and returns the objects that left the cache.
    pub(crate) fn settle(
        &mut self,
        now: Timestamp,
        work: &mut Vec<Work>,
        io: &dyn Io,
    ) -> Vec<(View, Change)> {
        let expired = self.lingering.extract_if(.., |(until, _)| *until <= now);
        for id in expired.flat_map(|(_, ids)| ids).collect::<Vec<_>>() {
            self.release(id);
        }
        let (mut closed, mut emptied) = (Vec::new(), Vec::new());
        for id in std::mem::take(&mut self.unsettled) {
            let Some(watch) = self.watches.get_mut(&id) else {
                continue;
            };
            if watch.users > 0 {
                if !std::mem::replace(&mut watch.opened, true) {
                    work.push(Work::OpenWatch(id, watch.key.clone()));
                }
                continue;
            }
            if watch.opened {
                work.push(Work::CloseWatch(id));
            }
            let key = watch.key.clone();
            closed.extend(self.watches.remove(&id));
            self.ids.remove(&key);
            let Some(collection) = self.collections.get_mut(&key.view) else {
                continue;
            };
            if key.labels.is_empty() {
                collection.plain.remove(&key.namespace);
            }
            collection.filtered.remove(&id);
            // With no watch left there is no route either, and so no plugin to tell.
            if collection.plain.is_empty() && collection.filtered.is_empty() {
                emptied.extend(self.collections.remove(&key.view));
            }
        }
        let mut dropped = Vec::new();
        for Watch { key, .. } in &closed {
            let Some(collection) = self.collections.get(&key.view) else {
                continue;
            };
            for object in collection
                .in_namespace(&key.namespace)
                .cloned()
                .collect::<Vec<_>>()
            {
                dropped.extend(
                    self.drop_if_unwatched(&key.view, &object.key)
                        .map(|change| (key.view.clone(), change)),
                );
            }
        }
        if !closed.is_empty() {
            discard(io, (closed, emptied));
        }
        dropped
    }

    /// The collection, if it holds all objects of the namespace, or of the cluster for an empty
    /// one.
    pub(crate) fn complete(&self, view: &View, namespace: &str) -> Option<&Collection> {
        let is_current = |id| self.watches[&id].is_current();
        self.collections
            .get(view)
            .filter(|collection| collection.covering(namespace).any(is_current))
    }

    pub(crate) fn get(&self, view: &View, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.collections.get(view)?.get(key)
    }

    pub(super) fn drop_if_unwatched(&mut self, view: &View, key: &ObjectKey) -> Option<Change> {
        let collection = self.collections.get_mut(view)?;
        let is_watched = collection.covering(&key.namespace).next().is_some()
            || collection
                .filtered
                .iter()
                .any(|id| self.watches[id].shown.contains_key(key));
        if is_watched {
            None
        } else {
            collection.take(key).map(Change::Dropped)
        }
    }
}
