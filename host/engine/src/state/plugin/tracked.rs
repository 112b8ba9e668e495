//! One object as one plugin follows it: because a subscription matches it, or because it has the
//! plugin's record. The plugin itself is followed in the same way, for its own timers, daemons and
//! subscriptions.

use crate::data::object::Object;
use crate::declare::subscription::{Subscription, SubscriptionId};
use crate::state::common::scheduler::Scheduler;
use crate::stored::finalizers::has_finalizer;
use crate::work::inbox::{Inbox, Message};
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::progress::{Progress, is_backed_up};
use crate::work::route::Route;
use crate::work::stop::{StopReason, StopSignal};
use jiff::Timestamp;
use std::sync::Arc;

/// With this many messages unread, a daemon waits before it sends more patches.
const MOST_UNREAD: usize = 4;

/// As [`Tracked::held_by`], the active version, and one that a canary has replaced.
pub(crate) const ACTIVE: u64 = 0;
pub(crate) const REPLACED: u64 = u64::MAX;

pub(crate) struct Tracked {
    /// The version that had its last pass. A canary goes by its serial number.
    pub(crate) held_by: u64,
    pub(crate) object: Arc<Object>,
    pub(crate) presence: Presence,
    pub(crate) matched: Vec<Arc<Route>>,
    /// None before the first pass has ended.
    pub(crate) progress: Option<Arc<Progress>>,
    /// Whether it has had the finalizer of an orphaning delete, which the garbage collector takes
    /// off at once.
    pub(crate) orphans: bool,
    /// Owners that were deleted while this object lived.
    pub(crate) deleted_parents: Vec<Arc<Object>>,
    /// Set while it is slowed for looping.
    pub(crate) not_before: Option<Timestamp>,
    /// Whether a handler has asked for the state of a subscription that this object is the source
    /// of.
    pub(crate) reads_states: bool,
    pub(super) inbox: Inbox,
    pub(super) daemons: Vec<(SubscriptionId, Arc<StopSignal>)>,
    /// Set if it was woken while it could not run.
    pub(super) deferred: Option<Priority>,
    /// When it entered the queue.
    pub(super) woken: Option<Timestamp>,
    pub(super) timer: Option<Timestamp>,
}

impl Tracked {
    pub(crate) fn new(object: Arc<Object>, presence: Presence) -> Self {
        Self {
            object,
            presence,
            matched: Vec::new(),
            progress: None,
            orphans: false,
            held_by: ACTIVE,
            deleted_parents: Vec::new(),
            not_before: None,
            reads_states: false,
            inbox: Inbox::default(),
            daemons: Vec::new(),
            deferred: None,
            woken: None,
            timer: None,
        }
    }

    /// Takes in a newer state of the object, and stops the daemons that it no longer calls for.
    pub(crate) fn update(
        &mut self,
        object: &Arc<Object>,
        presence: Presence,
        routes: Vec<Arc<Route>>,
    ) {
        // A subscription made again with other parameters is worth another `reconcile`.
        for new in routes.iter().map(|route| &route.subscription) {
            let is_replaced = |old: &Arc<Route>| {
                old.subscription.id == new.id && old.subscription.spec != new.spec
            };
            if self.matched.iter().any(is_replaced) {
                self.inbox.force_reconcile(&new.id);
            }
        }
        self.object = object.clone();
        self.presence = presence;
        self.orphans |= object.deleting
            && object
                .to_value()
                .is_ok_and(|tree| has_finalizer(&tree, "orphan"));
        self.matched = routes;
        if self.is_ending() {
            self.stop_daemons(StopReason::Deleted, |_| true);
        } else {
            self.stop_daemons(StopReason::Unmatched, |id| !self.is_matched_by(id));
        }
    }

    /// Whether the object is being deleted, or has been.
    pub(crate) fn is_ending(&self) -> bool {
        self.presence == Presence::Gone || self.object.deleting
    }

    /// Nobody can resume an object that is gone, so that is not.
    pub(crate) fn is_paused(&self) -> bool {
        self.object.is_paused && self.presence != Presence::Gone
    }

    /// Whether nothing matches it, waits on it or runs for it.
    pub(crate) fn is_idle(&self) -> bool {
        let is_wanted = self.presence == Presence::Plugin
            || (self.presence == Presence::Watched && !self.matched.is_empty());
        !is_wanted && self.timer.is_none() && self.daemons.is_empty() && !self.has_events()
    }

    pub(crate) fn has_routes(&self, routes: &[Arc<Route>]) -> bool {
        self.matched.len() == routes.len()
            && self
                .matched
                .iter()
                .zip(routes)
                .all(|(a, b)| Arc::ptr_eq(a, b))
    }

    pub(crate) fn is_matched_by(&self, id: &SubscriptionId) -> bool {
        self.matched
            .iter()
            .any(|route| route.subscription.id == *id)
    }

    /// The subscriptions that had an entry in its record after the last pass.
    pub(crate) fn entries(&self) -> &[SubscriptionId] {
        self.progress
            .as_ref()
            .map_or(&[], |progress| &progress.entries)
    }

    /// Whether it has had a pass since the swap with this serial number.
    pub(crate) fn had_pass_in(&self, epoch: u64) -> bool {
        self.progress
            .as_ref()
            .is_some_and(|progress| progress.epoch >= epoch)
    }

    /// Whether it is failing, or its last event did.
    pub(crate) fn has_failed(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| {
            progress.is_failing() || progress.runs.iter().any(|(_, run)| run.has_failed)
        })
    }

    /// When its timer wakes it.
    pub(crate) fn timer(&self) -> Option<Timestamp> {
        self.timer
    }

    /// Has it queued again when its present pass or quiet write has ended.
    pub(crate) fn defer(&mut self, priority: Priority) {
        self.deferred = self.deferred.max(Some(priority));
    }

    /// The revisions that have woken it.
    pub(crate) fn causes(&self) -> &[u64] {
        &self.inbox.causes
    }

    pub(crate) fn note_cause(&mut self, revision: Option<u64>) {
        self.inbox.note_cause(revision);
    }

    pub(crate) fn force_reconcile(&mut self, id: &SubscriptionId) {
        self.inbox.force_reconcile(id);
    }

    /// The same for the matching subscriptions that `which` picks.
    pub(crate) fn force_reconciles(&mut self, which: impl Fn(&Subscription) -> bool) {
        for route in self
            .matched
            .iter()
            .filter(|route| which(&route.subscription))
        {
            self.inbox.force_reconcile(&route.subscription.id);
        }
    }

    /// Leaves a message for its next pass, and does not wake it.
    pub(crate) fn leave_message(&mut self, message: Message) {
        let messages = &mut self.inbox.messages;
        // What the plugin declares now comes before what an earlier host saved.
        let saved = match message {
            Message::Started(_) => messages
                .iter()
                .position(|other| matches!(other, Message::RecordRead(_))),
            _ => None,
        };
        messages.insert(saved.unwrap_or(messages.len()), message);
    }

    /// Has the first event that waits for a new subscription be the one that lists the object.
    /// Returns whether there is one.
    pub(crate) fn list_with_first_event(&mut self, subscription: &Arc<Subscription>) -> bool {
        let mut events = self.inbox.events.iter_mut();
        let first = events.find(|event| Arc::ptr_eq(&event.subscription, subscription));
        first.is_some_and(|event| {
            if event.kind == "modified" {
                event.kind = "listed";
            }
            true
        })
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.inbox.events.is_empty()
    }

    /// Whether so many patches wait that a daemon should not add to them.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.inbox.messages.len() >= MOST_UNREAD
            || self
                .progress
                .as_ref()
                .is_some_and(|progress| is_backed_up(&progress.unsent))
    }

    /// The subscriptions whose daemons are running or stopping.
    pub(crate) fn daemons(&self) -> impl Iterator<Item = &SubscriptionId> {
        self.daemons.iter().map(|(id, _)| id)
    }

    pub(crate) fn stop_daemons(&self, reason: StopReason, which: impl Fn(&SubscriptionId) -> bool) {
        for (_, stop) in self.daemons.iter().filter(|(id, _)| which(id)) {
            stop.request(reason);
        }
    }

    pub(super) fn wake(
        &mut self,
        plugin: &Arc<str>,
        key: &TrackKey,
        priority: Priority,
        scheduler: &mut Scheduler,
    ) {
        self.woken.get_or_insert_with(|| scheduler.now());
        scheduler.enqueue(plugin, &self.object.key.namespace, key, priority);
    }
}
