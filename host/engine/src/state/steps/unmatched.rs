//! Tells why an object has an entry of a subscription that does not match it.

use crate::data::namespaces::Namespaces;
use crate::data::object::Object;
use crate::data::resource::View;
use crate::data::resource_name::ResourceName;
use crate::declare::subscription::SubscriptionId;
use crate::settings::Settings;
use crate::state::plugin::state::PluginState;
use crate::work::job::UnmatchedReason;
use crate::work::key::{PLUGIN_UID, Presence};

pub(crate) fn unmatched_reason(
    plugin: &PluginState,
    host: &Settings,
    id: &SubscriptionId,
    view: &View,
    object: &Object,
) -> UnmatchedReason {
    if plugin.subscriptions.is_changing(id) {
        return UnmatchedReason::Undecided;
    }
    let Some(bound) = plugin.subscriptions.get(id) else {
        return without_subscription(plugin, id);
    };
    let subscription = &bound.subscription;
    if matches!(subscription.namespaces, Namespaces::Default) && !host.covers(object.namespace()) {
        return UnmatchedReason::Elsewhere;
    }
    // In a subscription made at load, a name that stands for nothing may be a typo for this
    // resource.
    let may_be_meant = |name: &ResourceName| id.source().is_none() || name.covers(&view.resource);
    match bound
        .routes
        .iter()
        .find(|route| route.view.resource.is(&view.resource))
    {
        Some(route) if route.view != *view => {
            let is_streamed = !subscription.spec.server_side
                || subscription.labels.matches(|key| object.label(key));
            if route.covers(object.namespace()) && is_streamed {
                UnmatchedReason::Elsewhere
            } else {
                UnmatchedReason::Left
            }
        }
        Some(route) if route.matches(object) => UnmatchedReason::Undecided,
        None if bound.problem.is_some() || bound.absent.iter().any(may_be_meant) => {
            UnmatchedReason::Undecided
        }
        _ => UnmatchedReason::Left,
    }
}

fn without_subscription(plugin: &PluginState, id: &SubscriptionId) -> UnmatchedReason {
    let Some(source) = id.source().filter(|_| !plugin.drains.includes(id)) else {
        return UnmatchedReason::Left;
    };
    if source == PLUGIN_UID && plugin.unread.has_subscriptions() {
        return UnmatchedReason::Undecided;
    }
    let mut views = plugin.objects.views_of(source);
    if views.any(|(_, source)| source.progress.is_none() && source.presence != Presence::Gone) {
        UnmatchedReason::SourcePending
    } else {
        UnmatchedReason::SourceUnknown
    }
}
