//! Reads of the cache, and the responses that go into it.

use super::plugin_handle::PluginHandle;
use crate::api::request::{Request, Verb};
use crate::data::object::{Object, ObjectKey};
use crate::data::resource::View;
use crate::data::selector::Selector;
use crate::declare::subscription::SubscriptionId;
use crate::state::plugin::readers::{Reader, Reading};
use crate::state::shared::State;
use crate::state::steps::observe::overlay;
use crate::stored::footprint::Place;
use crate::work::child::Child;
use crate::work::key::{Priority, TrackKey};
use crate::work::origin::Origin;
use std::collections::BTreeSet;
use std::sync::Arc;

impl PluginHandle {
    pub(crate) fn cached(&self, view: &View, key: &ObjectKey) -> Option<Arc<Object>> {
        self.state.lock().common.cache.get(view, key).cloned()
    }

    /// Takes in the response to a write. `before` is the revision that was cached, and `is_all_own`
    /// says that the object shows no change but the write's.
    pub(crate) fn cache_written(
        &self,
        view: &View,
        object: &Arc<Object>,
        before: Option<u64>,
        origin: Origin<'_>,
        is_all_own: bool,
    ) {
        self.state.update(|plugins, common| {
            // A write that changes nothing returns someone else's revision.
            if let Some(revision) = object
                .revision()
                .filter(|revision| Some(*revision) > before)
            {
                common.loops.note_write(revision, origin.causes);
                if is_all_own && let Some(plugin) = plugins.get_mut(origin.plugin) {
                    plugin.unattributed.attribute(origin, &object.uid, revision);
                }
            }
            overlay(
                plugins,
                common,
                view,
                object,
                origin.priority,
                is_all_own.then_some(origin),
            );
        });
    }

    pub(crate) fn cache_read(&self, view: &View, object: &Arc<Object>) {
        self.state.update(|plugins, common| {
            overlay(plugins, common, view, object, Priority::Fresh, None)
        });
    }

    /// Answers a get or a list; none if the cache cannot. The reader is noted under the same lock,
    /// so that no change can fall between the two.
    pub(crate) fn read_cache(
        &self,
        request: &Request,
        labels: &Selector,
        reader: Option<Reader>,
    ) -> Option<Vec<Arc<Object>>> {
        let key = request.key();
        let State { plugins, common } = &mut *self.state.lock();
        if let (Some(reader), Some(plugin)) = (reader, plugins.get_mut(&self.version.name)) {
            common.followers.add_reader(request.resource(), plugin.load);
            plugin.readers.note(
                reader,
                request.resource(),
                Reading {
                    key: key.clone(),
                    labels: labels.clone(),
                },
            );
        }
        let collection = common.cache.complete(&request.view, &request.namespace)?;
        Some(match request.verb {
            Verb::List => collection
                .in_namespace(&request.namespace)
                .filter(|object| labels.matches(|key| object.label(key)))
                .cloned()
                .collect(),
            _ => collection.get(&key).cloned().into_iter().collect(),
        })
    }

    /// Forgets what a `reconcile` has read, since it is about to run again.
    pub(crate) fn forget_readings(&self, key: &TrackKey, id: &SubscriptionId) {
        self.with_plugin(|plugin, _| plugin.readers.forget(key, Some(id)));
    }

    /// Whether the cache knows a name to be free. If not, any change of what has it wakes the
    /// owner.
    pub(crate) fn is_name_free(&self, view: &View, key: &ObjectKey, owner: Reader) -> bool {
        let State { plugins, common } = &mut *self.state.lock();
        let is_free = common
            .cache
            .complete(view, &key.namespace)
            .is_some_and(|all| all.get(key).is_none());
        if !is_free && let Some(plugin) = plugins.get_mut(&self.version.name) {
            common.followers.add_reader(&view.resource, plugin.load);
            plugin.readers.note(
                owner,
                &view.resource,
                Reading {
                    key: key.clone(),
                    labels: Selector::default(),
                },
            );
        }
        is_free
    }

    /// Watches the children that lie outside the host's namespaces. Returns whether the cache
    /// covers them all already.
    pub(crate) fn watch_children(&self, owner: &Reader, children: &[Child]) -> bool {
        self.state.update(|plugins, common| {
            if let Some(plugin) = plugins
                .get_mut(&self.version.name)
                .filter(|plugin| self.is_active(plugin))
            {
                let outside = children.iter().filter(|child| {
                    !self
                        .version
                        .scope(&common.settings)
                        .covers(&child.key.namespace)
                });
                let places = outside.map(|child| Place::new(&child.resource, &child.key.namespace));
                plugin.subscriptions.watch_children(owner, places.collect());
            }
            let is_cached = |child: &Child| {
                common
                    .cache
                    .complete(
                        &self.version.view(child.resource.clone()),
                        &child.key.namespace,
                    )
                    .is_some()
            };
            children.iter().all(is_cached)
        })
    }

    /// An owner's children as far as the cache has them. It takes the places that it covers out of
    /// `places`, so that the rest are those to list.
    pub(crate) fn cached_children(
        &self,
        view: &View,
        owner: &str,
        places: &mut BTreeSet<&Place>,
    ) -> Vec<Arc<Object>> {
        let cache = &self.state.lock().common.cache;
        places.retain(|place| cache.complete(view, &place.namespace).is_none());
        let is_listed = |object: &Object| {
            places
                .iter()
                .any(|place| place.namespace.is_empty() || place.namespace == object.namespace())
        };
        let cached = cache
            .collection(view)
            .into_iter()
            .flat_map(|collection| collection.owned_by(owner));
        cached
            .filter(|object| !is_listed(object))
            .cloned()
            .collect()
    }
}
