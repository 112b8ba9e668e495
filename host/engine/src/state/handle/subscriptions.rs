//! The plugin's subscriptions.

use super::plugin_handle::PluginHandle;
use crate::data::object::Object;
use crate::data::resource::View;
use crate::declare::declaration::SubscriptionSpec;
use crate::declare::subscription::SubscriptionId;
use crate::declare::targets::SubscriptionState;
use crate::state::plugin::sources::spec_of;
use crate::state::steps::unmatched::unmatched_reason;
use crate::stored::footprint::Place;
use crate::stored::record::OwnedSubscriptions;
use crate::work::job::UnmatchedReason;
use crate::work::key::TrackKey;
use std::collections::BTreeSet;

impl PluginHandle {
    /// How many subscriptions the plugin has beside a new one, once its source has the `asked`
    /// number. None if it is not new.
    pub(crate) fn subscriptions_beside(
        &self,
        id: &SubscriptionId,
        source: &TrackKey,
        asked: usize,
    ) -> Option<usize> {
        let count = self.with_plugin(|plugin, _| {
            let owned = plugin
                .sources
                .get(source)
                .map_or(0, OwnedSubscriptions::len);
            let others = plugin.subscriptions.len().saturating_sub(owned);
            plugin
                .subscriptions
                .get(id)
                .is_none()
                .then_some(others + asked.max(owned))
        });
        count.unwrap_or(Some(asked))
    }

    /// The state of a source's subscription. From now on a change of it wakes the source. `asked`
    /// is what the running call has made of that key.
    pub(crate) fn follow_subscription_state(
        &self,
        source: &TrackKey,
        key: &str,
        asked: Option<Option<SubscriptionSpec>>,
    ) -> Option<&'static str> {
        self.with_plugin(|plugin, _| {
            plugin.objects.get_mut(source)?.reads_states = true;
            let spec =
                asked.unwrap_or_else(|| spec_of(plugin.sources.get(source)?, key).cloned())?;
            let id = SubscriptionId::new(
                &self.version.handler(&spec.handler)?.id,
                Some(&source.uid),
                key,
            );
            Some(
                plugin
                    .subscriptions
                    .get(&id)
                    .map_or(SubscriptionState::Syncing.name(), |bound| {
                        bound.state.name()
                    }),
            )
        })?
    }

    /// The run-time subscriptions of the plugin itself. None if it is not loaded.
    pub(crate) fn own_subscriptions(&self) -> Option<OwnedSubscriptions> {
        self.with_plugin(|plugin, _| {
            plugin
                .sources
                .get(&TrackKey::plugin())
                .cloned()
                .unwrap_or_default()
        })
    }

    pub(crate) fn unmatched_reason(
        &self,
        id: &SubscriptionId,
        view: &View,
        object: &Object,
    ) -> UnmatchedReason {
        let reason = self.while_active(|plugin, common| {
            unmatched_reason(
                plugin,
                self.version.scope(&common.settings),
                id,
                view,
                object,
            )
        });
        // After a swap, the answer would be about another version's subscriptions.
        reason.unwrap_or(UnmatchedReason::SourcePending)
    }

    /// Forgets what a subscription that no longer matches an object has indexed, read and watched.
    pub(crate) fn forget_match(&self, key: &TrackKey, id: &SubscriptionId) {
        self.set_rows(key, id, Vec::new());
        self.with_plugin(|plugin, _| {
            plugin.readers.forget(key, Some(id));
            plugin
                .subscriptions
                .watch_children(&(key.clone(), id.clone()), BTreeSet::new());
        });
    }

    pub(crate) fn is_not_terminating(&self, place: &Place) -> bool {
        self.with_plugin(|plugin, _| plugin.sources.is_not_terminating(place)) == Some(true)
    }

    pub(crate) fn note_not_terminating(&self, place: Place) {
        self.with_plugin(|plugin, _| plugin.sources.note_not_terminating(place));
    }
}
