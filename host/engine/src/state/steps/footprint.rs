//! Finds the records that no subscription leads to, through the plugin's footprint, and keeps that
//! footprint from growing.

use super::tracking::{ObservedObject, track};
use crate::api::error::ApiError;
use crate::api::watch::WatchId;
use crate::log::Level;
use crate::retire::Marked;
use crate::state::common::Common;
use crate::state::common::cache::watch::Watch;
use crate::state::plugin::bound::Bound;
use crate::state::plugin::resyncs::Occasion;
use crate::state::plugin::state::PluginState;
use crate::stored::footprint::{Footprint, FootprintEdit, Place};
use crate::work::inbox::Message;
use crate::work::job::Work;
use crate::work::key::{Presence, Priority, TrackKey};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// Orders the reads and sweeps that are due.
pub(super) fn maintain_footprint(
    plugin: &mut PluginState,
    common: &mut Common,
    now: Timestamp,
    has_watch_changed: bool,
) {
    if plugin.unread.start_read(now) {
        common.order(Work::ReadFootprint {
            plugin: plugin.version.name.clone(),
            load: plugin.load,
        });
    }
    if !has_watch_changed && plugin.places.next_check() > now {
        return;
    }
    let mut ids = BTreeSet::<WatchId>::new();
    if plugin.places.unknown().next().is_some() {
        ids.extend(
            plugin
                .subscriptions
                .iter()
                .flat_map(Bound::handled_routes)
                .flat_map(|route| &route.watches),
        );
    }
    let watches: Vec<&Watch> = ids.into_iter().map(|id| &common.cache[id]).collect();
    for place in plugin.places.start_sweeps(&watches, now) {
        common.order(Work::Sweep {
            version: plugin.version.clone(),
            load: plugin.load,
            place,
        });
    }
    if plugin.places.is_prune_due(now) {
        prune(plugin, common, now);
    }
}

/// Removes the places and notes of objects that are gone, as namespaces come and go.
fn prune(plugin: &mut PluginState, common: &Common, now: Timestamp) {
    // Unlike `collect`, this does not sort all the objects first.
    let mut used = BTreeSet::new();
    used.extend(
        plugin
            .objects
            .iter()
            .map(|(key, tracked)| (&key.view, tracked.object.namespace())),
    );
    let used: BTreeSet<_> = used
        .into_iter()
        .map(|(view, namespace)| Place::new(&view.resource, namespace))
        .collect();
    // A resource that is not served just now may still have objects.
    let is_empty =
        |place: &Place| !used.contains(place) && common.catalog.named(&place.resource).is_some();
    let places = plugin
        .places
        .prune(is_empty, now)
        .into_iter()
        .map(FootprintEdit::Remove);
    for edit in places.chain(plugin.begun.prune(|uid| plugin.objects.follows(uid))) {
        drop(
            common
                .io
                .edit_footprint(&plugin.version.name, edit, plugin.version.role.clone()),
        );
    }
}

pub(crate) fn finish_sweep(
    plugin: &mut PluginState,
    common: &mut Common,
    place: &Place,
    found: Result<Vec<Marked>, ApiError>,
) {
    let now = common.io.now();
    let mut found = match found {
        Ok(found) => found,
        // No record was ever noted there, so the refusal hides nothing.
        Err(error) if error.code == 403 && !plugin.places.is_noted(place) => Vec::new(),
        Err(error) => {
            if plugin.places.retry_sweep(place, now) {
                let message = format!(
                    "cleaning up its records in {place} is blocked, and is being retried: {error}"
                );
                common
                    .io
                    .report(plugin.version.report(Level::Warn, message));
            }
            return;
        }
    };
    plugin.places.finish_sweep(place, now);
    found.retain(|marked| !plugin.objects.follows(marked.object.uid()));
    for Marked { view, object, .. } in found {
        let view = plugin.version.view(view.resource);
        let presence = Presence::Unwatched { is_recent: false };
        track(
            plugin,
            common,
            ObservedObject {
                view: &view,
                object: &object,
                presence,
                routes: Vec::new(),
                revision: None,
            },
            Priority::Backlog,
        );
    }
}

/// Takes in a footprint that could not be read at the load. None if it still cannot.
pub(crate) fn take_footprint(
    plugin: &mut PluginState,
    common: &mut Common,
    footprint: Option<Footprint>,
) {
    let now = common.io.now();
    let Some(footprint) = footprint else {
        return plugin.unread.retry_later(now);
    };
    common.io.report(
        plugin
            .version
            .report(Level::Info, "its footprint can be read now"),
    );
    plugin.places.learn(
        footprint.places,
        &plugin.version,
        plugin.version.scope(&common.settings),
        now,
    );
    plugin.begun.inherit(footprint.calls);
    plugin.resync(Occasion::Footprint);
    if plugin.unread.has_record() {
        plugin.objects.deliver(
            &TrackKey::plugin(),
            Message::RecordRead(footprint.record),
            &mut common.scheduler,
        );
    }
}
