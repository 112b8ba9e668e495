//! What a plugin that is no longer loaded has left in the cluster.

use super::restrictions::note_restrictions;
use super::services::Services;
use crate::election::term::Term;
use crate::load::candidate::Candidate;
use crate::orphans;
use crate::orphans::Orphans;
use crate::plugin_object::is_object;
use crate::webhooks::registered::{Leftovers, Unlisted};
use kopje_engine::{FootprintEdit, Role};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const ORPHANS_RECOUNT: Duration = Duration::from_secs(300);

/// Reports what an unloaded plugin has left, or removes it if its YAML asks for that. Only the last
/// replica that had the plugin does. Returns whether this is that one.
pub(super) async fn report_or_remove_leftovers(
    services: &Services,
    stem: &str,
    candidate: &Candidate,
    term: Option<&Term>,
) -> bool {
    let name = candidate.version.name();
    let release = candidate.releases_on_unload;
    if let Some(election) = &services.election {
        // A file reaches and leaves each replica at its own time. One that still has it would put
        // the records back.
        if term.is_some() && (release || is_object(stem)) {
            _ = timeout(
                election.lease_duration(),
                election.wait_until(|| !election.is_elsewhere(name)),
            )
            .await;
        }
        if term.is_none() || election.is_elsewhere(name) {
            return false;
        }
    }
    // The host itself has no rights for what an object asks.
    let account = candidate.version.account().filter(|_| is_object(stem));
    let role = services.role(term);
    note_restrictions(services, name, "", None, role.clone()).await;
    forget_rollout(services, name, role.clone()).await;
    let left = role
        .guard(orphans::settle(
            &services.io,
            &services.engine.catalog(),
            name,
            account,
            release,
        ))
        .await;
    services.status.set_orphans(name, left.unwrap_or(0));
    if candidate.version.has_trigger("convert") {
        role.guard(report_or_remove_conversions(services, name, release))
            .await;
    }
    true
}

/// If the plugin comes back, that is a first load.
async fn forget_rollout(services: &Services, name: &str, role: Role) {
    let (footprints, scope) = (&services.io.footprints, &services.context.scope);
    if footprints
        .read(name)
        .await
        .is_ok_and(|footprint| footprint.rollouts.contains_key(scope))
    {
        _ = footprints
            .edit(name, &FootprintEdit::Rollout(scope.clone(), None), role)
            .await;
    }
}

/// Without conversion the API server would serve each object as any version, and prune what does
/// not fit that at the next write. Failing loses no data, so a CRD keeps its converter unless the
/// YAML or `kopje retire` asks otherwise.
pub(super) async fn report_or_remove_conversions(services: &Services, plugin: &str, release: bool) {
    let leftovers = Leftovers {
        client: &services.io.client,
        namespace: &services.context.namespace,
        plugin,
    };
    match leftovers.release_conversions(!release).await {
        Ok(names) if !release && !names.is_empty() => tracing::error!(
            plugin = %plugin,
            "nothing converts {} any more, so requests for objects stored in another version fail; load a plugin that does, or store all objects in one version and run `kopje retire {plugin}`",
            names.join(", ")
        ),
        Ok(_) => {}
        Err(Unlisted::Forbidden(error) | Unlisted::Failed(error)) => {
            tracing::warn!(plugin = %plugin, "its CRDs may still name it as their converter: {error}");
        }
    }
}

/// Logs the finalizers of plugins that no replica has, and keeps their count current. It never
/// ends.
pub(crate) async fn report_orphans(services: &Services) {
    let Services {
        io, engine, status, ..
    } = services;
    for name in io.footprints.plugins().await {
        let is_elsewhere = services
            .election
            .as_ref()
            .is_some_and(|election| election.is_elsewhere(&name));
        if !is_elsewhere && services.names.lock(&name).await.active.is_none() {
            status.set_orphans(
                &name,
                orphans::settle(io, &engine.catalog(), &name, None, false).await,
            );
        }
    }
    loop {
        sleep(ORPHANS_RECOUNT).await;
        let names: Vec<String> = status.lock().orphans.keys().cloned().collect();
        for name in names {
            if let Ok(found) = Orphans::find(io, &engine.catalog(), &name, None).await {
                status.set_orphans(
                    &name,
                    found
                        .marked
                        .iter()
                        .filter(|marked| marked.has_finalizer())
                        .count(),
                );
            }
        }
    }
}
