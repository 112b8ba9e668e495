//! From a watch event or a write's response, through the cache, to the objects that it wakes.

use super::tracking::{ObservedObject, buffer_event, track};
use crate::api::watch::{WatchEvent, WatchId};
use crate::data::object::Object;
use crate::data::resource::View;
use crate::declare::handler::Cause;
use crate::declare::subscription::Subscription;
use crate::state::common::Common;
use crate::state::common::cache::collection::Change;
use crate::state::common::cache::updates::Outcome;
use crate::state::plugin::states::PluginStates;
use crate::state::plugin::unattributed::WakingChange;
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::origin::Origin;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Observed {
    /// The objects that a list with a label selector lacks, which may or may not be deleted.
    pub(crate) missing: Vec<Arc<Object>>,
    /// Whether it has made no work, as when it shows what the answer to a write has shown.
    pub(crate) was_known: bool,
}

pub(crate) fn observe(
    plugins: &mut PluginStates,
    common: &mut Common,
    id: WatchId,
    event: WatchEvent,
) -> Observed {
    let Some(watch) = common.cache.watch(id) else {
        return Observed::default();
    };
    let view = watch.key().view.clone();
    let is_fresh = watch.is_synced() || matches!(event, WatchEvent::ChangedDuringList(_));
    let priority = if is_fresh {
        Priority::Fresh
    } else {
        Priority::Backlog
    };
    let is_relist = watch.is_synced() && matches!(event, WatchEvent::Listed(..));

    let mut was_known = matches!(event, WatchEvent::Changed(_));
    let mut outcome = Outcome::default();
    let mut missing = Vec::new();
    let cache = &mut common.cache;
    match event {
        WatchEvent::ListStarted => cache.start_list(id),
        WatchEvent::Listed(objects, version) => {
            cache.apply_page(id, objects, &version, &mut outcome)
        }
        WatchEvent::ChangedDuringList(object) => {
            outcome.changes = cache.put_ahead(&view, &object, true)
        }
        WatchEvent::ListFinished => {
            missing = cache.finish_list(id, &mut outcome);
            follow_namespaces(plugins, &view);
        }
        WatchEvent::Watching => cache.set_failure(id, None, &*common.io),
        WatchEvent::Changed(object) => cache.apply_event(id, object, &mut outcome),
        WatchEvent::Deleted(object) => cache.delete(id, object, &mut outcome),
        WatchEvent::Left(object) => cache.leave(id, &object, &mut outcome),
        WatchEvent::Failed(error) => cache.set_failure(id, Some(error), &*common.io),
    }

    was_known &= outcome.changes.is_empty();
    for change in &outcome.changes {
        apply_change(plugins, common, &view, change, priority, None);
    }
    if outcome.is_restore {
        plugins
            .values_mut()
            .for_each(|plugin| plugin.places.forget_noted());
    }
    for (_, object) in outcome
        .events
        .iter()
        .filter(|(kind, _)| is_relist && *kind == "modified")
    {
        reconcile_again(plugins, common, &TrackKey::new(&view, object));
    }
    for (kind, object) in outcome.events {
        let Some(matcher) = common
            .cache
            .matcher(&view)
            .filter(|matcher| matcher.has_event_routes())
        else {
            break;
        };
        for route in matcher.matching(&object) {
            if route.subscription.triggers(Cause::Event)
                && route.watches.contains(&id)
                && let Some(plugin) = plugins.get_mut(&route.plugin)
            {
                buffer_event(plugin, common, &route, kind, &object, priority);
                was_known = false;
            }
        }
    }
    Observed { missing, was_known }
}

/// For a change that only a list showed. After a restore of etcd a handler's input may be the same,
/// while what was written for it is undone.
fn reconcile_again(plugins: &mut PluginStates, common: &mut Common, key: &TrackKey) {
    for name in plugins.names_of(common.followers.of(&key.uid)) {
        if let Some(plugin) = plugins.get_mut(&name)
            && let Some(tracked) = plugin.objects.get_mut(key)
        {
            tracked.force_reconciles(|_| true);
            plugin
                .objects
                .wake(key, Priority::Fresh, &mut common.scheduler);
        }
    }
}

/// Takes in an object from the response to a request. `writer` is given if the object shows no
/// change but that write's.
pub(crate) fn overlay(
    plugins: &mut PluginStates,
    common: &mut Common,
    view: &View,
    object: &Arc<Object>,
    priority: Priority,
    writer: Option<Origin<'_>>,
) {
    for change in common.cache.overlay(view, object) {
        apply_change(plugins, common, view, &change, priority, writer);
    }
    let metadata = View {
        metadata_only: true,
        ..view.clone()
    };
    if !view.metadata_only
        && common.cache.collection(&metadata).is_some()
        && let Ok(slim) = Object::parse(object.json(), &metadata)
    {
        overlay(
            plugins,
            common,
            &metadata,
            &Arc::new(slim),
            priority,
            writer,
        );
    }
}

/// Wakes the object that has changed in the cache, and those that depend on it.
pub(super) fn apply_change(
    plugins: &mut PluginStates,
    common: &mut Common,
    view: &View,
    change: &Change,
    priority: Priority,
    writer: Option<Origin<'_>>,
) {
    wake_object(plugins, common, view, change, priority, writer);
    match change {
        Change::Stored { old, new } => {
            if old
                .as_ref()
                .is_none_or(|old| !old.labels().eq(new.labels()))
            {
                follow_namespaces(plugins, view);
            }
        }
        Change::Deleted(object) => {
            follow_namespaces(plugins, view);
            remember_parent(plugins, common, view, object);
        }
        Change::Dropped(_) => {}
    }
    wake_dependents(plugins, common, view, change, priority, writer);
}

fn wake_object(
    plugins: &mut PluginStates,
    common: &mut Common,
    view: &View,
    change: &Change,
    priority: Priority,
    writer: Option<Origin<'_>>,
) {
    let Some(matcher) = common.cache.matcher(view) else {
        return;
    };
    let (object, presence, routes) = match change {
        Change::Stored { new, .. } => (new, Presence::Watched, matcher.matching(new)),
        Change::Deleted(object) => (object, Presence::Gone, matcher.matching(object)),
        Change::Dropped(object) => (object, Presence::Unwatched { is_recent: true }, Vec::new()),
    };
    let result_writer = writer.filter(|writer| {
        writer.needs_no_pass && writer.key.view == *view && writer.key.uid == object.uid
    });
    let mut concerned = plugins.names_of(common.followers.of(&object.uid));
    concerned.retain(|name| matcher.serves(name));
    concerned.extend(routes.iter().map(|route| route.plugin.clone()));
    concerned.extend(matcher.plugins_marking(object).cloned());
    for name in concerned {
        let Some(plugin) = plugins.get_mut(&name) else {
            continue;
        };
        let routes: Vec<_> = routes
            .iter()
            .filter(|route| route.plugin == name)
            .cloned()
            .collect();
        let key = TrackKey::new(view, object);
        if let Some(writer) = result_writer
            && *writer.plugin == *name
            && let Some(tracked) = plugin.objects.get_mut(writer.key)
            && tracked.has_routes(&routes)
        {
            tracked.object = object.clone();
        } else if presence == Presence::Watched
            && let Some(tracked) = plugin.objects.get_mut(&key)
            && tracked.presence == presence
            && tracked.has_routes(&routes)
        {
            tracked.update(object, presence, routes);
            let change = WakingChange {
                key,
                dependent: None,
                seen: common.io.now(),
                priority,
                uid: object.uid.clone(),
                revision: object.revision(),
            };
            plugin.wake_unless_own(change, common);
        } else {
            track(
                plugin,
                common,
                ObservedObject {
                    view,
                    object,
                    presence,
                    routes,
                    revision: object.revision(),
                },
                priority,
            );
        }
    }
}

/// Wakes each `reconcile` that owns the object or has read it.
fn wake_dependents(
    plugins: &mut PluginStates,
    common: &mut Common,
    view: &View,
    change: &Change,
    priority: Priority,
    writer: Option<Origin<'_>>,
) {
    // A deletion that a list shows has the revision of the last write, and must not pass for that.
    let (states, may_be_own): (Vec<&Object>, _) = match change {
        Change::Stored { old, new } => ([&**new].into_iter().chain(old.as_deref()).collect(), true),
        Change::Deleted(object) => (vec![object], false),
        Change::Dropped(_) => return,
    };
    let owners = || states.iter().flat_map(|state| &state.owners);
    let followers = &common.followers;
    let of_owners = owners().flat_map(|owner| followers.of(&owner.uid.as_str().into()));
    for name in plugins.names_of(of_owners.chain(followers.readers_of(&view.resource))) {
        let Some(plugin) = plugins
            .get_mut(&name)
            .filter(|plugin| plugin.version.account == view.account)
        else {
            continue;
        };
        let mut dependents = plugin.readers.of(&view.resource, &states);
        let owns = |subscription: &&Arc<Subscription>| {
            let of_canary = plugin
                .canary
                .as_ref()
                .and_then(|canary| canary.version.handler(subscription.id.handler()));
            let handlers = subscription.handler.iter().chain(of_canary);
            handlers
                .flat_map(|handler| &handler.owns)
                .any(|name| name.covers(&view.resource))
        };
        for owner in owners() {
            for (key, tracked) in plugin.objects.views_of(&owner.uid) {
                let owning = tracked
                    .matched
                    .iter()
                    .map(|route| &route.subscription)
                    .filter(owns);
                dependents
                    .extend(owning.map(|subscription| (key.clone(), subscription.id.clone())));
            }
        }
        dependents.retain(|(key, _)| {
            !writer.is_some_and(|writer| *writer.plugin == *name && writer.key == key)
        });
        for (key, id) in dependents {
            let change = WakingChange {
                key,
                dependent: Some(id),
                seen: common.io.now(),
                priority,
                uid: states[0].uid.clone(),
                revision: states[0].revision(),
            };
            if may_be_own {
                plugin.wake_unless_own(change, common);
            } else {
                plugin.wake_for(change, common);
            }
        }
    }
}

fn follow_namespaces(plugins: &mut PluginStates, view: &View) {
    if view.metadata_only && view.resource.is_core("namespaces") {
        for plugin in plugins.values_mut() {
            plugin
                .subscriptions
                .rebind_where(|bound| bound.namespaces_watch.is_some());
        }
    }
}

/// Children outlive their parent in a cascading delete, and their handlers still get to see it.
fn remember_parent(
    plugins: &mut PluginStates,
    common: &Common,
    seen_in: &View,
    parent: &Arc<Object>,
) {
    let may_see = |view: &View| view.account == seen_in.account && !seen_in.metadata_only;
    for (view, collection) in common.cache.collections().filter(|(view, _)| may_see(view)) {
        for child in collection.owned_by(parent.uid()) {
            let key = TrackKey::new(view, child);
            for name in plugins.names_of(common.followers.of(&key.uid)) {
                let plugin = plugins.get_mut(&name);
                if let Some(tracked) = plugin.and_then(|plugin| plugin.objects.get_mut(&key)) {
                    tracked.deleted_parents.push(parent.clone());
                }
            }
        }
    }
}
