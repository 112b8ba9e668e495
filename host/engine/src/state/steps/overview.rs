//! Sums the state up, for metrics and for `kopje status`.

use crate::declare::subscription::Subscription;
use crate::declare::targets::SubscriptionState;
use crate::state::common::Common;
use crate::state::common::cache::watch::Watch;
use crate::state::plugin::bound::Bound;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::states::PluginStates;
use crate::status::{
    CacheOverview, FailingObject, Overview, PluginOverview, SubscriptionOverview, WatchOverview,
};
use crate::time::later;
use crate::work::key::Presence;
use crate::work::progress::Progress;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A watch that has failed for this long is more than a restart of the API server.
const STALL: Duration = Duration::from_secs(15);
const MOST_FAILING_SHOWN: usize = 100;

/// A `tenant` is shown the plugins of its namespace, and their watches.
pub(crate) fn overview(
    plugins: &PluginStates,
    common: &Common,
    details: bool,
    tenant: Option<&str>,
) -> Overview {
    let now = common.io.now();
    let shown = || plugins.values().filter(|plugin| plugin.is_shown_to(tenant));
    let own_watches: Option<BTreeSet<_>> = tenant.map(|_| {
        let bound = shown().flat_map(|plugin| plugin.subscriptions.iter());
        bound.flat_map(Bound::watches).collect()
    });
    let mut caches = BTreeMap::<String, CacheOverview>::new();
    for (view, collection) in common.cache.collections().filter(|_| tenant.is_none()) {
        let resource = view.resource.to_string();
        let cache = caches.entry(resource.clone()).or_insert(CacheOverview {
            resource,
            objects: 0,
            bytes: 0,
        });
        cache.objects += collection.len();
        cache.bytes += collection.bytes();
    }
    Overview {
        plugins: shown()
            .map(|plugin| of_plugin(plugin, common, details, tenant))
            .collect(),
        watches: common
            .cache
            .watches()
            .filter(|(id, _)| own_watches.as_ref().is_none_or(|own| own.contains(id)))
            .map(|(_, watch)| of_watch(watch, now))
            .collect(),
        caches: caches.into_values().collect(),
    }
}

fn of_plugin(
    plugin: &PluginState,
    common: &Common,
    details: bool,
    tenant: Option<&str>,
) -> PluginOverview {
    let version = &plugin.version;
    let scheduler = &common.scheduler;
    let mut overview = PluginOverview {
        name: version.title.to_string(),
        id: version.name.to_string(),
        version: version.label.to_string(),
        role: version.role.name().into(),
        paused: common.paused.contains(&version.name),
        objects: plugin.objects.len(),
        // What a resync will queue is not known yet, but the plugin is not at rest.
        queued: (scheduler.queued(&version.name) + plugin.objects.unblocked())
            .max(plugin.is_resyncing().into()),
        failing: plugin.objects.failing().len(),
        running: scheduler.running(&version.name),
        daemons: plugin.objects.daemons(),
        collapsed_events: plugin.objects.collapsed_events(),
        ..PluginOverview::default()
    };
    let bound = plugin
        .subscriptions
        .iter()
        .map(|bound| (&bound.subscription, &bound.state));
    let unbound = plugin
        .subscriptions
        .unbound()
        .map(|subscription| (subscription, &SubscriptionState::Syncing));
    let mut worst = &SubscriptionState::Watching;
    for (subscription, state) in bound.chain(unbound) {
        if state > worst
            && version
                .subscriptions
                .iter()
                .any(|own| Arc::ptr_eq(own, subscription))
        {
            worst = state;
            overview.hindrance = Some(of_subscription(subscription, state.name(), state.detail()));
        }
        *overview
            .subscription_states
            .entry(state.name().into())
            .or_default() += 1;
        if details {
            overview.subscriptions.push(of_subscription(
                subscription,
                state.name(),
                state.detail(),
            ));
        }
    }
    if details {
        overview.subscriptions.extend(
            version
                .webhooks
                .iter()
                .map(|webhook| of_subscription(webhook, "webhook", None)),
        );
    }

    overview.orphaned_entries = plugin
        .objects
        .entry_counts()
        .iter()
        .filter(|(handler, _)| version.handler(handler).is_none())
        .map(|(_, count)| count)
        .sum();
    for (key, tracked) in plugin.objects.failing() {
        let room = MOST_FAILING_SHOWN - overview.failing_objects.len();
        if !details || room == 0 {
            break;
        }
        let is_shown = tenant.is_none_or(|own| own == tracked.object.namespace())
            || tracked.presence == Presence::Plugin;
        if is_shown && let Some(progress) = &tracked.progress {
            let object = (tracked.presence != Presence::Plugin)
                .then(|| tracked.object.reference(&key.view.resource).to_string());
            overview
                .failing_objects
                .extend(failures(progress).take(room).map(|failure| FailingObject {
                    object: object.clone(),
                    since: progress.failing_since(),
                    ..failure
                }));
        }
    }
    overview
}

fn failures(progress: &Progress) -> impl Iterator<Item = FailingObject> {
    let of_handlers = progress.failures.iter().map(|(id, pending)| FailingObject {
        object: None,
        since: None,
        handler: Some(id.handler().into()),
        cause: pending.cause.clone(),
        attempts: pending.attempts,
        next_at: pending.next,
        error: progress.whole_error(id, pending).into(),
    });
    let of_writes = progress
        .write_failures()
        .map(|(attempts, next, error)| FailingObject {
            cause: "write".into(),
            attempts,
            next_at: Some(next),
            error: error.into(),
            ..FailingObject::default()
        });
    let of_records = progress.without_room.iter().map(|(id, why)| FailingObject {
        handler: Some(id.handler().into()),
        cause: "record".into(),
        error: (*why).into(),
        ..FailingObject::default()
    });
    of_handlers.chain(of_writes).chain(of_records)
}

fn of_subscription(
    subscription: &Subscription,
    state: &str,
    detail: Option<&str>,
) -> SubscriptionOverview {
    SubscriptionOverview {
        handler: subscription.id.handler().into(),
        key: subscription.id.key().into(),
        source: subscription.source.as_ref().map(ToString::to_string),
        resources: subscription
            .resources
            .iter()
            .map(ToString::to_string)
            .collect(),
        state: state.into(),
        detail: detail.map(Into::into),
    }
}

fn of_watch(watch: &Watch, now: Timestamp) -> WatchOverview {
    let key = watch.key();
    let state = match watch.failure().map(|error| error.code) {
        Some(403) => "forbidden",
        Some(404) => "waiting",
        Some(_) if later(watch.failing_since(), STALL) <= now => "stalled",
        Some(_) => "retrying",
        None if watch.is_synced() => "watching",
        None => "syncing",
    };
    WatchOverview {
        resource: key.view.resource.to_string(),
        namespace: Some(key.namespace.to_string()).filter(|name| !name.is_empty()),
        state: state.into(),
        objects: watch.len(),
        // A message could quote the watch's label selector, which may come from a config.
        error: watch.failure().map(|error| {
            if key.labels.is_empty() {
                &error.message
            } else {
                &error.reason
            }
            .clone()
        }),
    }
}
