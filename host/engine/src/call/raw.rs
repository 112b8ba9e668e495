//! The requests of an ordinary Kubernetes client, under the same rules as those of the SDK.

use super::edits::parse_payload;
use super::handle::Call;
use super::requests::{ApiCall, LARGEST_LIST};
use crate::api::error::ApiError;
use crate::api::raw::{
    ByteStream, ObjectPath, RawBody, RawRequest, RawResponse, StreamedRead, Target, no_such_path,
};
use crate::api::request::{Request, Verb};
use crate::data::resource::Resource;
use crate::gate::Authority;
use crate::ports::api::{Api, list};
use crate::ports::role::NOT_LEADER;
use crate::stored::reserved::{is_reserved, reserved_prefixes};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

const LONGEST_EVENT: usize = 8 << 20;

#[derive(Deserialize)]
struct Named {
    #[serde(default)]
    metadata: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Name {
    name: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    object: &'a RawValue,
}

fn malformed(_: serde_json::Error) -> ApiError {
    ApiError::unreachable("the API server sent malformed JSON")
}

/// Whether its objects must be looked at on their way, to hide the host's own and to learn Secrets.
fn is_screened(resource: &Resource) -> bool {
    !reserved_prefixes(resource).is_empty() || resource.is_core("secrets")
}

impl Call {
    /// Answers as the API server would, and with a `Status` where the host refuses.
    pub async fn request_raw(self: &Arc<Self>, raw: RawRequest) -> RawResponse {
        self.try_raw(&raw).await.unwrap_or_else(Into::into)
    }

    async fn try_raw(self: &Arc<Self>, raw: &RawRequest) -> Result<RawResponse, ApiError> {
        let Target::Objects(path) = raw.target()? else {
            let read = StreamedRead::Path(format!("/{}", raw.path.join("/")), None);
            let response =
                RawResponse::json(200, RawBody::Stream(self.client.gate.stream(read).await?));
            let is_health = raw.path[0].ends_with('z');
            return Ok(if is_health {
                as_text(response)
            } else {
                response
            });
        };
        let verb = raw.verb(&path)?;
        let body = raw
            .body
            .as_deref()
            .map(|text| parse_payload("a request's body", text));
        let body = body.transpose().map_err(ApiError::bad_request)?;
        let is_of_collection = verb == Verb::Delete && path.name.is_empty();
        let mut request = self
            .address_raw(
                if is_of_collection { Verb::List } else { verb },
                &path,
                body.as_ref(),
            )
            .await?;
        request.query.extend(raw.parameters());
        match verb {
            Verb::Delete if is_of_collection => self.delete_collection(request, body).await,
            Verb::Get | Verb::List => self.read_raw(request).await,
            _ => self.write_raw(request, body).await,
        }
    }

    async fn address_raw(
        &self,
        verb: Verb,
        path: &ObjectPath<'_>,
        body: Option<&Value>,
    ) -> Result<Request, ApiError> {
        let find = || {
            let is_named = |found: &&Arc<Resource>| {
                (&*found.group, &*found.version, &*found.plural)
                    == (path.group, path.version, path.plural)
            };
            self.client.state.catalog().0.iter().find(is_named).cloned()
        };
        let mut found = find();
        if found.is_none() {
            self.client.gate.rediscover().await;
            found = find();
        }
        let resource = found
            .filter(|resource| resource.namespaced || path.namespace.is_empty())
            .ok_or_else(no_such_path)?;
        let asked = ApiCall {
            namespace: Some(path.namespace.into()),
            name: Some(path.name.into()),
            subresource: Some(path.subresource)
                .filter(|name| !name.is_empty())
                .map(Into::into),
            ..ApiCall::default()
        };
        let body = body.unwrap_or(&Value::Null);
        let mut request = self.address(verb, &asked, &self.version.view(resource), body)?;
        if path.is_watch {
            request = request.with("watch", "true");
        }
        if path.is_watch && !path.name.is_empty() {
            request = request.with("fieldSelector", format!("metadata.name={}", path.name));
        }
        self.permit(&request, &asked, body).map(|()| request)
    }

    async fn read_raw(self: &Arc<Self>, request: Request) -> Result<RawResponse, ApiError> {
        let gate = &self.client.gate;
        let resource = request.resource().clone();
        let is_log = request.subresource.as_deref() == Some("log");
        if request.verb == Verb::Get && !is_log {
            let response = gate.api(Authority::Plugin).send(request).await?;
            self.learn_text(&resource, &response.body);
            return Ok(RawResponse::json(200, RawBody::Whole(response.body)));
        }
        let is_watch = request.has("watch");
        let stream = gate.stream(StreamedRead::Objects(request)).await?;
        let body = match (is_screened(&resource), is_watch) {
            (false, _) => RawBody::Stream(stream),
            (true, true) => RawBody::Stream(self.screen_watch(resource, stream)),
            (true, false) => RawBody::Whole(self.screen_list(&resource, stream).await?),
        };
        let response = RawResponse::json(200, body);
        Ok(if is_log { as_text(response) } else { response })
    }

    async fn write_raw(
        &self,
        mut request: Request,
        body: Option<Value>,
    ) -> Result<RawResponse, ApiError> {
        if !self.version.role.may_write() {
            return Err(ApiError::forbidden(NOT_LEADER));
        }
        let resource = request.resource().clone();
        let own = self.version.field_manager();
        let is_others = |name: &str| name.starts_with("kopje/") && name != own;
        if request
            .query
            .iter()
            .any(|(key, name)| *key == "fieldManager" && is_others(name))
        {
            return Err(ApiError::forbidden(
                "field managers that start with kopje/ are the host's; choose another name",
            ));
        }
        if let Some(body) = &body {
            self.learn(&resource, || body.clone());
            // A delete's options are in its body, and what a dry run returns must stay out of the cache.
            if request.verb == Verb::Delete
                && body["dryRun"]
                    .as_array()
                    .is_some_and(|modes| !modes.is_empty())
            {
                request = request.with("dryRun", "All");
            }
        }
        let (response, _) = self.send_sparing_marks(request, body).await?;
        self.learn_text(&resource, &response.body);
        let code = if response.is_created { 201 } else { 200 };
        Ok(RawResponse::json(code, RawBody::Whole(response.body)))
    }

    /// One object at a time, so that the host's own are spared.
    async fn delete_collection(
        &self,
        mut listing: Request,
        options: Option<Value>,
    ) -> Result<RawResponse, ApiError> {
        let query = std::mem::take(&mut listing.query);
        let (selectors, of_delete) = query
            .into_iter()
            .partition(|(key, _)| key.ends_with("Selector"));
        listing.query = selectors;
        let mut names = Vec::new();
        list(
            &self.client.gate.api(Authority::Plugin),
            &listing,
            |object| {
                names.extend(
                    (!is_reserved(listing.resource(), object.name()))
                        .then(|| object.name().to_owned()),
                );
                Ok(())
            },
        )
        .await?;
        for name in names {
            let asked = ApiCall {
                namespace: Some(listing.namespace.clone()),
                name: Some(name),
                ..ApiCall::default()
            };
            let mut request = self.address(Verb::Delete, &asked, &listing.view, &Value::Null)?;
            request.query.clone_from(&of_delete);
            match self.write_raw(request, options.clone()).await {
                Err(error) if error.code != 404 => return Err(error),
                _ => {}
            }
        }
        let status =
            json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"});
        Ok(RawResponse::json(200, RawBody::Whole(status.to_string())))
    }

    fn learn_text(&self, resource: &Resource, object: &str) {
        self.learn(resource, || {
            serde_json::from_str(object).unwrap_or_default()
        });
    }

    /// Whether the plugin may see the object.
    fn screen(&self, resource: &Resource, object: &RawValue) -> bool {
        let named = serde_json::from_str::<Named>(object.get());
        let is_shown = named.is_ok_and(|named| !is_reserved(resource, &named.metadata.name));
        if is_shown {
            self.learn_text(resource, object.get());
        }
        is_shown
    }

    async fn screen_list(
        &self,
        resource: &Resource,
        mut stream: ByteStream,
    ) -> Result<String, ApiError> {
        let mut text = Vec::new();
        while let Some(chunk) = stream.try_next().await? {
            text.extend(chunk);
            if text.len() > LARGEST_LIST {
                let fix = "the list is larger than 32 MiB; narrow it by namespace or label, or give it a limit";
                return Err(ApiError::bad_request(fix));
            }
        }
        let mut members: BTreeMap<&str, &RawValue> =
            serde_json::from_slice(&text).map_err(malformed)?;
        let items = members.get("items").map_or("[]", |items| items.get());
        let items: Option<Vec<&RawValue>> = serde_json::from_str(items).map_err(malformed)?;
        let items: Vec<_> = items
            .into_iter()
            .flatten()
            .filter(|item| self.screen(resource, item))
            .collect();
        let items = serde_json::value::to_raw_value(&items).map_err(malformed)?;
        members.insert("items", &items);
        serde_json::to_string(&members).map_err(malformed)
    }

    fn screen_watch(self: &Arc<Self>, resource: Arc<Resource>, stream: ByteStream) -> ByteStream {
        // A stream that the guest forgets must not keep its version from ending.
        let call = Arc::downgrade(self);
        let mut unfinished = Vec::new();
        let screen_chunk = move |chunk: Result<Vec<u8>, ApiError>| {
            let call = call
                .upgrade()
                .ok_or_else(|| ApiError::unreachable("the call has ended"))?;
            let mut shown = Vec::new();
            for piece in chunk?.split_inclusive(|byte| *byte == b'\n') {
                unfinished.extend_from_slice(piece);
                if unfinished.len() > LONGEST_EVENT {
                    return Err(ApiError::unreachable("a watch event is larger than 8 MiB"));
                }
                if piece.ends_with(b"\n") {
                    let line = std::mem::take(&mut unfinished);
                    let event: Event<'_> = serde_json::from_slice(&line).map_err(malformed)?;
                    if call.screen(&resource, event.object) {
                        shown.extend(line);
                    }
                }
            }
            Ok(shown)
        };
        stream.map(screen_chunk).boxed()
    }
}

fn as_text(response: RawResponse) -> RawResponse {
    RawResponse {
        content_type: "text/plain",
        ..response
    }
}
