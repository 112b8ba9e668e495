//! One plugin's parts together.

use super::begun::BegunCalls;
use super::canary::Canary;
use super::drains::Drains;
use super::indexes::Indexes;
use super::objects::Objects;
use super::places::Places;
use super::readers::Readers;
use super::resyncs::{Occasion, Resync};
use super::sources::Sources;
use super::subscriptions::Subscriptions;
use super::tracked::Tracked;
use super::unattributed::{Unattributed, WakingChange};
use super::unread::UnreadFootprint;
use crate::data::object::{MARK_PREFIX, Object};
use crate::state::common::Common;
use crate::stored::footprint::Footprint;
use crate::work::inbox::Message;
use crate::work::key::{PLUGIN_UID, Presence, TrackKey};
use crate::work::store::SharedStore;
use crate::work::version::RunningVersion;
use jiff::Timestamp;
use serde_json::json;
use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) struct PluginState {
    pub(in crate::state) version: Arc<RunningVersion>,
    /// The serial number of the load.
    pub(in crate::state) load: u64,
    /// The serial number of the latest swap.
    pub(in crate::state) epoch: u64,
    /// The epoch of the canary that the latest swap promoted, whose work need not be done again.
    pub(in crate::state) promoted: Option<u64>,
    pub(in crate::state) canary: Option<Box<Canary>>,
    /// Until then the cache may lack the last writes of whoever acted for the plugin before.
    pub(in crate::state) may_be_stale_until: Timestamp,
    pub(in crate::state) store: SharedStore,
    pub(in crate::state) objects: Objects,
    pub(in crate::state) subscriptions: Subscriptions,
    pub(in crate::state) sources: Sources,
    pub(in crate::state) drains: Drains,
    pub(in crate::state) indexes: Indexes,
    pub(in crate::state) readers: Readers,
    pub(in crate::state) unattributed: Unattributed,
    pub(in crate::state) places: Places,
    pub(in crate::state) begun: BegunCalls,
    pub(in crate::state) unread: UnreadFootprint,
    pub(in crate::state) resyncs: VecDeque<Resync>,
    /// Whether a watch or a subscription has changed since their states were worked out.
    pub(in crate::state) has_stale_states: bool,
}

impl PluginState {
    /// A plugin as it is after a restart: it knows only its footprint.
    pub(in crate::state) fn load(
        version: &Arc<RunningVersion>,
        load: u64,
        footprint: Footprint,
        common: &Common,
    ) -> Option<Self> {
        let now = common.io.now();
        let has_unread_record =
            footprint.side_record.is_some() || (footprint.is_partial && footprint.record.is_none());
        let record = if has_unread_record {
            &footprint.side_record
        } else {
            &footprint.record
        };
        // The plugin's own record is kept as if on an object, so that a pass treats it like any
        // other.
        let annotations = json!({format!("{MARK_PREFIX}{}", version.name): record});
        let own = json!({"metadata": {"name": version.name, "uid": PLUGIN_UID, "annotations": annotations}});
        let mut own = Tracked::new(Arc::new(Object::from_value(&own).ok()?), Presence::Plugin);
        if has_unread_record && !footprint.is_partial {
            own.leave_message(Message::RecordRead(footprint.record));
        }
        let mut plugin = Self {
            version: version.clone(),
            load,
            epoch: load,
            promoted: None,
            canary: None,
            may_be_stale_until: Timestamp::MIN,
            store: SharedStore::default(),
            objects: Objects::new(version.name.clone(), own),
            subscriptions: Subscriptions::default(),
            sources: Sources::default(),
            drains: Drains::default(),
            indexes: Indexes::default(),
            readers: Readers::default(),
            unattributed: Unattributed::default(),
            places: Places::new(now),
            begun: BegunCalls::default(),
            unread: UnreadFootprint::new(has_unread_record),
            resyncs: VecDeque::new(),
            has_stale_states: true,
        };
        plugin.places.learn(
            footprint.places,
            version,
            version.scope(&common.settings),
            now,
        );
        plugin.begun.inherit(footprint.calls);
        if footprint.is_partial && version.is_durable() {
            plugin.unread.retry_later(now);
        }
        Some(plugin)
    }

    /// Whether a pass of this epoch was made by a version that is still at work.
    pub(in crate::state) fn is_current(&self, epoch: u64) -> bool {
        epoch == self.epoch
            || self
                .canary
                .as_ref()
                .is_some_and(|canary| canary.epoch == epoch)
    }

    /// The active version, and any canary.
    pub(in crate::state) fn versions(&self) -> impl Iterator<Item = &Arc<RunningVersion>> {
        std::iter::once(&self.version).chain(self.canary.iter().map(|canary| &canary.version))
    }

    /// Whether a tenant, or with none the platform, may be told of it.
    pub(in crate::state) fn is_shown_to(&self, tenant: Option<&str>) -> bool {
        tenant.is_none() || tenant == self.version.tenancy().map(|own| &*own.namespace)
    }

    /// Has the next polls take a change to each object.
    pub(in crate::state) fn resync(&mut self, occasion: Occasion) {
        self.resyncs.push_back(Resync::Followed(occasion, None));
    }

    /// Whether a change is half made, so that no pass may start.
    pub(in crate::state) fn is_resyncing(&self) -> bool {
        !self.resyncs.is_empty() || self.subscriptions.has_changes()
    }

    /// Begins to follow an object as `new` has it, unless it does already.
    pub(in crate::state) fn follow(
        &mut self,
        key: &TrackKey,
        common: &mut Common,
        new: impl FnOnce() -> Tracked,
    ) -> &mut Tracked {
        self.objects.get_or_insert_with(key, || {
            common.followers.add(&key.uid, self.load);
            new()
        })
    }

    /// Queues the object, and has a `reconcile` that depends on what has changed run again.
    pub(in crate::state) fn wake_for(&mut self, change: WakingChange, common: &mut Common) {
        if let Some(tracked) = self.objects.get_mut(&change.key) {
            if let Some(id) = &change.dependent {
                tracked.force_reconcile(id);
            }
            tracked.note_cause(change.revision);
            tracked.woken = tracked.woken.into_iter().chain([change.seen]).min();
            self.objects
                .wake(&change.key, change.priority, &mut common.scheduler);
        }
    }

    /// The same, but not if the change turns out to be a write of the pass that the object has now.
    pub(in crate::state) fn wake_unless_own(&mut self, change: WakingChange, common: &mut Common) {
        let name = &self.version.name;
        let due = if common.scheduler.is_running(name, &change.key.uid) {
            self.unattributed.keep(change)
        } else {
            Some(change)
        };
        if let Some(change) = due {
            self.wake_for(change, common);
        }
    }

    /// Stops following an object, in every part.
    pub(in crate::state) fn forget(&mut self, key: &TrackKey, common: &mut Common) {
        self.objects.remove(key, &mut common.scheduler);
        self.readers.forget(key, None);
        self.subscriptions.unwatch_children(key);
        self.drains.note_pass(key, u64::MAX, &[]);
        self.indexes.forget(key);
        if !self.objects.follows(&key.uid) {
            common.followers.remove(&key.uid, self.load);
            self.store.lock().forget_memos(&key.uid);
            self.begun.settle(&key.uid, &[]);
            if let Some(canary) = &mut self.canary {
                canary.trials.forget(&key.uid);
            }
        }
    }
}
