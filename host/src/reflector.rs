//! A copy of the objects of one of kopje's own resources. It keeps them while a watch fails.

use crate::options::RunOptions;
use crate::plugin_object::OwnResource;
use kopje_cluster::{Client, WatchSink};
use kopje_engine::{Object, Settings, WatchEvent, WatchKey};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::watch;
use tokio::task::JoinSet;

/// A namespace and a name.
type Key = (String, String);

#[derive(Default)]
pub(crate) struct Store(Vec<Watched>);

#[derive(Default)]
struct Watched {
    objects: BTreeMap<Key, Arc<Object>>,
    /// During a list, those that it has not shown yet.
    missing: BTreeSet<Key>,
    has_listed: bool,
    /// The status with which the API server refuses the watch.
    refusal: Option<u16>,
}

impl Store {
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.0.iter().flat_map(|watched| watched.objects.values())
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.0.iter().all(|watched| watched.has_listed)
    }

    /// Whether waiting for it to be complete is of no further use.
    pub(crate) fn is_settled(&self) -> bool {
        self.0
            .iter()
            .all(|watched| watched.has_listed || watched.refusal.is_some())
    }
}

struct Sink {
    store: watch::Sender<Store>,
    position: usize,
    key: WatchKey,
    scope: Settings,
}

/// Watches both kinds of a resource, in the host's namespaces.
pub(crate) fn reflect(
    client: &Client,
    resource: OwnResource,
    labels: &str,
    options: &RunOptions,
    parts: &mut JoinSet<String>,
) -> watch::Receiver<Store> {
    let scope = Settings::scoped_to(&options.namespace);
    let everywhere = scope.namespaces.is_empty().then(|| "".into());
    let namespaced = scope
        .namespaces
        .iter()
        .cloned()
        .chain(everywhere)
        .map(|namespace| (true, namespace));
    let store = watch::Sender::new(Store::default());
    for (position, (is_namespaced, namespace)) in namespaced.chain([(false, "".into())]).enumerate()
    {
        store.send_modify(|store| store.0.push(Watched::default()));
        let key = WatchKey {
            view: resource.view(is_namespaced),
            namespace,
            labels: labels.into(),
        };
        let sink = Sink {
            store: store.clone(),
            position,
            key: key.clone(),
            scope: scope.clone(),
        };
        let client = client.clone();
        parts.spawn(async move {
            kopje_cluster::watch(client, key.clone(), sink).await;
            format!("the watch on {key}")
        });
    }
    store.subscribe()
}

fn key_of(object: &Object) -> Key {
    (object.namespace().into(), object.name().into())
}

impl Sink {
    fn put(&self, watched: &mut Watched, object: Object) {
        if self.scope.covers(object.namespace()) {
            watched.missing.remove(&key_of(&object));
            watched.objects.insert(key_of(&object), Arc::new(object));
        }
    }

    /// Returns whether anything has changed.
    fn apply(&self, watched: &mut Watched, event: WatchEvent) -> bool {
        match event {
            WatchEvent::ListStarted => {
                watched.missing = watched.objects.keys().cloned().collect();
                return false;
            }
            WatchEvent::Listed(objects, _) => objects
                .into_iter()
                .for_each(|object| self.put(watched, object)),
            WatchEvent::ListFinished => {
                watched
                    .objects
                    .retain(|key, _| !watched.missing.contains(key));
                watched.has_listed = true;
            }
            WatchEvent::Watching => watched.refusal = None,
            WatchEvent::Changed(object) => self.put(watched, object),
            WatchEvent::Deleted(object) | WatchEvent::Left(object) => {
                drop(watched.objects.remove(&key_of(&object)))
            }
            WatchEvent::Failed(error)
                if matches!(error.code, 403 | 404) && watched.refusal != Some(error.code) =>
            {
                watched.refusal = Some(error.code);
                let fix = if error.code == 403 {
                    "grant the host list and watch on them"
                } else {
                    "install the CRDs in deploy/crds"
                };
                tracing::error!("{} cannot be watched: {error}; {fix}", self.key);
            }
            WatchEvent::Failed(_) | WatchEvent::ChangedDuringList(_) => return false,
        }
        true
    }
}

impl WatchSink for Sink {
    fn observe(&self, event: WatchEvent) -> Vec<Arc<Object>> {
        self.store
            .send_if_modified(|store| self.apply(&mut store.0[self.position], event));
        Vec::new()
    }

    fn suspect_discovery(&self) {}
}
