//! One attempt to load a plugin's files, and what is remembered of the attempts before.

use super::events::Subject;
use super::listing::{Files, Listing};
use super::rollout::{Rollout, has_record};
use super::running::{running_from, save_last_good_if_started};
use super::source::Source;
use super::waiting::{build_changed, files_changed, secrets_changed};
use crate::load::account::current_tenancy;
use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::load::context::LoadContext;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::load::last_good::Header;
use crate::load::settings::resolve::Resolved;
use crate::load::settings::restrictions::check_not_widened;
use crate::oci::signatures::Provenance;
use crate::plugin_object::is_object;
use crate::status::LoadWarning;
use crate::supervisor::PluginSupervisor;
use crate::supervisor::services::Services;
use crate::supervisor::start::Found;
use std::future::pending;
use std::sync::Arc;
use tokio::sync::watch;

/// What this file loaded last. Another may have taken the plugin over since.
struct LastLoaded {
    name: String,
    yaml: Option<String>,
    is_remote: bool,
}

/// What one attempt has found out, as far as it came.
#[derive(Default)]
pub(super) struct Attempt {
    fetched: Option<(Source, Provenance)>,
    pub(super) build: Option<String>,
    yaml: Option<String>,
    /// A digest of what the YAML's references came to, if any of them is to a Secret.
    secret_values: Option<[u8; 32]>,
}

impl Attempt {
    pub(super) async fn source_updated(&self, context: &LoadContext) {
        match &self.fetched {
            Some((source, provenance)) => source.updated(context, provenance).await,
            None => pending().await,
        }
    }

    /// A version may have been refused for a value that has been mended since.
    pub(super) async fn secrets_changed(&self, context: &LoadContext, stem: &str) {
        let Some(tried) = self.secret_values else {
            return pending().await;
        };
        secrets_changed(context, stem, self.yaml.as_deref(), |values| {
            values.is_ok_and(|values| values != tried)
        })
        .await;
    }
}

pub(super) struct PluginFile {
    pub(super) supervisor: Arc<PluginSupervisor>,
    /// The files' name without the extension.
    pub(super) stem: String,
    pub(super) listing: watch::Receiver<Listing>,
    last_loaded: Option<LastLoaded>,
    /// What the cluster remembers this file's YAML to have restricted, until a version has loaded here.
    restricted: Option<String>,
    /// A pull that has not loaded yet, so that trying again downloads nothing.
    pulled: Option<Bundle>,
    pub(super) rollout: Option<Rollout>,
}

impl PluginFile {
    pub(super) fn new(
        supervisor: Arc<PluginSupervisor>,
        listing: watch::Receiver<Listing>,
        stem: &str,
        before_restart: Option<Header>,
        restricted: Option<String>,
    ) -> Self {
        let last_loaded = before_restart.map(|header| LastLoaded {
            is_remote: header.provenance.reference.is_some(),
            name: header.name,
            yaml: header.yaml,
        });
        Self {
            supervisor,
            stem: stem.into(),
            listing,
            last_loaded,
            restricted,
            pulled: None,
            rollout: None,
        }
    }

    pub(super) fn was_remote(&self) -> bool {
        self.last_loaded.as_ref().is_some_and(|last| last.is_remote)
    }

    /// After a restart, brings back the version that ran before it.
    pub(super) async fn fall_back(&self) {
        if self.last_loaded.is_some() && self.running().is_none() {
            self.supervisor.apply_last_good(&self.stem).await;
        }
    }

    /// Unloads its plugin, and forgets all that is known of it.
    pub(super) async fn unload(&mut self) {
        Rollout::cancel(&mut self.rollout).await;
        let services = self.supervisor.services();
        services.last_good.forget(&self.stem).await;
        services.last_good.previous().forget(&self.stem).await;
        self.pulled = None;
        self.restricted = None;
        services.status.lock().errors.remove(&self.stem);
        services.status.lock().warnings.remove(&self.stem);
        services.status.lock().attempts.remove(&self.stem);
        services.status.lock().paused.remove(&self.stem);
        services.status.lock().rollouts.remove(&self.stem);
        services.status.lock().rollout_requests.remove(&self.stem);
        services
            .status
            .lock()
            .rollbacks
            .retain(|(stem, _), _| *stem != self.stem);
        if let Some(last) = self.last_loaded.take() {
            self.supervisor.remove(&last.name, &self.stem).await;
        }
    }

    pub(super) fn services(&self) -> &Services {
        self.supervisor.services()
    }

    pub(super) async fn changed(&self, files: &Files) {
        files_changed(self.listing.clone(), &self.stem, files).await;
    }

    /// The version that runs from this file.
    pub(super) fn running(&self) -> Option<Candidate> {
        running_from(
            self.services(),
            &self.last_loaded.as_ref()?.name,
            &self.stem,
        )
        .map(|(running, _)| running)
    }

    /// Returns the plugin's name, and what it runs.
    pub(super) async fn load(
        &mut self,
        files: &Files,
        attempt: &mut Attempt,
    ) -> Result<(String, Bundle), LoadFailure> {
        let source = Source::of(&self.stem, files).await?;
        self.supervisor
            .set_paused(&self.stem, source.settings.is_paused());
        let is_remote = source.is_remote();
        let bundle = self.fetch(&source, files).await?;
        attempt.fetched = Some((source, bundle.provenance.clone()));
        attempt.build = Some(bundle.build.clone());
        attempt.yaml = bundle.yaml.clone();
        self.warn(files.warnings(&self.stem, bundle.yaml.as_deref()));

        let settings = self
            .resolve(bundle.yaml.as_deref())
            .await
            .map_err(|failure| failure.in_yaml(&files.yaml_name(&self.stem)))?;
        attempt.secret_values = (!settings.secrets.is_empty()).then(|| settings.values());
        let name = self.apply(files, &bundle, settings, is_remote).await?;
        if let Some(outage) = bundle.outage {
            return Err(outage);
        }
        // Until its rollout ends, the last good version cannot stand in for it.
        self.pulled.take_if(|_| self.rollout.is_none());
        Ok((name, bundle))
    }

    async fn fetch(&mut self, source: &Source, files: &Files) -> Result<Bundle, LoadFailure> {
        let services = self.services();
        let earlier = async {
            match &self.pulled {
                Some(pulled) => Some(pulled.clone()),
                None => services.last_good.read(&self.stem).await,
            }
        };
        let bundle = tokio::select! {
            bundle = source.fetch(&services.context, earlier) => bundle?,
            () = self.changed(files), if source.is_remote() => return Err(LoadFailure::superseded()),
        };
        self.pulled = source.is_remote().then(|| bundle.clone());
        Ok(bundle)
    }

    /// Each is logged once, for as long as it holds.
    fn warn(&self, warnings: Vec<LoadWarning>) {
        let services = self.services();
        let known = services
            .status
            .lock()
            .warnings
            .insert(self.stem.clone(), warnings.clone())
            .unwrap_or_default();
        for LoadWarning { file, warning } in
            warnings.iter().filter(|warning| !known.contains(warning))
        {
            tracing::warn!("{}: {warning}", services.context.path_of(file));
        }
    }

    /// Refuses a YAML that lifts a restriction without saying so, and looks up what it refers to.
    async fn resolve(&self, yaml: Option<&str>) -> Result<Resolved, LoadFailure> {
        let refusal = |why: &str| LoadFailure::new(LoadFailureKind::Permanent, why);
        if let Some(before) = self
            .last_loaded
            .as_ref()
            .and_then(|last| last.yaml.as_ref())
            // The API server stores a spec whole or not at all.
            .filter(|_| !is_object(&self.stem))
        {
            let vanished = "it has vanished, and the plugin could have wider rights without it; \
                            restore it, or write one that lifts its restrictions in words";
            yaml.ok_or(vanished)
                .and_then(|after| check_not_widened(before, after))
                .map_err(refusal)?;
        }
        if let Some(before) = &self.restricted
            && let Err(why) = check_not_widened(before, yaml.unwrap_or_default())
        {
            return Err(refusal(&format!(
                "{why}; if this file used to be another plugin, run `kopje retire` for that one \
                 and restart"
            )));
        }
        Resolved::of(&self.services().context, &self.stem, yaml).await
    }

    /// Hands the bundle to the supervisor, unless it runs already. Returns the plugin's name.
    async fn apply(
        &mut self,
        files: &Files,
        bundle: &Bundle,
        settings: Resolved,
        is_remote: bool,
    ) -> Result<String, LoadFailure> {
        let supervisor = self.supervisor.clone();
        let services = supervisor.services();
        let context = &services.context;
        self.rollout.take_if(|rollout| rollout.has_ended());
        let running = self.running();
        let mut current = None;
        if let Some(running) = &running {
            let name = running.version.name();
            if let Some(rollout) = &self.rollout
                && rollout.is_for(services, bundle, &settings).await?
                && current_tenancy(context, &running.version).await?.as_ref()
                    == running.version.tenancy()
            {
                return Ok(name.into());
            }
            current = running
                .is_current(context, &bundle.build, &settings)
                .await?
                .then(|| running.clone());
            if current.is_some() && self.rollout.is_none() {
                // It may have a new signature, which a restart with another key will need.
                if bundle.verify(&context.keys, &self.stem).await.is_ok() {
                    save_last_good_if_started(services, name, &self.stem, bundle).await;
                }
                return Ok(name.into());
            }
            // What stands in for a pull is the last good version, which may be older than the one
            // that runs.
            if bundle.outage.is_some()
                && running.build != bundle.build
                && Some(&*running.yaml) == bundle.yaml.as_deref()
            {
                return Ok(name.into());
            }
        }
        let candidate = if let Some(current) = current {
            current
        } else {
            let found = Found {
                bundle: bundle.clone(),
                settings,
                is_swap: running.is_some(),
            };
            let superseded = build_changed(
                context,
                self.listing.clone(),
                &self.stem,
                files,
                &bundle.build,
            );
            supervisor.check(&self.stem, found, superseded).await?
        };
        let name = candidate.version.name().to_owned();
        let is_plain = self.rollout.is_none()
            && running
                .iter()
                .chain([&candidate])
                .all(|one| one.strategy.is_plain_swap());
        let result = if is_plain && (running.is_some() || !has_record(services, &name).await) {
            services.status.lock().rollouts.remove(&self.stem);
            supervisor.run(&self.stem, candidate).await
        } else {
            let about = (&*self.stem, Subject::of(services, &self.stem, files));
            Rollout::replace(
                &mut self.rollout,
                &supervisor,
                about,
                candidate,
                bundle.clone(),
            )
            .await
        };
        if let Err(failure) = result {
            // A rollout may have brought the old version back first.
            if let Some((old, _)) = running_from(services, &name, &self.stem) {
                let yaml = Some(old.yaml.to_string()).filter(|yaml| !yaml.is_empty());
                self.last_loaded.get_or_insert(LastLoaded {
                    name,
                    yaml,
                    is_remote,
                });
            }
            return Err(failure);
        }
        self.restricted = None;
        let before = self.last_loaded.replace(LastLoaded {
            name: name.clone(),
            yaml: bundle.yaml.clone(),
            is_remote,
        });
        if self.rollout.is_none() {
            save_last_good_if_started(services, &name, &self.stem, bundle).await;
        }
        if let Some(before) = before.filter(|before| before.name != name) {
            supervisor.remove(&before.name, &self.stem).await;
        }
        Ok(name)
    }
}
