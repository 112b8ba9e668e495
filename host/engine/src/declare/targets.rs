//! What a subscription's names stand for, given what is served and what its plugin is granted.

use super::access::Access;
use super::handler::Cause;
use super::manifest::Manifest;
use super::subscription::Subscription;
use super::tenancy::Review;
use crate::data::catalog::Catalog;
use crate::data::namespaces::{NamespaceSet, Namespaces};
use crate::data::resource::Resource;
use crate::data::resource_name::ResourceName;
use crate::settings::Settings;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SubscriptionState {
    Watching,
    Waiting(String),
    Syncing,
    Forbidden(String),
    Failed(String),
}

impl SubscriptionState {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Watching => "watching",
            Self::Waiting(_) => "waiting",
            Self::Syncing => "syncing",
            Self::Forbidden(_) => "forbidden",
            Self::Failed(_) => "failed",
        }
    }

    /// What it waits for, or why it cannot work.
    pub(crate) fn detail(&self) -> Option<&str> {
        match self {
            Self::Watching | Self::Syncing => None,
            Self::Waiting(detail) | Self::Forbidden(detail) | Self::Failed(detail) => Some(detail),
        }
    }

    /// Whether the cache holds everything that there is to match.
    pub(crate) fn is_complete(&self) -> bool {
        matches!(self, Self::Watching | Self::Waiting(_))
    }
}

/// One resource of a subscription.
pub(crate) struct Target {
    pub(crate) resource: Arc<Resource>,
    pub(crate) owner: Option<Arc<Resource>>,
    pub(crate) namespaces: Option<NamespaceSet>,
    /// The namespaces to open streams in; an empty one stands for the cluster.
    pub(crate) streams: Vec<Arc<str>>,
}

/// What a subscription's names stand for, and those that stand for nothing yet.
pub(crate) fn resolve(
    catalog: &Catalog,
    host: &Settings,
    manifest: &Manifest,
    subscription: &Subscription,
    namespaces: Option<&NamespaceSet>,
) -> Result<(Vec<Target>, Vec<ResourceName>), SubscriptionState> {
    let mut targets = Vec::<Target>::new();
    let mut absent = Vec::new();
    for name in &subscription.resources {
        if name.is_wildcard() && !manifest.policy.allows_wildcards() {
            return Err(SubscriptionState::Forbidden(format!(
                "the wildcard \"{name}\" needs grants in the plugin's YAML"
            )));
        }
        let resources = catalog.resolve(name).map_err(SubscriptionState::Failed)?;
        absent.extend(resources.is_empty().then(|| name.clone()));
        for resource in resources {
            // Events are left out of sets, since handling an object often makes one.
            let is_of_set = !name.singles_out(&resource);
            let names_namespaces = !matches!(subscription.namespaces, Namespaces::Default);
            let is_unwanted = resource.plural == "events"
                || Access::new("watch", &resource, "").is_sensitive()
                || (names_namespaces && !resource.namespaced);
            if targets.iter().any(|target| target.resource.is(&resource))
                || (is_of_set && is_unwanted)
            {
                continue;
            }
            let owner_name = subscription.owner.as_ref().map(|o| {
                if o.relative {
                    o.name.beside(&resource)
                } else {
                    o.name.clone()
                }
            });
            let owner = owner_name
                .as_ref()
                .map(|name| catalog.resolve_one(name))
                .transpose()
                .map_err(SubscriptionState::Failed)?;
            if owner == Some(None) {
                absent.extend(owner_name.filter(|_| !is_of_set));
                continue;
            }
            match target(
                host,
                manifest,
                subscription,
                resource,
                owner.flatten(),
                namespaces,
            ) {
                Ok(target) => targets.push(target),
                Err(_) if is_of_set => {}
                Err(problem) => return Err(problem),
            }
        }
    }
    if targets
        .iter()
        .map(|target| target.streams.len())
        .sum::<usize>()
        > manifest.quotas.watches
    {
        return Err(too_many_watches(manifest));
    }
    Ok((targets, absent))
}

pub(crate) fn too_many_watches(manifest: &Manifest) -> SubscriptionState {
    let fix =
        "narrow it, have it filter the cluster-wide watch, or raise limits.watches in its YAML";
    SubscriptionState::Failed(format!(
        "the plugin would need more than {} watches; {fix}",
        manifest.quotas.watches
    ))
}

fn target(
    host: &Settings,
    manifest: &Manifest,
    subscription: &Subscription,
    resource: Arc<Resource>,
    owner: Option<Arc<Resource>>,
    namespaces: Option<&NamespaceSet>,
) -> Result<Target, SubscriptionState> {
    if !resource.watchable && subscription.webhook().is_none() {
        return Err(SubscriptionState::Failed(format!(
            "{resource} cannot be listed and watched; use a timer and requests"
        )));
    }
    let verb = subscription.webhook().map_or("watch", Cause::name);
    let subresource = subscription
        .handler
        .as_ref()
        .map(|handler| &*handler.admission.subresource)
        .filter(|name| !name.is_empty());
    let permit = |namespace: &str| {
        let access = Access {
            subresource,
            ..Access::new(verb, &resource, namespace)
        };
        manifest
            .policy
            .permits(access)
            .map_err(SubscriptionState::Forbidden)
    };
    let mut namespaces = namespaces.filter(|_| resource.namespaced).cloned();
    if let Some(tenancy) = &manifest.tenancy
        && let Some(review) = Review::of(subscription, resource.clone())
    {
        tenancy
            .permits(&review)
            .map_err(SubscriptionState::Forbidden)?;
        let own = NamespaceSet::from([tenancy.namespace.as_str().into()]);
        if matches!(&subscription.namespaces, Namespaces::Named(named) if *named != own) {
            let why = "a Plugin's webhooks review only its own namespace; name no other";
            return Err(SubscriptionState::Forbidden(why.into()));
        }
        namespaces = Some(own);
    }
    match &mut namespaces {
        // A pattern chooses among the namespaces that are granted; having none of them is a
        // mistake.
        Some(all) if subscription.follows_namespaces(host) => {
            let first = all.first().cloned();
            all.retain(|name| permit(name).is_ok());
            first
                .filter(|_| all.is_empty())
                .map_or(Ok(()), |name| permit(&name))?;
        }
        Some(all) => all.iter().try_for_each(|name| permit(name))?,
        None => permit("")?,
    }
    let streams = match &namespaces {
        Some(all) if !subscription.spec.cluster_watch => all.iter().cloned().collect(),
        _ => vec!["".into()],
    };
    Ok(Target {
        resource,
        owner,
        namespaces,
        streams,
    })
}

/// None for all, and for those that are followed.
pub(crate) fn fixed_namespaces<'a>(
    host: &'a Settings,
    subscription: &'a Subscription,
) -> Option<&'a NamespaceSet> {
    match &subscription.namespaces {
        Namespaces::Named(named) => Some(named),
        Namespaces::Default if !subscription.triggers(Cause::Convert) => {
            Some(&host.namespaces).filter(|all| !all.is_empty())
        }
        _ => None,
    }
}

/// Refuses a subscription that could never work with what is served and granted now.
pub(crate) fn check_subscription(
    catalog: &Catalog,
    host: &Settings,
    manifest: &Manifest,
    subscription: &Subscription,
) -> Result<(), SubscriptionState> {
    let none_yet = NamespaceSet::new();
    let namespaces = if subscription.follows_namespaces(host) && subscription.webhook().is_none() {
        Some(&none_yet)
    } else {
        fixed_namespaces(host, subscription)
    };
    resolve(catalog, host, manifest, subscription, namespaces).map(drop)
}

impl Manifest {
    /// Refuses a version with a subscription that could never work with what is served and granted
    /// now.
    pub fn check_against(&self, catalog: &Catalog, host: &Settings) -> Result<(), String> {
        self.subscriptions
            .iter()
            .chain(&self.webhooks)
            .try_for_each(|subscription| {
                let Err(problem) = check_subscription(catalog, host, self, subscription) else {
                    return Ok(());
                };
                let why = problem.detail().unwrap_or_default();
                Err(subscription.handler.as_ref().map_or(why.into(), |handler| {
                    format!("handler {:?}: {why}", handler.id)
                }))
            })
    }
}
