//! Answers the queries in the cluster, and deletes those that their commands have left.

use super::query::{Answer, Query, Question};
use crate::endpoints::admin::status;
use crate::endpoints::view::HostView;
use crate::plugin_object::OwnResource;
use crate::reflector::Store;
use kopje_engine::{Object, Request, Verb};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// Far longer than a command waits.
const LIFETIME: Duration = Duration::from_secs(60);
/// Between two answers, each of which takes the engine's lock.
const GAP: Duration = Duration::from_millis(50);
/// Of all replicas together. etcd takes 1.5 MiB.
const LARGEST: usize = 1 << 20;

/// Never ends.
pub(super) async fn answer(host: Arc<HostView>, mut store: watch::Receiver<Store>) -> String {
    // By UID.
    let mut answered = BTreeMap::<String, Instant>::new();
    loop {
        let queries: Vec<Arc<Object>> = store.borrow_and_update().objects().cloned().collect();
        let uids: BTreeSet<&str> = queries.iter().map(|query| query.uid()).collect();
        answered.retain(|uid, _| uids.contains(&**uid));
        // One for each namespace in turn, so that no tenant keeps the others waiting.
        let is_due = |query: &&Arc<Object>| {
            answered
                .get(query.uid())
                .is_none_or(|at| at.elapsed() > LIFETIME)
        };
        let turns: BTreeMap<&str, _> = queries
            .iter()
            .filter(is_due)
            .map(|query| (query.namespace(), query))
            .collect();
        for query in turns.values() {
            let view = OwnResource::Queries.view_of(query);
            let request = |verb| Request::new(verb, &view, query.namespace(), query.name());
            let request = match answered.insert(query.uid().into(), Instant::now()) {
                Some(_) => Request {
                    body: Some(json!({"preconditions": {"uid": query.uid()}}).to_string()),
                    ..request(Verb::Delete)
                },
                None => Request {
                    subresource: Some("status".into()),
                    body: Some(
                        json!({"status": {"answers": {&host.identity: answer_to(&host, query)}}})
                            .to_string(),
                    ),
                    ..request(Verb::MergePatch)
                },
            };
            if let Err(error) = host.io.client.send(&request).await
                && error.code == 403
            {
                tracing::warn!("a query cannot be answered: {error}; grant the host that right");
            }
            sleep(GAP).await;
        }
        if turns.is_empty() {
            _ = timeout(LIFETIME, store.changed()).await;
        }
    }
}

fn answer_to(host: &HostView, query: &Object) -> Answer {
    let tenant = Some(query.namespace()).filter(|name| !name.is_empty());
    let replicas = host
        .election
        .as_ref()
        .map(|election| election.replicas())
        .unwrap_or_default();
    let Question { object } = serde_json::from_str::<Query>(query.json())
        .unwrap_or_default()
        .spec;
    let json = match object {
        Some(object) => host
            .engine
            .explain(&object.resource, &object.namespace, &object.name, tenant)
            .map(|explanation| json!(explanation).to_string()),
        None => Ok(status_within(host, tenant, LARGEST / replicas.len().max(1))),
    };
    Answer {
        replicas,
        error: json.as_ref().err().cloned().unwrap_or_default(),
        json: json.unwrap_or_default(),
    }
}

/// Shortens the lists of failures and subscriptions until it fits. The counts stay right.
fn status_within(host: &HostView, tenant: Option<&str>, limit: usize) -> String {
    let mut status = status(host, tenant);
    let mut text = json!(status).to_string();
    for most in [30, 10, 3, 1, 0] {
        if json!(text).to_string().len() <= limit {
            break;
        }
        status.watches.retain(|watch| watch.state != "watching");
        for plugin in &mut status.plugins {
            plugin.overview.failing_objects.truncate(most);
            plugin.overview.subscriptions.truncate(most);
        }
        text = json!(status).to_string();
    }
    text
}
