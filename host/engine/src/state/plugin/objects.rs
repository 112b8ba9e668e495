//! The objects that one plugin follows.
//!
//! It keeps the scheduler's timers in step with the objects, and its counts of events, entries and
//! daemons equal to the sums over them.

use super::tracked::Tracked;
use crate::data::object::Uid;
use crate::declare::subscription::SubscriptionId;
use crate::state::common::scheduler::Scheduler;
use crate::work::inbox::{Event, Inbox, Message};
use crate::work::key::{Priority, TrackKey};
use crate::work::progress::Progress;
use crate::work::stop::StopSignal;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

/// How many events a plugin may have waiting before each object keeps only its newest.
pub(crate) const EVENT_BUFFER: usize = 4096;
/// So that an object with a long history shares its worker.
const EVENTS_PER_PASS: usize = 16;

pub(crate) struct Objects {
    plugin: Arc<str>,
    tracked: BTreeMap<TrackKey, Tracked>,
    /// Those with a quiet write under way, whose echo must not be seen before its response.
    held: Vec<Uid>,
    /// Those with a handler that waits for an index, a cache, the API server or room for a daemon.
    blocked: BTreeSet<TrackKey>,
    /// Those that were blocked, and have yet to be queued.
    unblocked: BTreeSet<TrackKey>,
    failing: BTreeSet<TrackKey>,
    /// How many entries each handler has in their records.
    entries: BTreeMap<String, usize>,
    buffered_events: usize,
    collapsed_events: u64,
    daemons: usize,
}

impl Objects {
    /// `own` stands for the plugin itself.
    pub(super) fn new(plugin: Arc<str>, own: Tracked) -> Self {
        Self {
            plugin,
            tracked: BTreeMap::from([(TrackKey::plugin(), own)]),
            held: Vec::new(),
            blocked: BTreeSet::new(),
            unblocked: BTreeSet::new(),
            failing: BTreeSet::new(),
            entries: BTreeMap::new(),
            buffered_events: 0,
            collapsed_events: 0,
            daemons: 0,
        }
    }

    /// Not counting the plugin itself.
    pub(crate) fn len(&self) -> usize {
        self.tracked.len() - 1
    }

    pub(crate) fn get(&self, key: &TrackKey) -> Option<&Tracked> {
        self.tracked.get(key)
    }

    pub(crate) fn get_mut(&mut self, key: &TrackKey) -> Option<&mut Tracked> {
        self.tracked.get_mut(key)
    }

    pub(super) fn get_or_insert_with(
        &mut self,
        key: &TrackKey,
        new: impl FnOnce() -> Tracked,
    ) -> &mut Tracked {
        self.tracked.entry(key.clone()).or_insert_with(new)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&TrackKey, &Tracked)> {
        self.tracked.iter()
    }

    /// All of them, unless `first` is given.
    pub(crate) fn iter_from(
        &self,
        first: Option<TrackKey>,
    ) -> impl Iterator<Item = (&TrackKey, &Tracked)> {
        self.tracked
            .range((first.map_or(Unbounded, Included), Unbounded))
    }

    /// One object in each view in which the plugin follows it.
    pub(crate) fn views_of(&self, uid: &str) -> impl Iterator<Item = (&TrackKey, &Tracked)> {
        self.tracked
            .range(TrackKey::first_of(uid)..)
            .take_while(move |(key, _)| *key.uid == *uid)
    }

    pub(crate) fn views_of_mut(
        &mut self,
        uid: &str,
    ) -> impl Iterator<Item = (&TrackKey, &mut Tracked)> {
        self.tracked
            .range_mut(TrackKey::first_of(uid)..)
            .take_while(move |(key, _)| *key.uid == *uid)
    }

    /// Whether the object is followed in any view.
    pub(crate) fn follows(&self, uid: &str) -> bool {
        self.views_of(uid).next().is_some()
    }

    pub(super) fn remove(&mut self, key: &TrackKey, scheduler: &mut Scheduler) {
        self.set_timer(key, None, scheduler);
        if let Some(tracked) = self.tracked.remove(key) {
            self.buffered_events -= tracked.inbox.events.len();
            count_entries(&mut self.entries, tracked.entries(), &[]);
        }
        self.blocked.remove(key);
        self.failing.remove(key);
    }

    /// Takes in what a pass has left of an object's progress.
    pub(crate) fn set_progress(
        &mut self,
        key: &TrackKey,
        progress: Progress,
    ) -> Option<&mut Tracked> {
        let tracked = self.tracked.get_mut(key)?;
        if tracked.entries() != progress.entries {
            count_entries(&mut self.entries, tracked.entries(), &progress.entries);
        }
        if progress.is_failing() {
            self.failing.insert(key.clone());
        } else {
            self.failing.remove(key);
        }
        tracked.progress = Some(Arc::new(progress));
        Some(tracked)
    }

    pub(crate) fn failing(&self) -> impl ExactSizeIterator<Item = (&TrackKey, &Tracked)> {
        self.failing.iter().map(|key| (key, &self.tracked[key]))
    }

    /// By the id of their handler.
    pub(crate) fn entry_counts(&self) -> &BTreeMap<String, usize> {
        &self.entries
    }

    /// Queues an object for a pass.
    pub(crate) fn wake(&mut self, key: &TrackKey, priority: Priority, scheduler: &mut Scheduler) {
        if let Some(tracked) = self.tracked.get_mut(key) {
            tracked.wake(&self.plugin, key, priority, scheduler);
        }
    }

    /// Visits the objects from `first` on while the budget lasts, and queues as backlog those for
    /// which `visit` returns true. Returns the first that it has not come to.
    pub(crate) fn wake_where(
        &mut self,
        first: Option<TrackKey>,
        budget: &mut usize,
        scheduler: &mut Scheduler,
        mut visit: impl FnMut(&TrackKey, &mut Tracked) -> bool,
    ) -> Option<TrackKey> {
        let first = first.map_or(Unbounded, Included);
        for (key, tracked) in self.tracked.range_mut((first, Unbounded)) {
            let Some(left) = budget.checked_sub(1) else {
                return Some(key.clone());
            };
            *budget = left;
            if visit(key, tracked) {
                tracked.wake(&self.plugin, key, Priority::Backlog, scheduler);
            }
        }
        None
    }

    /// Leaves a message for an object's next pass, and queues it.
    pub(crate) fn deliver(&mut self, key: &TrackKey, message: Message, scheduler: &mut Scheduler) {
        if let Some(tracked) = self.tracked.get_mut(key) {
            tracked.leave_message(message);
            tracked.note_cause(None);
            tracked.wake(&self.plugin, key, Priority::Fresh, scheduler);
        }
    }

    /// Replaces an object's timer.
    pub(crate) fn set_timer(
        &mut self,
        key: &TrackKey,
        time: Option<Timestamp>,
        scheduler: &mut Scheduler,
    ) {
        if let Some(tracked) = self.tracked.get_mut(key) {
            let old = std::mem::replace(&mut tracked.timer, time);
            scheduler.move_timer(&self.plugin, key, old, time);
        }
    }

    /// Queues what was woken while the object had a pass or a quiet write.
    pub(crate) fn wake_deferred(&mut self, uid: &str, scheduler: &mut Scheduler) {
        let plugin = self.plugin.clone();
        for (key, tracked) in self.views_of_mut(uid) {
            if let Some(priority) = tracked.deferred.take() {
                tracked.wake(&plugin, key, priority, scheduler);
            }
        }
    }

    pub(crate) fn hold(&mut self, uid: &Uid) {
        self.held.push(uid.clone());
    }

    pub(crate) fn release(&mut self, uid: &Uid, scheduler: &mut Scheduler) {
        if let Some(position) = self.held.iter().position(|held| held == uid) {
            self.held.swap_remove(position);
        }
        self.wake_deferred(uid, scheduler);
    }

    pub(crate) fn is_held(&self, uid: &Uid) -> bool {
        self.held.contains(uid)
    }

    /// Has the object queued by the next `unblock`. Returns whether no other was blocked.
    pub(crate) fn block(&mut self, key: &TrackKey) -> bool {
        let is_first = self.blocked.is_empty();
        self.blocked.insert(key.clone());
        is_first
    }

    pub(crate) fn is_blocked(&self, key: &TrackKey) -> bool {
        self.blocked.contains(key) || self.unblocked.contains(key)
    }

    /// Has the next polls queue the objects that are blocked.
    pub(crate) fn unblock(&mut self) {
        self.unblocked.append(&mut self.blocked);
    }

    /// How many of those have yet to be queued.
    pub(crate) fn unblocked(&self) -> usize {
        self.unblocked.len()
    }

    pub(crate) fn wake_unblocked(&mut self, budget: &mut usize, scheduler: &mut Scheduler) {
        while *budget > 0
            && let Some(key) = self.unblocked.pop_first()
        {
            *budget -= 1;
            self.wake(&key, Priority::Backlog, scheduler);
        }
    }

    /// Keeps an event for an object's next pass. Returns true the first time that older events are
    /// dropped for lack of room.
    pub(crate) fn buffer_event(&mut self, key: &TrackKey, event: Event) -> bool {
        let Some(tracked) = self.tracked.get_mut(key) else {
            return false;
        };
        tracked.note_cause(event.object.revision());
        let events = &mut tracked.inbox.events;
        let before = events.len();
        if self.buffered_events >= EVENT_BUFFER {
            events.retain(|older| older.subscription.id != event.subscription.id);
        }
        let collapsed = before - events.len();
        events.push_back(event);
        self.buffered_events = self.buffered_events + 1 - collapsed;
        let is_first = collapsed > 0 && self.collapsed_events == 0;
        self.collapsed_events += collapsed as u64;
        is_first
    }

    pub(crate) fn collapsed_events(&self) -> u64 {
        self.collapsed_events
    }

    /// Takes out what a pass is to work on, with when the object entered the queue.
    pub(crate) fn take_inbox(&mut self, key: &TrackKey) -> Option<(Inbox, Option<Timestamp>)> {
        let tracked = self.tracked.get_mut(key)?;
        let events = &mut tracked.inbox.events;
        let rest = events.split_off(EVENTS_PER_PASS.min(events.len()));
        let inbox = std::mem::replace(
            &mut tracked.inbox,
            Inbox {
                events: rest,
                ..Inbox::default()
            },
        );
        self.buffered_events -= inbox.events.len();
        Some((inbox, tracked.woken.take()))
    }

    /// The same for a pass that is to work on none of it.
    pub(crate) fn leave_inbox(&mut self, key: &TrackKey) -> Option<(Inbox, Option<Timestamp>)> {
        Some((Inbox::default(), self.tracked.get_mut(key)?.woken.take()))
    }

    /// Puts back the events that a pass did not get to.
    pub(crate) fn return_events(&mut self, key: &TrackKey, events: VecDeque<Event>) {
        let Some(tracked) = self.tracked.get_mut(key) else {
            return;
        };
        self.buffered_events += events.len();
        for event in events.into_iter().rev() {
            tracked.inbox.events.push_front(event);
        }
    }

    /// How many daemons are running or stopping.
    pub(crate) fn daemons(&self) -> usize {
        self.daemons
    }

    pub(crate) fn add_daemon(
        &mut self,
        key: &TrackKey,
        id: &SubscriptionId,
    ) -> Option<Arc<StopSignal>> {
        let stop = Arc::new(StopSignal::default());
        self.tracked
            .get_mut(key)?
            .daemons
            .push((id.clone(), stop.clone()));
        self.daemons += 1;
        Some(stop)
    }

    pub(crate) fn remove_daemon(&mut self, key: &TrackKey, id: &SubscriptionId) {
        self.daemons -= 1;
        if let Some(tracked) = self.tracked.get_mut(key) {
            tracked.daemons.retain(|(other, _)| other != id);
        }
    }
}

fn count_entries(
    counts: &mut BTreeMap<String, usize>,
    old: &[SubscriptionId],
    new: &[SubscriptionId],
) {
    for id in new {
        *counts.entry(id.handler().into()).or_default() += 1;
    }
    for id in old {
        if let Some(count) = counts.get_mut(id.handler()) {
            *count -= 1;
            if *count == 0 {
                counts.remove(id.handler());
            }
        }
    }
}
