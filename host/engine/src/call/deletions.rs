//! Tells which of a call's requests count towards `maxDeletions`.
//!
//! A resident instance's Kubernetes clients belong to no call. Their deletions count unless a call
//! that explains them is running.

use super::handle::Call;
use crate::api::error::ApiError;
use crate::api::request::{Request, Verb};
use crate::client::Written;
use crate::data::resource::View;
use crate::declare::handler::Cause;
use crate::gate::Authority;
use crate::ports::api::read;

impl Call {
    pub(super) async fn is_guarded(&self, request: &Request) -> bool {
        let is_deletion =
            request.verb == Verb::Delete || request.subresource.as_deref() == Some("eviction");
        if !is_deletion || request.has("dryRun") || !self.counts_deletions() {
            return false;
        }
        // Many handlers delete what is usually absent.
        let view = View::metadata(request.view.resource.clone());
        let live = read(
            &self.client.gate.api(Authority::Host),
            &view,
            &request.key(),
        )
        .await;
        live.map_or(true, |live| live.is_some_and(|object| !object.deleting))
    }

    pub(super) async fn send_guarded(&self, request: Request) -> Result<Written, ApiError> {
        if let Some(result) = self.client.delete_guarded(request, self.origin()).await {
            return result;
        }
        self.output().was_held = true;
        if self.cause == Cause::Background {
            self.version.guard.hold_calls();
        }
        Err(ApiError::held())
    }

    pub(super) fn counts_deletions(&self) -> bool {
        let guard = &self.version.guard;
        let is_explained = match self.cause {
            Cause::Update | Cause::Delete | Cause::Startup | Cause::Cleanup => true,
            Cause::Background => guard.has_exempt_call(),
            _ => {
                self.input.event.is_some_and(|kind| kind != "listed")
                    || self
                        .input
                        .object
                        .as_ref()
                        .is_some_and(|object| object.deleting)
            }
        };
        !is_explained && guard.counts(&self.input.key.uid)
    }
}
