//! One plugin's subscriptions: those that are bound, and the changes that a poll has yet to apply.

use super::bound::Bound;
use super::readers::Reader;
use crate::data::resource_name::ResourceName;
use crate::declare::declaration::SubscriptionSpec;
use crate::declare::manifest::Manifest;
use crate::declare::subscription::{Subscription, SubscriptionId};
use crate::declare::targets::SubscriptionState;
use crate::state::common::Common;
use crate::state::common::cache::store::Cache;
use crate::stored::footprint::Place;
use crate::work::key::TrackKey;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Subscriptions to bind, or with none to end.
pub(crate) type SubscriptionChanges = BTreeMap<SubscriptionId, Option<Arc<Subscription>>>;

#[derive(Default)]
pub(crate) struct Subscriptions {
    bound: BTreeMap<SubscriptionId, Bound>,
    changes: SubscriptionChanges,
    /// Those to bind again. Unlike changes they hold back no pass, since namespaces may come and go
    /// faster than a resync ends.
    stale: BTreeSet<SubscriptionId>,
    /// The places outside the host's namespaces in which children are declared, with their owners.
    /// Each is watched for as long as it has an owner.
    child_places: BTreeMap<Place, BTreeSet<Reader>>,
}

impl Subscriptions {
    pub(crate) fn get(&self, id: &SubscriptionId) -> Option<&Bound> {
        self.bound.get(id)
    }

    pub(crate) fn len(&self) -> usize {
        self.bound.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Bound> {
        self.bound.values()
    }

    /// Those that have yet to be bound for the first time.
    pub(crate) fn unbound(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        let new = self
            .changes
            .iter()
            .filter(|(id, _)| !self.bound.contains_key(*id));
        new.filter_map(|(_, subscription)| subscription.as_ref())
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(crate) fn is_changing(&self, id: &SubscriptionId) -> bool {
        self.changes.contains_key(id)
    }

    /// Has a poll make or replace a subscription.
    pub(crate) fn subscribe(&mut self, subscription: Arc<Subscription>) {
        self.changes
            .insert(subscription.id.clone(), Some(subscription));
    }

    /// Has a poll end a subscription.
    pub(crate) fn unsubscribe(&mut self, id: SubscriptionId) {
        self.changes.insert(id, None);
    }

    pub(crate) fn unsubscribe_all(&mut self) {
        self.changes = self.bound.keys().map(|id| (id.clone(), None)).collect();
    }

    /// Makes the subscriptions to children's places again, or forgets those places.
    pub(crate) fn carry_over_child_places(&mut self, keep: bool) {
        self.child_places.retain(|_, _| keep);
        for subscription in self.child_places.keys().filter_map(subscription_to) {
            self.changes
                .insert(subscription.id.clone(), Some(Arc::new(subscription)));
        }
    }

    /// Has a poll bind some again, since what they were bound to has changed.
    pub(crate) fn rebind_where(&mut self, which: impl Fn(&Bound) -> bool) {
        let chosen = self.bound.iter().filter(|(_, bound)| which(bound));
        self.stale.extend(chosen.map(|(id, _)| id.clone()));
    }

    pub(crate) fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// With those that are to be bound again.
    pub(crate) fn take_changes(&mut self) -> SubscriptionChanges {
        for id in std::mem::take(&mut self.stale) {
            let subscription = self.bound.get(&id).map(|bound| bound.subscription.clone());
            self.changes.entry(id).or_insert(subscription);
        }
        std::mem::take(&mut self.changes)
    }

    /// Puts a change into effect, and returns what was bound before.
    pub(crate) fn replace(
        &mut self,
        id: &SubscriptionId,
        new: Option<Bound>,
        cache: &mut Cache,
    ) -> Option<Bound> {
        let old = self.bound.remove(id);
        if let Some(old) = &old {
            old.unbind(cache);
        }
        if let Some(new) = new {
            new.handled_routes()
                .for_each(|route| cache.add_route(route));
            self.bound.insert(id.clone(), new);
        }
        old
    }

    /// Works out each one's state anew, and returns those whose state has changed.
    pub(crate) fn refresh_states(
        &mut self,
        version: &Manifest,
        common: &Common,
    ) -> Vec<Arc<Subscription>> {
        let refresh = |bound: &mut Bound| {
            bound
                .refresh_state(version, common)
                .then(|| bound.subscription.clone())
        };
        self.bound.values_mut().filter_map(refresh).collect()
    }

    /// Whether the first list of a resource that a handler owns is over.
    pub(crate) fn has_listed(&self, owned: &ResourceName) -> bool {
        let id = SubscriptionId::new("", None, &format!("owned {owned}"));
        self.get(&id)
            .is_some_and(|bound| bound.state != SubscriptionState::Syncing)
    }

    /// Replaces the places in which an owner's subscription declares children.
    pub(crate) fn watch_children(&mut self, owner: &Reader, places: BTreeSet<Place>) {
        for owners in self.child_places.values_mut() {
            owners.remove(owner);
        }
        for place in places {
            if !self.child_places.contains_key(&place)
                && let Some(subscription) = subscription_to(&place)
            {
                self.subscribe(Arc::new(subscription));
            }
            self.child_places
                .entry(place)
                .or_default()
                .insert(owner.clone());
        }
        self.end_unused_child_watches();
    }

    /// Forgets the places of all of an owner's subscriptions.
    pub(super) fn unwatch_children(&mut self, key: &TrackKey) {
        for owners in self.child_places.values_mut() {
            owners.retain(|(owner, _)| owner != key);
        }
        self.end_unused_child_watches();
    }

    fn end_unused_child_watches(&mut self) {
        for (place, _) in self
            .child_places
            .extract_if(.., |_, owners| owners.is_empty())
        {
            self.changes
                .extend(subscription_to(&place).map(|subscription| (subscription.id, None)));
        }
    }
}

fn subscription_to(
    Place {
        resource,
        namespace,
    }: &Place,
) -> Option<Subscription> {
    let spec = SubscriptionSpec {
        resources: vec![resource.clone()],
        namespaces: vec![namespace.clone()],
        ..SubscriptionSpec::default()
    };
    Subscription::check(
        &format!("owned {resource} in {namespace}"),
        &spec,
        None,
        None,
    )
    .ok()
}
