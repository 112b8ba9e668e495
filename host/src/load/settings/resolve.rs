//! What a plugin's YAML comes to on this host.

use super::resolver::Resolver;
use super::rollout::Strategy;
use super::shape;
use super::shape::Settings;
use crate::load::context::LoadContext;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::oci::location::Location;
use crate::oci::registry::Registries;
use crate::plugin_object::{ObjectName, tenant_of};
use kopje_engine::{KopfTakeover, PluginSettings, Quotas, Rights, Tenancy};
use kopje_sandbox::{Folder, Limits, Setup};
use sha2::{Digest, Sha256};
use shape::{Framework, Grants, OnRestore, OnUnload, TakeOver};
use std::path::Path;
use std::time::Duration;

const DEFAULT_REFRESH: Duration = Duration::from_secs(60);

const SHORTEST_REFRESH: Duration = Duration::from_secs(1);

/// Settings with their references looked up and their defaults filled in.
pub(crate) struct Resolved {
    pub(crate) for_engine: PluginSettings,
    pub(crate) for_sandbox: Setup,
    /// In place of those in `for_sandbox`, if the component is a kopf operator.
    pub(crate) limits_for_kopf: Limits,
    pub(crate) releases_on_unload: bool,
    /// Those that were read, by namespace and name.
    pub(crate) secrets: Vec<(String, String)>,
    /// Of those Secrets.
    pub(crate) revisions: String,
    /// By name.
    pub(crate) pull_secrets: Vec<String>,
    pub(crate) is_paused: bool,
    pub(crate) strategy: Strategy,
}

impl Settings {
    /// Where its component is pulled from, and how often that is looked at again.
    pub(crate) fn remote(&self) -> Option<(Location, Duration)> {
        Some((
            self.source.as_ref()?.0.clone(),
            self.refresh
                .as_ref()
                .map_or(DEFAULT_REFRESH, |time| time.0.max(SHORTEST_REFRESH)),
        ))
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused.as_ref().is_some_and(|flag| flag.0)
    }

    /// The namespace that the plugin takes for its own, and the user that it impersonates.
    fn identity(&self, context: &LoadContext, stem: &str) -> (String, Option<String>) {
        let named = self
            .account()
            .and_then(|(namespace, _)| namespace.as_deref());
        let namespace = tenant_of(stem).or(named).unwrap_or(&context.namespace);
        let account = self
            .account()
            .map(|(_, name)| format!("system:serviceaccount:{namespace}:{name}"));
        (namespace.into(), account)
    }

    /// The way to its source, with the credentials that it may use.
    pub(crate) async fn registries(
        &self,
        context: &LoadContext,
        stem: &str,
    ) -> Result<Registries, LoadFailure> {
        self.check(context, stem)?;
        let (_, account) = self.identity(context, stem);
        let mut resolver = Resolver::new(context, tenant_of(stem).zip(account.as_deref()));
        let mut pull_secrets = Vec::new();
        for secret in self
            .image_pull_secrets
            .iter()
            .flatten()
            .filter(|_| context.client.is_some())
        {
            pull_secrets.push(resolver.pull_secret(&secret.name).await?);
        }
        Ok(context
            .registries
            .with(pull_secrets, tenant_of(stem).is_some()))
    }

    pub(super) async fn resolve(
        self,
        context: &LoadContext,
        stem: &str,
    ) -> Result<Resolved, LoadFailure> {
        self.check(context, stem)?;
        let (namespace, account) = self.identity(context, stem);
        let is_paused = self.is_paused();
        let object = ObjectName::of_stem(stem);
        let folders = self
            .folders
            .into_iter()
            .flatten()
            .filter(|_| context.client.is_some())
            .map(|folder| folder.check(context))
            .collect::<Result<_, _>>()?;
        let mut resolver = Resolver::new(context, tenant_of(stem).zip(account.as_deref()));
        let config = resolver
            .resolve_map(&self.config.unwrap_or_default())
            .await?
            .to_string();
        let mut environment = Vec::new();
        for (name, value) in self.env.into_iter().flatten() {
            let value = resolver.resolve(&value.template).await?;
            environment.push((
                name,
                value.as_str().map_or_else(|| value.to_string(), Into::into),
            ));
        }
        let given = self.limits.unwrap_or_default();
        let (mut limits, mut quotas) = given.or_defaults(Limits::default());
        let (mut limits_for_kopf, _) = given.or_defaults(Limits::for_kopf());
        for limits in [&mut limits, &mut limits_for_kopf]
            .into_iter()
            .filter(|_| tenant_of(stem).is_some())
        {
            context
                .caps
                .apply(&given, limits, &mut quotas)
                .map_err(LoadFailure::permanent)?;
        }
        let allowed_hosts = self
            .allowed_hosts
            .into_iter()
            .flatten()
            .filter(|_| !context.is_dry_run)
            .map(|host| host.0)
            .collect();
        let rights = match self.grants {
            Some(Grants::List(grants)) => {
                Rights::Granted(grants.into_iter().map(Into::into).collect())
            }
            None if account.is_some() => Rights::OfAccount(Vec::new()),
            Some(Grants::Declared) | None => Rights::Declared,
        };

        let name = self.name.map(|name| name.0).or(object.map(ObjectName::id));
        let tenancy = object.and_then(|object| {
            Some(Tenancy {
                namespace: object.namespace?.into(),
                name: object.name.into(),
                sees_all: false,
                reviews: Vec::new(),
            })
        });
        let pull_secrets = self
            .image_pull_secrets
            .into_iter()
            .flatten()
            .map(|secret| secret.name)
            .collect();
        let kopf = self.take_over.map(Into::into);
        Ok(Resolved {
            secrets: resolver.secrets(),
            revisions: resolver.revisions(),
            pull_secrets,
            is_paused,
            strategy: Strategy {
                steps: self
                    .rollout
                    .map(|rollout| rollout.steps)
                    .unwrap_or_default(),
                max_deletions: self.max_deletions.map(|number| number.0),
            },
            for_engine: PluginSettings {
                name,
                rights,
                redactor: resolver.redactor,
                account,
                quotas,
                tenancy,
                resumes_restored: self.on_restore == Some(OnRestore::Resume),
                kopf,
            },
            for_sandbox: Setup {
                config,
                limits,
                environment,
                folders,
                allowed_hosts,
                namespace,
                is_resident: self.resident.map(|flag| flag.0),
                is_dry_run: context.is_dry_run,
                proxy: Some(kopje_cluster::proxy_of_environment),
            },
            limits_for_kopf,
            releases_on_unload: self.on_unload == Some(OnUnload::Release),
        })
    }

    fn check(&self, context: &LoadContext, stem: &str) -> Result<(), LoadFailure> {
        if let Some(namespace) = tenant_of(stem) {
            self.check_for_tenant(namespace, &context.caps)
                .map_err(LoadFailure::permanent)?;
        }
        self.check_for_host(context).map_err(LoadFailure::permanent)
    }

    fn check_for_host(&self, context: &LoadContext) -> Result<(), &'static str> {
        if context.require_grants && !self.restricts() {
            return Err(
                "the host runs with --require-grants; list the plugin's grants there, or give it \
                 a serviceAccount",
            );
        }
        if self.account().is_some()
            && context
                .client
                .as_ref()
                .is_some_and(|client| client.impersonates())
        {
            return Err(
                "it has a serviceAccount, and the host's kubeconfig impersonates someone already; \
                 remove either",
            );
        }
        Ok(())
    }
}

impl shape::Folder {
    fn check(self, context: &LoadContext) -> Result<Folder, LoadFailure> {
        let failure = |kind, why: &str| {
            LoadFailure::new(kind, format!("the folder {} {why}", self.path.0.display()))
        };
        let path = self.path.0.canonicalize().ok().filter(|path| path.is_dir());
        let path =
            path.ok_or_else(|| failure(LoadFailureKind::Temporary, "does not exist; create it"))?;
        let overlaps = |own: &Path| {
            let own = own.canonicalize().unwrap_or_else(|_| own.into());
            own.starts_with(&path) || path.starts_with(own)
        };
        let writable = !context.is_dry_run && self.writable.as_ref().is_some_and(|flag| flag.0);
        if writable && (overlaps(&context.plugin_dir) || overlaps(&context.state_dir)) {
            let why = "is writable, and overlaps the plugin directory or the state folder, from \
                       which code is run; choose another";
            return Err(failure(LoadFailureKind::Permanent, why));
        }
        Ok(Folder {
            path,
            mount_path: self
                .mount_path
                .unwrap_or(self.path)
                .0
                .to_string_lossy()
                .into(),
            writable,
        })
    }
}

impl shape::Limits {
    pub(super) fn or_defaults(&self, limits: Limits) -> (Limits, Quotas) {
        let quotas = Quotas::default();
        let memory = self.memory.as_ref().map_or(limits.memory, |size| size.0);
        let limits = Limits {
            memory,
            total_memory: self
                .total_memory
                .as_ref()
                .map_or(limits.total_memory.max(memory), |size| size.0),
            cpu: self.cpu_time.as_ref().map_or(limits.cpu, |time| time.0),
            wall: self.wall_time.as_ref().map_or(limits.wall, |time| time.0),
            folders: self.folder_size.as_ref().map(|size| size.0 as u64),
            connections: self
                .connections
                .as_ref()
                .map_or(limits.connections, |count| count.0),
            instances: self
                .instances
                .as_ref()
                .map_or(limits.instances, |count| count.0),
            compile: self
                .compile_time
                .as_ref()
                .map_or(limits.compile, |time| time.0),
        };
        let quotas = Quotas {
            concurrent_calls: self
                .concurrent_calls
                .as_ref()
                .map_or(quotas.concurrent_calls, |count| count.0),
            daemons: self
                .daemons
                .as_ref()
                .map_or(quotas.daemons, |count| count.0),
            requests_per_second: self
                .requests_per_second
                .as_ref()
                .map_or(quotas.requests_per_second, |count| count.0),
            http_requests_per_second: self
                .http_requests_per_second
                .as_ref()
                .map_or(quotas.http_requests_per_second, |count| count.0),
            subscriptions: self
                .subscriptions
                .as_ref()
                .map_or(quotas.subscriptions, |count| count.0),
            watches: self
                .watches
                .as_ref()
                .map_or(quotas.watches, |count| count.0),
            store_memory: self
                .store_memory
                .as_ref()
                .map_or(quotas.store_memory, |size| size.0),
            log_per_second: self
                .log_per_second
                .as_ref()
                .map_or(quotas.log_per_second, |size| size.0),
        };
        (limits, quotas)
    }
}

impl From<TakeOver> for KopfTakeover {
    fn from(
        TakeOver {
            from: Framework::Kopf,
            prefix,
            finalizer,
        }: TakeOver,
    ) -> Self {
        Self::new(prefix, finalizer)
    }
}

impl Resolved {
    pub(crate) async fn of(
        context: &LoadContext,
        stem: &str,
        yaml: Option<&str>,
    ) -> Result<Self, LoadFailure> {
        let settings = Settings::parse(yaml.unwrap_or_default())
            .map_err(|why| LoadFailure::new(LoadFailureKind::Permanent, why))?;
        settings.resolve(context, stem).await
    }

    pub(crate) fn values(&self) -> [u8; 32] {
        Sha256::digest(format!(
            "{:?}",
            (&self.for_sandbox.config, &self.for_sandbox.environment)
        ))
        .into()
    }
}
