//! Hands ready objects to passes, and takes back what the passes found.

use super::daemons::start_daemon;
use super::publish::publish;
use super::rollout::{Assignment, assign, judge};
use crate::log::{Level, Report};
use crate::state::common::Common;
use crate::state::common::loops::{LOOP_DEPTH, loop_delay};
use crate::state::plugin::resyncs::Occasion;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::states::PluginStates;
use crate::state::plugin::tracked::Tracked;
use crate::time::later;
use crate::work::job::{DaemonOrder, Finish, Job, Work};
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::stop::{StopReason, StopSignal};
use jiff::Timestamp;
use std::sync::Arc;

/// Returns whether it has left objects that may be ready for the next poll.
pub(super) fn dispatch(plugins: &mut PluginStates, common: &mut Common, now: Timestamp) -> bool {
    let most = common.settings.objects_per_poll;
    for _ in 0..most {
        let Some((name, key)) = common.scheduler.pop_due(now) else {
            break;
        };
        if let Some(plugin) = plugins.get_mut(&name) {
            plugin.objects.set_timer(&key, None, &mut common.scheduler);
            plugin
                .objects
                .wake(&key, Priority::Fresh, &mut common.scheduler);
        }
    }
    for _ in 0..most {
        let quota = |name: &str| {
            plugins
                .get(name)
                .filter(|plugin| !plugin.is_resyncing())
                .map_or(0, |plugin| plugin.version.quotas.concurrent_calls)
        };
        let Some((name, key, priority)) = common.scheduler.pop_ready(now, quota) else {
            return false;
        };
        if let Some(job) = plugins
            .get_mut(&name)
            .and_then(|plugin| take_job(plugin, common, &key, priority, now))
        {
            common.scheduler.start(&name, &key.uid);
            common.order(Work::Pass(Box::new(job)));
        }
    }
    true
}

/// None if the object cannot have a pass now. It is then queued again when it can.
fn take_job(
    plugin: &mut PluginState,
    common: &mut Common,
    key: &TrackKey,
    priority: Priority,
    now: Timestamp,
) -> Option<Job> {
    if common.scheduler.is_running(&plugin.version.name, &key.uid)
        || plugin.objects.is_held(&key.uid)
    {
        plugin.objects.get_mut(key)?.defer(priority);
        return None;
    }
    let routes = match assign(plugin, common, key) {
        Assignment::Active => None,
        Assignment::Canary(routes) => Some(routes),
        Assignment::Later => return None,
    };
    let canary = plugin.canary.as_deref().filter(|_| routes.is_some());
    let objects = &mut plugin.objects;
    let tracked = objects.get(key)?;
    // Someone else's edit ends a loop, and need not wait out its delay.
    if let Some(time) = tracked.not_before.filter(|time| *time > now)
        && tracked
            .causes()
            .iter()
            .all(|cause| common.loops.depth(&[*cause]) > 0)
    {
        objects.set_timer(key, Some(time), &mut common.scheduler);
        return None;
    }

    let has_watched_view = objects
        .views_of(&key.uid)
        .any(|(other, tracked)| other != key && tracked.presence == Presence::Watched);
    let is_paused = !plugin.version.role.is_standby()
        && (common.paused.contains(&plugin.version.name) || tracked.is_paused());
    let (mut inbox, woken) = if is_paused {
        objects.leave_inbox(key)?
    } else {
        objects.take_inbox(key)?
    };
    if let Some(canary) = canary {
        inbox.force_reconcile = inbox
            .force_reconcile
            .iter()
            .filter_map(|id| canary.id_of(id))
            .collect();
    }
    let tracked = objects.get_mut(key)?;
    let presence = tracked.presence;
    if let Presence::Unwatched { is_recent } = &mut tracked.presence {
        *is_recent = false;
    }
    Some(Job {
        version: canary
            .map_or(&plugin.version, |canary| &canary.version)
            .clone(),
        beside: canary.map(|_| plugin.version.clone()),
        store: plugin.store.clone(),
        load: plugin.load,
        epoch: canary.map_or(plugin.epoch, |canary| canary.epoch),
        promoted: plugin.promoted.filter(|_| canary.is_none()),
        serial: common.next_serial(),
        key: TrackKey::of(key.uid.clone(), common.catalog.refresh(&key.view)),
        priority,
        woken: woken.unwrap_or(now),
        object: tracked.object.clone(),
        presence,
        has_watched_view,
        is_paused,
        orphans: tracked.orphans,
        may_be_stale: now < plugin.may_be_stale_until,
        matched: routes.unwrap_or_else(|| tracked.matched.clone()),
        progress: tracked.progress.clone(),
        inbox,
        daemons: tracked.daemons().cloned().collect(),
        drained: plugin.drains.finished(key),
        begun: plugin.begun.of(&key.uid),
    })
}

/// Takes in the end of a pass, and returns the daemons that are to start.
pub(crate) fn finish_pass(
    plugins: &mut PluginStates,
    common: &mut Common,
    job: &Job,
    mut finish: Finish,
) -> Vec<(DaemonOrder, Arc<StopSignal>)> {
    let Job { version, key, .. } = job;
    common.scheduler.finish(&version.name, &key.uid);
    let Some(plugin) = plugins.get_mut(&version.name) else {
        return Vec::new();
    };
    for change in plugin.unattributed.take(&key.uid) {
        plugin.wake_for(change, common);
    }
    if plugin.load != job.load {
        plugin
            .objects
            .wake_deferred(&key.uid, &mut common.scheduler);
        return Vec::new();
    }

    let keep = finish.keep;
    let orders = std::mem::take(&mut finish.daemon_orders);
    let outcome = std::mem::take(&mut finish.outcome);
    take_results(plugin, common, job, finish);
    judge(plugin, common, job, &outcome);
    let mut daemons = Vec::new();
    if plugin.is_current(job.epoch) {
        for order in orders {
            daemons.extend(start_daemon(plugin, common, key, &order.id).map(|stop| (order, stop)));
        }
    }
    plugin
        .objects
        .wake_deferred(&key.uid, &mut common.scheduler);

    let is_needed = keep
        || !plugin.objects.get(key).is_some_and(Tracked::is_idle)
        || common.scheduler.is_queued(&version.name, key)
        || plugin.sources.get(key).is_some()
        || plugin.objects.is_blocked(key);
    if !is_needed {
        plugin.forget(key, common);
    }
    daemons
}

fn take_results(plugin: &mut PluginState, common: &mut Common, job: &Job, finish: Finish) {
    let key = &job.key;
    if plugin.is_current(job.epoch) {
        plugin.indexes.note_pass(key);
        if let Some(unmatched) = &finish.unmatched {
            plugin.drains.note_pass(key, job.serial, unmatched);
        }
    }
    if let Some(current) = &finish.begun {
        plugin.begun.settle(&key.uid, current);
    }
    // All views of an object share its one record.
    for (_, other) in plugin
        .objects
        .views_of_mut(&key.uid)
        .filter(|(other, _)| *other != key)
    {
        if let Some(theirs) = other
            .progress
            .as_mut()
            .filter(|theirs| !theirs.remembered.has_unwritten())
        {
            Arc::make_mut(theirs).remembered.written = finish.progress.remembered.written.clone();
        }
    }

    let Some(tracked) = plugin.objects.set_progress(key, finish.progress) else {
        return;
    };
    if matches!(
        tracked.presence,
        Presence::Unwatched { .. } | Presence::Plugin
    ) && !tracked.object.is_newer_than(&finish.object)
    {
        tracked.object = finish.object.clone();
    }
    // A pass that gave events back could not go on, and is woken by whatever held it up.
    if finish.events.is_empty() && tracked.has_events() && !job.is_paused {
        tracked.defer(job.priority);
    }
    let reason = if job.is_paused {
        StopReason::Paused
    } else {
        StopReason::Unmatched
    };
    tracked.stop_daemons(reason, |id| !finish.wanted_daemons.contains(id));
    let reference = || finish.object.reference(&key.view.resource);
    if finish.wrote {
        let was_slowed = tracked.not_before.is_some();
        let delay = loop_delay(common.loops.depth(&finish.causes));
        tracked.not_before = delay.map(|delay| later(common.io.now(), delay));
        if delay.is_some() && !was_slowed {
            let message = format!(
                "a loop: {LOOP_DEPTH} writes in a row were each caused only by the one before, so \
                 this object is slowed; write only what differs, or write quietly"
            );
            common.io.report(Report {
                object: Some(reference().to_string()),
                ..job.version.report(Level::Warn, message)
            });
        }
    }
    plugin.objects.return_events(key, finish.events);
    plugin
        .objects
        .set_timer(key, finish.wake_at, &mut common.scheduler);

    let Some(owned) = finish.subscriptions else {
        return;
    };
    if !owned.is_empty() || plugin.sources.get(key).is_some() {
        publish(plugin, common, key, reference(), owned);
    }
    if job.presence == Presence::Plugin && plugin.unread.note_published() {
        plugin.resync(Occasion::Footprint);
    }
}
