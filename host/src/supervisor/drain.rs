//! The steps that stop a version from acting, and what follows once its last call has ended.

use super::leftovers::report_or_remove_leftovers;
use super::names::{DrainCause, LockedName, NameEntry, StoppedVersion};
use super::services::Services;
use crate::election::term::Term;
use crate::load::candidate::Candidate;
use kopje_engine::{Role, StopReason, Stopped};
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

/// How long a hand-over waits for the plugin's last Events.
const EVENTS_GRACE: Duration = Duration::from_millis(500);

/// Makes the leading version a standby.
pub(super) fn end_term(
    services: &Services,
    entry: &mut NameEntry,
    stem: &str,
    candidate: &Candidate,
) -> StoppedVersion {
    let stopped = services.engine.stand_by(candidate.version.name());
    services.status.set_active(stem, candidate, Role::Standby);
    let earlier = std::mem::take(&mut entry.draining);
    StoppedVersion {
        stopped,
        cause: DrainCause::TermEnded {
            term: entry.term.take(),
            earlier,
            token: entry.draining.token(),
        },
    }
}

/// Stops the active version. The name stays locked until that has drained.
pub(super) fn deactivate(services: &Services, mut entry: LockedName, reason: StopReason) {
    entry.holder = None;
    let Some((candidate, deactivate)) = entry.active.take() else {
        return;
    };
    let name = candidate.version.name();
    if reason != StopReason::Shutdown {
        services.status.set_unloaded(name);
    }
    let stopped = services.engine.deactivate(name, reason);
    services.engine.order_rollout(name, None);
    _ = deactivate.send(StoppedVersion {
        stopped,
        cause: DrainCause::Removed(entry, reason),
    });
    // Only now, or a standby that is refused its term would ask for another.
    if let Some(election) = &services.election {
        election.withdraw(name);
    }
}

/// Returns once the version's last write is made and its `cleanup` has run. The Lease is released
/// only then, and after the versions before it have drained too.
pub(super) async fn finish_drain(
    services: &Services,
    stem: &str,
    candidate: &Candidate,
    drain: StoppedVersion,
) {
    let name = candidate.version.title();
    let label = candidate.version.label();
    match drain.cause {
        DrainCause::Swapped(_token) => clean_up(drain.stopped).await,
        DrainCause::TermEnded {
            term,
            earlier,
            token: _token,
        } => {
            wait_for_all(&earlier).await;
            clean_up(drain.stopped).await;
            tracing::info!(plugin = %name, version = %label, "standing by");
            release_lease(services, term).await;
        }
        DrainCause::Removed(mut entry, reason) => {
            let term = entry.term.take();
            wait_for_all(&entry.draining).await;
            clean_up(drain.stopped).await;
            let mut was_last = false;
            if reason == StopReason::Unload {
                tracing::info!(plugin = %name, version = %label, "unloaded");
                was_last =
                    report_or_remove_leftovers(services, stem, candidate, term.as_ref()).await;
            }
            release_lease(services, term).await;
            // Tenants come and go, and every replica lists all Leases.
            if let Some(election) = services
                .election
                .as_ref()
                .filter(|_| was_last && candidate.version.tenancy().is_some())
            {
                election.delete_lease(candidate.version.name()).await;
            }
        }
    }
}

pub(super) async fn wait_for_all(draining: &TaskTracker) {
    draining.close();
    draining.wait().await;
}

pub(super) async fn clean_up(stopped: Option<Stopped>) {
    if let Some(stopped) = stopped {
        stopped.idle().await;
        stopped.clean_up().await;
    }
}

async fn release_lease(services: &Services, term: Option<Term>) {
    if let Some(term) = term {
        _ = timeout(EVENTS_GRACE, services.io.events.flush()).await;
        term.release().await;
    }
}
