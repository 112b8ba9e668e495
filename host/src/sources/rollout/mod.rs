//! Takes a plugin from one version to the next in steps, or under a guard on its deletions.
//!
//! Every replica runs a `controller`, which makes the versions match the record in the footprint.
//! Only the plugin's leader moves that record on, as `decide` says.

mod decide;
mod old_version;

mod controller;

mod footprint;
mod reporting;
mod versions;

mod reconcile;

use super::events::Subject;
use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::load::error::LoadFailure;
use crate::load::settings::resolve::Resolved;
use crate::supervisor::PluginSupervisor;
use crate::supervisor::services::Services;
use controller::Controller;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// A rollout that goes on in a task of its own, whatever becomes of later loads.
pub(super) struct Rollout {
    new: Candidate,
    /// Cancelled to stop the task, and by its end.
    stop: CancellationToken,
    /// It returns the controller if it was stopped.
    task: AbortOnDropHandle<Option<Controller>>,
}

impl Rollout {
    /// Makes `new` the wanted version, in place of the one in `slot`. On a failure that one goes on.
    pub(super) async fn replace(
        slot: &mut Option<Self>,
        supervisor: &Arc<PluginSupervisor>,
        (stem, subject): (&str, Subject),
        new: Candidate,
        bundle: Bundle,
    ) -> Result<(), LoadFailure> {
        let earlier = Self::stop(slot).await;
        let mut controller = Controller::new(
            supervisor.clone(),
            stem,
            subject,
            new,
            bundle,
            earlier.as_ref(),
        )
        .await;
        let result = controller.reconcile().await;
        let next = match (&result, earlier) {
            (Ok(()), earlier) => {
                earlier.inspect(Controller::give_way);
                Some(controller)
            }
            (Err(_), Some(earlier)) => Some(earlier),
            (Err(_), None) => {
                controller.withdraw().await;
                None
            }
        };
        *slot = next.filter(|next| !next.is_done()).map(Self::spawn);
        result
    }

    /// For a plugin that is about to be unloaded.
    pub(super) async fn cancel(slot: &mut Option<Self>) {
        Self::stop(slot).await;
    }

    fn spawn(controller: Controller) -> Self {
        let stop = CancellationToken::new();
        Self {
            new: controller.new_version().clone(),
            task: AbortOnDropHandle::new(tokio::spawn(controller.run(stop.clone()))),
            stop,
        }
    }

    async fn stop(slot: &mut Option<Self>) -> Option<Controller> {
        let rollout = slot.take()?;
        rollout.stop.cancel();
        rollout.task.await.ok()?
    }

    /// Resolves when it is over, or has met an error that a new load will show.
    pub(super) async fn ended(&self) {
        self.stop.cancelled().await;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(super) async fn is_for(
        &self,
        services: &Services,
        bundle: &Bundle,
        settings: &Resolved,
    ) -> Result<bool, LoadFailure> {
        self.new
            .is_current(&services.context, &bundle.build, settings)
            .await
    }
}

/// Whether an earlier host has left a record, which a version with no rollout must clear.
pub(super) async fn has_record(services: &Services, name: &str) -> bool {
    let footprint = services.io.footprints.read(name).await;
    footprint.is_ok_and(|footprint| footprint.rollouts.contains_key(&services.context.scope))
}
