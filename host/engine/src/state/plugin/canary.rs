//! A canary: a new version that has some of a plugin's objects, while the active one has the rest.
//!
//! The active version's subscriptions say which objects there are. The canary gets those of them
//! that it has too, with its own handlers and filters.

use super::tracked::Tracked;
use super::trials::{Trial, Trials};
use crate::data::path::FieldReader;
use crate::data::resource::View;
use crate::declare::handler::Cause;
use crate::declare::rollout::Share;
use crate::declare::subscription::{Subscription, SubscriptionId};
use crate::work::key::Presence;
use crate::work::output::Output;
use crate::work::rollout::Rollback;
use crate::work::route::Route;
use crate::work::store::Staged;
use crate::work::version::RunningVersion;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct Canary {
    pub(crate) version: Arc<RunningVersion>,
    /// The serial number of its start.
    pub(crate) serial: u64,
    pub(crate) epoch: u64,
    /// What its `startup` asked for, which takes effect if it is promoted.
    pub(crate) outputs: Vec<(SubscriptionId, Output)>,
    /// What the store held before its `startup`, and that of any canary that it has replaced.
    pub(crate) overwritten: Staged,
    /// The caches that only it needs.
    pub(crate) caches: Vec<SubscriptionId>,
    pub(crate) trials: Trials,
    /// Once this is set it gets no object.
    pub(crate) rollback: Option<Rollback>,
    pub(crate) routes: BTreeMap<(SubscriptionId, View), Counterpart>,
}

/// A route of the active version, and the canary's in its place.
pub(crate) type Counterpart = (Arc<Route>, Option<Arc<Route>>);

impl Canary {
    /// Its routes for an object, if it is to have the next pass.
    pub(crate) fn claim(&mut self, shares: &[Share], tracked: &Tracked) -> Option<Vec<Arc<Route>>> {
        if self
            .trials
            .get(tracked.object.uid())
            .is_some_and(Trial::is_with_old)
        {
            return None;
        }
        self.routes_for(shares, tracked)
    }

    /// The same, whether or not the old version has it for a comparison.
    pub(crate) fn routes_for(
        &mut self,
        shares: &[Share],
        tracked: &Tracked,
    ) -> Option<Vec<Arc<Route>>> {
        let object = &tracked.object;
        if self.rollback.is_some()
            || tracked.presence == Presence::Plugin
            || !shares.iter().any(|share| share.includes(object))
        {
            return None;
        }
        let fields = FieldReader::new(object.json());
        let mut routes = Vec::new();
        let mut has_own = false;
        for old in &tracked.matched {
            if old.subscription.triggers(Cause::Index) {
                routes.push(old.clone());
            } else if let Some(own) = self
                .counterpart(old)
                .filter(|own| own.subscription.accepts(object, &fields))
            {
                routes.push(own);
                has_own = true;
            } else if old.subscription.is_durable() {
                // Its changes must go on being handled, and a `leave` could not be undone.
                return None;
            }
        }
        routes.sort_by_key(|route| {
            route
                .subscription
                .handler
                .as_ref()
                .map(|handler| handler.position)
        });
        has_own.then_some(routes)
    }

    /// What it calls a subscription of the active version.
    pub(crate) fn id_of(&self, id: &SubscriptionId) -> Option<SubscriptionId> {
        Some(id.with_handler(&self.version.handler(id.handler())?.id))
    }

    fn counterpart(&mut self, old: &Arc<Route>) -> Option<Arc<Route>> {
        let key = (old.subscription.id.clone(), old.view.clone());
        if let Some((known, own)) = self.routes.get(&key)
            && Arc::ptr_eq(known, old)
        {
            return own.clone();
        }
        let own = self.subscription_for(old).map(|subscription| {
            Arc::new(Route {
                subscription,
                ..Route::clone(old)
            })
        });
        self.routes.insert(key, (old.clone(), own.clone()));
        own
    }

    fn subscription_for(&self, route: &Route) -> Option<Arc<Subscription>> {
        let old = &route.subscription;
        let id = self.id_of(&old.id)?;
        let own = match &old.source {
            Some(source) => {
                let handler = self.version.handler(id.handler());
                Arc::new(Subscription::check(id.key(), &old.spec, handler, Some(source)).ok()?)
            }
            None => self
                .version
                .subscriptions
                .iter()
                .find(|own| own.id == id)?
                .clone(),
        };
        let (mine, theirs) = (&own.spec, &old.spec);
        let has_same_watch = own
            .resources
            .iter()
            .any(|name| name.covers(&route.view.resource))
            && (
                &mine.namespaces,
                &mine.namespace_labels,
                &mine.owned_by,
                mine.metadata_only,
            ) == (
                &theirs.namespaces,
                &theirs.namespace_labels,
                &theirs.owned_by,
                theirs.metadata_only,
            );
        (has_same_watch && !own.triggers(Cause::Index)).then_some(own)
    }
}
