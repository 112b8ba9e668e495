//! Binds a subscription to what discovery serves: its routes, and the watches that they need.

use super::State;
use super::matcher::Route;
use super::queue::Priority;
use crate::data::catalog::{Catalog, Resource, View};
use crate::data::namespaces::{NamespaceSet, Namespaces};
use crate::data::resource_name::ResourceName;
use crate::declare::handler::Cause;
use crate::declare::manifest::Version;
use crate::declare::policy::Access;
use crate::declare::subscription::Subscription;
use crate::outside::{Level, Report, WatchId, WatchKey};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) struct Bound {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) routes: Vec<Arc<Route>>,
    /// Resource names that discovery does not know yet.
    pub(super) absent: Vec<ResourceName>,
    /// Why it has no routes, although it may be meant to.
    pub(super) obstacle: Option<SubscriptionState>,
    namespaces_watch: Option<WatchId>,
    parent_watches: Vec<WatchId>,
    pub(crate) state: SubscriptionState,
}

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

    /// Whether the cache holds everything that there is to match.
    pub(super) fn is_complete(&self) -> bool {
        matches!(self, Self::Watching | Self::Waiting(_))
    }
}

/// One resource of a subscription.
pub(crate) struct Target {
    resource: Arc<Resource>,
    owner: Option<Arc<Resource>>,
    namespaces: Option<NamespaceSet>,
    /// The namespaces to open streams in; an empty one stands for the cluster.
    streams: Vec<Arc<str>>,
}

impl Bound {
    fn new(subscription: Arc<Subscription>) -> Self {
        let (routes, absent, parent_watches) = Default::default();
        Self {
            subscription,
            routes,
            absent,
            obstacle: None,
            namespaces_watch: None,
            parent_watches,
            state: SubscriptionState::Syncing,
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.subscription, &other.subscription)
            && (&self.absent, &self.obstacle, &self.parent_watches)
                == (&other.absent, &other.obstacle, &other.parent_watches)
            && self.routes.len() == other.routes.len()
            && self.routes.iter().zip(&other.routes).all(|(a, b)| a.is_same_as(b))
    }

    pub(super) fn watches(&self) -> impl Iterator<Item = WatchId> {
        self.own_watches().chain(self.parent_watches.iter().copied())
    }

    fn own_watches(&self) -> impl Iterator<Item = WatchId> {
        self.routes.iter().flat_map(|route| &route.watches).chain(&self.namespaces_watch).copied()
    }
}

/// What a subscription's names stand for, and those that stand for nothing yet.
fn resolve(
    catalog: &Catalog,
    version: &Version,
    subscription: &Subscription,
    namespaces: Option<&NamespaceSet>,
) -> Result<(Vec<Target>, Vec<ResourceName>), SubscriptionState> {
    let (mut targets, mut absent) = (Vec::<Target>::new(), Vec::new());
    for name in &subscription.resources {
        if name.is_wildcard() && !version.policy.allows_wildcards() {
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
            if targets.iter().any(|target| target.resource.is(&resource)) || (is_of_set && is_unwanted) {
                continue;
            }
            let owner_name =
                subscription.owner.as_ref().map(|o| if o.relative { o.name.beside(&resource) } else { o.name.clone() });
            let owner = owner_name
                .as_ref()
                .map(|name| catalog.resolve_one(name))
                .transpose()
                .map_err(SubscriptionState::Failed)?;
            if owner == Some(None) {
                absent.extend(owner_name.filter(|_| !is_of_set));
                continue;
            }
            match target(version, subscription, resource, owner.flatten(), namespaces) {
                Ok(target) => targets.push(target),
                Err(_) if is_of_set => {}
                Err(obstacle) => return Err(obstacle),
            }
        }
    }
    if targets.iter().map(|target| target.streams.len()).sum::<usize>() > version.shares.watches {
        return Err(too_many_watches(version));
    }
    Ok((targets, absent))
}

pub(super) fn too_many_watches(version: &Version) -> SubscriptionState {
    let fix = "narrow it, have it filter the cluster-wide watch, or raise limits.watches in its YAML";
    SubscriptionState::Failed(format!("the plugin would need more than {} watches; {fix}", version.shares.watches))
}

fn target(
    version: &Version,
    subscription: &Subscription,
    resource: Arc<Resource>,
    owner: Option<Arc<Resource>>,
    namespaces: Option<&NamespaceSet>,
) -> Result<Target, SubscriptionState> {
    if !resource.watchable {
        return Err(SubscriptionState::Failed(format!(
            "{resource} cannot be listed and watched; use a timer and requests"
        )));
    }
    let permit = |namespace: &str| {
        version.policy.permits(Access::new("watch", &resource, namespace)).map_err(SubscriptionState::Forbidden)
    };
    let mut namespaces = namespaces.filter(|_| resource.namespaced).cloned();
    match &mut namespaces {
        // A pattern chooses among the namespaces that are granted; having none of them is a mistake.
        Some(all) if matches!(subscription.namespaces, Namespaces::Followed { .. }) => {
            let first = all.first().cloned();
            all.retain(|name| permit(name).is_ok());
            first.filter(|_| all.is_empty()).map_or(Ok(()), |name| permit(&name))?;
        }
        Some(all) => all.iter().try_for_each(|name| permit(name))?,
        None => permit("")?,
    }
    let streams = match &namespaces {
        Some(all) if !subscription.spec.cluster_watch => all.iter().cloned().collect(),
        _ => vec!["".into()],
    };
    Ok(Target { resource, owner, namespaces, streams })
}

impl State {
    /// Refuses a subscription that could never work with what is served and granted now.
    pub(crate) fn check_subscription(
        &self,
        version: &Version,
        subscription: &Subscription,
    ) -> Result<(), SubscriptionState> {
        let none_yet = NamespaceSet::new();
        let namespaces = match &subscription.namespaces {
            Namespaces::Followed { .. } => Some(&none_yet),
            _ => self.fixed_namespaces(subscription),
        };
        resolve(&self.catalog, version, subscription, namespaces).map(drop)
    }

    fn fixed_namespaces<'a>(&'a self, subscription: &'a Subscription) -> Option<&'a NamespaceSet> {
        match &subscription.namespaces {
            Namespaces::Named(named) => Some(named),
            _ => Some(&self.settings.namespaces).filter(|namespaces| !namespaces.is_empty()),
        }
    }

    /// Acquires the watches, if they fit beside those that the plugin `uses`. The routes are not yet known to any matcher.
    pub(super) fn bind(
        &mut self,
        version: &Version,
        subscription: Arc<Subscription>,
        uses: &mut BTreeSet<WatchId>,
    ) -> Bound {
        let bound = self.acquire_watches(version, subscription);
        let added: BTreeSet<WatchId> = bound.watches().filter(|id| !uses.contains(id)).collect();
        if added.is_empty() || uses.len() + added.len() <= version.shares.watches {
            uses.extend(added);
            return bound;
        }
        self.release_watches(&bound);
        Bound { obstacle: Some(too_many_watches(version)), ..Bound::new(bound.subscription) }
    }

    fn acquire_watches(&mut self, version: &Version, subscription: Arc<Subscription>) -> Bound {
        let mut bound = Bound::new(subscription.clone());
        let mut namespaces = self.fixed_namespaces(&subscription).cloned();
        if matches!(subscription.namespaces, Namespaces::Followed { .. }) {
            let view =
                self.catalog.named("namespaces").map(|resource| View { metadata_only: true, ..version.view(resource) });
            let key = view.clone().map(|view| WatchKey { view, namespace: "".into(), labels: String::new() });
            bound.namespaces_watch = key.map(|key| self.cache.acquire(key));
            let is_synced = bound.namespaces_watch.is_some_and(|id| self.cache.watches[&id].synced);
            let Some(all) = view.and_then(|view| self.cache.collections.get(&view)).filter(|_| is_synced) else {
                bound.obstacle = Some(SubscriptionState::Syncing);
                return bound;
            };
            let chosen = all.in_namespace("").filter(|namespace| subscription.namespaces.chooses(namespace));
            namespaces = Some(chosen.map(|namespace| namespace.key.name.clone()).collect());
        }
        let targets = match resolve(&self.catalog, version, &subscription, namespaces.as_ref()) {
            Ok((targets, absent)) => {
                bound.absent = absent;
                targets
            }
            Err(obstacle) => {
                bound.obstacle = Some(obstacle);
                Vec::new()
            }
        };
        for Target { resource, owner, namespaces, streams } in targets {
            let view = View { metadata_only: subscription.spec.metadata_only, ..version.view(resource) };
            let labels = if subscription.spec.server_side { subscription.labels.to_string() } else { String::new() };
            let key = |namespace: &Arc<str>| WatchKey {
                view: view.clone(),
                namespace: namespace.clone(),
                labels: labels.clone(),
            };
            let watches = streams.iter().map(|namespace| self.cache.acquire(key(namespace))).collect();
            if let Some(owner) = owner.as_ref().filter(|owner| owner.watchable) {
                let cluster = ["".into()];
                let namespaces = if owner.namespaced { &streams[..] } else { &cluster };
                // Without the right to watch parents, each is read when it is asked for.
                for namespace in
                    namespaces.iter().filter(|name| version.policy.permits(Access::new("watch", owner, name)).is_ok())
                {
                    let key = WatchKey {
                        view: version.view(owner.clone()),
                        namespace: namespace.clone(),
                        labels: String::new(),
                    };
                    bound.parent_watches.push(self.cache.acquire(key));
                }
            }
            let (plugin, subscription) = (version.name.clone(), subscription.clone());
            bound.routes.push(Arc::new(Route { plugin, subscription, view, namespaces, owner, watches }));
        }
        bound
    }

    pub(super) fn unbind(&mut self, bound: &Bound) {
        for route in bound.routes.iter().filter(|route| route.subscription.handler.is_some()) {
            if let Some(collection) = self.cache.collections.get_mut(&route.view) {
                collection.matcher.remove(route);
            }
        }
        self.release_watches(bound);
    }

    pub(super) fn release_watches(&mut self, bound: &Bound) {
        bound.watches().for_each(|id| self.cache.release(id));
    }

    /// Reports each subscription whose state has changed, and wakes those that care.
    pub(super) fn refresh_states(&mut self, name: &Arc<str>) {
        let Some(plugin) = self.plugins.get_mut(name) else { return };
        let mut changed = Vec::new();
        for bound in plugin.bound.values_mut() {
            let of_watches = bound.own_watches().map(|id| &self.cache.watches[&id]).map(|watch| match &watch.failure {
                Some(error) if error.code == 403 => {
                    let grantee = if watch.key.view.account.is_some() { "its account" } else { "the host" };
                    SubscriptionState::Forbidden(format!("{error}; grant {grantee} list and watch on {}", watch.key))
                }
                Some(error) if error.code == 404 => SubscriptionState::Waiting(watch.key.view.resource.to_string()),
                _ if watch.synced => SubscriptionState::Watching,
                _ => SubscriptionState::Syncing,
            });
            let of_names = bound.absent.iter().map(|name| SubscriptionState::Waiting(name.to_string()));
            let state =
                of_watches.chain(of_names).chain(bound.obstacle.clone()).max().unwrap_or(SubscriptionState::Watching);
            if state != bound.state {
                self.outside.report(report_state(&plugin.version, &bound.subscription, &state));
                bound.state = state;
                changed.push(bound.subscription.clone());
            }
        }
        for source in changed.iter().filter_map(|subscription| subscription.source.as_ref()) {
            for (key, tracked) in plugin.views_of_mut(&source.uid).filter(|(_, tracked)| tracked.reads_states) {
                let reconciling = tracked.matched.iter().filter(|route| route.subscription.triggers(Cause::Reconcile));
                reconciling.for_each(|route| tracked.inbox.stir(&route.subscription.id));
                tracked.inbox.note_cause(None);
                self.agenda.wake(name, key, tracked, Priority::Fresh);
            }
        }
        if !changed.is_empty() {
            self.open_gates(name);
        }
    }

    /// Whether a change in discovery is awaited, so that it is worth looking often.
    pub(crate) fn follows_discovery(&self) -> bool {
        self.plugins.values().flat_map(|plugin| plugin.bound.values()).any(|bound| {
            let is_set = |name: &ResourceName| !bound.routes.iter().any(|route| name.singles_out(&route.view.resource));
            bound.subscription.resources.iter().any(is_set)
                || !matches!(bound.state, SubscriptionState::Watching | SubscriptionState::Syncing)
        })
    }
}

fn report_state(version: &Version, subscription: &Subscription, state: &SubscriptionState) -> Report {
    let names: Vec<String> = subscription.resources.iter().map(ToString::to_string).collect();
    let names = names.join(", ");
    let routine = if subscription.source.is_some() { Level::Debug } else { Level::Info };
    let (level, message) = match state {
        SubscriptionState::Watching => (routine, format!("watching {names}")),
        SubscriptionState::Syncing => (Level::Debug, format!("listing {names}")),
        SubscriptionState::Waiting(name) => (
            Level::Warn,
            format!("waiting for {name}, which the API server does not serve yet; install its CRD, or check the name"),
        ),
        SubscriptionState::Forbidden(why) => (Level::Error, format!("forbidden to watch {names}: {why}")),
        SubscriptionState::Failed(why) => (Level::Error, format!("cannot watch {names}: {why}")),
    };
    let handler = subscription.handler.as_ref().map(|handler| handler.id.clone());
    Report { handler, object: subscription.source.as_ref().map(ToString::to_string), ..version.report(level, message) }
}
