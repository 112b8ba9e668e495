//! Aggregated discovery, which any account may read. An unchanged answer costs two empty responses.

use crate::client::{Client, DEADLINE};
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use kopje_engine::{ApiError, Catalog, Resource};
use kube::client::Body;
use serde::Deserialize;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;\
                          as=APIGroupDiscoveryList";
/// A server can fail a check for good and still serve.
const READINESS_PATIENCE: Duration = Duration::from_secs(30);
const READINESS_POLL: Duration = Duration::from_millis(250);

/// Reads what the API server serves, and remembers it.
pub struct Discovery {
    client: Client,
    documents: [Document; 2],
    believed: Catalog,
}

struct Document {
    path: &'static str,
    etag: Option<http::HeaderValue>,
    resources: Vec<Arc<Resource>>,
}

#[derive(Deserialize)]
struct GroupList {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<GroupVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupVersion {
    version: String,
    freshness: String,
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Option<Kind>,
    scope: String,
    singular_resource: String,
    verbs: Option<Vec<String>>,
    short_names: Vec<String>,
    categories: Vec<String>,
    subresources: Vec<Subresource>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

#[derive(Deserialize)]
struct Subresource {
    subresource: String,
}

impl Discovery {
    /// Nothing is read yet.
    pub fn new(client: Client) -> Self {
        let documents = ["/api", "/apis"].map(|path| Document {
            path,
            etag: None,
            resources: Vec::new(),
        });
        Self {
            client,
            documents,
            believed: Catalog::default(),
        }
    }

    /// What is served now. An API server that is starting answers before it knows its CRDs, so only
    /// a ready one is believed about what is absent.
    pub async fn read(&mut self) -> Result<Catalog, ApiError> {
        let mut served = self.fetch().await?;
        if self.believed.0.is_empty() || has_lost(&self.believed, &served) {
            self.await_readiness().await?;
            served = self.fetch().await?;
        }
        self.believed = served.clone();
        Ok(served)
    }

    async fn await_readiness(&self) -> Result<(), ApiError> {
        let began = Instant::now();
        loop {
            let request = http::Request::get("/readyz")
                .body(Body::empty())
                .expect("the path is valid");
            match self
                .client
                .exchange(request, DEADLINE)
                .await
                .map(|(head, body)| (head.headers, body))
            {
                Err(error) if error.code == 500 && began.elapsed() < READINESS_PATIENCE => {
                    sleep(READINESS_POLL).await
                }
                // Any other answer stands for ready, since a cluster may hide this route.
                Err(error) if error.code == 0 => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    async fn fetch(&mut self) -> Result<Catalog, ApiError> {
        for document in &mut self.documents {
            document.refresh(&self.client).await?;
        }
        Ok(Catalog(
            self.documents
                .iter()
                .flat_map(|document| document.resources.clone())
                .collect(),
        ))
    }
}

fn has_lost(before: &Catalog, now: &Catalog) -> bool {
    let served: HashSet<_> = now
        .0
        .iter()
        .map(|resource| (&resource.group, &resource.version, &resource.plural))
        .collect();
    before
        .0
        .iter()
        .any(|resource| !served.contains(&(&resource.group, &resource.version, &resource.plural)))
}

impl Document {
    async fn refresh(&mut self, client: &Client) -> Result<(), ApiError> {
        let mut request = http::Request::get(self.path).header(ACCEPT, AGGREGATED);
        if let Some(etag) = &self.etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let request = request
            .body(Body::empty())
            .map_err(|error| ApiError::bad_request(error.to_string()))?;
        let (headers, body) = match client
            .exchange(request, DEADLINE)
            .await
            .map(|(head, body)| (head.headers, body))
        {
            Err(error) if error.code == 304 => return Ok(()),
            other => other?,
        };
        let groups: GroupList = serde_json::from_slice(&body).map_err(|_| {
            ApiError::unreachable(
                "the API server does not offer aggregated discovery; kopje needs Kubernetes 1.27 \
                 or later",
            )
        })?;
        let mut resources = Vec::new();
        for Group {
            metadata: Named { name: group },
            versions,
        } in groups.items
        {
            for GroupVersion {
                version,
                freshness,
                resources: served,
            } in versions
            {
                // An aggregated API that is down has not gone away.
                if freshness == "Stale" && served.is_empty() {
                    resources.extend(
                        self.resources
                            .iter()
                            .filter(|known| known.group == group && known.version == version)
                            .cloned(),
                    );
                }
                resources.extend(
                    served
                        .into_iter()
                        .filter_map(|served| served.into_resource(&group, &version)),
                );
            }
        }
        self.resources = resources;
        self.etag = headers.get(ETAG).cloned();
        Ok(())
    }
}

impl Served {
    fn into_resource(self, group: &str, version: &str) -> Option<Arc<Resource>> {
        // Only these two verbs are trusted: a terminating CRD hides `patch`, which still works.
        let verbs = self.verbs.unwrap_or_default();
        Some(Arc::new(Resource {
            group: group.into(),
            version: version.into(),
            plural: self.resource,
            kind: self.response_kind?.kind,
            aliases: self
                .short_names
                .into_iter()
                .chain([self.singular_resource])
                .collect(),
            categories: self.categories,
            namespaced: self.scope == "Namespaced",
            watchable: ["list", "watch"]
                .iter()
                .all(|wanted| verbs.iter().any(|verb| verb == wanted)),
            has_status: self
                .subresources
                .iter()
                .any(|sub| sub.subresource == "status"),
            subresources: self
                .subresources
                .into_iter()
                .map(|sub| sub.subresource)
                .collect(),
            verbs,
        }))
    }
}
