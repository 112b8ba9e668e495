//! The handle, and its ways to take the lock.

use crate::data::catalog::Catalog;
use crate::declare::handler::{Cause, Handler};
use crate::settings::Settings;
use crate::state::common::Common;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::tracked::Tracked;
use crate::state::shared::{SharedState, State};
use crate::work::key::TrackKey;
use crate::work::store::SharedStore;
use crate::work::version::RunningVersion;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct PluginHandle {
    pub(super) state: Arc<SharedState>,
    pub(super) version: Arc<RunningVersion>,
}

impl PluginHandle {
    pub(crate) fn new(state: &Arc<SharedState>, version: &Arc<RunningVersion>) -> Self {
        Self {
            state: state.clone(),
            version: version.clone(),
        }
    }

    pub(crate) fn version(&self) -> &Arc<RunningVersion> {
        &self.version
    }

    /// None if no version of the plugin is loaded.
    pub(super) fn with_plugin<T>(
        &self,
        work: impl FnOnce(&mut PluginState, &mut Common) -> T,
    ) -> Option<T> {
        let State { plugins, common } = &mut *self.state.lock();
        plugins
            .get_mut(&self.version.name)
            .map(|plugin| work(plugin, common))
    }

    /// None unless this version is the active one, or its canary.
    pub(super) fn while_active<T>(
        &self,
        work: impl FnOnce(&mut PluginState, &mut Common) -> T,
    ) -> Option<T> {
        self.with_plugin(|plugin, common| self.is_active(plugin).then(|| work(plugin, common)))?
    }

    pub(super) fn is_active(&self, plugin: &PluginState) -> bool {
        plugin
            .versions()
            .any(|version| Arc::ptr_eq(version, &self.version))
    }

    /// For a change that may make work ready.
    pub(super) fn update(&self, change: impl FnOnce(&mut PluginState, &mut Common)) {
        self.state.update(|plugins, common| {
            plugins
                .get_mut(&self.version.name)
                .map(|plugin| change(plugin, common))
        });
    }

    pub(super) fn with_tracked<T>(
        &self,
        key: &TrackKey,
        work: impl FnOnce(&mut Tracked) -> T,
    ) -> Option<T> {
        self.with_plugin(|plugin, _| plugin.objects.get_mut(key).map(work))?
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.state.catalog()
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.version
            .scope(&self.state.lock().common.settings)
            .clone()
    }

    pub(crate) fn store(&self) -> Option<SharedStore> {
        self.with_plugin(|plugin, _| plugin.store.clone())
    }

    /// A copy of the store, if this version can go on from the active one.
    pub(crate) fn fork_continued_store(&self) -> Option<SharedStore> {
        self.with_plugin(|plugin, _| {
            self.version
                .can_continue(&plugin.version)
                .then(|| plugin.store.fork())
        })?
    }

    /// Whether a handler may run now. If it must wait, the object is woken when that may have
    /// changed.
    pub(crate) fn may_call(&self, key: &TrackKey, handler: &Handler, cause: Cause) -> bool {
        // A call would only fail. Timers and daemons may have work outside the cluster, and a
        // read-only call has none.
        let needs_api = !matches!(cause, Cause::Timer | Cause::Daemon) && !cause.is_read_only();
        let is_ready = self.while_active(|plugin, common| {
            let is_held = self.version.guard.holds(&key.uid)
                && !cause.is_read_only()
                && !plugin.objects.get(key).is_some_and(Tracked::is_ending);
            let is_ready = !is_held
                && plugin.indexes.are_complete_for(handler)
                && handler
                    .owns
                    .iter()
                    .all(|owned| plugin.subscriptions.has_listed(owned))
                && !(needs_api && common.io.is_api_down());
            if !is_ready {
                plugin.objects.block(key);
            }
            is_ready
        });
        is_ready == Some(true)
    }
}
