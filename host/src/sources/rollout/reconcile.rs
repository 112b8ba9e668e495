//! A rollout's loop: read the record, decide, make it so, and write it.

use super::controller::Controller;
use super::decide;
use crate::load::candidate::Candidate;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::rollout_record::Phase;
use kopje_engine::Role;
use std::time::Duration;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const SHORTEST_GAP: Duration = Duration::from_millis(20);
const GAP: Duration = Duration::from_millis(200);

impl Controller {
    /// Returns itself if `stop` is cancelled first, and cancels that when it ends.
    pub(super) async fn run(mut self, stop: CancellationToken) -> Option<Self> {
        let _ended = stop.drop_guard_ref();
        let mut changes = self.services().status.changes();
        // A later version that failed to start may have changed both.
        (self.ordered, self.kept) = (None, None);
        while !self.is_done() {
            changes.mark_unchanged();
            // A tenant that has lost a right is stopped, and only a new load may start it again.
            if self.running().is_none() || self.reconcile().await.is_err() {
                self.withdraw().await;
                return None;
            }
            let next = async {
                sleep(SHORTEST_GAP).await;
                _ = tokio::time::timeout(GAP, changes.changed()).await;
            };
            if stop.run_until_cancelled(next).await.is_none() {
                return Some(self);
            }
        }
        None
    }

    pub(super) async fn reconcile(&mut self) -> Result<(), LoadFailure> {
        let unloaded = self
            .services()
            .election
            .as_ref()
            .map_or(Role::Sole, |_| Role::Standby);
        let role = self.running().map_or(unloaded, |(_, role)| role);
        if let Err(why) = self.read(&role).await {
            match &self.stored {
                None => return Err(LoadFailure::new(LoadFailureKind::Temporary, why)),
                Some((_, read_as)) if !read_as.is_same_term(&role) => return Ok(()),
                Some(_) => {}
            }
        }
        if role.may_write() {
            self.decide().await;
        }
        let converged = self.converge(&role).await;
        // A step counts only once it runs. An abort counts in any case.
        if converged.is_ok()
            || self
                .record
                .status()
                .is_some_and(|status| status.phase == Phase::Aborted)
        {
            self.write(&role).await;
            self.show(&role);
        }
        converged
    }

    async fn decide(&mut self) {
        let services = self.supervisor.services();
        let local = services
            .status
            .lock()
            .rollout_requests
            .get(&self.stem)
            .copied();
        let runs_new = self.runs(&self.new);
        let Some(status) = self
            .record
            .rollout
            .as_mut()
            .map(|rollout| &mut rollout.status)
        else {
            return;
        };
        let Candidate {
            version, strategy, ..
        } = &self.new;
        version.label().clone_into(&mut status.new_version);
        if let Some(request) = [local, self.request]
            .into_iter()
            .flatten()
            .find(|request| status.accepts(*request))
        {
            if status.phase == Phase::Aborted {
                version.release_deletions();
            }
            decide::take_request(status, strategy, request.action);
        } else {
            let report = if decide::needs_report(status) {
                services.engine.rollout_report(version.name()).await
            } else {
                None
            };
            // After the report, which counts an object whose deletion is held as one it has come to.
            decide::take_deletions(status, strategy, &version.deletions());
            if let Some(report) =
                report.filter(|report| runs_new || (self.has_started_canary && report.has_canary))
            {
                decide::take_report(status, strategy, &report);
            }
        }
        self.record.follow_status(&self.wanted);
    }
}
