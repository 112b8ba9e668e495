//! Asks the hosts of a cluster through its API server.

use super::admin_client::AdminOptions;
use crate::plugin_object::OwnResource;
use crate::resources::query::{Answer, Query, Question};
use anyhow::{Result, bail};
use kopje_cluster::Client;
use kopje_engine::{ApiError, Request, Verb, View};
use serde::de::DeserializeOwned;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(10);
/// After the first answer, for a replica that may have died.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// The same for other hosts, of which no answer tells.
const SHORTEST_WAIT: Duration = Duration::from_millis(300);

/// A query that has been created.
pub(crate) struct Asked<'a> {
    client: &'a Client,
    view: View,
    namespace: String,
    name: String,
}

impl<'a> Asked<'a> {
    /// About all plugins if the user may ask that, and otherwise about those of the namespace.
    pub(crate) async fn create(
        client: &'a Client,
        namespace: &str,
        spec: Question,
    ) -> Result<Self, ApiError> {
        match Self::create_in(client, "", &spec).await {
            Err(error) if error.code == 403 => Self::create_in(client, namespace, &spec).await,
            asked => asked,
        }
    }

    pub(crate) async fn create_in(
        client: &'a Client,
        namespace: &str,
        spec: &Question,
    ) -> Result<Self, ApiError> {
        let view = OwnResource::Queries.view(!namespace.is_empty());
        let body = json!({
            "apiVersion": view.resource.api_version(),
            "kind": view.resource.kind,
            "metadata": {"generateName": "kopje-"},
            "spec": spec,
        });
        let request = Request {
            body: Some(body.to_string()),
            ..Request::new(Verb::Create, &view, namespace, "")
        };
        let name = client.send(&request).await?.object(&view)?.name().into();
        Ok(Self {
            client,
            view,
            namespace: namespace.into(),
            name,
        })
    }

    /// One for each replica that answers.
    pub(crate) async fn answers<T: DeserializeOwned>(self, admin: &AdminOptions) -> Result<Vec<T>> {
        let answers = self.wait(admin).await;
        _ = self.client.send(&self.request(Verb::Delete)).await;
        let answers = answers?;
        for silent in missing(&answers) {
            eprintln!(
                "warning: the replica {silent} does not answer, so what it leads is missing or out of date"
            );
        }
        let read: Vec<T> = answers
            .values()
            .filter_map(|answer| serde_json::from_str(&answer.json).ok())
            .collect();
        match answers.values().next() {
            Some(answer) if read.is_empty() => bail!("{}", answer.error),
            _ => Ok(read),
        }
    }

    fn request(&self, verb: Verb) -> Request {
        Request::new(verb, &self.view, &self.namespace, &self.name)
    }

    async fn wait(&self, admin: &AdminOptions) -> Result<BTreeMap<String, Answer>> {
        let asked = Instant::now();
        let mut first = None;
        loop {
            sleep(POLL).await;
            let query: Query =
                serde_json::from_str(&self.client.send(&self.request(Verb::Get)).await?.body)?;
            let answers = query.status.answers;
            if answers.is_empty() {
                if asked.elapsed() > DEADLINE {
                    bail!(
                        "no host with --plugin-resources for that namespace answers through the API server{}",
                        admin.locally()
                    );
                }
                continue;
            }
            let patience = if missing(&answers).is_empty() {
                SHORTEST_WAIT
            } else {
                LONGEST_WAIT
            };
            if first.get_or_insert_with(Instant::now).elapsed() >= patience {
                return Ok(answers);
            }
        }
    }
}

fn missing(answers: &BTreeMap<String, Answer>) -> std::collections::BTreeSet<&String> {
    let expected = answers.values().flat_map(|answer| &answer.replicas);
    expected
        .filter(|replica| !answers.contains_key(*replica))
        .collect()
}
