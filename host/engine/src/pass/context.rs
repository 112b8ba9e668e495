//! What every step of a pass has at hand.

use crate::api::error::ApiError;
use crate::api::request::Request;
use crate::call::guest::Guest;
use crate::client::Client;
use crate::data::object::Object;
use crate::gate::{Authority, GatedApi};
use crate::plan::pass_plan::Plan;
use crate::work::job::Job;
use crate::work::origin::Origin;
use jiff::Timestamp;
use std::sync::Arc;

pub(super) struct Pass<'a> {
    pub(super) client: &'a Client,
    pub(super) guest: &'a dyn Guest,
    /// The version that keeps the indexes, which in a canary's pass is the other.
    pub(super) indexer: (&'a Client, &'a dyn Guest),
    pub(super) job: &'a Job,
    pub(super) plan: Plan<'a>,
    /// The revisions that woke the object. Zero stands for any other reason.
    pub(super) causes: Vec<u64>,
    pub(super) wrote: bool,
    /// Set when a call is held back until the unsent patches have been written.
    pub(super) awaits_writes: bool,
}

impl Pass<'_> {
    pub(super) fn now(&self) -> Timestamp {
        self.client.gate.now()
    }

    /// For the host's own reads, which bypass the cache.
    pub(super) fn host_api(&self) -> GatedApi<'_> {
        self.client.gate.api(Authority::Host)
    }

    /// The pass's object as the API server has it now. None if it is gone.
    pub(super) async fn read_live(&self) -> Result<Option<Arc<Object>>, ApiError> {
        let live = self
            .client
            .refresh(self.job.view(), &self.job.object.key)
            .await?;
        Ok(live.filter(|live| live.uid == self.job.key.uid))
    }

    /// Sends a write with the plugin's rights.
    pub(super) async fn write(
        &mut self,
        request: Request,
    ) -> Result<Option<Arc<Object>>, ApiError> {
        self.write_as(request, Authority::Plugin, false).await
    }

    /// The same for a deletion, which the version's guard may hold.
    pub(super) async fn delete(&mut self, request: Request) -> Result<(), ApiError> {
        let job = self.job;
        if self.plan.is_ending() || !job.version.guard.counts(&job.key.uid) {
            return self.write(request).await.map(drop);
        }
        let sent = self
            .client
            .delete_guarded(request, self.origin(false))
            .await;
        sent.unwrap_or_else(|| Err(ApiError::held()))?;
        self.wrote = true;
        Ok(())
    }

    fn origin(&self, needs_no_pass: bool) -> Origin<'_> {
        let job = self.job;
        Origin {
            plugin: &job.version.name,
            key: &job.key,
            needs_no_pass,
            causes: &self.causes,
            priority: job.priority,
        }
    }

    /// `is_result` if it only says what the pass has done, in its object's status or record.
    pub(super) async fn write_as(
        &mut self,
        request: Request,
        authority: Authority,
        is_result: bool,
    ) -> Result<Option<Arc<Object>>, ApiError> {
        let job = self.job;
        let needs_no_pass = is_result
            && job
                .matched
                .iter()
                .all(|route| route.subscription.ignores_status());
        let origin = self.origin(needs_no_pass);
        let (response, object) = self.client.write(request, authority, origin).await?;
        self.wrote = true;
        for warning in response.warnings {
            let fix = if warning.starts_with("unknown field") {
                "; it was dropped, so add it to the schema"
            } else {
                ""
            };
            self.plan
                .reporter
                .warn_once(&format!("the API server warns: {warning}{fix}"));
        }
        Ok(object)
    }
}
