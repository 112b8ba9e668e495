//! Brings everything that is out of date into line, and then starts the passes that are ready.

use super::dispatch::dispatch;
use super::footprint::maintain_footprint;
use super::observe::apply_change;
use super::rebind::{apply_subscriptions, refresh_states};
use super::resync::resync;
use crate::state::common::Common;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::states::PluginStates;
use crate::work::job::Work;
use crate::work::key::Priority;
use jiff::Timestamp;

/// Binding a subscription takes about as long as looking at this many objects.
const OBJECTS_PER_BINDING: usize = 4;

/// Returns what to do now, and when to poll again at the latest.
pub(crate) fn poll(
    plugins: &mut PluginStates,
    common: &mut Common,
) -> (Vec<Work>, Option<Timestamp>) {
    let now = common.io.now();
    limit_cache(plugins, common, now);
    if common.cache.take_watch_changed() {
        plugins
            .values_mut()
            .for_each(|plugin| plugin.has_stale_states = true);
    }
    let most = common.settings.objects_per_poll;
    let mut budget = most;
    let next_plugin = plugins.poll(now, |plugin| {
        catch_up(plugin, common, now, &mut budget).then(|| next_maintenance(plugin))
    });
    for (view, change) in common.sync_watches(now) {
        apply_change(plugins, common, &view, &change, Priority::Backlog, None);
    }
    let has_more = dispatch(plugins, common, now)
        | common.followers.prune(most, |load| plugins.is_loaded(load));

    let times = [
        has_more.then_some(now),
        next_plugin,
        common.capacity.next_expiry(),
        common.cache.next_release(),
        common.scheduler.next_timer(),
    ];
    (common.take_work(), times.into_iter().flatten().min())
}

fn limit_cache(plugins: &mut PluginStates, common: &mut Common, now: Timestamp) {
    if common.capacity.expire(now) {
        for plugin in plugins.values_mut() {
            plugin.subscriptions.rebind_where(|_| true);
        }
    }
    if let Some(evicted) = common.capacity.evict(&common.cache, now) {
        for plugin in plugins.values_mut() {
            plugin
                .subscriptions
                .rebind_where(|bound| bound.watches().any(|id| id == evicted));
        }
    }
}

/// Returns whether the budget was enough.
fn catch_up(
    plugin: &mut PluginState,
    common: &mut Common,
    now: Timestamp,
    budget: &mut usize,
) -> bool {
    // Between two resyncs for stale subscriptions, there is a poll in which passes start.
    let may_rebind = plugin.resyncs.is_empty() && plugin.subscriptions.has_stale();
    resync(plugin, common, budget);
    if *budget > 0 && (may_rebind || plugin.subscriptions.has_changes()) {
        apply_subscriptions(plugin, common);
        *budget = budget.saturating_sub(OBJECTS_PER_BINDING * plugin.subscriptions.len());
        resync(plugin, common, budget);
    }
    if plugin.is_resyncing() {
        return false;
    }
    maintain(plugin, common, now);
    plugin.objects.wake_unblocked(budget, &mut common.scheduler);
    plugin.objects.unblocked() == 0 && !plugin.subscriptions.has_stale()
}

fn maintain(plugin: &mut PluginState, common: &mut Common, now: Timestamp) {
    let has_watch_changed = std::mem::take(&mut plugin.has_stale_states);
    if has_watch_changed {
        refresh_states(plugin, common);
    } else if next_maintenance(plugin) > now
        && plugin.drains.are_done()
        && plugin.indexes.are_complete()
    {
        return;
    }
    if plugin
        .indexes
        .advance(&plugin.subscriptions, &plugin.objects, plugin.epoch)
    {
        plugin.objects.unblock();
    }
    maintain_footprint(plugin, common, now, has_watch_changed);
    plugin.drains.advance(
        &plugin.version,
        plugin.epoch,
        &plugin.places,
        &mut plugin.objects,
        common,
    );
}

fn next_maintenance(plugin: &PluginState) -> Timestamp {
    plugin
        .places
        .next_check()
        .min(plugin.unread.next_read().unwrap_or(Timestamp::MAX))
}
