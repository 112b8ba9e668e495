//! Which objects are ready for a pass, which have one, and which wait for a time.
//!
//! A backlog's passes start in batches. Calls that follow each other find their code in the
//! processor's caches, and cost far less than those that each follow a wait.

use super::queue::Queue;
use crate::data::object::Uid;
use crate::ports::io::{Io, discard};
use crate::time::later;
use crate::work::key::{Priority, TrackKey};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const BATCH_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct Scheduler {
    workers: usize,
    clock: Arc<dyn Io>,
    queue: Queue<TrackKey>,
    timers: BTreeSet<(Timestamp, Arc<str>, TrackKey)>,
    /// The objects that have a pass, by plugin. It outlives an unload, so that a plugin loaded
    /// again cannot overlap its own earlier call.
    running: BTreeMap<Arc<str>, BTreeSet<Uid>>,
    /// Their number.
    busy_workers: usize,
    /// The plugins whose backlog has taken their last worker.
    batches: BTreeMap<Arc<str>, Batch>,
}

/// The next one starts when half of this one has ended, or at that time.
struct Batch {
    size: usize,
    next: Timestamp,
}

impl Scheduler {
    pub(super) fn new(workers: usize, clock: Arc<dyn Io>) -> Self {
        Self {
            workers,
            clock,
            queue: Queue::default(),
            timers: BTreeSet::new(),
            running: BTreeMap::new(),
            busy_workers: 0,
            batches: BTreeMap::new(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) fn enqueue(
        &mut self,
        plugin: &Arc<str>,
        namespace: &Arc<str>,
        key: &TrackKey,
        priority: Priority,
    ) {
        self.queue.push(plugin, namespace, key, priority);
    }

    pub(crate) fn is_queued(&self, plugin: &str, key: &TrackKey) -> bool {
        self.queue.contains(plugin, key)
    }

    pub(crate) fn queued(&self, plugin: &str) -> usize {
        self.queue.depth(plugin)
    }

    /// Replaces an object's timer.
    pub(crate) fn move_timer(
        &mut self,
        plugin: &Arc<str>,
        key: &TrackKey,
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    ) {
        if let Some(time) = from {
            self.timers.remove(&(time, plugin.clone(), key.clone()));
        }
        if let Some(time) = to {
            self.timers.insert((time, plugin.clone(), key.clone()));
        }
    }

    /// When an object or a batch is next due.
    pub(crate) fn next_timer(&self) -> Option<Timestamp> {
        let batches = self.batches.values().map(|batch| batch.next);
        batches
            .chain(self.timers.first().map(|(time, ..)| *time))
            .min()
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<(Arc<str>, TrackKey)> {
        self.timers.first().filter(|(time, ..)| *time <= now)?;
        self.timers
            .pop_first()
            .map(|(_, plugin, key)| (plugin, key))
    }

    /// Takes a plugin's objects out of the queue, and cancels their timers.
    pub(crate) fn cancel(&mut self, plugin: &str) {
        self.timers.retain(|(_, owner, _)| **owner != *plugin);
        discard(&*self.clock, self.queue.remove(plugin));
    }

    /// The next ready object, if there is a worker for it. `quota` gives the most workers that a
    /// plugin may have.
    pub(crate) fn pop_ready(
        &mut self,
        now: Timestamp,
        quota: impl Fn(&str) -> usize,
    ) -> Option<(Arc<str>, TrackKey, Priority)> {
        // A time that is too far off is from before the clock was set back.
        self.batches
            .retain(|_, batch| now < batch.next && batch.next <= later(now, BATCH_INTERVAL));
        let count = |plugin: &str| self.running.get(plugin).map_or(0, BTreeSet::len);
        let is_full = self.busy_workers >= self.workers;
        let (plugin, key, priority) = self.queue.pop(|plugin| {
            // A plugin's first worker is its own, so that others which hang cannot shut it out.
            let running = count(plugin);
            let has_worker = (running == 0 || !is_full) && running < quota(plugin);
            has_worker.then(|| match self.batches.contains_key(plugin) {
                true => Priority::Fresh,
                false => Priority::Backlog,
            })
        })?;
        let size = count(&plugin) + 1;
        if priority == Priority::Backlog && size == quota(&plugin) {
            let next = later(now, BATCH_INTERVAL);
            self.batches.insert(plugin.clone(), Batch { size, next });
        }
        Some((plugin, key, priority))
    }

    pub(crate) fn running(&self, plugin: &str) -> usize {
        self.running.get(plugin).map_or(0, BTreeSet::len)
    }

    pub(crate) fn is_running(&self, plugin: &str, uid: &str) -> bool {
        self.running
            .get(plugin)
            .is_some_and(|uids| uids.contains(uid))
    }

    pub(crate) fn start(&mut self, plugin: &Arc<str>, uid: &Uid) {
        let uids = self.running.entry(plugin.clone()).or_default();
        self.busy_workers += usize::from(uids.insert(uid.clone()));
    }

    pub(crate) fn finish(&mut self, plugin: &str, uid: &str) {
        let Some(uids) = self.running.get_mut(plugin) else {
            return;
        };
        self.busy_workers -= usize::from(uids.remove(uid));
        if self
            .batches
            .get(plugin)
            .is_some_and(|batch| uids.len() <= batch.size / 2)
        {
            self.batches.remove(plugin);
        }
        if uids.is_empty() {
            self.running.remove(plugin);
        }
    }
}
