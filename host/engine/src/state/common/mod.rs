//! The parts of the state that all plugins share.

mod followers;
pub(crate) mod loops;
pub(crate) mod matcher;
mod queue;

pub(crate) mod cache;
pub(crate) mod scheduler;

mod capacity;

use crate::data::catalog::Catalog;
use crate::data::resource::View;
use crate::ports::io::Io;
use crate::settings::Settings;
use crate::work::job::Work;
use crate::work::rollout::RolloutOrder;
use cache::collection::Change;
use cache::store::Cache;
use capacity::Capacity;
use followers::Followers;
use jiff::Timestamp;
use loops::LoopDetector;
use scheduler::Scheduler;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) struct Common {
    pub(super) settings: Arc<Settings>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) cache: Cache,
    pub(super) capacity: Capacity,
    pub(super) scheduler: Scheduler,
    pub(super) followers: Followers,
    pub(super) loops: LoopDetector,
    /// The names of the plugins that are paused, whichever version is active.
    pub(super) paused: BTreeSet<Arc<str>>,
    /// By plugin, likewise.
    pub(super) rollouts: BTreeMap<Arc<str>, RolloutOrder>,
    /// For the clock, the log, and edits of footprints that nothing waits for.
    pub(super) io: Arc<dyn Io>,
    work: Vec<Work>,
    serial: u64,
}

impl Common {
    pub(super) fn new(settings: Settings, io: Arc<dyn Io>) -> Self {
        Self {
            capacity: Capacity::new(settings.cache_limit),
            scheduler: Scheduler::new(settings.workers, io.clone()),
            settings: Arc::new(settings),
            catalog: Arc::default(),
            cache: Cache::default(),
            followers: Followers::default(),
            loops: LoopDetector::default(),
            paused: BTreeSet::new(),
            rollouts: BTreeMap::new(),
            io,
            work: Vec::new(),
            serial: 0,
        }
    }

    /// Numbers loads, swaps, passes and drains, to tell which of two came first.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Adds to what the next poll returns.
    pub(super) fn order(&mut self, work: Work) {
        self.work.push(work);
    }

    pub(super) fn take_work(&mut self) -> Vec<Work> {
        std::mem::take(&mut self.work)
    }

    /// Opens and closes watches, and returns the objects that have left the cache.
    pub(super) fn sync_watches(&mut self, now: Timestamp) -> Vec<(View, Change)> {
        self.cache.settle(now, &mut self.work, &*self.io)
    }
}
