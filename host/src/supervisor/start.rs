//! The steps that make a version the active one, or the leading one.

use super::leftovers::report_or_remove_conversions;
use super::names::{DrainCause, NameEntry, StoppedVersion};
use super::restrictions::{check_restrictions, note_restrictions};
use super::services::Services;
use crate::election::term::Term;
use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::load::settings::resolve::Resolved;
use crate::load::settings::restrictions::{check_not_widened, restrictions_of};
use crate::plugin_object::{file_name, is_object, tenant_of};
use futures::future::OptionFuture;
use kopje_engine::{Role, Started, StopReason};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How long a first load waits for discovery.
const DISCOVERY_TIMEOUT: Duration = Duration::from_millis(500);

/// A version as its source hands it over.
pub(crate) struct Found {
    pub(crate) bundle: Bundle,
    pub(crate) settings: Resolved,
    /// Whether a version from the same file is running.
    pub(crate) is_swap: bool,
}

pub(super) async fn check(
    services: &Services,
    stem: &str,
    found: Found,
) -> Result<Candidate, LoadFailure> {
    // A CRD that came just before its plugin should be known. A swap cannot wait for that.
    let asked = services.io.rediscovery.ask();
    let mut discovered = (!found.is_swap).then(|| timeout(DISCOVERY_TIMEOUT, asked));
    // What a tenant's account may do is asked of the resources that are known.
    OptionFuture::from(discovered.take_if(|_| tenant_of(stem).is_some())).await;
    let candidate =
        Candidate::prepare(&services.context, &found.bundle, found.settings, stem).await?;
    OptionFuture::from(discovered).await;
    Ok(candidate)
}

/// Fails unless this file may have the plugin's name. A holder whose file is gone gives way.
pub(super) async fn check_name_available(
    services: &Services,
    entry: &NameEntry,
    stem: &str,
    candidate: &Candidate,
) -> Result<(), LoadFailure> {
    let may_be_pulled = entry.active().is_none_or(|active| active.origin.is_some());
    let is_present = |holder: &str| {
        services
            .status
            .lock()
            .files
            .get(holder)
            .is_some_and(|has_wasm| *has_wasm || may_be_pulled)
    };
    if let Some(holder) = &entry.holder
        && holder != stem
        && is_present(holder)
    {
        let name = candidate.version.name();
        let why = format!(
            "{} is the plugin {name:?} already; remove either, or set another name in {}",
            file_name(holder, "wasm"),
            file_name(stem, "yaml")
        );
        return Err(LoadFailure::new(LoadFailureKind::Temporary, why));
    }
    match entry.active() {
        // The API server stores a spec whole or not at all.
        _ if is_object(stem) => Ok(()),
        None => check_restrictions(services, stem, candidate).await,
        Some(_) if entry.is_held_by(stem) => Ok(()),
        // A component that is renamed may have left its YAML behind.
        Some(old) => check_not_widened(&old.yaml, &candidate.yaml).map_err(|why| {
            LoadFailure::new(LoadFailureKind::Permanent, why).in_yaml(&format!("{stem}.yaml"))
        }),
    }
}

/// Starts a version, and has it replace the active one, which then drains. The receiver resolves
/// when its own turn to drain comes.
pub(super) async fn start_and_switch(
    services: &Services,
    entry: &mut NameEntry,
    stem: &str,
    candidate: &Candidate,
) -> Result<oneshot::Receiver<StoppedVersion>, LoadFailure> {
    let name = candidate.version.name();
    let label = candidate.version.label();
    let title = candidate.version.title();
    let role = services.role(entry.term.as_ref());
    let old = entry.active();
    let started = match old {
        Some(_) => start(services, candidate, role.clone()).await?,
        None => start_first(services, candidate, role.clone()).await?,
    };

    let keeps_restrictions = old.is_some_and(|old| {
        entry.is_held_by(stem) && restrictions_of(&old.yaml) == restrictions_of(&candidate.yaml)
    });
    if !keeps_restrictions {
        note_restrictions(services, name, stem, Some(&candidate.yaml), role.clone()).await;
    }
    if old.is_some_and(|old| old.version.has_trigger("convert"))
        && !candidate.version.has_trigger("convert")
    {
        role.guard(report_or_remove_conversions(services, name, false))
            .await;
    }
    let file = candidate
        .origin
        .clone()
        .unwrap_or_else(|| format!("{stem}.wasm"));
    match old {
        Some(old) => {
            tracing::info!(plugin = %title, version = %label, %file, "swapped from {}", old.version.label())
        }
        None => tracing::info!(plugin = %title, version = %label, %file, "loaded"),
    }

    services.apply_pause(stem, candidate);
    let stopped = services.engine.activate(started);
    services.status.set_active(stem, candidate, role);
    if let Some(election) = &services.election {
        election.add_candidate(name, stem);
    }
    if let Some(term) = &entry.term {
        term.announce(label);
    }
    let (deactivate, deactivated) = oneshot::channel();
    entry.holder = Some(stem.into());
    if let Some((_, old)) = entry.active.replace((candidate.clone(), deactivate)) {
        _ = old.send(StoppedVersion {
            stopped,
            cause: DrainCause::Swapped(entry.draining.token()),
        });
    }
    Ok(deactivated)
}

pub(super) async fn start(
    services: &Services,
    candidate: &Candidate,
    role: Role,
) -> Result<Started, LoadFailure> {
    services
        .engine
        .start(&candidate.version, role)
        .await
        .map_err(|error| {
            let kind = if error.permanent {
                LoadFailureKind::Permanent
            } else {
                LoadFailureKind::Temporary
            };
            LoadFailure::new(kind, error)
        })
}

/// A webhook that is left from before a restart may review what `startup` writes, so the first
/// version answers meanwhile, as a standby would.
async fn start_first(
    services: &Services,
    candidate: &Candidate,
    role: Role,
) -> Result<Started, LoadFailure> {
    let version = &candidate.version;
    // A kopf operator's webhooks need its `startup` first.
    let answers_early = services.election.is_none()
        && version.has_webhooks()
        && version.has_trigger("startup")
        && !version.has_kopf_handlers();
    if answers_early && let Ok(standby) = services.engine.start(version, Role::Standby).await {
        services.engine.activate(standby);
    }
    let started = start(services, candidate, role).await;
    if answers_early && started.is_err() {
        services
            .engine
            .deactivate(version.name(), StopReason::Unload);
    }
    started
}

/// Starts the standby's version as the leader, and returns the version that leads. A standby cannot
/// try `startup`, so its version may turn out to be worse than the last good one, which then leads.
pub(super) async fn begin_term(
    services: &Services,
    entry: &mut NameEntry,
    stem: &str,
    standby: &Candidate,
    term: Term,
) -> Result<Candidate, LoadFailure> {
    let name = standby.version.name();
    let (candidate, started) = match start(services, standby, term.role()).await {
        Ok(started) => (standby.clone(), started),
        Err(failure) => {
            let last_good = services.last_good_version(stem).await;
            let Some(last_good) = last_good
                .filter(|other| other.build != standby.build && other.version.name() == name)
            else {
                return Err(failure);
            };
            let started = start(services, &last_good, term.role())
                .await
                .map_err(|_| failure)?;
            (last_good, started)
        }
    };
    note_restrictions(services, name, stem, Some(&candidate.yaml), term.role()).await;
    tracing::info!(plugin = %candidate.version.title(), version = %candidate.version.label(), "leading");
    services.engine.activate(started);
    services.status.set_active(stem, &candidate, term.role());
    term.announce(candidate.version.label());
    entry.term = Some(term);
    if let Some((active, _)) = &mut entry.active {
        *active = candidate.clone();
    }
    Ok(candidate)
}
