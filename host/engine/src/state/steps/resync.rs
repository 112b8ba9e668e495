//! Takes a change through a plugin's objects, a limited number at each poll.
//!
//! Watch events come in between. They are matched against the new routes, so an object may turn out
//! to have had the change already.

use super::rollout::shares;
use super::tracking::{ObservedObject, buffer_event, track};
use crate::data::object::Object;
use crate::declare::handler::Cause;
use crate::state::common::Common;
use crate::state::common::cache::store::Cache;
use crate::state::plugin::resyncs::{EarlierRoutes, NewRoutes, Occasion, Resync};
use crate::state::plugin::state::PluginState;
use crate::state::plugin::tracked::{ACTIVE, REPLACED, Tracked};
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::route::Route;
use crate::work::stop::StopReason;
use std::sync::Arc;

/// Each object that it looks at comes off the budget.
pub(super) fn resync(plugin: &mut PluginState, common: &mut Common, budget: &mut usize) {
    while *budget > 0
        && let Some(resync) = plugin.resyncs.pop_front()
    {
        let rest = match resync {
            Resync::Followed(occasion, first) => {
                resync_followed(plugin, common, &occasion, first, budget)
                    .map(|next| Resync::Followed(occasion, Some(next)))
            }
            Resync::Cached(mut new) => {
                for (object, routes) in find_newly_matched(plugin, &common.cache, &mut new, budget)
                {
                    take_newly_matched(plugin, common, &new, &object, routes);
                }
                (!new.namespaces.is_empty()).then_some(Resync::Cached(new))
            }
        };
        if let Some(rest) = rest {
            plugin.resyncs.push_front(rest);
        }
    }
}

/// Returns the first object that it has not come to.
fn resync_followed(
    plugin: &mut PluginState,
    common: &mut Common,
    occasion: &Occasion,
    first: Option<TrackKey>,
    budget: &mut usize,
) -> Option<TrackKey> {
    let name = &plugin.version.name;
    let shares = shares(&common.rollouts, name);
    let needs_pass = |key: &TrackKey, tracked: &mut Tracked| match occasion {
        Occasion::Swap(promoted) => {
            take_swap(tracked, *promoted);
            true
        }
        Occasion::Restart => {
            tracked.note_cause(None);
            true
        }
        Occasion::Pause => {
            tracked.stop_daemons(StopReason::Paused, |_| true);
            false
        }
        Occasion::Resume => true,
        Occasion::Footprint => !tracked.entries().is_empty(),
        Occasion::Rollout => {
            let claimant = plugin
                .canary
                .as_mut()
                .and_then(|canary| canary.claim(shares, tracked).map(|_| canary.serial));
            claimant.unwrap_or(ACTIVE) != tracked.held_by
        }
        Occasion::Rebinding(earlier) => rematch(name, &common.cache, earlier, key, tracked),
    };
    plugin
        .objects
        .wake_where(first, budget, &mut common.scheduler, needs_pass)
}

fn take_swap(tracked: &mut Tracked, promoted: Option<u64>) {
    let stays = promoted == Some(tracked.held_by);
    tracked.stop_daemons(StopReason::Swap, |_| !stays);
    if promoted.is_some() {
        tracked.held_by = if stays { ACTIVE } else { REPLACED };
    }
    tracked.not_before = None;
    tracked.note_cause(None);
}

/// Takes the routes that have ended off an object. Returns whether it needs a pass.
fn rematch(
    plugin: &str,
    cache: &Cache,
    earlier: &EarlierRoutes,
    key: &TrackKey,
    tracked: &mut Tracked,
) -> bool {
    let matcher = cache
        .matcher(&key.view)
        .filter(|matcher| matcher.serves(plugin));
    let has_changed = |route: &Arc<Route>| earlier.contains_key(&route.subscription.id);
    let update = match (tracked.presence, matcher) {
        (Presence::Gone, _) => {
            tracked.matched = matcher
                .map(|matcher| matcher.matching_for(plugin, &tracked.object))
                .unwrap_or_default();
            None
        }
        (Presence::Watched, None) => Some((Presence::Unwatched { is_recent: true }, Vec::new())),
        (Presence::Watched, Some(matcher)) if tracked.matched.iter().any(has_changed) => {
            let routes = matcher.matching_for(plugin, &tracked.object);
            (!tracked.has_routes(&routes)).then_some((Presence::Watched, routes))
        }
        _ => None,
    };
    // An entry's subscription may have ended or come back, although no match changes.
    let needs_pass =
        update.is_some() || tracked.entries().iter().any(|id| earlier.contains_key(id));
    if let Some((presence, routes)) = update {
        tracked.update(&tracked.object.clone(), presence, routes);
    }
    if needs_pass {
        tracked.note_cause(None);
    }
    needs_pass
}

/// Goes on through the next namespace, and returns the objects that may need a pass, with their
/// routes.
fn find_newly_matched(
    plugin: &PluginState,
    cache: &Cache,
    new: &mut NewRoutes,
    budget: &mut usize,
) -> Vec<(Arc<Object>, Vec<Arc<Route>>)> {
    let name = &plugin.version.name;
    let (Some(namespace), Some(collection), Some(matcher)) = (
        new.namespaces.pop(),
        cache.collection(&new.view),
        cache
            .matcher(&new.view)
            .filter(|matcher| matcher.serves(name)),
    ) else {
        return Vec::new();
    };
    let mut objects = collection.range(&namespace, new.next.take());
    let mut found = Vec::new();
    for (_, object) in objects.by_ref().take(*budget) {
        *budget -= 1;
        if new
            .routes
            .as_ref()
            .is_some_and(|routes| routes.matching(object).is_empty())
        {
            continue;
        }
        let routes = matcher.matching_for(name, object);
        let differs = match plugin.objects.get(&TrackKey::new(&new.view, object)) {
            Some(tracked) => !tracked.has_routes(&routes) || tracked.presence != Presence::Watched,
            None => !routes.is_empty() || object.is_marked_by(name),
        };
        if differs
            || routes
                .iter()
                .any(|route| route.subscription.triggers(Cause::Event))
        {
            found.push((object.clone(), routes));
        }
    }
    new.next = objects.next().map(|(key, _)| key.clone());
    new.namespaces
        .extend(new.next.is_some().then(|| namespace.clone()));
    found
}

fn take_newly_matched(
    plugin: &mut PluginState,
    common: &mut Common,
    new: &NewRoutes,
    object: &Arc<Object>,
    routes: Vec<Arc<Route>>,
) {
    let seen = ObservedObject {
        view: &new.view,
        object,
        presence: Presence::Watched,
        routes: routes.clone(),
        revision: None,
    };
    track(plugin, common, seen, Priority::Backlog);
    for route in routes
        .iter()
        .filter(|route| route.subscription.triggers(Cause::Event))
    {
        let is_new = new
            .earlier
            .get(&route.subscription.id)
            .is_some_and(|routes| {
                !routes
                    .iter()
                    .any(|old| old.view == new.view && old.matches(object))
            });
        // A watch that has not shown the object yet will do so itself.
        let has_shown = |id: &_| common.cache[*id].has_shown(object);
        if is_new
            && route.watches.iter().any(has_shown)
            && let Some(tracked) = plugin.objects.get_mut(&TrackKey::new(&new.view, object))
            && !tracked.list_with_first_event(&route.subscription)
        {
            buffer_event(plugin, common, route, "listed", object, Priority::Backlog);
        }
    }
}
