//! Tells which of a call's requests count towards `maxDeletions`.

use super::handle::Call;
use crate::api::request::{Request, Verb};
use crate::data::resource::View;
use crate::declare::handler::Cause;
use crate::gate::Authority;
use crate::ports::api::read;

impl Call {
    pub(super) async fn is_guarded(&self, request: &Request) -> bool {
        let is_deletion =
            request.verb == Verb::Delete || request.subresource.as_deref() == Some("eviction");
        if !is_deletion
            || request.has("dryRun")
            || self.follows_a_change()
            || !self.version.guard.counts(&self.input.key.uid)
        {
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

    fn follows_a_change(&self) -> bool {
        matches!(
            self.cause,
            Cause::Update | Cause::Delete | Cause::Startup | Cause::Cleanup | Cause::Background
        ) || self.input.event.is_some_and(|kind| kind != "listed")
            || self
                .input
                .object
                .as_ref()
                .is_some_and(|object| object.deleting)
    }
}
