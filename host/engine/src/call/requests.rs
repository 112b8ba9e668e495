//! A call's requests to the API server, from what the plugin states to what goes through the gate.

use super::edits::parse_payload;
use super::handle::Call;
use crate::api::error::ApiError;
use crate::api::request::{Request, Verb};
use crate::client::Written;
use crate::data::namespaces::is_dns_label;
use crate::data::object::Object;
use crate::data::resource::{Resource, View};
use crate::data::selector::Selector;
use crate::declare::handler::Cause;
use crate::gate::Authority;
use crate::log::Level;
use crate::ports::api::Api;
use crate::ports::api::list_items;
use crate::stored::reserved::{is_reserved, refuse_reserved};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

const LARGEST_SELECTOR: usize = 8 * 1024;
pub(super) const LARGEST_LIST: usize = 32 * 1024 * 1024;

/// A request as a plugin states it.
#[derive(Clone, Default)]
pub struct ApiCall {
    /// `get`, `list`, `create`, `update`, `apply`, `merge-patch`, `json-patch`, `strategic-patch`
    /// or `delete`.
    pub verb: String,
    /// As kubectl names it.
    pub resource: String,
    /// Empty for all; if none, the body's, or else that of the call's object.
    pub namespace: Option<String>,
    /// If none, the body's.
    pub name: Option<String>,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// JSON.
    pub body: Option<String>,
    /// Label selectors for a list.
    pub labels: Vec<Value>,
    /// A field selector for a list.
    pub fields: Option<String>,
    /// Whether a read may be answered from the cache.
    pub cached: bool,
    /// Whether the call's object becomes the owner of the body.
    pub adopt: bool,
    /// The handlers that a merge patch must not wake; empty for all.
    pub quiet: Option<Vec<String>>,
}

pub(super) fn not_served(name: &str) -> ApiError {
    // Not `NotFound`, which a handler would take to mean that the object is absent.
    ApiError::new(
        404,
        "NotServed",
        format!("the API server does not serve {name:?}; install its CRD, or check the name"),
    )
}

pub(super) fn not_found(view: &View, name: &str) -> ApiError {
    ApiError::new(
        404,
        "NotFound",
        format!("{} {name:?} not found", view.resource),
    )
}

fn parse_verb(name: &str) -> Result<Verb, ApiError> {
    Ok(match name {
        "get" => Verb::Get,
        "list" => Verb::List,
        "create" => Verb::Create,
        "update" => Verb::Update,
        "apply" => Verb::Apply,
        "merge-patch" => Verb::MergePatch,
        "json-patch" => Verb::JsonPatch,
        "strategic-patch" => Verb::StrategicPatch,
        "delete" => Verb::Delete,
        _ => {
            return Err(ApiError::bad_request(format!(
                "{name:?} is not a verb that this kopje knows"
            )));
        }
    })
}

/// As with kubectl, what an object owns goes with it. The API server's own default would orphan a
/// Job's pods.
fn with_propagation(options: Option<Value>) -> Value {
    let mut options = options.unwrap_or_else(|| Value::Object(Default::default()));
    if let Some(members) = options
        .as_object_mut()
        .filter(|members| !members.contains_key("orphanDependents"))
    {
        members
            .entry("propagationPolicy")
            .or_insert_with(|| "Background".into());
    }
    options
}

impl Call {
    /// How long an HTTP request must wait to keep the plugin within its rate; none if that is too
    /// long.
    pub fn http_delay(&self) -> Option<Duration> {
        let limiter = &self.version.rate_limits.http;
        let now = self.client.gate.now();
        let wait = limiter.reserve(1, now);
        if wait != Some(Duration::ZERO) && limiter.is_complaint_due(now) {
            let limit = self.version.quotas.http_requests_per_second;
            let fix = "send fewer, or raise limits.httpRequestsPerSecond in its YAML";
            self.report(
                Level::Warn,
                format!(
                    "the plugin is slowed, since it sends more than {limit} HTTP requests a \
                     second; {fix}"
                ),
            );
        }
        wait
    }
    /// Sends a request, and returns its JSON: an object, or for a list an array of them.
    pub async fn request(&self, mut asked: ApiCall) -> Result<String, ApiError> {
        let resource = match self.find_resource(&asked.resource)? {
            Some(resource) => resource,
            None => {
                self.client.gate.rediscover().await;
                self.find_resource(&asked.resource)?
                    .ok_or_else(|| not_served(&asked.resource))?
            }
        };
        let body = asked
            .body
            .take()
            .map(|text| parse_payload("a request's body", &text));
        let mut body = body.transpose().map_err(ApiError::bad_request)?;
        let mut request = self.address(
            parse_verb(&asked.verb)?,
            &asked,
            &self.version.view(resource.clone()),
            body.as_ref().unwrap_or(&Value::Null),
        )?;
        self.permit(&request, &asked, body.as_ref().unwrap_or(&Value::Null))?;
        if !request.verb.writes() {
            return self.read(request, &asked).await;
        }

        let is_whole = matches!(request.verb, Verb::Create | Verb::Update | Verb::Apply);
        if let Some(body) = body.as_mut().filter(|body| body.is_object()) {
            self.learn(&resource, || body.clone());
            if is_whole && matches!(asked.subresource.as_deref(), None | Some("status")) {
                self.complete_body(body, &resource);
            }
            if let Some(place) = asked
                .adopt
                .then(|| self.adopt(body, &resource, &request.namespace))
                .transpose()?
                .flatten()
            {
                self.note_place(place).await?;
            }
        }
        if let Some(handlers) = asked.quiet {
            let object = self
                .write_quietly(request, body.unwrap_or_default(), handlers)
                .await?;
            return Ok(self.expose(&resource, &object).into());
        }

        if request.verb == Verb::Apply {
            request = request.with("force", "true");
        }
        if request.verb == Verb::Delete {
            body = Some(with_propagation(body));
        }
        let (response, object) = self.send_sparing_marks(request, body).await?;
        Ok(object.map_or(response.body, |object| {
            self.expose(&resource, &object).into()
        }))
    }

    pub(super) async fn send(
        &self,
        request: Request,
        authority: Authority,
    ) -> Result<Written, ApiError> {
        let (response, object) = if self.is_guarded(&request).await {
            self.send_guarded(request).await?
        } else {
            self.client.write(request, authority, self.origin()).await?
        };
        self.output().wrote = true;
        for warning in &response.warnings {
            self.log(Level::Warn, &format!("the API server warns: {warning}"));
        }
        Ok((response, object))
    }

    pub(super) fn find_resource(&self, name: &str) -> Result<Option<Arc<Resource>>, ApiError> {
        self.client
            .state
            .catalog()
            .find(name)
            .map_err(ApiError::bad_request)
    }

    pub(super) fn own_namespace(&self) -> Option<&str> {
        self.input
            .object
            .as_ref()
            .map(|object| object.namespace())
            .filter(|namespace| !namespace.is_empty())
    }

    /// Lets a plugin's own types leave out what the resource already says.
    pub(super) fn complete_body(&self, body: &mut Value, resource: &Resource) {
        self.learn(resource, || body.clone());
        if let Some(members) = body.as_object_mut() {
            members
                .entry("apiVersion")
                .or_insert_with(|| resource.api_version().into());
            members
                .entry("kind")
                .or_insert_with(|| resource.kind.as_str().into());
        }
    }

    pub(super) fn address(
        &self,
        verb: Verb,
        asked: &ApiCall,
        view: &View,
        body: &Value,
    ) -> Result<Request, ApiError> {
        let is_named = verb != Verb::List && (verb != Verb::Create || asked.subresource.is_some());
        let name = asked
            .name
            .as_deref()
            .or(body["metadata"]["name"].as_str())
            .filter(|_| is_named)
            .unwrap_or_default();
        let namespace = asked
            .namespace
            .as_deref()
            .or(body["metadata"]["namespace"].as_str())
            .or(self.own_namespace());
        let request = Request {
            subresource: asked.subresource.clone(),
            ..Request::new(verb, view, namespace.unwrap_or_default(), name)
        };
        let is_segment =
            |text: &str| !matches!(text, "" | "." | "..") && !text.contains(['/', '%']);
        let mistakes = [
            (
                name.len() > 1024,
                "the request's name is longer than any object's",
            ),
            (
                is_named && !is_segment(name),
                "the request needs a name, without `/` or `%`",
            ),
            (
                view.resource.namespaced && verb != Verb::List && request.namespace.is_empty(),
                "the request needs a namespace",
            ),
            (
                !request.namespace.is_empty() && !is_dns_label(&request.namespace),
                "the request's namespace is not a valid name",
            ),
            (
                asked
                    .subresource
                    .as_deref()
                    .is_some_and(|name| !is_named || !is_dns_label(name)),
                "the request's subresource is not valid",
            ),
            // Below a namespace, any other name would be the path of a resource.
            (
                view.resource.plural == "namespaces"
                    && !matches!(
                        asked.subresource.as_deref(),
                        None | Some("status" | "finalize")
                    ),
                "a namespace has only the subresources status and finalize",
            ),
            (
                asked
                    .labels
                    .iter()
                    .map(|selector| selector.to_string().len())
                    .sum::<usize>()
                    > LARGEST_SELECTOR,
                "the request's label selector is larger than 8 KiB",
            ),
            (
                asked.adopt && !matches!(verb, Verb::Create | Verb::Apply | Verb::Update),
                "only a create, apply or update can adopt",
            ),
            (
                asked.quiet.is_some() && verb != Verb::MergePatch,
                "only a merge patch can be quiet",
            ),
            (
                verb.writes() && self.cause.is_read_only(),
                "index, predicate, probe and webhook calls cannot write",
            ),
        ];
        mistakes
            .into_iter()
            .find(|(made, _)| *made)
            .map_or(Ok(request), |(_, mistake)| {
                Err(ApiError::bad_request(mistake))
            })
    }

    pub(super) fn permit(
        &self,
        request: &Request,
        asked: &ApiCall,
        body: &Value,
    ) -> Result<(), ApiError> {
        let names = [
            asked.name.as_deref(),
            body["metadata"]["name"].as_str(),
            body["metadata"]["generateName"].as_str(),
        ];
        names
            .into_iter()
            .flatten()
            .try_for_each(|name| refuse_reserved(request.resource(), name))?;
        self.client.gate.authorize(request)
    }

    async fn read(&self, mut request: Request, asked: &ApiCall) -> Result<String, ApiError> {
        let labels = Selector::all_of(&asked.labels).map_err(ApiError::bad_request)?;
        let view = request.view.clone();
        let is_list = request.verb == Verb::List;
        let mut items = String::new();
        // What an aggregated API serves need not be an object, and is then handed over as it came.
        let mut add = |item: Result<&Object, &str>| {
            if item.is_ok_and(|object| is_reserved(&view.resource, object.name())) {
                return Ok(());
            }
            items.push_str(if items.is_empty() { "" } else { "," });
            items.push_str(
                item.map_or_else(|json| json, |object| self.expose(&view.resource, object)),
            );
            let fix =
                "the list is larger than 32 MiB; narrow it by namespace or label, or use an index";
            if items.len() > LARGEST_LIST {
                Err(ApiError::bad_request(fix))
            } else {
                Ok(())
            }
        };
        let may_use_cache = asked.cached && asked.subresource.is_none() && asked.fields.is_none();
        if let Some(objects) = may_use_cache
            .then(|| self.read_cache(&request, &labels))
            .flatten()
        {
            objects.iter().try_for_each(|object| add(Ok(object)))?;
        } else if is_list {
            request
                .query
                .extend((!labels.is_empty()).then(|| ("labelSelector", labels.to_string())));
            request
                .query
                .extend(asked.fields.clone().map(|fields| ("fieldSelector", fields)));
            let add_item = |json: &str| add(Object::parse(json, &view).as_ref().map_err(|_| json));
            list_items(&self.client.gate.api(Authority::Plugin), &request, add_item).await?;
        } else {
            let response = self
                .client
                .gate
                .api(Authority::Plugin)
                .send(request.clone())
                .await?;
            match asked.subresource.as_deref() {
                None | Some("status") => match response.object(&view) {
                    Ok(object) => add(Ok(&object))?,
                    Err(_) if response.body.starts_with('{') => add(Err(&response.body))?,
                    Err(error) => return Err(error),
                },
                Some("log") => return Ok(Value::from(response.body).to_string()),
                Some(_) => return Ok(response.body),
            }
        }
        match is_list {
            true => Ok(format!("[{items}]")),
            false if items.is_empty() => Err(not_found(&view, &request.name)),
            false => Ok(items),
        }
    }

    /// None if the cache cannot answer. A `reconcile` is woken when what it read changes.
    pub(super) fn read_cache(
        &self,
        request: &Request,
        labels: &Selector,
    ) -> Option<Vec<Arc<Object>>> {
        let reader = (self.cause == Cause::Reconcile)
            .then(|| (self.input.key.clone(), self.input.subscription.clone()));
        self.client.state.read_cache(request, labels, reader)
    }

    pub(super) fn expose<'a>(&self, resource: &Resource, object: &'a Object) -> &'a str {
        self.learn(resource, || object.to_value().unwrap_or_default());
        object.json()
    }

    pub(super) fn learn(&self, resource: &Resource, object: impl FnOnce() -> Value) {
        if resource.is_core("secrets") {
            self.output().redactor.learn(&object());
        }
    }
}
