//! A plugin's manifest: its checked declaration, with the rights and limits from its YAML.

use super::access::Access;
use super::declaration::{Declaration, SubscriptionSpec};
use super::handler::{Cause, Handler, check_id};
use super::kopf::KopfTakeover;
use super::metrics::check_metrics;
use super::needs::{Need, needs_of};
use super::policy::{Policy, Rights};
use super::quotas::Quotas;
use super::subscription::Subscription;
use super::tenancy::{Review, Tenancy};
use crate::data::catalog::Catalog;
use crate::data::namespaces::Namespaces;
use crate::data::namespaces::is_dns_label;
use crate::data::redactor::Redactor;
use crate::data::resource::{Resource, View};
use crate::log::{Level, Report};
use crate::settings::Settings;
use std::collections::BTreeSet;
use std::sync::Arc;

/// What the plugin's YAML says to the engine.
#[derive(Clone, Default)]
pub struct PluginSettings {
    /// Replaces the declared name.
    pub name: Option<String>,
    /// What it may ask of the API server.
    pub rights: Rights,
    /// The user that its requests and watches impersonate.
    pub account: Option<String>,
    /// How much of the host it may take.
    pub quotas: Quotas,
    /// Knows the secret values among its settings.
    pub redactor: Redactor,
    /// Whether an object that comes back from a backup, with a new UID, goes on from its old
    /// record.
    pub resumes_restored: bool,
    /// If given, objects that kopf handled count as handled.
    pub kopf: Option<KopfTakeover>,
    /// If it is a tenant's.
    pub tenancy: Option<Tenancy>,
}

/// What one version of a plugin declares and may do.
pub struct Manifest {
    pub(crate) name: Arc<str>,
    pub(crate) title: Arc<str>,
    pub(crate) label: Arc<str>,
    pub(crate) handlers: Vec<Arc<Handler>>,
    pub(crate) subscriptions: Vec<Arc<Subscription>>,
    /// The subscriptions of its webhook handlers, which need no watch.
    pub(crate) webhooks: Vec<Arc<Subscription>>,
    pub(crate) needs: Arc<[Need]>,
    pub(crate) retired: Vec<String>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) account: Option<Arc<str>>,
    pub(crate) quotas: Quotas,

    pub(crate) redactor: Redactor,

    pub(crate) resumes_restored: bool,
    pub(crate) kopf: Option<KopfTakeover>,
    pub(crate) tenancy: Option<Tenancy>,
    /// In place of the host's namespaces.
    own_scope: Option<Arc<Settings>>,
}

/// A mistake in a plugin's declaration.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidDeclaration(String);

impl Manifest {
    pub(crate) fn check(
        declaration: &Declaration,
        settings: PluginSettings,
        build: &str,
    ) -> Result<Self, InvalidDeclaration> {
        let name = settings.name.as_ref().unwrap_or(&declaration.name);
        if !is_dns_label(name) {
            let rule = "use at most 63 lower-case letters, digits and `-`";
            return Err(InvalidDeclaration(format!(
                "{name:?} is not a plugin name; {rule}"
            )));
        }
        let is_version_char = |c: char| c.is_ascii_alphanumeric() || "-+._".contains(c);
        let label = match declaration.version.as_str() {
            "" => build.to_owned(),
            version if version.len() <= 64 && version.chars().all(is_version_char) => {
                format!("{version}+{build}")
            }
            version => {
                return Err(InvalidDeclaration(format!(
                    "{version:?} is not a version such as 1.2.0"
                )));
            }
        };
        let handlers = check_handlers(declaration).map_err(InvalidDeclaration)?;
        let subscriptions =
            check_subscriptions(declaration, &handlers).map_err(InvalidDeclaration)?;
        if subscriptions.len() > settings.quotas.subscriptions {
            let limit = settings.quotas.subscriptions;
            return Err(InvalidDeclaration(format!(
                "it declares more than {limit} subscriptions; raise limits.subscriptions in its \
                 YAML"
            )));
        }
        check_metrics(&declaration.metrics).map_err(InvalidDeclaration)?;
        let needs: Arc<[Need]> = needs_of(declaration, &handlers, &subscriptions)
            .map_err(InvalidDeclaration)?
            .into();
        let policy = Policy::new(settings.rights, needs.clone());
        let (webhooks, subscriptions) = subscriptions
            .into_iter()
            .partition(|s| s.webhook().is_some());
        let retired = declaration.retired.clone();
        settings
            .kopf
            .iter()
            .try_for_each(KopfTakeover::check)
            .map_err(InvalidDeclaration)?;
        let tenancy = settings.tenancy.as_ref();
        let title = tenancy.map_or(name.clone(), |own| {
            format!("{}/{}", own.namespace, own.name)
        });
        let own_scope = tenancy
            .filter(|own| !own.sees_all)
            .map(|own| Arc::new(Settings::scoped_to(std::slice::from_ref(&own.namespace))));
        Ok(Self {
            name: name.as_str().into(),
            title: title.into(),
            label: label.into(),
            handlers,
            subscriptions,
            webhooks,
            needs,
            retired,
            policy: Arc::new(policy),
            account: settings.account.map(Into::into),
            quotas: settings.quotas,

            redactor: settings.redactor,

            resumes_restored: settings.resumes_restored,
            kopf: settings.kopf,
            tenancy: settings.tenancy,
            own_scope,
        })
    }

    /// The plugin's name, which is part of all that is stored for it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What people call it: its name, or for a tenant's `NAMESPACE/NAME`.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// None unless it is a tenant's.
    pub fn tenancy(&self) -> Option<&Tenancy> {
        self.tenancy.as_ref()
    }

    /// The settings that say where its subscriptions apply if they name no namespace.
    pub(crate) fn scope<'a>(&'a self, host: &'a Arc<Settings>) -> &'a Arc<Settings> {
        self.own_scope.as_ref().unwrap_or(host)
    }

    pub(crate) fn has_same_scope(&self, other: &Self) -> bool {
        self.own_scope.is_some() == other.own_scope.is_some()
    }

    /// The namespaced resources that those subscriptions watch. None if one is not served, or its
    /// grants do not cover all namespaces.
    pub fn watched_by_default(&self, catalog: &Catalog) -> Option<Vec<Arc<Resource>>> {
        let by_default = self
            .subscriptions
            .iter()
            .filter(|one| matches!(one.namespaces, Namespaces::Default));
        let mut all = by_default
            .flat_map(|one| &one.resources)
            .map(|name| catalog.resolve_one(name).ok()?)
            .collect::<Option<Vec<_>>>()?;
        all.retain(|resource| resource.namespaced);
        all.sort_by_key(ToString::to_string);
        all.dedup();
        let is_granted = |resource: &Arc<Resource>| {
            self.policy
                .permits(Access::new("watch", resource, ""))
                .is_ok()
        };
        all.iter().all(is_granted).then_some(all)
    }

    /// What its webhooks would review.
    pub fn reviews(&self, catalog: &Catalog) -> Vec<Review> {
        self.webhooks
            .iter()
            .flat_map(|webhook| Review::all_of(webhook, catalog))
            .collect()
    }

    /// The declared version and the build, as logs show them.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Whether the API server is to call it.
    pub fn has_webhooks(&self) -> bool {
        !self.webhooks.is_empty()
    }

    /// Whether it has a handler with this trigger.
    pub fn has_trigger(&self, name: &str) -> bool {
        self.handlers
            .iter()
            .flat_map(|handler| &handler.triggers)
            .any(|cause| cause.name() == name)
    }

    /// Whether it may keep records or saved subscriptions, and so have a footprint.
    pub fn is_durable(&self) -> bool {
        let is_only_pointed_at = |handler: &Handler| {
            handler.webhook().is_none()
                && self
                    .subscriptions
                    .iter()
                    .all(|s| s.id.handler() != handler.id)
        };
        self.handlers.iter().any(|handler| {
            handler.is_durable() || !handler.owns.is_empty() || is_only_pointed_at(handler)
        })
    }

    /// Whether any of its handlers follows kopf's rules.
    pub fn has_kopf_handlers(&self) -> bool {
        self.handlers.iter().any(|handler| handler.is_kopfs())
    }

    /// The user that it impersonates.
    pub fn account(&self) -> Option<&str> {
        self.account.as_deref()
    }

    /// The field manager of its writes.
    pub(crate) fn field_manager(&self) -> String {
        format!("kopje/{}", self.name)
    }

    /// Whole objects, as its account sees them.
    pub(crate) fn view(&self, resource: Arc<Resource>) -> View {
        View {
            account: self.account.clone(),
            ..View::whole(resource)
        }
    }

    /// The handler that has, or formerly had, this id.
    pub(crate) fn handler(&self, id: &str) -> Option<&Arc<Handler>> {
        self.handlers
            .iter()
            .find(|handler| handler.id == id || handler.formerly.iter().any(|former| former == id))
    }

    pub(crate) fn has_retired(&self, id: &str) -> bool {
        self.retired.iter().any(|retired| retired == id)
    }

    pub(crate) fn report(&self, level: Level, message: impl Into<String>) -> Report {
        Report {
            plugin: Some(self.title.clone()),
            version: Some(self.label.clone()),
            ..Report::new(level, message)
        }
    }
}

fn check_handlers(declaration: &Declaration) -> Result<Vec<Arc<Handler>>, String> {
    let mut handlers = Vec::new();
    for (position, spec) in declaration.handlers.iter().enumerate() {
        handlers.push(Arc::new(
            Handler::check(spec, position)
                .map_err(|why| format!("handler {:?}: {why}", spec.id))?,
        ));
    }
    declaration.retired.iter().try_for_each(|id| check_id(id))?;
    let mut seen = BTreeSet::new();
    let ids = handlers
        .iter()
        .flat_map(|handler| [&handler.id].into_iter().chain(&handler.formerly));
    if let Some(id) = ids.chain(&declaration.retired).find(|id| !seen.insert(*id)) {
        return Err(format!(
            "the handler id {id:?} is used twice; give one handler several triggers, or each its \
             own id"
        ));
    }
    for handler in &handlers {
        let is_index = |id: &String| {
            handlers
                .iter()
                .any(|other| other.id == *id && other.has(Cause::Index))
        };
        if let Some(id) = handler.reads.iter().find(|id| !is_index(id)) {
            return Err(format!(
                "handler {:?} reads the index {id:?}, but no index handler has that id",
                handler.id
            ));
        }
    }
    Ok(handlers)
}

fn check_subscriptions(
    declaration: &Declaration,
    handlers: &[Arc<Handler>],
) -> Result<Vec<Arc<Subscription>>, String> {
    let mut subscriptions = Vec::new();
    let mut ids = BTreeSet::new();
    for (key, spec) in &declaration.subscriptions {
        let handler = handlers.iter().find(|handler| handler.id == spec.handler);
        let about = |why: String| match spec.handler.as_str() {
            "" => format!("cache {key:?}: {why}"),
            id => format!("handler {id:?}: {why}"),
        };
        if handler.is_none() && !spec.handler.is_empty() {
            return Err(about("it has a subscription, but is not declared".into()));
        }
        let subscription = Subscription::check(key, spec, handler, None).map_err(about)?;
        if !ids.insert(subscription.id.clone()) {
            return Err(about(format!("two subscriptions have the key {key:?}")));
        }
        subscriptions.push(Arc::new(subscription));
    }
    // Children are found in the cache, so what a handler owns is watched like anything else.
    for name in handlers.iter().flat_map(|handler| &handler.owns) {
        let spec = SubscriptionSpec {
            resources: vec![name.to_string()],
            ..SubscriptionSpec::default()
        };
        let subscription = Subscription::check(&format!("owned {name}"), &spec, None, None)?;
        if ids.insert(subscription.id.clone()) {
            subscriptions.push(Arc::new(subscription));
        }
    }
    Ok(subscriptions)
}
