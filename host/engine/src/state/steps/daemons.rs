//! Counts daemons as they start and end. One is started again only after its earlier call has
//! ended.

use crate::declare::subscription::SubscriptionId;
use crate::log::Level;
use crate::state::common::Common;
use crate::state::plugin::state::PluginState;
use crate::work::inbox::Message;
use crate::work::key::TrackKey;
use crate::work::stop::StopSignal;
use std::sync::Arc;

/// Returns the daemon's stop signal, if it is still wanted and the plugin has room for it.
pub(super) fn start_daemon(
    plugin: &mut PluginState,
    common: &Common,
    key: &TrackKey,
    id: &SubscriptionId,
) -> Option<Arc<StopSignal>> {
    let tracked = plugin.objects.get(key)?;
    if tracked.is_ending() || !tracked.is_matched_by(id) {
        return None;
    }
    let limit = plugin.version.quotas.daemons;
    if plugin.objects.daemons() < limit {
        return plugin.objects.add_daemon(key, id);
    }
    if plugin.objects.block(key) {
        let message = format!(
            "{limit} daemons are running, so further ones wait; use a timer, or raise \
             limits.daemons in its YAML"
        );
        common
            .io
            .report(plugin.version.report(Level::Warn, message));
    }
    None
}

pub(crate) fn end_daemon(
    plugin: &mut PluginState,
    common: &mut Common,
    key: &TrackKey,
    id: &SubscriptionId,
    ended: Message,
) {
    let was_full = plugin.objects.daemons() == plugin.version.quotas.daemons;
    plugin.objects.remove_daemon(key, id);
    plugin.objects.deliver(key, ended, &mut common.scheduler);
    if was_full {
        plugin.objects.unblock();
    }
}
