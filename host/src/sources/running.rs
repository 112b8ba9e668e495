//! The version that runs from one file: when it counts as good, and when it is out of date.

use super::waiting::secrets_changed;
use crate::load::account::current_tenancy;
use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::plugin_object::ObjectName;
use crate::supervisor::PluginSupervisor;
use crate::supervisor::services::Services;
use kopje_engine::Role;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::sleep;

const RIGHTS_INTERVAL: Duration = Duration::from_secs(60);

/// With this replica's role for it. None if the plugin is not active, or is another file's.
pub(super) fn running_from(
    services: &Services,
    name: &str,
    stem: &str,
) -> Option<(Candidate, Role)> {
    let status = services.status.lock();
    let active = status
        .active
        .get(name)
        .filter(|active| active.stem == stem)?;
    Some((active.candidate.clone(), active.role.clone()))
}

/// Keeps the bundle as the last good version, if it runs and its `startup` has succeeded on some
/// replica.
pub(super) async fn save_last_good_if_started(
    services: &Services,
    name: &str,
    stem: &str,
    bundle: &Bundle,
) -> bool {
    let running =
        running_from(services, name, stem).filter(|(running, _)| running.build == bundle.build);
    let Some((Candidate { version, .. }, role)) = running else {
        return false;
    };
    let is_proven = match &services.election {
        Some(election) if version.has_trigger("startup") => {
            matches!(role, Role::Leader(_))
                || election
                    .leading_version(name)
                    .is_some_and(|label| label == version.label())
        }
        _ => true,
    };
    if is_proven {
        services.last_good.keep(stem, name, bundle.clone()).await;
    }
    is_proven
}

/// Resolves when what runs is no longer what the bundle comes to: a Secret has changed, or a new
/// leader has had to go back to the last good version. It never does once another file has the
/// plugin.
pub(super) async fn outdated(services: &Services, name: &str, stem: &str, bundle: Bundle) {
    let running = || running_from(services, name, stem).map(|(running, _)| running);
    let yaml = bundle.yaml.clone();
    let secrets = async {
        if running().is_none_or(|running| running.secrets.is_empty()) {
            return pending().await;
        }
        let has_changed = |values: Result<_, LoadFailure>| match (running(), values) {
            (None, _) => false,
            (Some(running), Ok(values)) => values != running.values,
            (Some(_), Err(failure)) => failure.kind != LoadFailureKind::Outage,
        };
        secrets_changed(&services.context, stem, yaml.as_deref(), has_changed).await;
    };
    tokio::select! {
        () = secrets => {}
        () = save_last_good_until_rolled_back(services, name, stem, bundle) => {}
    }
}

/// Tells `changed` when the rights of a tenant's account have changed in a way that takes a new load.
/// A plugin that has more than its account allows now is stopped first. It never ends, so that no
/// edit or failed load can put a check off.
pub(super) async fn follow_rights(
    supervisor: Arc<PluginSupervisor>,
    stem: String,
    changed: Arc<Notify>,
) {
    let services = supervisor.services();
    let (name, stem) = (
        &ObjectName::of_stem(&stem)
            .map(ObjectName::id)
            .unwrap_or_default(),
        &stem,
    );
    loop {
        sleep(RIGHTS_INTERVAL.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
        let Some((Candidate { version, .. }, _)) = running_from(services, name, stem) else {
            continue;
        };
        let has_too_much = match (
            current_tenancy(&services.context, &version).await,
            version.tenancy(),
        ) {
            (Ok(Some(now)), Some(before)) if now != *before => before
                .reviews
                .iter()
                .any(|review| !now.reviews.contains(review)),
            (Err(failure), _) if failure.kind != LoadFailureKind::Outage => true,
            _ => continue,
        };
        if has_too_much {
            tracing::warn!(plugin = %version.title(), "it is stopped, since its account is gone or has lost a right");
            supervisor.suspend(name, stem).await;
        }
        changed.notify_one();
    }
}

/// Resolves when this file runs another build. Meanwhile it keeps the bundle once that is proven.
async fn save_last_good_until_rolled_back(
    services: &Services,
    name: &str,
    stem: &str,
    bundle: Bundle,
) {
    let Some(election) = &services.election else {
        drop(bundle);
        return pending().await;
    };
    let mut status_changes = services.status.changes();
    let mut election_changes = election.changes();
    let build = bundle.build.clone();
    let mut unproven = Some(bundle);
    while running_from(services, name, stem).is_none_or(|(running, _)| running.build == build) {
        if let Some(bundle) = &unproven
            && save_last_good_if_started(services, name, stem, bundle).await
        {
            unproven = None;
        }
        tokio::select! {
            _ = status_changes.changed() => {}
            _ = election_changes.changed(), if unproven.is_some() => {}
        }
    }
}
