//! Applies changed subscriptions, and has the cache matched against them, so that it never matters
//! whether an object or its subscription came first.

use crate::data::namespaces::NamespaceSet;
use crate::data::resource::View;
use crate::declare::handler::Cause;
use crate::declare::targets::too_many_watches;
use crate::state::common::Common;
use crate::state::common::matcher::Matcher;
use crate::state::plugin::bound::Bound;
use crate::state::plugin::resyncs::{EarlierRoutes, NewRoutes, Occasion, Resync};
use crate::state::plugin::state::PluginState;
use crate::work::key::Priority;
use crate::work::route::Route;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where on one view a plugin's routes may match more than they did.
struct Additions {
    /// Whether the plugin had any route on the view before.
    was_served: bool,
    routes: Matcher,
    /// An empty name stands for all.
    namespaces: NamespaceSet,
}

impl Additions {
    /// A route with the filters of an earlier one adds only the namespaces that it has gained.
    fn add(&mut self, route: &Arc<Route>, earlier: &[Arc<Route>]) {
        let like = earlier.iter().find(|old| old.has_filters_of(route));
        if like.is_some_and(|old| old.namespaces.is_none() || old.namespaces == route.namespaces) {
            return;
        }
        self.routes.add(route);
        let everywhere = NamespaceSet::from([Arc::default()]);
        let own = route.namespaces.as_ref().unwrap_or(&everywhere).iter();
        self.namespaces.extend(
            own.filter(|name| !like.is_some_and(|old| old.covers(name)))
                .cloned(),
        );
    }

    fn into_resync(self, view: View, earlier: &Arc<EarlierRoutes>) -> Resync {
        let is_everywhere = !self.was_served || self.namespaces.contains("");
        Resync::Cached(Box::new(NewRoutes {
            view,
            routes: self.was_served.then_some(self.routes),
            earlier: earlier.clone(),
            namespaces: if is_everywhere {
                vec![Arc::default()]
            } else {
                self.namespaces.into_iter().rev().collect()
            },
            next: None,
        }))
    }
}

pub(super) fn apply_subscriptions(plugin: &mut PluginState, common: &mut Common) {
    let (earlier, views) = bind_changes(plugin, common);
    plugin.has_stale_states = true;
    if earlier.is_empty() {
        return;
    }
    let earlier = Arc::new(earlier);
    for (view, additions) in views {
        plugin
            .resyncs
            .push_back(additions.into_resync(view, &earlier));
    }
    plugin.resync(Occasion::Rebinding(earlier));
}

fn bind_changes(
    plugin: &mut PluginState,
    common: &mut Common,
) -> (EarlierRoutes, BTreeMap<View, Additions>) {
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
            let additions = views
                .entry(route.view.clone())
                .or_insert_with(|| Additions {
                    was_served: common
                        .cache
                        .matcher(&route.view)
                        .is_some_and(|matcher| matcher.serves(&version.name)),
                    routes: Matcher::default(),
                    namespaces: NamespaceSet::new(),
                });
            additions.add(route, old.map_or(&[], |old| &old.routes));
        }
        let old = subscriptions.replace(&id, new, &mut common.cache);
        earlier_routes.insert(id, old.map(|old| old.routes).unwrap_or_default());
    }
    (earlier_routes, views)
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
        plugin.objects.unblock();
    }
}
