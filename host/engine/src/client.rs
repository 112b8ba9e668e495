//! A plugin's client: requests through its gate, whose answers go into the cache.

use crate::api::authorship::Authorship;
use crate::api::error::ApiError;
use crate::api::request::{Request, Response, Verb};
use crate::data::object::{Object, ObjectKey};
use crate::data::resource::View;
use crate::gate::{Authority, Gate};
use crate::ports::api::Api;
use crate::ports::api::read;
use crate::state::handle::plugin_handle::PluginHandle;
use crate::work::key::Priority;
use crate::work::origin::Origin;
use crate::work::version::RunningVersion;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) gate: Gate,
    pub(crate) state: PluginHandle,
}

/// The response, and the object if it holds one.
pub(crate) type Written = (Response, Option<Arc<Object>>);

impl Client {
    pub(crate) fn with_gate(&self, gate: Gate) -> Self {
        Self {
            gate,
            state: self.state.clone(),
        }
    }

    pub(crate) fn version(&self) -> &Arc<RunningVersion> {
        self.state.version()
    }

    /// Sends a write, and puts the object that it returns into the cache before anyone can plan
    /// from an older one.
    pub(crate) async fn write(
        &self,
        mut request: Request,
        authority: Authority,
        origin: Origin<'_>,
    ) -> Result<Written, ApiError> {
        let view = request.view.clone();
        let returns_object = matches!(request.subresource.as_deref(), None | Some("status"))
            && !request.has("dryRun");
        let is_delete = request.verb == Verb::Delete;
        let cached = self.state.cached(&view, &request.key());
        let before = cached.as_ref().and_then(|object| object.revision());
        let authorship = cached
            .as_ref()
            .and_then(|cached| Authorship::of(&request, cached));

        request.is_backlog = origin.priority == Priority::Backlog;
        if !request.has("fieldManager") {
            request = request.with("fieldManager", self.version().field_manager());
        }
        let response = self.gate.api(authority).send(request).await?;

        // A delete returns a Status or the last state, unless finalizers keep the object.
        let object = response
            .object(&view)
            .ok()
            .filter(|object| returns_object && (!is_delete || object.deleting));
        if let Some(object) = &object {
            let is_all_own = match cached {
                Some(cached) => authorship.is_none_or(|write| write.explains(&cached, object)),
                None => response.is_created,
            };
            self.state
                .cache_written(&view, object, before, origin, is_all_own);
        }
        Ok((response, object))
    }

    /// Sends a deletion that counts, unless the version's guard holds it. Then it is none.
    pub(crate) async fn delete_guarded(
        &self,
        request: Request,
        origin: Origin<'_>,
    ) -> Option<Result<Written, ApiError>> {
        let guard = &self.version().guard;
        let key = request.key();
        let target = [&*request.resource().kind, &key.namespace, &key.name];
        let target: Vec<&str> = target.into_iter().filter(|part| !part.is_empty()).collect();
        if !guard.admit(&origin.key.uid, target.join("/")) {
            return None;
        }
        let result = self.write(request, Authority::Plugin, origin).await;
        if result.as_ref().is_err_and(|error| !error.is_transient()) {
            guard.refund();
        }
        Some(result)
    }

    /// Reads an object for the host's own use, and lets the cache catch up with it.
    pub(crate) async fn refresh(
        &self,
        view: &View,
        key: &ObjectKey,
    ) -> Result<Option<Arc<Object>>, ApiError> {
        let object = read(&self.gate.api(Authority::Host), view, key).await?;
        if let Some(object) = &object {
            self.state.cache_read(view, object);
        }
        Ok(object)
    }
}
