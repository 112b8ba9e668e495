//! Has a plugin follow an object, and queues the object for a pass.

use crate::data::object::Object;
use crate::data::resource::View;
use crate::log::Level;
use crate::state::common::Common;
use crate::state::plugin::objects::EVENT_BUFFER;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::tracked::Tracked;
use crate::work::inbox::Event;
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::route::Route;
use std::sync::Arc;

/// A state of an object, and the plugin's routes that match it.
pub(super) struct ObservedObject<'a> {
    pub(super) view: &'a View,
    pub(super) object: &'a Arc<Object>,
    pub(super) presence: Presence,
    pub(super) routes: Vec<Arc<Route>>,
    /// The revision that has led to it, if a change of the object did.
    pub(super) revision: Option<u64>,
}

/// Does nothing if the object is of no concern to the plugin.
pub(super) fn track(
    plugin: &mut PluginState,
    common: &mut Common,
    seen: ObservedObject<'_>,
    priority: Priority,
) {
    let key = TrackKey::new(seen.view, seen.object);
    if seen.routes.is_empty()
        && !seen.object.is_marked_by(&plugin.version.name)
        && plugin.objects.get(&key).is_none()
    {
        return;
    }
    let tracked = plugin.follow(&key, common, || {
        Tracked::new(seen.object.clone(), seen.presence)
    });
    tracked.update(seen.object, seen.presence, seen.routes);
    tracked.note_cause(seen.revision);
    plugin.objects.wake(&key, priority, &mut common.scheduler);
}

/// Keeps a watch event for a route's `event` handler.
pub(super) fn buffer_event(
    plugin: &mut PluginState,
    common: &mut Common,
    route: &Route,
    kind: &'static str,
    object: &Arc<Object>,
    priority: Priority,
) {
    if plugin.version.role.is_standby() {
        return;
    }
    let key = TrackKey::new(&route.view, object);
    // An event can be older than the cache, in which the object no longer matches or exists.
    let cached = common
        .cache
        .get(&route.view, &object.key)
        .filter(|cached| cached.uid == object.uid)
        .cloned();
    plugin.follow(&key, common, || match cached {
        Some(cached) => Tracked::new(cached, Presence::Watched),
        None => Tracked::new(object.clone(), Presence::Gone),
    });
    let event = Event {
        subscription: route.subscription.clone(),
        kind,
        object: object.clone(),
    };
    if plugin.objects.buffer_event(&key, event) {
        let message = format!(
            "more than {EVENT_BUFFER} events are waiting, so each object keeps only its newest"
        );
        common
            .io
            .report(plugin.version.report(Level::Warn, message));
    }
    plugin.objects.wake(&key, priority, &mut common.scheduler);
}
