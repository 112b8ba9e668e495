//! Loads, swaps and unloads a plugin.

use super::rollout::end_canary;
use crate::declare::subscription::SubscriptionId;
use crate::ports::io::discard;
use crate::state::common::Common;
use crate::state::plugin::bound::Bound;
use crate::state::plugin::indexes::Indexes;
use crate::state::plugin::resyncs::Occasion;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::states::PluginStates;
use crate::stored::footprint::Footprint;
use crate::time::later;
use crate::work::inbox::Message;
use crate::work::key::TrackKey;
use crate::work::output::Output;
use crate::work::route::Route;
use crate::work::stop::StopReason;
use crate::work::store::{SharedStore, Staged};
use crate::work::version::RunningVersion;
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

/// Time for sources to bring their subscriptions back after a change of role.
const KEEP_WATCHES: Duration = Duration::from_secs(15);
/// Far longer than a watch can be silent without being replaced.
const MAY_BE_STALE: Duration = Duration::from_secs(300);

/// A version that is ready to become the active one.
pub(crate) struct Activation {
    pub(crate) version: Arc<RunningVersion>,
    /// Unused if it goes on from the version before.
    pub(crate) footprint: Footprint,
    /// What its `startup` handlers stored, and what else they asked for.
    pub(crate) staged: Staged,
    pub(crate) outputs: Vec<(SubscriptionId, Output)>,
}

impl Activation {
    pub(crate) fn without_startup(version: Arc<RunningVersion>) -> Self {
        Self {
            version,
            footprint: Footprint::default(),
            staged: Staged::new(),
            outputs: Vec::new(),
        }
    }
}

/// A version that is or was active, with its store.
pub(crate) struct Loaded {
    pub(crate) version: Arc<RunningVersion>,
    pub(crate) store: SharedStore,
    pub(crate) canary: Option<Arc<RunningVersion>>,
}

pub(crate) fn loaded(plugin: &PluginState) -> Loaded {
    Loaded {
        version: plugin.version.clone(),
        store: plugin.store.clone(),
        canary: plugin.canary.as_ref().map(|canary| canary.version.clone()),
    }
}

/// Makes a version the active one, and returns the one that it replaces. A canary ends, unless
/// it is that version.
pub(crate) fn activate(
    plugins: &mut PluginStates,
    common: &mut Common,
    activation: Activation,
) -> Option<Loaded> {
    let Activation {
        version,
        footprint,
        staged,
        mut outputs,
    } = activation;
    let name = version.name.clone();
    let epoch = common.next_serial();
    let promoted = plugins.get_mut(&name).and_then(|plugin| {
        plugin
            .canary
            .take_if(|canary| Arc::ptr_eq(&canary.version, &version))
    });
    let replaced = plugins.get(&name).map(loaded);
    // In another term or account, what was remembered may be out of date, so the plugin starts as
    // after a restart.
    if replaced
        .as_ref()
        .is_none_or(|old| !version.can_continue(&old.version))
    {
        let mut plugin = PluginState::load(&version, epoch, footprint, common)?;
        if let Some(old) = plugins.remove(&name) {
            plugin.may_be_stale_until = later(common.io.now(), MAY_BE_STALE);
            if old.version.account == version.account {
                let watches = old.subscriptions.iter().flat_map(Bound::watches).collect();
                common
                    .cache
                    .keep_open(watches, later(common.io.now(), KEEP_WATCHES));
            }
            unload(
                old,
                common,
                if version.role.is_standby() {
                    StopReason::Standby
                } else {
                    StopReason::Swap
                },
            );
        }
        plugins.insert(plugin);
    }

    let plugin = plugins.get_mut(&name)?;
    end_canary(plugin);
    plugin.epoch = epoch;
    plugin.promoted = promoted.as_ref().map(|canary| canary.epoch);
    let promoted = promoted.map(|canary| {
        outputs = canary.outputs;
        canary.serial
    });
    plugin.store.lock().apply(staged);
    let readers = promoted.is_none().then(|| take(&mut plugin.readers));
    let indexes = replace(&mut plugin.indexes, Indexes::new(&version));
    if plugin.objects.len() > 0 {
        discard(&*common.io, (readers, indexes));
    }
    plugin.version = version;
    resubscribe(plugin, common);

    plugin.objects.deliver(
        &TrackKey::plugin(),
        Message::Started(outputs),
        &mut common.scheduler,
    );
    plugin.resync(Occasion::Swap(promoted));
    replaced
}

/// Replaces the subscriptions with those of the new version, and checks the run-time ones against
/// it.
fn resubscribe(plugin: &mut PluginState, common: &Common) {
    let version = &plugin.version;
    let (of_plugin, of_objects): (Vec<_>, Vec<_>) = version
        .subscriptions
        .iter()
        .partition(|subscription| subscription.resources.is_empty());
    plugin.subscriptions.unsubscribe_all();
    plugin
        .subscriptions
        .carry_over_child_places(plugin.promoted.is_some());
    for subscription in of_objects
        .into_iter()
        .cloned()
        .chain(plugin.sources.check_all(version, &*common.io))
    {
        plugin.subscriptions.subscribe(subscription);
    }
    if let Some(own) = plugin.objects.get_mut(&TrackKey::plugin()) {
        let route = |subscription| Arc::new(Route::without_resource(&version.name, subscription));
        own.matched = of_plugin.into_iter().map(route).collect();
    }
}

/// Returns whether that is a change.
pub(crate) fn set_paused(
    plugins: &mut PluginStates,
    common: &mut Common,
    name: &str,
    is_paused: bool,
) -> bool {
    let is_change = if is_paused {
        common.paused.insert(name.into())
    } else {
        common.paused.remove(name)
    };
    if let Some(plugin) = plugins.get_mut(name).filter(|_| is_change) {
        plugin.resync(if is_paused {
            Occasion::Pause
        } else {
            Occasion::Resume
        });
    }
    is_change
}

pub(crate) fn unload(plugin: PluginState, common: &mut Common, reason: StopReason) -> Loaded {
    if plugin.objects.daemons() > 0 {
        for (_, tracked) in plugin.objects.iter() {
            tracked.stop_daemons(reason, |_| true);
        }
    }
    for bound in plugin.subscriptions.iter() {
        bound.unbind(&mut common.cache);
    }
    if reason == StopReason::Unload {
        common.paused.remove(&plugin.version.name);
    }
    common.scheduler.cancel(&plugin.version.name);
    common.followers.note_unload(plugin.load);
    let unloaded = loaded(&plugin);
    discard(
        &*common.io,
        (plugin.objects, plugin.readers, plugin.indexes),
    );
    unloaded
}
