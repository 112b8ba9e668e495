//! A subscription that is bound to what discovery serves: its routes, and the watches that they
//! need.

use crate::api::watch::{WatchId, WatchKey};
use crate::data::namespaces::{NamespaceSet, Namespaces};
use crate::data::resource::View;
use crate::data::resource_name::ResourceName;
use crate::declare::access::Access;
use crate::declare::manifest::Manifest;
use crate::declare::subscription::Subscription;
use crate::declare::targets::{
    SubscriptionState, Target, fixed_namespaces, resolve, too_many_watches,
};
use crate::log::{Level, Report};
use crate::state::common::Common;
use crate::state::common::cache::store::Cache;
use crate::state::common::cache::watch::Watch;
use crate::work::route::Route;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) struct Bound {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) routes: Vec<Arc<Route>>,
    /// Resource names that discovery does not know yet.
    pub(crate) absent: Vec<ResourceName>,
    /// Why it has no routes, although it may be meant to.
    pub(crate) problem: Option<SubscriptionState>,
    pub(crate) state: SubscriptionState,
    pub(crate) namespaces_watch: Option<WatchId>,
    parent_watches: Vec<WatchId>,
    /// Whether the log has said that its parents cannot be watched.
    lacks_parents: bool,
}

impl Bound {
    /// Acquires the watches, if they fit beside those that the plugin `uses`. The routes are not
    /// yet known to any matcher.
    pub(crate) fn bind(
        version: &Manifest,
        subscription: Arc<Subscription>,
        uses: &mut BTreeSet<WatchId>,
        common: &mut Common,
    ) -> Self {
        let mut bound = Self::without_routes(subscription, None);
        bound.acquire_watches(version, common);
        let added: BTreeSet<WatchId> = bound.watches().filter(|id| !uses.contains(id)).collect();
        let no_room = bound
            .own_watches()
            .find_map(|id| common.capacity.refusal(common.cache[id].key()));
        let is_over_quota = !added.is_empty() && uses.len() + added.len() > version.quotas.watches;
        if let Some(problem) = no_room.or_else(|| is_over_quota.then(|| too_many_watches(version)))
        {
            bound.release_watches(&mut common.cache);
            return Self::without_routes(bound.subscription, Some(problem));
        }
        uses.extend(added);
        bound
    }

    fn without_routes(subscription: Arc<Subscription>, problem: Option<SubscriptionState>) -> Self {
        Self {
            subscription,
            routes: Vec::new(),
            absent: Vec::new(),
            problem,
            state: SubscriptionState::Syncing,
            namespaces_watch: None,
            parent_watches: Vec::new(),
            lacks_parents: false,
        }
    }

    fn acquire_watches(&mut self, version: &Manifest, common: &mut Common) {
        let subscription = self.subscription.clone();
        let scope = version.scope(&common.settings).clone();
        let mut namespaces = fixed_namespaces(&scope, &subscription).cloned();
        if subscription.follows_namespaces(&scope) {
            namespaces = self.follow_namespaces(version, common);
            if namespaces.is_none() {
                self.problem = Some(SubscriptionState::Syncing);
                return;
            }
        }
        match resolve(
            &common.catalog,
            &scope,
            version,
            &subscription,
            namespaces.as_ref(),
        ) {
            Ok((targets, absent)) => {
                self.absent = absent;
                for target in targets {
                    self.add_route(version, target, common);
                }
            }
            Err(problem) => self.problem = Some(problem),
        }
    }

    /// Watches the namespaces, and returns those that it chooses. None until they have been listed.
    fn follow_namespaces(
        &mut self,
        version: &Manifest,
        common: &mut Common,
    ) -> Option<NamespaceSet> {
        let view = View {
            metadata_only: true,
            ..version.view(common.catalog.named("namespaces")?)
        };
        let id = common.cache.acquire(WatchKey {
            view: view.clone(),
            namespace: "".into(),
            labels: String::new(),
        });
        self.namespaces_watch = Some(id);
        let all = common
            .cache
            .collection(&view)
            .filter(|_| common.cache[id].is_synced())?;
        let chosen = all
            .in_namespace("")
            .filter(|namespace| match &self.subscription.namespaces {
                Namespaces::Default => common.settings.covers(namespace.name()),
                own => own.chooses(namespace),
            });
        Some(chosen.map(|namespace| namespace.key.name.clone()).collect())
    }

    fn add_route(&mut self, version: &Manifest, target: Target, common: &mut Common) {
        let Target {
            resource,
            owner,
            namespaces,
            streams,
        } = target;
        let subscription = self.subscription.clone();
        let view = View {
            metadata_only: subscription.spec.metadata_only,
            ..version.view(resource)
        };
        let labels = if subscription.spec.server_side {
            subscription.labels.to_string()
        } else {
            String::new()
        };
        let key = |namespace: &Arc<str>| WatchKey {
            view: view.clone(),
            namespace: namespace.clone(),
            labels: labels.clone(),
        };
        let watches = streams
            .iter()
            .map(|namespace| common.cache.acquire(key(namespace)))
            .collect();
        if let Some(owner) = owner.as_ref().filter(|owner| owner.watchable) {
            let cluster = ["".into()];
            for namespace in if owner.namespaced {
                &streams[..]
            } else {
                &cluster
            } {
                let key = WatchKey {
                    view: version.view(owner.clone()),
                    namespace: namespace.clone(),
                    labels: String::new(),
                };
                // Without such a watch, each parent is read when it is asked for.
                if version
                    .policy
                    .permits(Access::new("watch", owner, namespace))
                    .is_ok()
                    && common.capacity.refusal(&key).is_none()
                {
                    self.parent_watches.push(common.cache.acquire(key));
                }
            }
        }
        self.routes.push(Arc::new(Route {
            plugin: version.name.clone(),
            subscription,
            view,
            namespaces,
            owner,
            watches,
        }));
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.subscription, &other.subscription)
            && (&self.absent, &self.problem, &self.parent_watches)
                == (&other.absent, &other.problem, &other.parent_watches)
            && self.routes.len() == other.routes.len()
            && self
                .routes
                .iter()
                .zip(&other.routes)
                .all(|(a, b)| a.is_same_as(b))
    }

    /// The routes that lead to a handler. The others only fill the cache.
    pub(crate) fn handled_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes
            .iter()
            .filter(|route| route.subscription.handler.is_some())
    }

    pub(crate) fn watches(&self) -> impl Iterator<Item = WatchId> {
        self.own_watches()
            .chain(self.parent_watches.iter().copied())
    }

    fn own_watches(&self) -> impl Iterator<Item = WatchId> {
        self.routes
            .iter()
            .flat_map(|route| &route.watches)
            .chain(&self.namespaces_watch)
            .copied()
    }

    pub(crate) fn unbind(&self, cache: &mut Cache) {
        self.handled_routes()
            .for_each(|route| cache.remove_route(route));
        self.release_watches(cache);
    }

    pub(crate) fn release_watches(&self, cache: &mut Cache) {
        self.watches().for_each(|id| cache.release(id));
    }

    /// Works its state out from its watches, and logs a change. Returns whether there was one.
    pub(super) fn refresh_state(&mut self, version: &Manifest, common: &Common) -> bool {
        let mut parents = self.parent_watches.iter().map(|id| &common.cache[*id]);
        let forbidden =
            parents.find(|watch| watch.failure().is_some_and(|error| error.code == 403));
        if let Some(watch) = forbidden
            && !self.lacks_parents
        {
            let message = format!(
                "forbidden to watch {}, so each parent is read when it is asked for, and one that \
                 is gone is unknown; grant list and watch on it",
                watch.key()
            );
            common.io.report(Report {
                handler: self.handler_id(),
                ..version.report(Level::Warn, message)
            });
        }
        self.lacks_parents = forbidden.is_some();

        let of_watches = self
            .own_watches()
            .map(|id| state_of_watch(&common.cache[id]));
        let of_names = self
            .absent
            .iter()
            .map(|name| SubscriptionState::Waiting(name.to_string()));
        let worst = of_watches.chain(of_names).chain(self.problem.clone()).max();
        let state = worst.unwrap_or(SubscriptionState::Watching);
        if state == self.state {
            return false;
        }
        self.state = state;
        common.io.report(self.state_report(version));
        true
    }

    fn handler_id(&self) -> Option<String> {
        self.subscription
            .handler
            .as_ref()
            .map(|handler| handler.id.clone())
    }

    fn state_report(&self, version: &Manifest) -> Report {
        let source = self.subscription.source.as_ref();
        let names: Vec<String> = self
            .subscription
            .resources
            .iter()
            .map(ToString::to_string)
            .collect();
        let names = names.join(", ");
        let routine = if source.is_some() {
            Level::Debug
        } else {
            Level::Info
        };
        let (level, message) = match &self.state {
            SubscriptionState::Watching => (routine, format!("watching {names}")),
            SubscriptionState::Syncing => (Level::Debug, format!("listing {names}")),
            SubscriptionState::Waiting(name) => (
                Level::Warn,
                format!(
                    "waiting for {name}, which the API server does not serve yet; install its \
                     CRD, or check the name"
                ),
            ),
            SubscriptionState::Forbidden(why) => {
                (Level::Error, format!("forbidden to watch {names}: {why}"))
            }
            SubscriptionState::Failed(why) => {
                (Level::Error, format!("cannot watch {names}: {why}"))
            }
        };
        Report {
            handler: self.handler_id(),
            object: source.map(ToString::to_string),
            ..version.report(level, message)
        }
    }

    /// Whether it waits for a resource, or stands for a set of them.
    pub(crate) fn follows_discovery(&self) -> bool {
        let is_set = |name: &ResourceName| {
            !self
                .routes
                .iter()
                .any(|route| name.singles_out(&route.view.resource))
        };
        self.subscription.resources.iter().any(is_set)
            || !matches!(
                self.state,
                SubscriptionState::Watching | SubscriptionState::Syncing
            )
    }
}

fn state_of_watch(watch: &Watch) -> SubscriptionState {
    let key = watch.key();
    match watch.failure() {
        Some(error) if error.code == 403 => {
            let grantee = if key.view.account.is_some() {
                "its account"
            } else {
                "the host"
            };
            SubscriptionState::Forbidden(format!(
                "{error}; grant {grantee} list and watch on {key}"
            ))
        }
        Some(error) if error.code == 404 => {
            SubscriptionState::Waiting(key.view.resource.to_string())
        }
        _ if watch.is_synced() => SubscriptionState::Watching,
        _ => SubscriptionState::Syncing,
    }
}
