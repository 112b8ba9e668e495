//! Finds the subscriptions that match an object, without looking at the many that do not.
//!
//! Each route is filed under something that every object it matches must have: a label, a name or
//! a namespace. Only routes with none of those are tried on every object.

use crate::data::object::Object;
use crate::data::path::FieldReader;
use crate::declare::handler::Cause;
use crate::declare::subscription::SubscriptionId;
use crate::work::route::Route;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

#[derive(Hash)]
enum Attribute<'a> {
    Label(&'a str, Option<&'a str>),
    Name(&'a str),
    Namespace(&'a str),
    Any,
}

#[derive(Default)]
pub(crate) struct Matcher {
    /// By the hash of an attribute. A collision only adds candidates.
    buckets: HashMap<u64, Vec<Arc<Route>>>,
    filed: BTreeMap<Arc<str>, BTreeMap<SubscriptionId, Vec<u64>>>,
    hasher: RandomState,
    event_routes: usize,
}

impl Matcher {
    pub(crate) fn add(&mut self, route: &Arc<Route>) {
        self.event_routes += usize::from(route.subscription.triggers(Cause::Event));
        let by_label =
            route
                .subscription
                .labels
                .required_labels()
                .map(|(key, values)| match values {
                    [] => vec![Attribute::Label(key, None)],
                    values => values
                        .iter()
                        .map(|value| Attribute::Label(key, Some(value)))
                        .collect(),
                });
        let names = &route.subscription.spec.names;
        let by_name =
            (!names.is_empty()).then(|| names.iter().map(|name| Attribute::Name(name)).collect());
        let by_namespace = route
            .namespaces
            .as_ref()
            .map(|all| all.iter().map(|name| Attribute::Namespace(name)).collect());
        let choices = by_name.into_iter().chain(by_label).chain(by_namespace);
        let choices = choices.map(|attributes: Vec<Attribute<'_>>| {
            attributes
                .iter()
                .map(|t| self.hasher.hash_one(t))
                .collect::<Vec<_>>()
        });
        let occupancy = |buckets: &Vec<u64>| {
            buckets
                .iter()
                .filter_map(|bucket| self.buckets.get(bucket))
                .map(Vec::len)
                .sum::<usize>()
        };
        let buckets = choices
            .min_by_key(occupancy)
            .unwrap_or_else(|| vec![self.hasher.hash_one(Attribute::Any)]);

        buckets
            .iter()
            .for_each(|bucket| self.buckets.entry(*bucket).or_default().push(route.clone()));
        self.filed
            .entry(route.plugin.clone())
            .or_default()
            .insert(route.subscription.id.clone(), buckets);
    }

    pub(crate) fn remove(&mut self, route: &Arc<Route>) {
        let Some(filed) = self.filed.get_mut(&route.plugin) else {
            return;
        };
        let Some(buckets) = filed.remove(&route.subscription.id) else {
            return;
        };
        self.event_routes -= usize::from(route.subscription.triggers(Cause::Event));
        for bucket in buckets {
            let routes = self.buckets.entry(bucket).or_default();
            routes.retain(|other| !Arc::ptr_eq(other, route));
            if routes.is_empty() {
                self.buckets.remove(&bucket);
            }
        }
        if filed.is_empty() {
            self.filed.remove(&route.plugin);
        }
    }

    /// The plugins that have a route here, and a record or a finalizer on the object.
    pub(crate) fn plugins_marking<'a>(
        &'a self,
        object: &'a Object,
    ) -> impl Iterator<Item = &'a Arc<str>> {
        let starting_with = |mark: &'a str| {
            self.filed
                .range::<str, _>((Included(mark), Unbounded))
                .map(|(plugin, _)| plugin)
                .take_while(move |plugin| plugin.starts_with(mark))
        };
        object
            .marks()
            .flat_map(starting_with)
            .filter(|plugin| object.is_marked_by(plugin))
    }

    pub(crate) fn has_event_routes(&self) -> bool {
        self.event_routes > 0
    }

    pub(crate) fn serves(&self, plugin: &str) -> bool {
        self.filed.contains_key(plugin)
    }

    /// The matching routes, in the order in which their handlers run.
    pub(crate) fn matching(&self, object: &Object) -> Vec<Arc<Route>> {
        self.matching_among(object, |_| true)
    }

    /// The same for one plugin, without testing the filters of any other.
    pub(crate) fn matching_for(&self, plugin: &str, object: &Object) -> Vec<Arc<Route>> {
        self.matching_among(object, |route| *route.plugin == *plugin)
    }

    fn matching_among(
        &self,
        object: &Object,
        is_wanted: impl Fn(&Route) -> bool,
    ) -> Vec<Arc<Route>> {
        let labels = object.labels().flat_map(|(key, value)| {
            [
                Attribute::Label(key, None),
                Attribute::Label(key, Some(value)),
            ]
        });
        let attributes = labels.chain([
            Attribute::Name(object.name()),
            Attribute::Namespace(object.namespace()),
            Attribute::Any,
        ]);
        let candidates = attributes
            .filter_map(|t| self.buckets.get(&self.hasher.hash_one(t)))
            .flatten();
        let fields = FieldReader::new(object.json());
        let mut routes: Vec<_> = candidates
            .filter(|route| is_wanted(route) && route.matches_with(object, &fields))
            .cloned()
            .collect();
        routes.sort_by(|a, b| {
            let position = |route: &Route| {
                route
                    .subscription
                    .handler
                    .as_ref()
                    .map(|handler| handler.position)
            };
            (position(a), &a.subscription.id, &a.plugin).cmp(&(
                position(b),
                &b.subscription.id,
                &b.plugin,
            ))
        });
        routes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        routes
    }
}
