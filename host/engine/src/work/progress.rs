//! What is remembered of an object from one pass to the next, for as long as the process lives.

use super::child::ChildNote;
use super::patch::Patch;
use crate::data::digest::Digest;
use crate::declare::handler::{Cause, Handler};
use crate::declare::schedule::Ticks;
use crate::declare::subscription::SubscriptionId;
use crate::stored::record::{Entry, OwnedSubscriptions, Pending, Steps};
use crate::stored::record_draft::Remembered;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;

const MOST_UNSENT: usize = 256;
const HEAVIEST_UNSENT: usize = 16 * 1024 * 1024;

/// Lists rather than maps: there is one of these for each object, and most hold one item.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// Of the version that made the last pass.
    pub(crate) epoch: u64,
    pub(crate) remembered: Remembered,
    /// The subscriptions that have entries in the record.
    pub(crate) entries: Vec<SubscriptionId>,
    /// The entries of the triggers that are not durable.
    pub(crate) memory: Vec<((SubscriptionId, Cause), Entry)>,
    /// With the input as last seen.
    pub(crate) timers: Vec<(SubscriptionId, Ticks, Digest)>,
    /// The run-time subscriptions that need no saving.
    pub(crate) subscriptions: OwnedSubscriptions,
    /// Whether a pass has come as far as its record, which one that is paused does not.
    pub(crate) has_opened: bool,
    /// Whether the object had been handled before this process first saw it.
    pub(crate) inherited: bool,
    /// Whether it has been read from the API server since this host took over from another.
    pub(crate) is_confirmed: bool,
    /// Whether the last pass ended early, since it was not sure of the object's state.
    pub(crate) awaits_read: bool,
    pub(crate) unsent: Vec<Unsent>,
    pub(crate) failed_writes: Option<Box<FailedWrites>>,
    /// The subscriptions that the record has no room for, and why not.
    pub(crate) without_room: Box<[(SubscriptionId, &'static str)]>,
    /// With the essence at the last repair of the record.
    pub(crate) repairs: Option<(RetryState, Digest)>,
    pub(crate) warnings: Vec<Digest>,
    pub(crate) children: Vec<ChildNote>,
    /// The subscriptions that keep failing, and why, in words that are fit for the object's
    /// status.
    pub(crate) stalled: Vec<(SubscriptionId, String)>,
    /// Whether a handler has set the object's `Ready` condition, so that it is the plugin's.
    pub(crate) sets_ready: bool,
    /// The last call of each subscription.
    pub(crate) runs: Vec<(SubscriptionId, Run)>,
    /// The changes whose last attempt failed.
    pub(crate) failures: Box<[(SubscriptionId, Pending)]>,
    /// None unless it has those, or failed writes.
    pub(crate) streak: Option<Box<FailureStreak>>,
    /// The last request for a retry that it has had.
    pub(crate) retry_request: Option<Box<Digest>>,
}

/// A time in which an object has been failing without a break, whatever was edited or swapped.
#[derive(Clone)]
pub(crate) struct FailureStreak {
    pub(crate) since: Timestamp,
    /// The errors that are too long for their entries.
    errors: Vec<(SubscriptionId, Arc<str>)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) cause: Cause,
    pub(crate) reason: RunReason,
    pub(crate) has_failed: bool,
    /// Whether a kopf handler's own filters kept it from running.
    pub(crate) was_skipped: bool,
    pub(crate) at: Timestamp,
}

/// What a call's cause does not say about why it was made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunReason {
    First,
    Changed,
    Woken,
    Retry,
}

#[derive(Clone, Copy)]
pub(crate) struct RetryState {
    pub(crate) count: u32,
    pub(crate) until: Timestamp,
}

#[derive(Clone)]
pub(crate) struct FailedWrites {
    pub(crate) retry: RetryState,
    /// The last one, fit to be shown.
    pub(crate) error: String,
    /// Whether the API server refused the record itself, which waiting will not mend.
    pub(crate) is_refusal: bool,
}

/// Where an entry is kept.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum EntryKey {
    Record(SubscriptionId),
    Memory(SubscriptionId, Cause),
}

impl EntryKey {
    pub(crate) fn id(&self) -> &SubscriptionId {
        let (Self::Record(id) | Self::Memory(id, _)) = self;
        id
    }
}

/// Whether so many patches wait for the API server that no handler should add to them.
pub(crate) fn is_backed_up(unsent: &[Unsent]) -> bool {
    unsent.len() >= MOST_UNSENT
        || unsent.iter().map(|unsent| unsent.weight).sum::<usize>() >= HEAVIEST_UNSENT
}

/// A handler's patch that the API server has not accepted yet.
#[derive(Clone)]
pub(crate) struct Unsent {
    pub(crate) patch: Patch,
    pub(crate) weight: usize,
    pub(crate) handler: Arc<Handler>,
    pub(crate) cause: Cause,
    /// None if the call is never retried.
    pub(crate) undo: Option<Undo>,
}

/// What to go back to if the patch is refused.
#[derive(Clone)]
pub(crate) struct Undo {
    pub(crate) key: EntryKey,
    /// With the attempt still pending.
    pub(crate) entry: Entry,
    pub(crate) subscriptions: Option<OwnedSubscriptions>,
}

impl Progress {
    pub(crate) fn note_run(&mut self, id: &SubscriptionId, run: Run) {
        self.runs.retain(|(other, _)| other != id);
        self.runs.reserve_exact(1);
        self.runs.push((id.clone(), run));
    }

    /// `whole` is the error, if its entry has only the start.
    pub(crate) fn note_error(
        &mut self,
        id: &SubscriptionId,
        since: Timestamp,
        whole: Option<String>,
    ) {
        let errors = &mut self.begin_streak(since).errors;
        errors.retain(|(other, _)| other != id);
        errors.extend(whole.map(|error| (id.clone(), error.into())));
    }

    fn begin_streak(&mut self, since: Timestamp) -> &mut FailureStreak {
        let errors = Vec::new();
        self.streak
            .get_or_insert_with(|| Box::new(FailureStreak { since, errors }))
    }

    pub(crate) fn whole_error<'a>(&'a self, id: &SubscriptionId, pending: &'a Pending) -> &'a str {
        let mut errors = self.streak.iter().flat_map(|streak| &streak.errors);
        errors
            .find(|(other, _)| other == id)
            .map_or(&pending.error, |(_, whole)| whole)
    }

    pub(crate) fn failing_since(&self) -> Option<Timestamp> {
        self.streak.as_ref().map(|streak| streak.since)
    }

    pub(crate) fn is_failing(&self) -> bool {
        !self.failures.is_empty() || self.has_failed_writes() || !self.without_room.is_empty()
    }

    pub(crate) fn note_failures(
        &mut self,
        recorded: &BTreeMap<SubscriptionId, Entry>,
        now: Timestamp,
    ) {
        let entries = recorded
            .iter()
            .chain(self.memory.iter().map(|((id, _), entry)| (id, entry)));
        let failed = entries.filter_map(|(id, entry)| {
            Some((
                id,
                entry
                    .pending
                    .as_deref()
                    .filter(|pending| pending.attempts > 0)?,
            ))
        });
        self.failures = failed
            .map(|(id, pending)| {
                (
                    id.clone(),
                    Pending {
                        steps: Steps::new(),
                        ..pending.clone()
                    },
                )
            })
            .collect();
        if self.is_failing() {
            let starts = self.failures.iter().map(|(_, pending)| pending.started);
            self.begin_streak(starts.min().unwrap_or(now));
        } else {
            self.streak = None;
        }
    }

    /// How often in a row a write has failed, when it is sent again, and why it failed last.
    pub(crate) fn write_failures(&self) -> Option<(u32, Timestamp, &str)> {
        self.failed_writes
            .as_ref()
            .map(|failed| (failed.retry.count, failed.retry.until, &*failed.error))
    }

    pub(crate) fn has_failed_writes(&self) -> bool {
        self.failed_writes.is_some()
    }

    /// When a timer next ticks, a `reconcile` asked to run again, or a call that met an outage is
    /// made again.
    pub(crate) fn next_run(&self, id: &SubscriptionId, handler: &Handler) -> Option<Timestamp> {
        let ticks = self
            .timers
            .iter()
            .find(|(other, ..)| other == id)
            .filter(|_| handler.has(Cause::Timer));
        let tick = ticks.and_then(|(_, ticks, _)| handler.schedule.next(ticks));
        let after_outage = self
            .memory
            .iter()
            .filter(|((other, _), _)| other == id)
            .filter_map(|(_, entry)| entry.pending.as_deref())
            .filter(|pending| pending.attempts == 0)
            .filter_map(|pending| pending.next);
        self.entry(id, Cause::Reconcile)
            .and_then(|entry| entry.again)
            .into_iter()
            .chain(tick)
            .chain(after_outage)
            .min()
    }

    /// The failed change of a subscription.
    pub(crate) fn failure(&self, id: &SubscriptionId) -> Option<&Pending> {
        self.failures
            .iter()
            .find(|(other, _)| other == id)
            .map(|(_, pending)| pending)
    }

    pub(crate) fn entry(&self, id: &SubscriptionId, cause: Cause) -> Option<&Entry> {
        self.memory
            .iter()
            .find(|(key, _)| key.0 == *id && key.1 == cause)
            .map(|(_, entry)| entry)
    }

    pub(crate) fn set_entry(&mut self, id: &SubscriptionId, cause: Cause, entry: Option<Entry>) {
        self.memory
            .retain(|(key, _)| key.0 != *id || key.1 != cause);
        self.memory.reserve_exact(1);
        self.memory
            .extend(entry.map(|entry| ((id.clone(), cause), entry)));
    }

    /// A new version reconciles, indexes and filters everything again, and restarts its daemons.
    /// A canary that is `promoted` from that epoch only takes over the indexes and filters.
    pub(crate) fn enter(&mut self, epoch: u64, promoted: Option<u64>) {
        let before = std::mem::replace(&mut self.epoch, epoch);
        if Some(before) == promoted {
            self.memory.retain(|((_, cause), _)| !cause.is_read_only());
        } else if before != epoch {
            self.memory.retain(|((_, cause), _)| {
                matches!(cause, Cause::Timer | Cause::Resume | Cause::Delete)
            });
            self.warnings.clear();
        }
    }
}
