//! Keeps the API server's webhook configurations in step with the plugins.
//!
//! A plugin's leader writes them. Any replica deletes those of a plugin that no replica has, unless
//! its file is there and fails to load: a policy must not lapse because of that.

use super::certificates::Certificates;
use super::configuration::Configurations;
use super::registered::{ADMISSION, Registered};
use crate::election::replica::Election;
use crate::load::error::LoadFailureKind;
use crate::plugin_object::{is_object, tenant_of};
use crate::status::HostStatus;
use kopje_engine::{ApiError, Engine, Role, Webhook};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// For what nothing tells of: a CRD that comes, another replica's plugins, a certificate that is
/// added.
const LOOK: Duration = Duration::from_secs(1);
/// For what someone else has changed or deleted.
const REPAIR: Duration = Duration::from_secs(60);
/// A file reaches each replica at its own time, and one that lacks a new plugin would fail its
/// requests.
const LONGEST_SPREADING: Duration = Duration::from_secs(120);

struct Registrar {
    engine: Engine,
    election: Option<Arc<Election>>,
    status: Arc<HostStatus>,
    configurations: Configurations,
    existing: BTreeSet<Registered>,
    listed: Option<Instant>,
    /// By plugin: what was last written, with which certificates.
    written: BTreeMap<String, (Vec<Webhook>, String)>,
}

/// An active plugin that has webhooks, or had some.
struct Registrant {
    name: String,
    stem: String,
    role: Role,
    is_new: bool,
}

/// Never ends.
pub(super) async fn follow(
    engine: Engine,
    election: Option<Arc<Election>>,
    status: Arc<HostStatus>,
    configurations: Configurations,
    certificates: Arc<Certificates>,
) -> String {
    let mut changes = status.changes();
    let mut registrar = Registrar {
        engine,
        election,
        status,
        configurations,
        existing: BTreeSet::new(),
        listed: None,
        written: BTreeMap::new(),
    };
    let mut last_logged = None;
    loop {
        let failure = match certificates.bundle() {
            Some(bundle) => registrar.round(&bundle).await.err(),
            None => None,
        };
        if let Some(error) = failure
            .as_ref()
            .filter(|error| last_logged != Some(error.code))
        {
            let fix = if error.code == 403 {
                "; `kopje rbac` prints the rights that webhooks need"
            } else {
                ""
            };
            tracing::error!(
                "the webhooks cannot be registered, which is being retried: {error}{fix}"
            );
        }
        last_logged = failure.map(|error| error.code);
        registrar.status.lock().is_registration_failing = Some(last_logged.is_some());
        _ = timeout(LOOK, changes.changed()).await;
    }
}

impl Registrar {
    async fn round(&mut self, bundle: &str) -> Result<(), ApiError> {
        if self.listed.is_none_or(|at| at.elapsed() >= REPAIR) {
            self.existing = self.configurations.list().await?.into_iter().collect();
            self.listed = Some(Instant::now());
            self.written.clear();
        }
        let registrants = self.registrants();
        let mut result = Ok(());
        self.written.retain(|name, _| {
            registrants
                .iter()
                .any(|registrant| registrant.name == *name && registrant.role.may_write())
        });
        for registrant in &registrants {
            let state = self.register(registrant, bundle).await;
            if let Some(shown) = self
                .status
                .lock()
                .active
                .get_mut(&registrant.name)
                .and_then(|active| active.webhooks.as_mut())
            {
                *shown = state
                    .as_ref()
                    .map_or_else(ToString::to_string, |state| (*state).into());
            }
            // A tenant's mistake shows in its object's status, and raises no alert.
            if tenant_of(&registrant.stem).is_none()
                || state
                    .as_ref()
                    .is_err_and(|error| !matches!(error.code, 400 | 422))
            {
                result = result.and(state.map(drop));
            }
        }
        for abandoned in self
            .existing
            .iter()
            .filter(|registered| self.is_abandoned(registered))
            .cloned()
            .collect::<Vec<_>>()
        {
            abandoned.delete(&self.configurations.client).await?;
            tracing::info!(plugin = %abandoned.plugin, "its {} webhooks are removed", abandoned.trigger);
            self.existing.remove(&abandoned);
        }
        result
    }

    fn registrants(&self) -> Vec<Registrant> {
        let status = self.status.lock();
        let has_any = |name: &String| {
            self.existing
                .iter()
                .any(|registered| registered.plugin == *name)
        };
        let registrants = status
            .active
            .iter()
            .filter(|(name, active)| active.webhooks.is_some() || has_any(name))
            .map(|(name, active)| {
                let is_new = !has_any(name)
                    && jiff::Timestamp::now()
                        .duration_since(active.since)
                        .unsigned_abs()
                        < LONGEST_SPREADING;
                Registrant {
                    name: name.clone(),
                    stem: active.stem.clone(),
                    role: active.role.clone(),
                    is_new,
                }
            });
        registrants.collect()
    }

    async fn register(
        &mut self,
        Registrant {
            name,
            stem,
            role,
            is_new,
        }: &Registrant,
        bundle: &str,
    ) -> Result<&'static str, ApiError> {
        let Some(webhooks) = self.engine.webhooks(name) else {
            return Ok("pending");
        };
        // What is registered then stays, so that no policy lapses.
        let webhooks =
            webhooks.map_err(|why| ApiError::bad_request(format!("plugin {name}, {why}")))?;
        let state = if webhooks.is_empty() {
            "waiting for their resources to be served"
        } else {
            "registered"
        };
        let wanted = (webhooks, bundle.to_owned());
        if self.written.get(name) == Some(&wanted) {
            return Ok(state);
        }
        if !role.may_write() {
            return Ok("left to the leader");
        }
        let is_spreading = self.election.as_ref().is_some_and(|election| {
            election
                .others_having(name)
                .is_none_or(|all| all.contains(&false))
        });
        if *is_new && is_spreading && !self.written.contains_key(name) {
            return Ok("waiting for the other replicas to load the plugin");
        }
        let Some(written) = role.guard(self.write(name, stem, &wanted.0, bundle)).await else {
            return Ok("left to the leader");
        };
        written?;
        self.written.insert(name.clone(), wanted);
        Ok(state)
    }

    async fn write(
        &mut self,
        plugin: &str,
        stem: &str,
        webhooks: &[Webhook],
        bundle: &str,
    ) -> Result<(), ApiError> {
        // A CRD that cannot be changed must not keep a policy from taking effect.
        let mut converted = Ok(());
        for resource in webhooks
            .iter()
            .filter(|webhook| webhook.trigger == "convert")
            .flat_map(|webhook| &webhook.resources)
        {
            converted = converted.and(self.configurations.convert(plugin, resource, bundle).await);
        }
        for trigger in ADMISSION {
            let registered = self.configurations.of(trigger, plugin, stem);
            let entries: Vec<&Webhook> = webhooks
                .iter()
                .filter(|webhook| webhook.trigger == trigger)
                .collect();
            if entries.is_empty() {
                registered.delete(&self.configurations.client).await?;
            } else {
                self.configurations
                    .apply(&registered, &entries, bundle)
                    .await?;
            }
            self.existing
                .retain(|other| (other.trigger, &*other.plugin) != (trigger, plugin));
            self.existing
                .extend((!entries.is_empty()).then_some(registered));
        }
        converted
    }

    fn is_abandoned(&self, Registered { plugin, stem, .. }: &Registered) -> bool {
        let is_nowhere_else = self.election.as_ref().is_none_or(|election| {
            election
                .others_having(plugin)
                .is_some_and(|all| !all.contains(&true))
        });
        let is_loading = self.status.is_loading();
        let status = self.status.lock();
        let may_be_unlisted = status.lacks_objects && is_object(stem);
        // A tenant's may not load since its account is gone, and must then block nothing.
        let failure = status
            .attempts
            .get(stem)
            .and_then(|attempt| attempt.failure.as_ref());
        let is_refused_tenant = tenant_of(stem).is_some()
            && failure.is_some_and(|failure| failure.kind != LoadFailureKind::Outage);
        let is_absent = status.has_started
            && !is_loading
            && !may_be_unlisted
            && (is_refused_tenant || !status.errors.contains_key(stem))
            && !status.active.contains_key(plugin);
        is_nowhere_else && (status.unloaded.contains(plugin) || is_absent)
    }
}
