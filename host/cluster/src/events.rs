//! Posts Kubernetes Events, as far as it can: they never hold up or fail a handler.
//!
//! An Event that repeats is counted in its series. Events that differ in their note stay apart.

use crate::client::Client;
use jiff::Timestamp;
use kopje_engine::{ApiError, CoreEvent, KubernetesEvent, Request, Resource, Verb, View};
use serde_json::{Value, json};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

const QUEUE: usize = 1024;
const SERIES_WINDOW: Duration = Duration::from_secs(360);
const MOST_SERIES: usize = 4096;

enum Message {
    Post(Box<KubernetesEvent>),
    Flush(oneshot::Sender<()>),
}

/// The way to the task that posts Events.
#[derive(Clone)]
pub struct EventPoster(mpsc::Sender<Message>);

struct Series {
    name: String,
    count: u32,
    last: Instant,
}

struct Poster {
    client: Client,
    view: View,
    instance: String,
    series: HashMap<KubernetesEvent, Series>,
    /// The accounts and statuses of the failures that have been logged.
    complaints: HashSet<(Option<Arc<str>>, u16)>,
}

impl EventPoster {
    /// Starts the task, which ends with the last clone.
    pub fn start(client: Client) -> Self {
        let instance = std::env::var("HOSTNAME")
            .ok()
            .filter(|name| (1..=128).contains(&name.len()))
            .unwrap_or_else(|| "kopje".into());
        let mut poster = Poster {
            client,
            view: View::whole(Resource::built_in("events.k8s.io", "events", "Event")),
            instance,
            series: HashMap::new(),
            complaints: HashSet::new(),
        };
        let (sender, mut messages) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                match message {
                    Message::Post(event) => poster.post(*event).await,
                    Message::Flush(done) => _ = done.send(()),
                }
            }
        });
        Self(sender)
    }

    /// Queues an Event, or drops it if the queue is full.
    pub fn post(&self, event: KubernetesEvent) {
        if self.0.try_send(Message::Post(Box::new(event))).is_err() {
            tracing::debug!("an Event is dropped, since {QUEUE} are waiting");
        }
    }

    /// Resolves when what was queued before has been tried.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        _ = self.0.send(Message::Flush(done)).await;
        _ = flushed.await;
    }
}

impl Poster {
    async fn post(&mut self, event: KubernetesEvent) {
        let account = event.account.clone();
        let right = if event.core.is_some() {
            "create on events"
        } else {
            "create and patch on events.events.k8s.io"
        };
        let as_host = (event.is_hosts && account.is_some()).then(|| KubernetesEvent {
            account: None,
            ..event.clone()
        });
        if let Some(as_host) = as_host
            && !self
                .send(as_host)
                .await
                .is_err_and(|error| error.code == 403)
        {
            return;
        }
        match self.send(event).await {
            Err(error)
                if !error.is_outage
                    && error.reason != "NamespaceTerminating"
                    && self.complaints.insert((account.clone(), error.code)) =>
            {
                let fix = format!(
                    "; grant {} {right}",
                    account.as_deref().unwrap_or("the host")
                );
                let fix = if error.code == 403 { &fix } else { "" };
                tracing::warn!("an Event could not be posted: {error}{fix}");
            }
            _ => {}
        }
    }

    async fn send(&mut self, event: KubernetesEvent) -> Result<(), ApiError> {
        let view = View {
            account: event.account.clone(),
            ..self.view.clone()
        };
        let now = format!("{:.6}", Timestamp::now());
        let namespace = if event.regarding.namespace.is_empty() {
            "default"
        } else {
            &event.regarding.namespace
        };
        if let Some(core) = &event.core {
            let view = View {
                resource: Resource::built_in("", "events", "Event"),
                ..view
            };
            let body = Some(core_body(&event, core, namespace, &now).to_string());
            let request = Request {
                body,
                ..Request::new(Verb::Create, &view, namespace, "")
            };
            return self.client.send(&request).await.map(drop);
        }
        if let Some(series) = self
            .series
            .get_mut(&event)
            .filter(|series| series.last.elapsed() < SERIES_WINDOW)
        {
            series.count = series.count.saturating_add(1);
            series.last = Instant::now();
            let body = Some(
                json!({"series": {"count": series.count, "lastObservedTime": now}}).to_string(),
            );
            match self
                .client
                .send(&Request {
                    body,
                    ..Request::new(Verb::MergePatch, &view, namespace, &series.name)
                })
                .await
            {
                Err(error) if error.code == 404 => {}
                other => return other.map(drop),
            }
        }
        let name = format!("{}.{:016x}", event.plugin, fastrand::u64(..));
        let body = json!({
            "metadata": {"name": name},
            "eventTime": now,
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "action": event.action,
            "note": event.note,
            "regarding": event.regarding,
            "reportingController": format!("kopje.dev/{}", event.plugin),
            "reportingInstance": self.instance,
        });
        self.client
            .send(&Request {
                body: Some(body.to_string()),
                ..Request::new(Verb::Create, &view, namespace, "")
            })
            .await?;
        if self.series.len() >= MOST_SERIES {
            self.series.clear();
        }
        self.series.insert(
            event,
            Series {
                name,
                count: 1,
                last: Instant::now(),
            },
        );
        Ok(())
    }
}

/// Each is an Event of its own, as in kopf.
fn core_body(event: &KubernetesEvent, core: &CoreEvent, namespace: &str, now: &str) -> Value {
    let mut about = json!(event.regarding);
    about["namespace"] = namespace.into();
    json!({
        "metadata": {"generateName": core.name_prefix},
        "action": "Action?",
        "type": core.kind,
        "reason": event.reason,
        "message": event.note,
        "involvedObject": about,
        "reportingComponent": core.component,
        "reportingInstance": core.instance,
        "source": {"component": core.component},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "eventTime": now,
    })
}
