//! What a plugin is loaded with and held against, by a host or by a command that only looks at it.

use crate::oci::registry::Registries;
use crate::oci::signatures::Keys;
use crate::options::{TenantCaps, TrustOptions};
use crate::plugin_object::is_object;
use crate::state_dir::StateDir;
use crate::telemetry::Telemetry;
use anyhow::Result;
use kopje_cluster::Client;
use kopje_engine::Engine;
use kopje_sandbox::{Compiler, Sandbox};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::OnceCell;

pub(crate) struct LoadContext {
    pub(crate) sandbox: Sandbox,
    /// Without one, what a YAML refers to need not exist, since the plugin is to run somewhere
    /// else.
    pub(crate) client: Option<Client>,
    /// Of the Secrets and ServiceAccounts that are named without one.
    pub(crate) namespace: String,
    /// Tells this host from those of its state namespace that watch other namespaces.
    pub(crate) scope: String,
    pub(crate) require_grants: bool,
    pub(crate) caps: TenantCaps,
    /// The user that the host itself is, once that has been asked.
    pub(crate) own_user: OnceCell<String>,
    /// For its catalog. None outside a host.
    pub(crate) engine: Option<Engine>,
    pub(crate) serves_webhooks: bool,
    /// Whether the plugin must be kept from changing anything by HTTP or in its folders.
    pub(crate) is_dry_run: bool,
    pub(crate) keys: Keys,
    pub(crate) registries: Registries,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) plugin_dir: PathBuf,
    pub(crate) state_dir: PathBuf,
}

impl LoadContext {
    /// Where a file of the plugin directory is, for messages. An object's name stays as it is.
    pub(crate) fn path_of(&self, file: &str) -> String {
        if is_object(file) {
            file.into()
        } else {
            self.plugin_dir.join(file).display().to_string()
        }
    }

    /// With no cluster.
    pub(crate) fn new(
        plugin_dir: &Path,
        state: &StateDir,
        compiler: Compiler,
        trust: &TrustOptions,
    ) -> Result<Self> {
        Ok(Self {
            sandbox: Sandbox::new(compiler, state.compiled().as_deref(), state.plugin_files())?,
            client: None,
            namespace: "default".into(),
            scope: String::new(),
            require_grants: trust.require_grants,
            caps: TenantCaps::default(),
            own_user: OnceCell::new(),
            engine: None,
            serves_webhooks: true,
            is_dry_run: false,
            keys: Keys::read(&trust.registry.public_key)?,
            registries: Registries::new(&trust.registry.plain_http),
            telemetry: Arc::default(),
            plugin_dir: plugin_dir.into(),
            state_dir: std::path::absolute(state.path())?,
        })
    }
}
