//! I/O for the engine in which every write is a dry run.
//!
//! The API server forgets a dry run, so what it answers is kept here as the object's shadow, with a
//! made-up resource version. Later requests build on that, and so a handler that needs several
//! writes gets through them.

use crate::host_io::HostIo;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kopje_engine::{
    Api, ApiError, ByteStream, Footprint, FootprintEdit, Io, KubernetesEvent, Level, Report,
    Request, Response, Role, StreamedRead, Verb, merge, merge_patch,
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Above any real one, so that the cache keeps a shadow over what its watch shows.
static NEXT_VERSION: AtomicU64 = AtomicU64::new(1 << 62);
/// High, since a problem that is left out could be the only new one.
const MOST_PROBLEMS: usize = 100_000;

#[derive(Clone)]
pub(super) struct DryRunIo {
    io: Arc<HostIo>,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Default)]
pub(super) struct Notes {
    /// By resource, namespace and name.
    pub(super) shadows: BTreeMap<(String, String, String), Shadow>,
    /// Writes to subresources that have an object of their own, such as an eviction.
    pub(super) others: BTreeSet<String>,
    /// By object and handler, the last thing that went wrong.
    pub(super) problems: BTreeMap<(String, String), String>,
    /// Those of them that a later attempt may mend.
    retrying: BTreeSet<(String, String)>,
}

/// Null stands for an object that is absent.
#[derive(Clone)]
pub(super) struct Shadow {
    pub(super) live: Value,
    pub(super) would_be: Value,
}

fn key_of(request: &Request, name: &str) -> (String, String, String) {
    (
        request.view.resource.to_string(),
        request.namespace.clone(),
        name.into(),
    )
}

fn tree(response: &Response, request: &Request) -> Result<Value, ApiError> {
    let whole = kopje_engine::View {
        metadata_only: false,
        ..request.view.clone()
    };
    serde_json::from_str(response.object(&whole)?.json())
        .map_err(|_| ApiError::bad_request("the object nests too deeply"))
}

impl DryRunIo {
    pub(super) fn new(io: Arc<HostIo>) -> Self {
        Self {
            io,
            notes: Arc::default(),
        }
    }

    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    /// Grows with each new finding.
    pub(super) fn extent(&self) -> usize {
        let notes = self.notes();
        notes.shadows.len() + notes.others.len() + notes.problems.len()
    }

    /// The only way from here to the API server.
    async fn send_dry(&self, mut request: Request) -> Result<Response, ApiError> {
        // What lies behind any other, such as a proxy, knows nothing of dry runs.
        if !matches!(
            request.subresource.as_deref(),
            None | Some("status" | "scale" | "eviction" | "log")
        ) {
            return Err(ApiError::bad_request(
                "that subresource has no dry run, so `kopje diff` does not send it",
            ));
        }
        if request.verb == Verb::Delete {
            // Given a body, the API server does not look at a delete's query.
            let mut options = request
                .body
                .as_deref()
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default();
            merge(
                &mut options,
                &json!({"dryRun": ["All"], "preconditions": null}),
            );
            request.body = Some(options.to_string());
        }
        request.view.metadata_only &= request.verb == Verb::List;
        let sent = self
            .io
            .client
            .send(&if request.verb.writes() {
                request.with("dryRun", "All")
            } else {
                request
            })
            .await;
        sent.map_err(|error| ApiError {
            is_outage: false,
            ..error
        })
    }

    async fn shadow(&self, request: &Request) -> Result<Shadow, ApiError> {
        let known = self
            .notes()
            .shadows
            .get(&key_of(request, &request.name))
            .cloned();
        if known.is_some() || request.verb == Verb::Create {
            return Ok(known.unwrap_or(Shadow {
                live: Value::Null,
                would_be: Value::Null,
            }));
        }
        let live = match self
            .send_dry(Request::new(
                Verb::Get,
                &request.view,
                &request.namespace,
                &request.name,
            ))
            .await
        {
            Err(error) if error.code == 404 => Value::Null,
            answer => tree(&answer?, request)?,
        };
        Ok(Shadow {
            would_be: live.clone(),
            live,
        })
    }

    async fn answer(&self, request: Request) -> Result<Response, ApiError> {
        let is_of_object = matches!(request.subresource.as_deref(), None | Some("status"));
        let known = self
            .notes()
            .shadows
            .get(&key_of(&request, &request.name))
            .filter(|_| is_of_object)
            .cloned();
        let absent = || {
            ApiError::new(
                404,
                "NotFound",
                format!("{} {:?} not found", request.view.resource, request.name),
            )
        };
        match (request.verb, known) {
            (Verb::Get, Some(shadow)) if shadow.would_be.is_null() => return Err(absent()),
            (Verb::Get, Some(shadow)) => {
                return Ok(Response {
                    body: shadow.would_be.to_string(),
                    ..Response::default()
                });
            }
            (Verb::Get | Verb::List, _) => return self.send_dry(request).await,
            // A dry run of the engine's own is not part of what the plugin would do.
            _ if request.query.iter().any(|(name, _)| *name == "dryRun") => {
                return self.send_dry(request).await;
            }
            _ if !is_of_object => {
                let resource = &request.view.resource;
                let sub = request.subresource.as_deref().unwrap_or_default();
                let line = format!(
                    "{} {resource}/{sub} of {}/{}",
                    request.verb.right(),
                    request.namespace,
                    request.name
                );
                return self
                    .send_dry(request)
                    .await
                    .inspect(|_| _ = self.notes().others.insert(line));
            }
            _ => {}
        }

        let mut shadow = self.shadow(&request).await?;
        if shadow.would_be.is_null() && !matches!(request.verb, Verb::Create | Verb::Apply) {
            return Err(absent());
        }
        shadow.would_be = self.outcome(&request, &shadow).await?;
        let body = if shadow.would_be.is_null() {
            json!({"kind": "Status", "status": "Success"})
        } else {
            shadow.would_be["metadata"]["resourceVersion"] = NEXT_VERSION
                .fetch_add(1, Ordering::Relaxed)
                .to_string()
                .into();
            shadow.would_be.clone()
        };
        let key = key_of(
            &request,
            body["metadata"]["name"].as_str().unwrap_or(&request.name),
        );
        let mut notes = self.notes();
        if request.verb == Verb::Create
            && notes
                .shadows
                .get(&key)
                .is_some_and(|earlier| !earlier.would_be.is_null())
        {
            return Err(ApiError::new(
                409,
                "AlreadyExists",
                format!("{} {:?} already exists", key.0, key.2),
            ));
        }
        notes.shadows.insert(key, shadow);
        Ok(Response {
            body: body.to_string(),
            ..Response::default()
        })
    }

    /// What the write would make of the shadow.
    async fn outcome(
        &self,
        request: &Request,
        Shadow { live, would_be }: &Shadow,
    ) -> Result<Value, ApiError> {
        let mut body: Value = request
            .body
            .as_deref()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        match &mut body {
            Value::Array(operations) => {
                operations.retain(|operation| operation["path"] != "/metadata/resourceVersion")
            }
            Value::Object(_) if request.verb == Verb::Update => {
                body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone()
            }
            Value::Object(_) => merge(&mut body, &json!({"metadata": {"resourceVersion": null}})),
            _ => {}
        }
        let mut next = would_be.clone();
        let is_unborn = live.is_null() && !matches!(request.verb, Verb::Create | Verb::Apply);
        match request.verb {
            Verb::Delete if is_unborn => return Ok(Value::Null),
            Verb::Delete => return self.send_dry(request.clone()).await.map(|_| Value::Null),
            Verb::JsonPatch if is_unborn => {
                return Err(ApiError::bad_request(
                    "`kopje diff` cannot try a JSON patch on an object that it only pretends to \
                     have made",
                ));
            }
            // There is nothing on the server to try it on.
            _ if is_unborn => merge(&mut next, &body),
            // Together with the writes before it, which may have added what this one removes.
            Verb::MergePatch => {
                merge(&mut next, &body);
                next["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
                let patch = merge_patch(live, &next).unwrap_or_else(|| json!({}));
                let answer = tree(
                    &self
                        .send_dry(Request {
                            body: Some(patch.to_string()),
                            ..request.clone()
                        })
                        .await?,
                    request,
                )?;
                next = match (
                    request.subresource.is_some(),
                    request.view.resource.has_status,
                ) {
                    (true, _) => with_status(would_be.clone(), &answer),
                    (false, true) => with_status(answer, would_be),
                    (false, false) => answer,
                };
            }
            _ => {
                let answer = tree(
                    &self
                        .send_dry(Request {
                            body: Some(body.to_string()),
                            ..request.clone()
                        })
                        .await?,
                    request,
                )?;
                if let Some(change) = &merge_patch(live, &answer) {
                    merge(&mut next, change);
                }
            }
        }
        Ok(next)
    }
}

fn with_status(mut object: Value, from: &Value) -> Value {
    merge(&mut object, &json!({"status": null}));
    if let Some(status) = from.get("status") {
        object["status"] = status.clone();
    }
    object
}

impl Api for DryRunIo {
    fn send(&self, request: Request) -> BoxFuture<'static, Result<Response, ApiError>> {
        let this = self.clone();
        Box::pin(async move { this.answer(request).await })
    }
}

impl Io for DryRunIo {
    fn now(&self) -> Timestamp {
        self.io.now()
    }

    fn sleep(&self, length: Duration) -> BoxFuture<'static, ()> {
        self.io.sleep(length)
    }

    fn notify(&self) {
        self.io.notify();
    }

    fn is_api_down(&self) -> bool {
        // A report is due in any case, and should show the requests that failed.
        false
    }

    fn stream(&self, read: StreamedRead) -> BoxFuture<'static, Result<ByteStream, ApiError>> {
        self.io.stream(read)
    }

    fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        self.io.compute(work);
    }

    fn rediscover(&self) -> BoxFuture<'static, ()> {
        self.io.rediscover()
    }

    fn read_footprint(&self, plugin: &str) -> BoxFuture<'static, Result<Footprint, String>> {
        self.io.read_footprint(plugin)
    }

    fn edit_footprint(
        &self,
        _: &str,
        _: FootprintEdit,
        _: Role,
    ) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async { Ok(()) })
    }

    fn logs(&self, level: Level) -> bool {
        level >= Level::Info
    }

    fn report(
        &self,
        Report {
            level,
            object,
            handler,
            message,
            outcome,
            ..
        }: Report,
    ) {
        let mut notes = self.notes();
        let key = (object.unwrap_or_default(), handler.unwrap_or_default());
        if level >= Level::Warn && notes.problems.len() < MOST_PROBLEMS {
            notes
                .retrying
                .extend((outcome == Some("retry")).then(|| key.clone()));
            notes.problems.insert(key, message);
        } else if outcome == Some("ok") && notes.retrying.remove(&key) {
            notes.problems.remove(&key);
        }
    }

    fn post_event(&self, _: KubernetesEvent) {}
}
