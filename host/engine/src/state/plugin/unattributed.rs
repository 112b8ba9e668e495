//! Changes that a watch has shown during the pass of the object that they would wake: its own, and
//! those of what its `reconcile` depends on.
//!
//! A watch often shows a write before the answer does that tells whose it is. No other pass can
//! start meanwhile, so such a change waits, and wakes nothing if it turns out to be the pass's own.

use crate::data::object::Uid;
use crate::declare::subscription::SubscriptionId;
use crate::work::key::{Priority, TrackKey};
use crate::work::origin::Origin;
use jiff::Timestamp;
use std::collections::BTreeMap;

/// For one pass. Any more wake the object at once.
const MOST_CHANGES: usize = 64;

/// By the UID of the pass's object.
#[derive(Default)]
pub(crate) struct Unattributed(BTreeMap<Uid, Vec<WakingChange>>);

pub(crate) struct WakingChange {
    /// The object to wake.
    pub(crate) key: TrackKey,
    /// The `reconcile` that depends on what has changed. None if that is the object itself.
    pub(crate) dependent: Option<SubscriptionId>,
    pub(crate) priority: Priority,
    /// When the cache took it in, from which its time in the queue counts.
    pub(crate) seen: Timestamp,
    /// Of what has changed.
    pub(crate) uid: Uid,
    pub(crate) revision: Option<u64>,
}

impl Unattributed {
    /// Gives the change back if there is no room for it.
    pub(crate) fn keep(&mut self, change: WakingChange) -> Option<WakingChange> {
        let changes = self.0.entry(change.key.uid.clone()).or_default();
        if changes.len() == MOST_CHANGES {
            return Some(change);
        }
        changes.push(change);
        None
    }

    /// Drops the changes that this write has made, unless the writer's handlers must see them.
    pub(crate) fn attribute(&mut self, writer: Origin<'_>, written: &Uid, revision: u64) {
        if let Some(changes) = self.0.get_mut(&writer.key.uid) {
            changes.retain(|change| {
                (&change.key, &change.uid, change.revision) != (writer.key, written, Some(revision))
                    || (change.dependent.is_none() && !writer.needs_no_pass)
            });
        }
    }

    /// Those that are left when the pass ends.
    pub(crate) fn take(&mut self, uid: &str) -> Vec<WakingChange> {
        self.0.remove(uid).unwrap_or_default()
    }
}
