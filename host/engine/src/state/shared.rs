//! The state behind its lock, and what the engine as a whole does with it.

use super::common::Common;
use super::plugin::bound::Bound;
use super::plugin::state::PluginState;
use super::plugin::states::PluginStates;
use super::steps::activate::{Activation, Loaded, activate, loaded, set_paused, unload};
use super::steps::dispatch::finish_pass;
use super::steps::explain::explain;
use super::steps::footprint::take_footprint;
use super::steps::observe::observe;
use super::steps::overview::overview;
use super::steps::poll::poll;
use super::steps::rollout::{begin_canary, end_canary, extend_report, reassign};
use crate::api::watch::{WatchEvent, WatchId};
use crate::data::catalog::Catalog;
use crate::data::object::{Object, ObjectKey};
use crate::data::resource::Resource;
use crate::ports::io::Io;
use crate::settings::Settings;
use crate::status::{Explanation, Overview};
use crate::stored::footprint::Footprint;
use crate::work::job::{DaemonOrder, Finish, Job, Work};
use crate::work::key::TrackKey;
use crate::work::rollout::{RolloutOrder, RolloutReport};
use crate::work::stop::{StopReason, StopSignal};
use jiff::Timestamp;
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) struct SharedState {
    state: Mutex<State>,
    io: Arc<dyn Io>,
}

pub(super) struct State {
    pub(super) plugins: PluginStates,
    pub(super) common: Common,
}

impl SharedState {
    pub(crate) fn new(settings: Settings, io: Arc<dyn Io>) -> Self {
        let common = Common::new(settings, io.clone());
        Self {
            state: Mutex::new(State {
                plugins: PluginStates::default(),
                common,
            }),
            io,
        }
    }

    /// For reads, and for changes that cannot make work ready.
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("the engine panicked earlier, so its state cannot be trusted")
    }

    fn change<T>(&self, change: impl FnOnce(&mut PluginStates, &mut Common) -> T) -> T {
        let State { plugins, common } = &mut *self.lock();
        change(plugins, common)
    }

    /// Makes a change, and has the driver poll.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut PluginStates, &mut Common) -> T) -> T {
        let result = self.change(change);
        self.io.notify();
        result
    }

    /// The same for one plugin, unless it has been unloaded since `load`.
    pub(super) fn update_plugin(
        &self,
        name: &str,
        load: u64,
        change: impl FnOnce(&mut PluginState, &mut Common),
    ) {
        self.update(|plugins, common| {
            if let Some(plugin) = plugins.get_mut(name).filter(|plugin| plugin.load == load) {
                change(plugin, common);
            }
        });
    }

    /// Returns what to do now, and when to poll again at the latest.
    pub(crate) fn poll(&self) -> (Vec<Work>, Option<Timestamp>) {
        self.change(poll)
    }

    /// Returns the daemons to start. The caller has the driver poll once it has seen to those.
    pub(crate) fn finish_pass(
        &self,
        job: &Job,
        finish: Finish,
    ) -> Vec<(DaemonOrder, Arc<StopSignal>)> {
        self.change(|plugins, common| finish_pass(plugins, common, job, finish))
    }

    pub(crate) fn observe(&self, watch: WatchId, event: WatchEvent) -> Vec<Arc<Object>> {
        let seen = self.change(|plugins, common| observe(plugins, common, watch, event));
        if !seen.was_known {
            self.io.notify();
        }
        seen.missing
    }

    pub(crate) fn take_footprint(&self, name: &str, load: u64, footprint: Option<Footprint>) {
        self.update_plugin(name, load, |plugin, common| {
            take_footprint(plugin, common, footprint)
        });
    }

    pub(crate) fn set_catalog(&self, catalog: Catalog) {
        self.update(|plugins, common| {
            if *common.catalog != catalog {
                common.catalog = Arc::new(catalog);
                for plugin in plugins.values_mut() {
                    plugin.subscriptions.rebind_where(|_| true);
                }
            }
        });
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.lock().common.catalog.clone()
    }

    /// Whether a change in discovery is awaited, so that it is worth looking often.
    pub(crate) fn follows_discovery(&self) -> bool {
        let state = self.lock();
        let is_absent = |name| {
            state
                .common
                .catalog
                .resolve_one(name)
                .ok()
                .flatten()
                .is_none()
        };
        state.plugins.values().any(|plugin| {
            plugin
                .version
                .webhooks
                .iter()
                .flat_map(|webhook| &webhook.resources)
                .any(is_absent)
                || plugin.subscriptions.iter().any(Bound::follows_discovery)
        })
    }

    /// Has the next polls queue every object that has a handler waiting for something.
    pub(crate) fn unblock_all(&self) {
        self.update(|plugins, _| {
            for plugin in plugins.values_mut() {
                plugin.objects.unblock();
            }
        });
    }

    pub(crate) fn activate(&self, activation: Activation) -> Option<Loaded> {
        self.update(|plugins, common| activate(plugins, common, activation))
    }

    pub(crate) fn deactivate(&self, name: &str, reason: StopReason) -> Option<Loaded> {
        self.update(|plugins, common| Some(unload(plugins.remove(name)?, common, reason)))
    }

    pub(crate) fn set_paused(&self, name: &str, is_paused: bool) -> bool {
        self.update(|plugins, common| set_paused(plugins, common, name, is_paused))
    }

    /// Returns the canary that it replaces. The error is for a plugin that it cannot go on from.
    pub(crate) fn begin_canary(
        &self,
        Activation {
            version,
            staged,
            outputs,
            ..
        }: Activation,
    ) -> Result<Option<Loaded>, ()> {
        self.update(|plugins, common| {
            let plugin = plugins
                .get_mut(&version.name)
                .filter(|plugin| version.can_continue(&plugin.version))
                .ok_or(())?;
            let replaced = begin_canary(plugin, common, version, staged, outputs);
            Ok(replaced.map(|version| Loaded {
                version,
                ..loaded(plugin)
            }))
        })
    }

    pub(crate) fn end_canary(&self, name: &str) -> Option<Loaded> {
        self.update(|plugins, _| {
            let plugin = plugins.get_mut(name)?;
            let (version, overwritten) = end_canary(plugin)?;
            plugin.store.lock().apply(overwritten);
            Some(Loaded {
                version,
                ..loaded(plugin)
            })
        })
    }

    pub(crate) fn order_rollout(&self, name: &str, order: Option<RolloutOrder>) {
        self.update(|plugins, common| {
            common.rollouts.remove(name);
            common
                .rollouts
                .extend(order.map(|order| (name.into(), order)));
            if let Some(plugin) = plugins.get_mut(name) {
                reassign(plugin);
            }
        });
    }

    /// None if the plugin is not loaded.
    pub(crate) fn extend_report(
        &self,
        name: &str,
        report: &mut RolloutReport,
        first: Option<TrackKey>,
    ) -> Option<Option<TrackKey>> {
        self.change(|plugins, common| {
            Some(extend_report(plugins.get_mut(name)?, common, report, first))
        })
    }

    pub(crate) fn loaded(&self, name: &str) -> Option<Loaded> {
        self.lock().plugins.get(name).map(loaded)
    }

    pub(crate) fn overview(&self, details: bool, tenant: Option<&str>) -> Overview {
        self.change(|plugins, common| overview(plugins, common, details, tenant))
    }

    pub(crate) fn explain(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        tenant: Option<&str>,
    ) -> Explanation {
        self.change(|plugins, common| explain(plugins, common, resource, key, tenant))
            .apply_cel_filters()
    }
}
