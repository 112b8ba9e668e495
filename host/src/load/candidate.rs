//! A version that has been compiled, registered and checked, without changing anything in the
//! cluster.

use super::account::{current_tenancy, webhooks_of_account};
use super::bundle::{Bundle, without_pause};
use super::context::LoadContext;
use super::error::{LoadFailure, LoadFailureKind};
use super::last_good::LastGood;
use super::settings::resolve::Resolved;
use super::settings::restrictions::restrictions_of;
use super::settings::rollout::Strategy;
use crate::logging;
use crate::plugin_object::{file_name, is_tenants_id};
use crate::telemetry::recorder::Recorder;
use kopje_engine::{PluginSettings, Rights, Version};
use kopje_sandbox::{LoadError, Program};
use sha2::{Digest, Sha256};
use std::sync::Arc;

/// How much of the build's digest logs show.
const SHOWN_DIGITS: usize = 8;

#[derive(Clone)]
pub(crate) struct Candidate {
    pub(crate) version: Arc<Version>,
    pub(crate) program: Arc<Program>,
    pub(crate) recorder: Option<Arc<Recorder>>,
    /// For one that was pulled: its reference, with the digest that it had.
    pub(crate) origin: Option<String>,
    /// The Secrets that its settings refer to, by namespace and name.
    pub(crate) secrets: Vec<(String, String)>,
    pub(crate) pull_secrets: Vec<String>,
    /// What its YAML said when it was loaded.
    pub(crate) is_paused: bool,
    pub(crate) strategy: Arc<Strategy>,
    pub(crate) build: String,
    pub(crate) code: [u8; 32],
    /// Empty if it has none.
    pub(crate) yaml: Arc<str>,
    /// Of the values that its settings refer to. It stays in memory, since it could be guessed
    /// from.
    pub(crate) values: [u8; 32],
    pub(crate) releases_on_unload: bool,
}

impl Candidate {
    pub(crate) async fn prepare(
        context: &LoadContext,
        bundle: &Bundle,
        settings: Resolved,
        stem: &str,
    ) -> Result<Self, LoadFailure> {
        bundle.verify(&context.keys, stem).await?;
        let values = settings.values();
        let Resolved {
            mut for_engine,
            mut for_sandbox,
            limits_for_kopf,
            releases_on_unload,
            secrets,
            revisions,
            pull_secrets,
            is_paused,
            strategy,
        } = settings;
        if kopje_sandbox::is_kopf_operator(&bundle.wasm) {
            for_sandbox.limits = limits_for_kopf;
        }
        let file = file_name(stem, "wasm");
        let redactor = for_engine.redactor.clone();
        let clean = Arc::new(move |text: &str| redactor.clean(text, 8 * 1024));
        let clean_line = clean.clone();
        let log = Arc::new(move |level, message: &str| {
            logging::report_from_file(level, &file, &clean_line(message))
        });
        let (program, declaration) = context
            .sandbox
            .load(bundle.wasm.clone(), for_sandbox, log)
            .await
            .map_err(|error| {
                let kind = match error {
                    LoadError::Empty | LoadError::Incomplete => LoadFailureKind::Incomplete,
                    LoadError::Invalid(_) => LoadFailureKind::Permanent,
                    LoadError::Unavailable(_) => LoadFailureKind::Temporary,
                };
                LoadFailure::new(kind, clean(&error.to_string()))
            })?;
        if let Rights::OfAccount(webhooks) = &mut for_engine.rights {
            *webhooks = match for_engine.tenancy {
                // Its tenancy says on which resources.
                Some(_) => vec!["validate".into(), "mutate".into()],
                None => {
                    webhooks_of_account(context, for_engine.account.as_deref(), &declaration)
                        .await?
                }
            };
        }
        // A changed Secret makes another version, so that what failed for good is tried again.
        let label = if !secrets.is_empty() {
            hex::encode(Sha256::digest(revisions + &bundle.build))
        } else {
            bundle.build.clone()
        };
        let check = |settings| {
            Version::check(
                &declaration,
                settings,
                &label[..SHOWN_DIGITS],
                program.clone(),
            )
            .map_err(|error| LoadFailure::permanent(clean(&error.to_string())))
        };
        let mut version = check(for_engine.clone())?;
        match current_tenancy(context, &version).await? {
            None if is_tenants_id(version.name()) => {
                return Err(LoadFailure::permanent(format!(
                    "names such as {:?} are kept for Plugin objects; set another name",
                    version.name()
                )));
            }
            tenancy if tenancy != for_engine.tenancy => {
                version = check(PluginSettings {
                    tenancy,
                    ..for_engine
                })?
            }
            _ => {}
        }
        if version.has_webhooks() && !context.serves_webhooks {
            let why = "it has webhooks, which this host does not serve; start it with \
                       --webhook-port, and --webhook-service or --webhook-url";
            return Err(LoadFailure::new(LoadFailureKind::Permanent, why));
        }
        let recorder =
            context
                .telemetry
                .recorder(&version, &declaration.metrics, !strategy.steps.is_empty());
        if let Some(recorder) = &recorder {
            version = version.observed_by(recorder.clone());
        }
        Ok(Self {
            version: Arc::new(version),
            program,
            recorder,
            origin: bundle.origin(),
            secrets,
            pull_secrets,
            is_paused,
            strategy: Arc::new(strategy),
            code: bundle.code,
            build: bundle.build.clone(),
            yaml: bundle.yaml.as_deref().unwrap_or_default().into(),
            values,
            releases_on_unload,
        })
    }

    /// Whether it is what these files come to now.
    pub(crate) async fn is_current(
        &self,
        context: &LoadContext,
        build: &str,
        settings: &Resolved,
    ) -> Result<bool, LoadFailure> {
        Ok(self.build == build
            && self.values == settings.values()
            && current_tenancy(context, &self.version).await?.as_ref() == self.version.tenancy())
    }

    pub(crate) fn has_settings(&self, yaml: &str) -> bool {
        without_pause(&self.yaml) == without_pause(yaml)
    }

    /// Whether its YAML has grants or an account, which its footprint then remembers.
    pub(crate) fn is_restricted(&self) -> bool {
        restrictions_of(&self.yaml).is_some()
    }

    /// The version of this file that last started.
    pub(crate) async fn last_good(
        context: &LoadContext,
        last_good: &LastGood,
        stem: &str,
    ) -> Option<Self> {
        let bundle = last_good.read(stem).await?;
        let settings = Resolved::of(context, stem, bundle.yaml.as_deref())
            .await
            .ok()?;
        Self::prepare(context, &bundle, settings, stem).await.ok()
    }
}
