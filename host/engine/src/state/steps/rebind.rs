//! Applies changed subscriptions, and matches the cache against them, so that it never matters
//! whether an object or its subscription came first.

use super::tracking::{ObservedObject, buffer_event, track};
use crate::data::namespaces::NamespaceSet;
use crate::data::resource::View;
use crate::declare::handler::Cause;
use crate::declare::subscription::SubscriptionId;
use crate::declare::targets::too_many_watches;
use crate::state::common::Common;
use crate::state::common::matcher::Matcher;
use crate::state::plugin::PluginState;
use crate::state::plugin::bound::Bound;
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::route::Route;
use std::collections::BTreeMap;
use std::sync::Arc;

/// By subscription, the routes that it had before it changed.
type EarlierRoutes = BTreeMap<SubscriptionId, Vec<Arc<Route>>>;

/// A view's routes that have begun or ended. Only the objects that one of them matches can be
/// affected.
struct ChangedRoutes {
    /// Whether the plugin had any route on the view before.
    was_served: bool,
    routes: Matcher,
    /// None for all.
    namespaces: Option<NamespaceSet>,
}

impl ChangedRoutes {
    fn new(was_served: bool) -> Self {
        Self {
            was_served,
            routes: Matcher::default(),
            namespaces: Some(NamespaceSet::new()),
        }
    }

    fn add(&mut self, route: &Arc<Route>) {
        self.routes.add(route);
        match (&mut self.namespaces, &route.namespaces) {
            (Some(all), Some(own)) => all.extend(own.iter().cloned()),
            _ => self.namespaces = None,
        }
    }
}

pub(super) fn apply_subscriptions(plugin: &mut PluginState, common: &mut Common) {
    let (earlier_routes, views) = bind_changes(plugin, common);
    if earlier_routes.is_empty() {
        return;
    }
    let name = &plugin.version.name;
    plugin
        .objects
        .wake_where(&mut common.scheduler, |key, tracked| {
            // A deleted object has left the cache, so `rematch` does not come to it.
            if tracked.presence == Presence::Gone {
                let matcher = common.cache.matcher(&key.view);
                tracked.matched = matcher
                    .map(|matcher| matcher.matching_for(name, &tracked.object))
                    .unwrap_or_default();
            }
            // An entry's subscription may have ended or come back, although no match changes.
            let is_affected = tracked
                .entries()
                .iter()
                .any(|id| earlier_routes.contains_key(id));
            if is_affected {
                tracked.note_cause(None);
            }
            is_affected
        });
    for (view, changed) in &views {
        rematch(plugin, common, view, changed, &earlier_routes);
    }
}

fn bind_changes(
    plugin: &mut PluginState,
    common: &mut Common,
) -> (EarlierRoutes, BTreeMap<View, ChangedRoutes>) {
    let PluginState {
        version,
        subscriptions,
        canary,
        ..
    } = plugin;
    let changes = subscriptions.take_changes();
    let unchanged = || {
        subscriptions
            .iter()
            .filter(|bound| !changes.contains_key(&bound.subscription.id))
    };
    let mut uses = unchanged().flat_map(Bound::watches).collect();
    let mut retries = Vec::new();
    // A subscription that ends or changes may make room for those that had none.
    if changes.keys().any(|id| subscriptions.get(id).is_some()) {
        let no_room = Some(too_many_watches(version));
        let refused = unchanged().filter(|bound| bound.problem == no_room);
        retries.extend(refused.map(|bound| {
            (
                bound.subscription.id.clone(),
                Some(bound.subscription.clone()),
            )
        }));
    }

    let mut earlier_routes = EarlierRoutes::new();
    let mut views = BTreeMap::new();
    for (id, subscription) in changes.into_iter().chain(retries) {
        // Only a canary may have the right to fill its own caches.
        let canary = canary.as_ref().filter(|canary| canary.caches.contains(&id));
        let version = canary.map_or(&*version, |canary| &canary.version);
        let mut new =
            subscription.map(|subscription| Bound::bind(version, subscription, &mut uses, common));
        let old = subscriptions.get(&id);
        if let (Some(new), Some(old)) = (&mut new, old) {
            if new.is_same_as(old) {
                new.release_watches(&mut common.cache);
                continue;
            }
            new.state = old.state.clone();
        }
        for route in old.into_iter().chain(&new).flat_map(Bound::handled_routes) {
            let was_served = common
                .cache
                .matcher(&route.view)
                .is_some_and(|matcher| matcher.serves(&version.name));
            views
                .entry(route.view.clone())
                .or_insert_with(|| ChangedRoutes::new(was_served))
                .add(route);
        }
        let old = subscriptions.replace(&id, new, &mut common.cache);
        earlier_routes.insert(id, old.map(|old| old.routes).unwrap_or_default());
    }
    (earlier_routes, views)
}

fn rematch(
    plugin: &mut PluginState,
    common: &mut Common,
    view: &View,
    changed: &ChangedRoutes,
    earlier_routes: &EarlierRoutes,
) {
    let (Some(collection), Some(matcher)) =
        (common.cache.collection(view), common.cache.matcher(view))
    else {
        return;
    };
    let name = &plugin.version.name;
    let is_served = matcher.serves(name);
    // A plugin's first and last route also decide whether the objects with its record are followed.
    let concerns_all = is_served != changed.was_served;
    let everywhere = NamespaceSet::from(["".into()]);
    let namespaces = changed
        .namespaces
        .as_ref()
        .filter(|_| !concerns_all)
        .unwrap_or(&everywhere);
    let objects = namespaces
        .iter()
        .flat_map(|namespace| collection.in_namespace(namespace));
    let mut affected = Vec::new();
    for object in
        objects.filter(|object| concerns_all || !changed.routes.matching(object).is_empty())
    {
        let routes = matcher.matching_for(name, object);
        let is_affected = match plugin.objects.get(&TrackKey::new(view, object)) {
            Some(tracked) => {
                !tracked.has_routes(&routes) || is_served != (tracked.presence == Presence::Watched)
            }
            None => !routes.is_empty() || (is_served && object.is_marked_by(name)),
        };
        if is_affected {
            affected.push((object.clone(), routes));
        }
    }

    let presence = if is_served {
        Presence::Watched
    } else {
        Presence::Unwatched { is_recent: true }
    };
    for (object, routes) in affected {
        track(
            plugin,
            common,
            ObservedObject {
                view,
                object: &object,
                presence,
                routes: routes.clone(),
                revision: None,
            },
            Priority::Backlog,
        );
        for route in routes
            .iter()
            .filter(|route| route.subscription.triggers(Cause::Event))
        {
            let earlier = earlier_routes.get(&route.subscription.id);
            let is_new = earlier.is_some_and(|routes| {
                !routes
                    .iter()
                    .any(|old| old.view == *view && old.matches(&object))
            });
            // A watch that has not shown the object yet will do so itself.
            if is_new
                && route
                    .watches
                    .iter()
                    .any(|id| common.cache[*id].has_shown(&object))
            {
                buffer_event(plugin, common, route, "listed", &object, Priority::Backlog);
            }
        }
    }
}

/// Logs each subscription whose state has changed, and wakes the objects that wait for that.
pub(super) fn refresh_states(plugin: &mut PluginState, common: &mut Common) {
    let changed = plugin.subscriptions.refresh_states(&plugin.version, common);
    for source in changed
        .iter()
        .filter_map(|subscription| subscription.source.as_ref())
    {
        let mut readers = Vec::new();
        for (key, tracked) in plugin
            .objects
            .views_of_mut(&source.uid)
            .filter(|(_, tracked)| tracked.reads_states)
        {
            tracked.force_reconciles(|subscription| subscription.triggers(Cause::Reconcile));
            tracked.note_cause(None);
            readers.push(key.clone());
        }
        for key in readers {
            plugin
                .objects
                .wake(&key, Priority::Fresh, &mut common.scheduler);
        }
    }
    if !changed.is_empty() {
        plugin.objects.unblock(&mut common.scheduler);
    }
}
