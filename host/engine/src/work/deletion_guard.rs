//! Counts the deletions that follow from nothing but a new version, and holds those past a limit.
//!
//! It belongs to the version, so it also binds the calls that still run after a swap.

use super::rollout::Deletions;
use crate::data::digest::Digest;
use crate::data::object::Uid;
use crate::declare::manifest::Manifest;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

const MOST_NAMED: usize = 5;

#[derive(Default)]
pub(crate) struct DeletionGuard(Mutex<Option<Guarding>>);

struct Guarding {
    limit: usize,
    deletions: Deletions,
    old: Option<Arc<Manifest>>,
    owners: BTreeMap<Uid, Owner>,
    /// The objects that have a call, and whether its deletions count. Daemons are left out.
    calls: Vec<(Uid, bool)>,
}

/// An object whose calls may delete something.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// With its essence as the version last left it.
    Unedited(Digest),
    /// It is new or edited, which explains its deletions.
    Edited,
    /// It gets no calls until the guard ends.
    Held,
}

pub(crate) struct NotedCall<'a>(&'a DeletionGuard, (Uid, bool));

impl Drop for NotedCall<'_> {
    fn drop(&mut self) {
        if let Some(Guarding { calls, .. }) = &mut *self.0.0.lock()
            && let Some(position) = calls.iter().position(|call| *call == self.1)
        {
            calls.swap_remove(position);
        }
    }
}

impl DeletionGuard {
    /// If it is on already, it keeps what it knows.
    pub(crate) fn begin(&self, limit: usize, sent: usize, old: Option<Arc<Manifest>>) {
        let mut guarding = self.0.lock();
        let guarding = guarding.get_or_insert_with(|| Guarding {
            limit,
            deletions: Deletions::default(),
            old,
            owners: BTreeMap::new(),
            calls: Vec::new(),
        });
        guarding.deletions.sent = guarding.deletions.sent.max(sent);
    }

    pub(crate) fn end(&self) {
        *self.0.lock() = None;
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(crate) fn deletions(&self) -> Deletions {
        let guarding = self.0.lock();
        guarding
            .as_ref()
            .map(|guarding| guarding.deletions.clone())
            .unwrap_or_default()
    }

    fn owner(&self, uid: &str) -> Option<Owner> {
        self.0.lock().as_ref()?.owners.get(uid).copied()
    }

    /// At the start of a pass. For an object's first, `was_edited` is asked with the version before.
    pub(crate) fn see(
        &self,
        uid: &Uid,
        essence: Digest,
        was_edited: impl FnOnce(Option<&Manifest>) -> bool,
    ) {
        let Some(guarding) = &mut *self.0.lock() else {
            return;
        };
        let owner = match guarding.owners.get(uid) {
            None if !was_edited(guarding.old.as_deref()) => Owner::Unedited(essence),
            Some(Owner::Held) => return,
            Some(known) if *known == Owner::Unedited(essence) => return,
            _ => Owner::Edited,
        };
        guarding.owners.insert(uid.clone(), owner);
    }

    /// So that the version's own patches are not taken for an edit.
    pub(crate) fn note_patched(&self, uid: &str, essence: Digest) {
        if let Some(guarding) = &mut *self.0.lock()
            && let Some(Owner::Unedited(known)) = guarding.owners.get_mut(uid)
        {
            *known = essence;
        }
    }

    /// Whether the deletions in this object's calls count.
    pub(crate) fn counts(&self, owner: &str) -> bool {
        self.owner(owner)
            .is_some_and(|owner| owner != Owner::Edited)
    }

    /// Notes a call for as long as the result lives.
    pub(crate) fn note_call<'a>(&'a self, owner: &Uid, counts: bool) -> NotedCall<'a> {
        let call = (owner.clone(), counts);
        self.0
            .lock()
            .iter_mut()
            .for_each(|guarding| guarding.calls.push(call.clone()));
        NotedCall(self, call)
    }

    /// Whether a call is running whose deletions do not count.
    pub(crate) fn has_exempt_call(&self) -> bool {
        self.0
            .lock()
            .iter()
            .flat_map(|guarding| &guarding.calls)
            .any(|(_, counts)| !counts)
    }

    /// For a held deletion that any of the running calls may have asked for.
    pub(crate) fn hold_calls(&self) {
        if let Some(Guarding { owners, calls, .. }) = &mut *self.0.lock() {
            owners.extend(
                calls
                    .iter()
                    .filter(|(_, counts)| *counts)
                    .map(|(uid, _)| (uid.clone(), Owner::Held)),
            );
        }
    }

    pub(crate) fn holds(&self, owner: &str) -> bool {
        self.owner(owner) == Some(Owner::Held)
    }

    /// Counts a deletion, and returns whether it may be sent.
    pub(crate) fn admit(&self, owner: &Uid, target: String) -> bool {
        let Some(Guarding {
            limit,
            deletions,
            owners,
            ..
        }) = &mut *self.0.lock()
        else {
            return true;
        };
        if deletions.sent < *limit && deletions.held.is_empty() {
            deletions.sent += 1;
            return true;
        }
        owners.insert(owner.clone(), Owner::Held);
        if deletions.held.len() < MOST_NAMED && !deletions.held.contains(&target) {
            deletions.held.push(target);
        }
        false
    }

    /// Takes back the count of a deletion that the API server refused.
    pub(crate) fn refund(&self) {
        if let Some(Guarding { deletions, .. }) = &mut *self.0.lock() {
            deletions.sent = deletions.sent.saturating_sub(1);
        }
    }
}
