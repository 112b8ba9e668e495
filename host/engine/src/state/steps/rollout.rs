//! Starts and ends a canary, moves objects between it and the active version, and reports on it.

use crate::declare::rollout::Share;
use crate::declare::subscription::SubscriptionId;
use crate::declare::targets::SubscriptionState;
use crate::state::common::Common;
use crate::state::plugin::canary::Canary;
use crate::state::plugin::resyncs::Occasion;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::tracked::{ACTIVE, Tracked};
use crate::state::plugin::trials::{Observation, Trial, Trials};
use crate::work::job::Job;
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::outcome::Outcome;
use crate::work::output::Output;
use crate::work::rollout::{RolloutOrder, RolloutReport};
use crate::work::route::Route;
use crate::work::stop::StopReason;
use crate::work::store::Staged;
use crate::work::version::RunningVersion;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) fn shares<'a>(
    orders: &'a BTreeMap<Arc<str>, RolloutOrder>,
    plugin: &str,
) -> &'a [Share] {
    orders.get(plugin).map_or(&[], |order| &order.shares)
}

/// `staged` and `outputs` are from its `startup`. Returns the canary that it replaces.
pub(crate) fn begin_canary(
    plugin: &mut PluginState,
    common: &mut Common,
    version: Arc<RunningVersion>,
    staged: Staged,
    outputs: Vec<(SubscriptionId, Output)>,
) -> Option<Arc<RunningVersion>> {
    let (replaced, earlier) = end_canary(plugin).unzip();
    let mut store = plugin.store.lock();
    let overwritten = staged
        .iter()
        .map(|(key, _)| (key.clone(), store.get("", key).cloned()));
    let overwritten = overwritten.chain(earlier.into_iter().flatten()).collect();
    store.apply(staged);
    drop(store);
    let mut caches = Vec::new();
    for cache in version
        .subscriptions
        .iter()
        .filter(|one| one.handler.is_none())
    {
        if plugin
            .version
            .subscriptions
            .iter()
            .all(|old| old.id != cache.id)
        {
            caches.push(cache.id.clone());
            plugin.subscriptions.subscribe(cache.clone());
        }
    }
    let serial = common.next_serial();
    plugin.canary = Some(Box::new(Canary {
        version,
        serial,
        epoch: serial,
        outputs,
        overwritten,
        caches,
        trials: Trials::default(),
        rollback: None,
        routes: BTreeMap::new(),
    }));
    reassign(plugin);
    replaced
}

/// Gives its objects back, and returns its version and what it has overwritten in the store.
pub(crate) fn end_canary(plugin: &mut PluginState) -> Option<(Arc<RunningVersion>, Staged)> {
    let Canary {
        version,
        overwritten,
        caches,
        ..
    } = *plugin.canary.take()?;
    caches
        .into_iter()
        .for_each(|id| plugin.subscriptions.unsubscribe(id));
    reassign(plugin);
    Some((version, overwritten))
}

/// Has the next polls wake the objects that are with another version than they should be, and those
/// that have waited.
pub(crate) fn reassign(plugin: &mut PluginState) {
    plugin.resync(Occasion::Rollout);
    plugin.objects.unblock();
}

/// Which version has an object's next pass.
pub(super) enum Assignment {
    Active,
    Canary(Vec<Arc<Route>>),
    /// Neither yet. The object is woken when that changes.
    Later,
}

pub(super) fn assign(plugin: &mut PluginState, common: &Common, key: &TrackKey) -> Assignment {
    let role = &plugin.version.role;
    let order = common
        .rollouts
        .get(&plugin.version.name)
        .filter(|_| !role.is_standby());
    if order.is_some_and(|order| !order.role.is_same_term(role)) {
        plugin.objects.block(key);
        return Assignment::Later;
    }
    let Some(tracked) = plugin.objects.get_mut(key) else {
        return Assignment::Later;
    };
    let claim = plugin
        .canary
        .as_mut()
        .zip(order)
        .and_then(|(canary, order)| {
            let routes = canary.claim(&order.shares, tracked)?;
            canary
                .trials
                .begin(&key.uid, tracked.has_failed(), tracked.not_before.is_some());
            Some((canary.serial, routes))
        });
    let holder = claim.as_ref().map_or(ACTIVE, |(serial, _)| *serial);
    if tracked.held_by != holder {
        // The end of a daemon wakes its object.
        if tracked.daemons().next().is_some() {
            tracked.stop_daemons(StopReason::Swap, |_| true);
            return Assignment::Later;
        }
        tracked.held_by = holder;
        tracked.not_before = None;
    }
    claim.map_or(Assignment::Active, |(_, routes)| Assignment::Canary(routes))
}

/// Takes a pass that has ended into the comparison of the two versions.
pub(super) fn judge(plugin: &mut PluginState, common: &mut Common, job: &Job, outcome: &Outcome) {
    let canary = plugin
        .canary
        .as_mut()
        .filter(|canary| canary.rollback.is_none());
    let (Some(canary), Some(tracked)) = (canary, plugin.objects.get(&job.key)) else {
        return;
    };
    let pass = Observation {
        uid: &job.key.uid,
        name: &|| job.object.reference(&job.view().resource).to_string(),
        outcome,
        was_failing: job
            .progress
            .as_ref()
            .is_some_and(|before| before.is_failing()),
        is_failing: tracked
            .progress
            .as_ref()
            .is_some_and(|now| now.is_failing()),
        is_slowed: tracked.not_before.is_some(),
    };
    let is_with_old = |trials: &Trials| trials.get(&job.key.uid).map(Trial::is_with_old);
    let before = is_with_old(&canary.trials);
    if Arc::ptr_eq(&job.version, &canary.version) {
        canary.rollback = canary.trials.note_canary(&pass);
    } else if Arc::ptr_eq(&job.version, &plugin.version) {
        canary.rollback = canary.trials.note_old(&pass);
    }
    if canary.rollback.is_some() {
        reassign(plugin);
    } else if is_with_old(&canary.trials) != before {
        plugin
            .objects
            .wake(&job.key, Priority::Fresh, &mut common.scheduler);
    }
}

/// Counts one poll's worth of objects, from `first` on. Returns the first that it has not come to.
pub(crate) fn extend_report(
    plugin: &mut PluginState,
    common: &Common,
    report: &mut RolloutReport,
    first: Option<TrackKey>,
) -> Option<TrackKey> {
    let name = &plugin.version.name;
    let is_syncing = plugin.is_resyncing()
        || plugin
            .subscriptions
            .iter()
            .any(|bound| bound.state == SubscriptionState::Syncing);
    report.has_canary = plugin.canary.is_some();
    report.is_suspended |= is_syncing || common.paused.contains(name) || common.io.is_api_down();
    report.rollback = plugin
        .canary
        .as_ref()
        .and_then(|canary| canary.rollback.clone());
    let is_live = |(_, tracked): &(&TrackKey, &Tracked)| {
        tracked.presence == Presence::Watched && !tracked.is_paused()
    };
    let mut objects = plugin.objects.iter_from(first);
    let most = common.settings.objects_per_poll;
    for (key, tracked) in objects.by_ref().take(most).filter(is_live) {
        let (is_decided, has_succeeded) = match &mut plugin.canary {
            None => (
                tracked.had_pass_in(plugin.epoch),
                tracked.had_pass_in(plugin.epoch) && !tracked.has_failed(),
            ),
            Some(canary) => {
                if canary
                    .routes_for(shares(&common.rollouts, name), tracked)
                    .is_none()
                {
                    continue;
                }
                let trial = canary.trials.get(&key.uid);
                trial.map_or((false, false), |trial| {
                    (trial.is_decided(), trial.has_succeeded)
                })
            }
        };
        report.objects += 1;
        report.undecided += usize::from(!is_decided);
        report.succeeded += usize::from(has_succeeded);
    }
    objects.next().map(|(key, _)| key.clone())
}
