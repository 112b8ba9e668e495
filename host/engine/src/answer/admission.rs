//! `validate` and `mutate`: from an `AdmissionRequest` to its `AdmissionResponse`.

use super::caller::{Replaced, WebhookCaller, webhook_input};
use crate::data::json::merge;
use crate::data::object::Object;
use crate::declare::handler::{Cause, Handler};
use crate::declare::subscription::Subscription;
use crate::evaluation::evaluate;
use crate::settings::Settings;
use crate::stored::reserved::{changed_marks, keep_marks, strip_marks};
use crate::work::call_input::{CallInput, Question};
use crate::work::route::Route;
use base64::Engine as _;
use serde_json::{Value, json};
use std::sync::Arc;

struct Review {
    /// Without its objects.
    request: Value,
    /// Null where the operation has none. Neither has managed fields.
    old: Value,
    new: Value,
}

#[derive(Default)]
struct Verdict {
    /// With its HTTP status.
    refusal: Option<(u16, String)>,
    warnings: Vec<String>,
}

/// `caller` gives the plugin as it is now, or none if it is not loaded.
pub(crate) async fn admit(
    caller: impl Fn() -> Option<WebhookCaller>,
    mutating: bool,
    subscription: &str,
    request: Value,
) -> Option<Value> {
    let review = Review::new(request);
    let cause = if mutating {
        Cause::Mutate
    } else {
        Cause::Validate
    };
    let (verdict, new) = loop {
        if let Ok(answer) = caller()?.admit(&review, cause, subscription).await {
            break answer;
        }
    };
    let mut response = json!({"uid": review.request["uid"], "allowed": verdict.refusal.is_none(), "warnings": verdict.warnings});
    if let Some((code, message)) = verdict.refusal {
        response["status"] = json!({"code": code, "message": message});
    } else if new != review.new {
        let patch = json!(json_patch::diff(&review.new, &new)).to_string();
        response["patch"] = base64::engine::general_purpose::STANDARD
            .encode(patch)
            .into();
        response["patchType"] = "JSONPatch".into();
    }
    Some(response)
}

impl Review {
    fn new(mut request: Value) -> Self {
        let [old, new] = ["oldObject", "object"].map(|key| {
            let mut object = request
                .as_object_mut()
                .and_then(|members| members.remove(key))
                .unwrap_or_default();
            object
                .get_mut("metadata")
                .and_then(Value::as_object_mut)
                .map(|metadata| metadata.remove("managedFields"));
            object
        });
        Self { request, old, new }
    }

    fn text(&self, pointer: &str) -> &str {
        self.request
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// A policy that came later than an object must not keep a finalizer from coming off it.
    fn is_bookkeeping(&self) -> bool {
        let unmarked = |object: &Value| {
            let mut object = object.clone();
            strip_marks(&mut object);
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.retain(|_, value| *value != json!({}));
            }
            object
        };
        self.text("/operation") == "UPDATE"
            && self.text("/options/fieldManager").starts_with("kopje")
            && !changed_marks(&self.old, &self.new).is_empty()
            && unmarked(&self.old) == unmarked(&self.new)
    }

    fn is_for(&self, route: &Route, handler: &Handler, host: &Settings) -> bool {
        let resource = &route.view.resource;
        let asked = [
            "/resource/group",
            "/resource/version",
            "/resource/resource",
            "/subResource",
        ]
        .map(|at| self.text(at));
        asked
            == [
                &resource.group,
                &resource.version,
                &resource.plural,
                &handler.admission.subresource,
            ]
            && handler
                .admission
                .operations
                .contains(&self.text("/operation"))
            && (!resource.namespaced
                || host.allows_name(&route.subscription.namespaces, self.text("/namespace")))
    }

    fn object(&self, route: &Route, state: &Value) -> Option<Arc<Object>> {
        // The request for a namespace names it as its own namespace.
        let namespace = if route.view.resource.namespaced {
            self.text("/namespace")
        } else {
            ""
        };
        state.is_object().then(|| {
            Object::under_review(state, namespace, self.text("/name"))
                .ok()
                .map(Arc::new)
        })?
    }
}

impl WebhookCaller {
    async fn admit(
        &self,
        review: &Review,
        cause: Cause,
        asked: &str,
    ) -> Result<(Verdict, Value), Replaced> {
        let mut verdict = Verdict::default();
        let mut new = review.new.clone();
        let webhooks = self
            .version()
            .webhooks
            .iter()
            .filter(|s| s.triggers(cause) && !review.is_bookkeeping());
        // Around a swap the API server may ask for a handler of another version. To validate twice
        // does no harm.
        let stands_in = |subscription: &Subscription| {
            let handler = self
                .version()
                .handler(asked.split('/').next().unwrap_or_default());
            (cause == Cause::Validate && !subscription.namespaces.has_labels())
                || (handler.is_some_and(|handler| handler.id == subscription.id.handler())
                    && asked.split_once('/').map_or("", |(_, key)| key) == subscription.id.key())
        };
        let is_known = webhooks
            .clone()
            .any(|subscription| subscription.id.as_str() == asked);
        for subscription in webhooks.filter(|s| {
            if is_known {
                s.id.as_str() == asked
            } else {
                stands_in(s)
            }
        }) {
            let Some(handler) = &subscription.handler else {
                continue;
            };
            let failure = match self.routes(subscription) {
                Ok(routes) => match routes
                    .iter()
                    .find(|route| review.is_for(route, handler, &self.settings))
                {
                    Some(route) => self
                        .review(review, route, handler, &mut new, &mut verdict)
                        .await?
                        .err(),
                    None => None,
                },
                Err(problem) => problem.detail().map(Into::into),
            };
            if let Some(why) = failure {
                let message = format!(
                    "handler {:?} of plugin {} failed: {why}",
                    handler.id,
                    self.version().name
                );
                match handler.admission.fails_open {
                    true => verdict
                        .warnings
                        .push(message.replace(char::is_control, " ")),
                    false => verdict.refusal = Some((500, message)),
                }
            }
            if verdict.refusal.is_some() {
                break;
            }
        }
        Ok((verdict, new))
    }

    /// The inner error is the handler's failure, which leaves `new` as it was.
    async fn review(
        &self,
        review: &Review,
        route: &Route,
        handler: &Arc<Handler>,
        new: &mut Value,
        verdict: &mut Verdict,
    ) -> Result<Result<(), String>, Replaced> {
        let cause = handler.webhook().unwrap_or(Cause::Validate);
        let mut redactor = self.version().redactor.clone();
        if route.view.resource.is_core("secrets") {
            [&review.old, &*new]
                .into_iter()
                .for_each(|secret| redactor.learn(secret));
        }
        let old = review.object(route, &review.old);
        let question = Question::Admission {
            request: review.request.to_string().into(),
            old: old.clone(),
        };
        let Some(object) = review.object(route, new).or_else(|| old.clone()) else {
            return Ok(Err("the request's object cannot be read".into()));
        };
        let input = |object: &Arc<Object>| webhook_input(route, object, &question, &redactor);

        // A validator also sees an object leave its filters, or removing a label would get round
        // it.
        let before = old
            .iter()
            .filter(|_| cause == Cause::Validate && new.is_object());
        let mut is_match = false;
        for state in [&object].into_iter().chain(before) {
            match self
                .passes_filters(route, handler, state, input(state))
                .await?
            {
                Ok(false) => continue,
                Ok(true) => is_match = true,
                Err(why) => return Ok(Err(why)),
            }
            break;
        }
        if !is_match {
            return Ok(Ok(()));
        }

        let output = self.call(handler, cause, input(&object)).await?;
        verdict.warnings.extend(output.warnings);
        if let Some(failure) = output.failure {
            return Ok(Err(failure.message));
        }
        verdict.refusal = output
            .denial
            .map(|message| (output.denial_code.unwrap_or(403), message));
        if new.is_object() {
            output
                .edits
                .patches
                .iter()
                .for_each(|patch| merge(new, patch));
            keep_marks(&review.new, new);
        }
        Ok(Ok(()))
    }

    async fn passes_filters(
        &self,
        route: &Route,
        handler: &Arc<Handler>,
        object: &Object,
        input: CallInput,
    ) -> Result<Result<bool, String>, Replaced> {
        let subscription = &route.subscription;
        if !route.reviews(object) {
            return Ok(Ok(false));
        }
        if !subscription.expressions.is_empty() {
            let verdict = async {
                evaluate(
                    &self.client.gate,
                    subscription,
                    Arc::new(object.to_value()?),
                )
                .await
            };
            match verdict.await {
                Ok(true) => {}
                other => return Ok(other),
            }
        }
        if !subscription.spec.predicate {
            return Ok(Ok(true));
        }
        let output = self.call(handler, Cause::Predicate, input).await?;
        Ok(output
            .failure
            .map_or(Ok(output.accepted), |failure| Err(failure.message)))
    }
}
