//! The objects that the plugin follows, and its indexes of them.

use super::plugin_handle::PluginHandle;
use crate::data::object::{Object, Reference, Uid};
use crate::data::resource::{Resource, View};
use crate::declare::handler::Handler;
use crate::declare::subscription::SubscriptionId;
use crate::state::plugin::resyncs::Occasion;
use crate::state::steps::daemons::end_daemon;
use crate::work::inbox::Message;
use crate::work::key::TrackKey;
use crate::work::progress::Progress;
use crate::work::quiet::QuietWrite;
use crate::work::version::RunningVersion;
use std::sync::Arc;

/// Keeps passes off an object until it is dropped.
pub(crate) struct Hold<'a>(&'a PluginHandle, Uid);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let Self(handle, uid) = self;
        handle.update(|plugin, common| plugin.objects.release(uid, &mut common.scheduler));
    }
}

impl PluginHandle {
    pub(crate) fn newest_object(&self, key: &TrackKey) -> Option<Arc<Object>> {
        self.with_tracked(key, |tracked| tracked.object.clone())
    }

    pub(crate) fn progress(&self, key: &TrackKey) -> Option<Arc<Progress>> {
        self.with_tracked(key, |tracked| tracked.progress.clone())?
    }

    pub(crate) fn is_backed_up(&self, key: &TrackKey) -> bool {
        self.with_tracked(key, |tracked| tracked.is_backed_up()) == Some(true)
    }

    pub(crate) fn deliver(&self, key: &TrackKey, message: Message) {
        self.update(|plugin, common| plugin.objects.deliver(key, message, &mut common.scheduler));
    }

    pub(crate) fn end_daemon(
        &self,
        load: u64,
        key: &TrackKey,
        id: &SubscriptionId,
        ended: Message,
    ) {
        self.state
            .update_plugin(&self.version.name, load, |plugin, common| {
                end_daemon(plugin, common, key, id, ended)
            });
    }

    pub(crate) fn hold(&self, uid: &Uid) -> Hold<'_> {
        self.with_plugin(|plugin, _| plugin.objects.hold(uid));
        Hold(self, uid.clone())
    }

    pub(crate) fn note_quiet_write(&self, key: &TrackKey, write: QuietWrite) {
        self.with_tracked(key, |tracked| {
            if let Some(progress) = &mut tracked.progress {
                write.advance_memory(&self.version, Arc::make_mut(progress));
            }
            // A pass that is running will put its own copy of the progress back.
            tracked.leave_message(Message::WrittenQuietly(Arc::new(write)));
        });
    }

    /// The last known state of a subscription's source.
    pub(crate) fn source(&self, uid: &str) -> Option<(View, Arc<Object>)> {
        self.with_plugin(|plugin, _| {
            let (key, tracked) = plugin.objects.views_of(uid).next()?;
            Some((key.view.clone(), tracked.object.clone()))
        })?
    }

    /// The view in which a subscription watches parents, and this parent if it is cached or was
    /// deleted.
    pub(crate) fn parent(
        &self,
        key: &TrackKey,
        id: &SubscriptionId,
        resource: Arc<Resource>,
        parent: &Reference,
    ) -> (View, Option<Arc<Object>>) {
        let state = self.state.lock();
        let plugin = state.plugins.get(&self.version.name);
        let routes = plugin
            .and_then(|plugin| plugin.subscriptions.get(id))
            .into_iter()
            .flat_map(|bound| &bound.routes);
        let watched = routes
            .filter_map(|route| route.owner.clone())
            .find(|owner| owner.is(&resource));
        let view = self.version.view(watched.unwrap_or(resource));
        // A watch that has begun to fail leaves its objects behind, ever older.
        let cached = state
            .common
            .cache
            .complete(&view, &parent.namespace)
            .and_then(|all| all.get(&parent.key()));
        let deleted = plugin
            .and_then(|plugin| plugin.objects.get(key))
            .into_iter()
            .flat_map(|tracked| &tracked.deleted_parents);
        let known = cached
            .into_iter()
            .chain(deleted)
            .find(|object| object.uid() == parent.uid)
            .cloned();
        (view, known)
    }

    pub(crate) fn set_rows(
        &self,
        key: &TrackKey,
        id: &SubscriptionId,
        rows: Vec<(String, String)>,
    ) {
        self.while_active(|plugin, _| plugin.indexes.set_rows(key, id, rows));
    }

    pub(crate) fn indexed_bytes(&self) -> usize {
        self.with_plugin(|plugin, _| plugin.indexes.bytes())
            .unwrap_or_default()
    }

    /// None after a swap, when the index is the new version's and is still filling.
    pub(crate) fn lookup(&self, index: &str, key: Option<&str>) -> Option<Vec<String>> {
        self.while_active(|plugin, _| plugin.indexes.lookup(index, key))?
    }

    /// None after a swap.
    /// For a resident instance's own code, which runs before its version is active and after.
    pub(crate) fn lookup_in_any_version(&self, index: &str, key: Option<&str>) -> Vec<String> {
        self.with_plugin(|plugin, _| {
            plugin
                .indexes
                .lookup(index, key)
                .filter(|_| plugin.versions().any(|one| one.label == self.version.label))
        })
        .flatten()
        .unwrap_or_default()
    }

    pub(crate) fn is_matched(&self, uid: &str, id: &SubscriptionId) -> bool {
        self.with_plugin(|plugin, _| {
            plugin
                .objects
                .views_of(uid)
                .any(|(_, tracked)| tracked.is_matched_by(id))
        }) == Some(true)
    }

    pub(crate) fn follows(&self, uid: &str) -> bool {
        self.with_plugin(|plugin, _| plugin.objects.follows(uid)) == Some(true)
    }

    /// Has every object handled as after a swap, if this version is still the active one.
    pub(crate) fn begin_epoch(&self) {
        self.update(|plugin, common| {
            let is_own = |version: &RunningVersion| version.label == self.version.label;
            let epoch = match &mut plugin.canary {
                Some(canary) if is_own(&canary.version) => Some(&mut canary.epoch),
                _ => is_own(&plugin.version).then_some(&mut plugin.epoch),
            };
            if let Some(epoch) = epoch {
                *epoch = common.next_serial();
                plugin.promoted = None;
                plugin.resync(Occasion::Restart);
            }
        });
    }

    pub(crate) fn has_complete_indexes(&self, handler: &Handler) -> Option<bool> {
        self.while_active(|plugin, _| plugin.indexes.are_complete_for(handler))
    }
}
