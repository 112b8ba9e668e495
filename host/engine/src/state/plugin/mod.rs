//! The parts of the state that each plugin has for itself. They last across a swap.

mod begun;
pub(crate) mod bound;
mod places;
pub(crate) mod readers;
pub(crate) mod tracked;
pub(crate) mod trials;
mod unread;

pub(crate) mod canary;
pub(crate) mod objects;
mod subscriptions;

pub(crate) mod indexes;
pub(crate) mod sources;

pub(crate) mod drains;

use super::common::Common;
use super::common::scheduler::Scheduler;
use crate::data::object::{MARK_PREFIX, Object};
use crate::stored::footprint::Footprint;
use crate::work::inbox::Message;
use crate::work::key::{PLUGIN_UID, Presence, TrackKey};
use crate::work::store::SharedStore;
use crate::work::version::RunningVersion;
use begun::BegunCalls;
use canary::Canary;
use drains::Drains;
use indexes::Indexes;
use jiff::Timestamp;
use objects::Objects;
use places::Places;
use readers::Readers;
use serde_json::json;
use sources::Sources;
use std::collections::BTreeMap;
use std::sync::Arc;
use subscriptions::Subscriptions;
use tracked::Tracked;
use unread::UnreadFootprint;

/// By name.
pub(crate) type PluginStates = BTreeMap<Arc<str>, PluginState>;

pub(crate) struct PluginState {
    pub(super) version: Arc<RunningVersion>,
    /// The serial number of the load.
    pub(super) load: u64,
    /// The serial number of the latest swap.
    pub(super) epoch: u64,
    /// The epoch of the canary that the latest swap promoted, whose work need not be done again.
    pub(super) promoted: Option<u64>,
    pub(super) canary: Option<Box<Canary>>,
    /// Until then the cache may lack the last writes of whoever acted for the plugin before.
    pub(super) may_be_stale_until: Timestamp,
    pub(super) store: SharedStore,
    pub(super) objects: Objects,
    pub(super) subscriptions: Subscriptions,
    pub(super) sources: Sources,
    pub(super) drains: Drains,
    pub(super) indexes: Indexes,
    pub(super) readers: Readers,
    pub(super) places: Places,
    pub(super) begun: BegunCalls,
    pub(super) unread: UnreadFootprint,
}

impl PluginState {
    /// A plugin as it is after a restart: it knows only its footprint.
    pub(super) fn load(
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
            places: Places::new(now),
            begun: BegunCalls::default(),
            unread: UnreadFootprint::new(has_unread_record),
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
    pub(super) fn is_current(&self, epoch: u64) -> bool {
        epoch == self.epoch
            || self
                .canary
                .as_ref()
                .is_some_and(|canary| canary.epoch == epoch)
    }

    /// The active version, and any canary.
    pub(super) fn versions(&self) -> impl Iterator<Item = &Arc<RunningVersion>> {
        std::iter::once(&self.version).chain(self.canary.iter().map(|canary| &canary.version))
    }

    /// Whether a tenant, or with none the platform, may be told of it.
    pub(super) fn is_shown_to(&self, tenant: Option<&str>) -> bool {
        tenant.is_none() || tenant == self.version.tenancy().map(|own| &*own.namespace)
    }

    /// Stops following an object, in every part.
    pub(super) fn forget(&mut self, key: &TrackKey, scheduler: &mut Scheduler) {
        self.objects.remove(key, scheduler);
        self.readers.forget(key, None);
        self.subscriptions.unwatch_children(key);
        self.drains.note_pass(key, u64::MAX, &[]);
        self.indexes.forget(key);
        if !self.objects.follows(&key.uid) {
            self.store.lock().forget_memos(&key.uid);
            self.begun.settle(&key.uid, &[]);
            if let Some(canary) = &mut self.canary {
                canary.trials.forget(&key.uid);
            }
        }
    }
}
