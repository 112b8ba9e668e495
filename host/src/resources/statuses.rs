//! Writes the status of each `Plugin` and `ClusterPlugin` when it has changed.
//!
//! A plugin's leader writes it, since only that one knows its work. While the plugin has no leader,
//! as when it does not load, the first of the replicas does.

use super::conditions::Verdict;
use crate::endpoints::view::HostView;
use crate::plugin_object::{Content, ObjectName, OwnResource};
use crate::reflector::Store;
use crate::rollout_record::{REQUEST_ANNOTATION, RolloutRequest};
use crate::status::{ActivePlugin, StatusFields};
use futures::{StreamExt, stream};
use kopje_engine::status::PluginOverview;
use kopje_engine::{Object, Request, Role, Verb};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

const SHORTEST_GAP: Duration = Duration::from_millis(100);
/// For the counts, of which nothing tells. They are written no more often.
const ROUTINE: Duration = Duration::from_secs(5);
/// How long a new spec is loading before the status says so.
const PATIENCE: Duration = Duration::from_secs(2);
const WRITES_AT_ONCE: usize = 8;

/// What is remembered of one object.
#[derive(Default)]
struct Memory {
    written: Option<Instant>,
    /// Since when it has been in a state that should pass.
    passing: Option<Instant>,
    /// What its annotation last asked of its rollout.
    request: Option<RolloutRequest>,
    /// With the resource version that it was read from.
    content: Option<(String, Arc<Content>)>,
}

impl Memory {
    /// Reads the object if it has changed, and returns any new request for its rollout.
    fn read(&mut self, object: &Object) -> Option<RolloutRequest> {
        let version = object.resource_version();
        if self
            .content
            .as_ref()
            .is_some_and(|(known, _)| known == version)
        {
            return None;
        }
        self.content = Some((version.into(), Arc::new(Content::of(object))));
        let asked = serde_json::from_str(object.annotation(REQUEST_ANNOTATION).as_str()?).ok()?;
        (self.request.replace(asked) != Some(asked)).then_some(asked)
    }
}

struct Writer {
    host: Arc<HostView>,
    /// By UID.
    memories: BTreeMap<String, Memory>,
    last_logged: Option<u16>,
}

/// Never ends.
pub(super) async fn keep(host: Arc<HostView>, mut store: watch::Receiver<Store>) -> String {
    let mut changes = host.status.changes();
    let mut writer = Writer {
        host,
        memories: BTreeMap::new(),
        last_logged: None,
    };
    loop {
        let objects: Vec<Arc<Object>> = store.borrow_and_update().objects().cloned().collect();
        changes.mark_unchanged();
        writer.round(&objects).await;
        sleep(SHORTEST_GAP).await;
        let passing = writer
            .memories
            .values()
            .filter_map(|memory| memory.passing)
            .max();
        tokio::select! {
            _ = store.changed() => {}
            _ = changes.changed() => {}
            () = sleep(passing.map_or(ROUTINE, |since| (since.elapsed() / 4).min(ROUTINE))) => {}
        }
    }
}

impl Writer {
    async fn round(&mut self, objects: &[Arc<Object>]) {
        let mut before = std::mem::take(&mut self.memories);
        if objects.is_empty() {
            return;
        }
        let host = self.host.clone();
        let overviews = host.engine.overview(false).plugins;
        let overviews: BTreeMap<&str, &PluginOverview> =
            overviews.iter().map(|one| (&*one.id, one)).collect();
        let read = |object: &Arc<Object>| {
            let asked = before
                .entry(object.uid().into())
                .or_default()
                .read(object)?;
            Some((ObjectName::of(object).stem(), asked))
        };
        let requests: Vec<_> = objects.iter().filter_map(read).collect();
        let mut writes = Vec::new();
        {
            let mut status = host.status.lock();
            status.rollout_requests.extend(requests);
            let running = status
                .active
                .iter()
                .filter_map(|(id, active)| Some((&*active.stem, (active, *overviews.get(&**id)?))));
            let running: BTreeMap<_, _> = running.collect();
            for object in objects {
                let mut memory = before.remove(object.uid()).unwrap_or_default();
                let running = running.get(&*ObjectName::of(object).stem()).copied();
                writes.extend(self.plan(object, &status, running, &mut memory));
                self.memories.insert(object.uid().into(), memory);
            }
        }
        let send = |(request, role): (Request, Role)| {
            let client = host.io.client.clone();
            async move { role.guard(client.send(&request)).await?.err() }
        };
        let errors: Vec<_> = stream::iter(writes)
            .map(send)
            .buffer_unordered(WRITES_AT_ONCE)
            .collect()
            .await;
        // After a conflict the watch brings the newer object, and with it another round.
        let mut errors = errors.into_iter().flatten();
        if let Some(error) =
            errors.find(|error| !error.is_outage && !matches!(error.code, 404 | 409))
            && self.last_logged.replace(error.code) != Some(error.code)
        {
            tracing::error!(
                "a Plugin's status cannot be written: {error}; the host needs patch on plugins/status and clusterplugins/status"
            );
        }
    }

    /// The write that is due, with the role under which it may be sent.
    fn plan(
        &self,
        object: &Object,
        status: &StatusFields,
        running: Option<(&ActivePlugin, &PluginOverview)>,
        memory: &mut Memory,
    ) -> Option<(Request, Role)> {
        let name = ObjectName::of(object);
        let (_, content) = memory.content.clone()?;
        let (generation, yaml, before) = (content.generation, &content.yaml, &content.status);
        let id = running.map_or_else(|| name.id(), |(_, overview)| overview.id.clone());
        let passing = memory.passing.take();
        let leading = running.filter(|(active, _)| active.role.may_write());
        let role = match leading {
            Some((active, _)) => active.role.clone(),
            None if self.stands_in(&id, before) => Role::Sole,
            None => return None,
        };

        let attempt = status
            .attempts
            .get(&name.stem())
            .filter(|attempt| *attempt.yaml == **yaml);
        let verdict = Verdict::of(
            attempt.map(|attempt| attempt.failure.as_ref()),
            running,
            yaml,
        );
        let rollout = status.rollouts.get(&name.stem()).map(|shown| &shown.status);
        let verdict = verdict.with_rollout(rollout);
        if verdict.is_passing() {
            let since = *memory.passing.insert(passing.unwrap_or_else(Instant::now));
            // A restart or a failover is no news, unless it takes long.
            let patience = if before["observedGeneration"] == generation {
                self.longest_gap()
            } else {
                PATIENCE
            };
            if since.elapsed() < patience {
                return None;
            }
        }
        let mut wanted = json!({
            "observedGeneration": generation,
            "conditions": verdict.conditions(generation, &before["conditions"]),
            "id": id,
        });
        if let Some(rollout) = rollout {
            wanted["rollout"] = json!(rollout);
        }
        if let Some((active, overview)) = leading {
            self.add_figures(&mut wanted, active, overview);
        }
        let is_news = |key: &str| wanted[key] != before[key];
        let may_count = memory.written.is_none_or(|at| at.elapsed() >= ROUTINE)
            || wanted["rollout"]["since"] != before["rollout"]["since"];
        if wanted == *before
            || !(may_count
                || ["conditions", "version", "digest", "leader"]
                    .into_iter()
                    .any(is_news))
        {
            return None;
        }
        memory.written = Some(Instant::now());
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version()},
            {"op": "add", "path": "/status", "value": wanted},
        ]);
        let request = Request {
            subresource: Some("status".into()),
            body: Some(patch.to_string()),
            ..Request::new(
                Verb::JsonPatch,
                &OwnResource::Plugins.view_of(object),
                object.namespace(),
                object.name(),
            )
        };
        Some((request.with("fieldManager", "kopje"), role))
    }

    fn add_figures(&self, status: &mut Value, active: &ActivePlugin, overview: &PluginOverview) {
        let others = self
            .host
            .election
            .as_ref()
            .and_then(|election| election.others_having(&overview.id));
        let digest = active
            .candidate
            .origin
            .as_deref()
            .and_then(|origin| origin.split('@').nth(1));
        let figures = json!({
            "version": overview.version,
            "digest": digest,
            "leader": self.host.identity,
            "replicas": 1 + others.into_iter().flatten().filter(|has_it| *has_it).count(),
            "objects": overview.objects,
            "failingObjects": overview.failing,
        });
        kopje_engine::merge(status, &figures);
    }

    /// Whether this replica writes for a plugin that it does not lead.
    fn stands_in(&self, id: &str, status: &Value) -> bool {
        self.host.election.as_ref().is_none_or(|election| {
            let mut ids = [id].into_iter().chain(status["id"].as_str());
            election.has_read_leases()
                && !ids.any(|id| election.has_leader(id))
                && election.replicas().first() == Some(&self.host.identity)
        })
    }

    fn longest_gap(&self) -> Duration {
        self.host
            .election
            .as_ref()
            .map_or(ROUTINE, |election| election.lease_duration())
    }
}
