//! The host of one scenario: a real `kopje run`, with no rights but those that `kopje rbac` gives
//! its plugin.

use super::objects::{Objects, POLL};
use crate::endpoints::admin::Status;
use crate::load::candidate::Candidate;
use crate::load::context::LoadContext;
use crate::load::settings::shape::with_config;
use crate::options::TrustOptions;
use crate::sources::offline::examine;
use crate::tooling::admin_client::AdminOptions;
use crate::tooling::files::publish;
use crate::tooling::known_resources::assume_the_rest;
use crate::tooling::local::{Target, user_state};
use crate::tooling::roles::Deployment;
use crate::yaml::decode_text;
use anyhow::{Context, Result, anyhow, bail};
use kopje_control_plane::{ControlPlane, Process};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The flags with which a control plane on loopback can call a host.
pub(crate) const LOCAL_WEBHOOKS: [&str; 2] = [
    "--webhook-port=127.0.0.1:0",
    "--webhook-url=https://127.0.0.1",
];
const NAMESPACE: &str = "kopje-system";
const LOAD_TIMEOUT: Duration = Duration::from_secs(120);
/// A failure that lasts this long is not one of rights that are still spreading.
const LASTING_FAILURE: Duration = Duration::from_secs(3);
/// The API server takes a moment to act on a webhook configuration, and does not say when it has.
const WEBHOOK_SETTLING: Duration = Duration::from_millis(500);
const LOG_LINES: usize = 25;

pub(super) struct TestHost<'a> {
    plane: &'a ControlPlane,
    objects: &'a Objects,
    plugin: PathBuf,
    config: Option<Value>,
    /// Every version so far, since one may have to clean up after another.
    versions: Vec<Candidate>,
    process: Option<Process>,
}

impl<'a> TestHost<'a> {
    pub(super) async fn new(
        plane: &'a ControlPlane,
        objects: &'a Objects,
        plugin: &Path,
    ) -> Result<Self> {
        Target::file(plugin)?;
        objects
            .apply(&json!({"kind": "Namespace", "metadata": {"name": NAMESPACE}}))
            .await?;
        objects
            .apply(&json!({"kind": "ServiceAccount", "metadata": {"namespace": NAMESPACE, "name": "kopje"}}))
            .await?;
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/kopje/token");
        let answer = plane
            .api()?
            .send(
                "POST",
                &path,
                Some(&json!({"spec": {"expirationSeconds": 86_400}})),
            )?
            .ok()?;
        let token = answer["status"]["token"]
            .as_str()
            .context("the API server gives no token")?;
        plane.write_kubeconfig(
            &plane.dir().join("host-kubeconfig"),
            &plane.server(),
            token,
            NAMESPACE,
        )?;

        let state = plane.dir().join("state");
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&state)?;
        if let Some(compiled) = user_state()?.compiled() {
            std::os::unix::fs::symlink(std::path::absolute(compiled)?, state.join("compiled"))?;
        }
        Ok(Self {
            plane,
            objects,
            plugin: plugin.into(),
            config: None,
            versions: Vec::new(),
            process: None,
        })
    }

    /// With neither a plugin nor a config, it is swapped for itself.
    pub(super) async fn swap(
        &mut self,
        plugin: Option<PathBuf>,
        config: Option<&Value>,
    ) -> Result<()> {
        self.plugin = plugin.unwrap_or_else(|| self.plugin.clone());
        self.config = config.or(self.config.as_ref()).cloned();
        let wasm = fs::read(&self.plugin)
            .with_context(|| format!("{} cannot be read", self.plugin.display()))?;
        let files = [
            ("plugin.yaml", self.settings()?.into_bytes()),
            ("plugin.wasm", wasm),
        ];
        let put = |dir: &Path| {
            files
                .iter()
                .try_for_each(|(name, content)| publish(&dir.join(name), content))
        };

        let staged = Target {
            dir: self.plane.dir().join("staged"),
            stem: None,
        };
        put(&staged.dir)?;
        let context = LoadContext {
            namespace: NAMESPACE.into(),
            ..staged.context(&TrustOptions::default())?
        };
        let candidate = examine(&context, None).await?.remove(0).result;
        self.versions.push(
            candidate.map_err(|why| anyhow!("{} does not load: {why}", self.plugin.display()))?,
        );
        self.grant_rights().await?;

        // A host serves webhooks only if it was started for them.
        if self
            .versions
            .iter()
            .position(|candidate| candidate.version.has_webhooks())
            == Some(self.versions.len() - 1)
        {
            self.process = None;
        }
        let before = self
            .status()
            .await
            .and_then(|status| Some(status.plugins.first()?.overview.version.clone()));
        put(&self.plane.dir().join("plugins"))?;
        if self.process.is_none() {
            self.start()?;
        }
        self.await_version_other_than(before).await
    }

    /// The process is killed, as in a crash.
    pub(super) async fn stop(&mut self) {
        // So that no call is cut off, which would make it run again.
        let began = Instant::now();
        while began.elapsed() < LASTING_FAILURE
            && self
                .status()
                .await
                .is_some_and(|status| status.plugins.iter().any(|p| p.overview.running > 0))
        {
            sleep(POLL).await;
        }
        self.process = None;
    }

    pub(super) async fn restart(&mut self) -> Result<()> {
        self.stop().await;
        self.start()?;
        self.await_version_other_than(None).await
    }

    pub(super) fn end_of_log(&self) -> String {
        let log = fs::read_to_string(self.plane.dir().join("kopje.log")).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES)..]
            .iter()
            .map(|line| format!("    {line}\n"))
            .collect()
    }

    /// The YAML beside the plugin, with the scenario's config, and a comment that makes it another
    /// version.
    fn settings(&self) -> Result<String> {
        let beside = ["yaml", "yml"]
            .iter()
            .find_map(|extension| fs::read(self.plugin.with_extension(extension)).ok());
        let mut text = beside
            .map_or(Some(String::new()), decode_text)
            .context("the plugin's YAML is not text")?;
        if let Some(config) = &self.config {
            text = with_config(&text, config).map_err(|why| anyhow!("the plugin's YAML: {why}"))?;
        }
        Ok(format!("{text}\n# {}\n", self.versions.len()))
    }

    async fn grant_rights(&self) -> Result<()> {
        let account = (NAMESPACE.into(), "kopje".into());
        let state_namespace = NAMESPACE.into();
        let deployment = Deployment {
            account,
            state_namespace,
            host: kopje_engine::Settings::scoped_to(&[]),
            leader_elect: false,
            webhook_route: "url".into(),
        };
        let mut catalog = self.objects.catalog().await?;
        assume_the_rest(
            &mut catalog,
            self.versions.iter().map(|candidate| &*candidate.version),
        );
        for object in deployment.objects(&self.versions, &catalog)? {
            if let Some(namespace) = object["metadata"].get("namespace") {
                self.objects
                    .apply(&json!({"kind": "Namespace", "metadata": {"name": namespace}}))
                    .await?;
            }
            self.objects.apply(&object).await?;
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let dir = self.plane.dir();
        self.process = Some(Process::start_with(
            &std::env::current_exe()?,
            &dir.join("kopje.log"),
            |command| {
                // The user's own settings are for the user's own cluster. A plugin's YAML may refer
                // to any other variable.
                let own = std::env::vars_os().map(|(name, _)| name).filter(|name| {
                    ["KOPJE_", "OTEL_"]
                        .iter()
                        .any(|start| name.to_string_lossy().starts_with(start))
                });
                own.for_each(|name| _ = command.env_remove(name));
                command
                    .arg("run")
                    .arg("--plugins")
                    .arg(dir.join("plugins"))
                    .arg("--state-dir")
                    .arg(dir.join("state"));
                command.arg("--kubeconfig").arg(dir.join("host-kubeconfig"));
                command.args(LOCAL_WEBHOOKS.iter().filter(|_| self.has_webhooks()));
            },
        )?);
        Ok(())
    }

    fn has_webhooks(&self) -> bool {
        self.versions
            .iter()
            .any(|candidate| candidate.version.has_webhooks())
    }

    async fn status(&self) -> Option<Status> {
        AdminOptions {
            admin: None,
            cluster: Default::default(),
            state_dir: Some(self.plane.dir().join("state")),
        }
        .get("/status")
        .await
        .ok()
    }

    async fn await_version_other_than(&mut self, before: Option<String>) -> Result<()> {
        let began = Instant::now();
        let mut failing_since = None;
        while began.elapsed() < LOAD_TIMEOUT {
            if let Some(process) = &mut self.process {
                process.check()?;
            }
            let Status {
                plugins,
                load_errors,
                ..
            } = self.status().await.unwrap_or_default();
            if let Some(failure) = load_errors.first().filter(|_| {
                failing_since.get_or_insert_with(Instant::now).elapsed() > LASTING_FAILURE
            }) {
                bail!("{} does not load: {}", self.plugin.display(), failure.error);
            }
            let is_ready = plugins.iter().any(|plugin| {
                let has_webhooks_ready = plugin
                    .webhooks
                    .as_ref()
                    .is_none_or(|state| state == "registered" || state.starts_with("waiting"));
                Some(&plugin.overview.version) != before.as_ref()
                    && !plugin.overview.subscription_states.contains_key("syncing")
                    && has_webhooks_ready
            });
            if is_ready {
                sleep(if self.has_webhooks() {
                    WEBHOOK_SETTLING
                } else {
                    Duration::ZERO
                })
                .await;
                return Ok(());
            }
            sleep(POLL).await;
        }
        bail!("the plugin is not running after {LOAD_TIMEOUT:?}")
    }
}
