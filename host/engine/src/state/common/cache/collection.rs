//! The cached objects of one view, and the watches that feed them.

use crate::api::watch::WatchId;
use crate::data::object::{Object, ObjectKey};
use crate::state::common::matcher::Matcher;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// What an object costs beside its JSON: its metadata, its places in maps, and a plugin's state for
/// it.
pub(super) const OBJECT_OVERHEAD: usize = 700;

#[derive(Default)]
pub(crate) struct Collection {
    objects: BTreeMap<ObjectKey, Arc<Object>>,
    by_owner: HashMap<String, BTreeSet<ObjectKey>>,
    /// The watches with no label selector, by namespace.
    pub(super) plain: BTreeMap<Arc<str>, WatchId>,
    pub(super) filtered: BTreeSet<WatchId>,
    pub(super) matcher: Matcher,
    /// Of the objects' JSON.
    bytes: usize,
}

/// What a step did to the cache.
pub(crate) enum Change {
    Stored {
        old: Option<Arc<Object>>,
        new: Arc<Object>,
    },
    Deleted(Arc<Object>),
    /// The object may live on, but no watch follows it any more.
    Dropped(Arc<Object>),
}

impl Collection {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    /// All objects, if the namespace is empty.
    pub(crate) fn in_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Object>> {
        self.range(namespace, None).map(|(_, object)| object)
    }

    /// The same in order, with their keys, and from `first` on if that is given.
    pub(crate) fn range<'a>(
        &'a self,
        namespace: &'a str,
        first: Option<ObjectKey>,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Arc<Object>)> {
        let first = first.unwrap_or_else(|| ObjectKey {
            namespace: namespace.into(),
            name: Arc::default(),
        });
        self.objects
            .range(first..)
            .take_while(move |(key, _)| namespace.is_empty() || *key.namespace == *namespace)
    }

    pub(crate) fn owned_by(&self, uid: &str) -> impl Iterator<Item = &Arc<Object>> {
        self.by_owner
            .get(uid)
            .into_iter()
            .flatten()
            .filter_map(|key| self.objects.get(key))
    }

    pub(super) fn covering(&self, namespace: &str) -> impl Iterator<Item = WatchId> {
        [self.plain.get(""), self.plain.get(namespace)]
            .into_iter()
            .flatten()
            .copied()
    }

    pub(super) fn put(&mut self, object: Arc<Object>, changes: &mut Vec<Change>) {
        let mut old = self.objects.insert(object.key.clone(), object.clone());
        if let Some(old) = &old {
            self.unlist(old);
        }
        changes.extend(
            old.take_if(|old| old.uid != object.uid)
                .map(Change::Deleted),
        );
        for owner in &object.owners {
            self.by_owner
                .entry(owner.uid.clone())
                .or_default()
                .insert(object.key.clone());
        }
        self.bytes += object.json().len();
        changes.push(Change::Stored { old, new: object });
    }

    pub(super) fn take(&mut self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.objects
            .remove(key)
            .inspect(|object| self.unlist(object))
    }

    fn unlist(&mut self, object: &Object) {
        let key = &object.key;
        self.bytes -= object.json().len();
        for owner in &object.owners {
            if self
                .by_owner
                .get_mut(&owner.uid)
                .is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                self.by_owner.remove(&owner.uid);
            }
        }
    }
}
