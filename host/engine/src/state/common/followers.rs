//! Which plugins a change of an object may concern, so that it costs the others nothing.
//!
//! A plugin goes by the serial number of its load, so what an unloaded one leaves here is harmless
//! until it is pruned.

use crate::data::object::{Uid, uid_prefix};
use crate::data::resource::Resource;
use std::collections::{BTreeMap, BTreeSet};

type Follower = (u64, Uid, u64);

#[derive(Default)]
pub(crate) struct Followers {
    by_object: BTreeSet<Follower>,
    /// Those whose `reconcile` has read from the cache, by the resource's plural.
    readers: BTreeMap<String, BTreeSet<u64>>,
    /// From here on there may be entries of unloaded plugins.
    unpruned: Option<Follower>,
}

fn follower(uid: &Uid, load: u64) -> Follower {
    (uid_prefix(uid), uid.clone(), load)
}

impl Followers {
    pub(crate) fn add(&mut self, uid: &Uid, load: u64) {
        self.by_object.insert(follower(uid, load));
    }

    pub(crate) fn remove(&mut self, uid: &Uid, load: u64) {
        self.by_object.remove(&follower(uid, load));
    }

    pub(crate) fn of(&self, uid: &Uid) -> impl Iterator<Item = u64> + use<'_> {
        self.by_object
            .range(follower(uid, 0)..=follower(uid, u64::MAX))
            .map(|(.., load)| *load)
    }

    pub(crate) fn add_reader(&mut self, resource: &Resource, load: u64) {
        self.readers
            .entry(resource.plural.clone())
            .or_default()
            .insert(load);
    }

    pub(crate) fn readers_of(&self, resource: &Resource) -> impl Iterator<Item = u64> + use<'_> {
        self.readers
            .get(&resource.plural)
            .into_iter()
            .flatten()
            .copied()
    }

    pub(crate) fn note_unload(&mut self, load: u64) {
        self.readers.retain(|_, loads| {
            loads.remove(&load);
            !loads.is_empty()
        });
        self.unpruned = Some(Follower::default());
    }

    /// Looks at this many entries at most. Returns whether there are more.
    pub(crate) fn prune(&mut self, most: usize, is_loaded: impl Fn(u64) -> bool) -> bool {
        let Some(first) = self.unpruned.take() else {
            return false;
        };
        let mut entries = self.by_object.range(first..);
        let ended: Vec<Follower> = entries
            .by_ref()
            .take(most)
            .filter(|(.., load)| !is_loaded(*load))
            .cloned()
            .collect();
        self.unpruned = entries.next().cloned();
        for entry in &ended {
            self.by_object.remove(entry);
        }
        self.unpruned.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_takes_out_only_the_unloaded_plugin_a_few_entries_at_a_time() {
        let uids: Vec<Uid> = (0..5).map(|n| format!("same-prefix-{n}").into()).collect();
        let mut followers = Followers::default();
        for uid in &uids {
            followers.add(uid, 1);
            followers.add(uid, 2);
        }
        followers.note_unload(1);
        let rounds = (1..).find(|_| !followers.prune(3, |load| load == 2));
        assert_eq!(rounds, Some(4));
        assert!(uids.iter().all(|uid| followers.of(uid).eq([2])));
    }
}
