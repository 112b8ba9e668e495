//! Changes of what a `reconcile` depends on that a watch has shown during its object's pass.
//!
//! A watch often shows a write before the answer does that tells whose it is. No other pass can
//! start meanwhile, so such a change waits, and wakes nothing if it turns out to be the pass's own.

use super::readers::Reader;
use crate::data::object::Uid;
use crate::work::key::{Priority, TrackKey};
use std::collections::BTreeMap;

/// For one pass. Any more wake the object at once.
const MOST_CHANGES: usize = 64;

/// By the UID of the pass's object.
#[derive(Default)]
pub(crate) struct Unattributed(BTreeMap<Uid, Vec<DependencyChange>>);

pub(crate) struct DependencyChange {
    pub(crate) dependent: Reader,
    pub(crate) priority: Priority,
    /// Of what has changed.
    pub(crate) uid: Uid,
    pub(crate) revision: Option<u64>,
}

impl Unattributed {
    /// Gives the change back if there is no room for it.
    pub(crate) fn keep(&mut self, change: DependencyChange) -> Option<DependencyChange> {
        let changes = self.0.entry(change.dependent.0.uid.clone()).or_default();
        if changes.len() == MOST_CHANGES {
            return Some(change);
        }
        changes.push(change);
        None
    }

    /// Drops the change that this object's own write has made.
    pub(crate) fn attribute(&mut self, writer: &TrackKey, written: &Uid, revision: u64) {
        if let Some(changes) = self.0.get_mut(&writer.uid) {
            changes.retain(|change| {
                (&change.dependent.0, &change.uid, change.revision)
                    != (writer, written, Some(revision))
            });
        }
    }

    /// Those that are left when the pass ends.
    pub(crate) fn take(&mut self, uid: &str) -> Vec<DependencyChange> {
        self.0.remove(uid).unwrap_or_default()
    }
}
