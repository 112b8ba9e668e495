//! Puts a source's run-time subscriptions into effect, once it has committed them.

use crate::data::object::Reference;
use crate::state::common::Common;
use crate::state::plugin::drains::{is_in_scope, places_in_scope};
use crate::state::plugin::sources::spec_of;
use crate::state::plugin::state::PluginState;
use crate::stored::footprint::Place;
use crate::stored::record::OwnedSubscriptions;
use crate::work::key::TrackKey;

pub(super) fn publish(
    plugin: &mut PluginState,
    common: &Common,
    key: &TrackKey,
    source: Reference,
    owned: OwnedSubscriptions,
) {
    let new_drains = plugin.drains.replace(key, &owned, &plugin.version);
    let before = plugin.sources.replace(
        key,
        source,
        owned,
        &plugin.version,
        &mut plugin.subscriptions,
        &*common.io,
    );
    for (name, drain) in new_drains {
        // A scope that this process never watched is swept even if the footprint has been lost.
        let scope = match spec_of(&before, &name) {
            Some(_) => Vec::new(),
            None => places_in_scope(
                &drain,
                &common.catalog,
                plugin.version.scope(&common.settings),
            ),
        };
        let is_wanted = |place: &Place| {
            !drain.namespaces.is_empty() && is_in_scope(&drain, place, &common.catalog)
        };
        plugin.places.claim(is_wanted, scope, common.io.now());
    }
}
