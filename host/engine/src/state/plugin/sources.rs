//! The objects that are sources of run-time subscriptions, with what each has committed.

use super::subscriptions::Subscriptions;
use crate::data::object::Reference;
use crate::declare::declaration::SubscriptionSpec;
use crate::declare::manifest::Manifest;
use crate::declare::subscription::{Subscription, SubscriptionId};
use crate::log::{Level, Report};
use crate::ports::io::Io;
use crate::stored::footprint::Place;
use crate::stored::record::OwnedSubscriptions;
use crate::work::key::TrackKey;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Sources {
    owned: BTreeMap<TrackKey, (Reference, OwnedSubscriptions)>,
    /// Where neither namespace nor CRD was found terminating, since subscriptions last changed.
    not_terminating: BTreeSet<Place>,
}

impl Sources {
    pub(crate) fn get(&self, key: &TrackKey) -> Option<&OwnedSubscriptions> {
        self.owned.get(key).map(|(_, owned)| owned)
    }

    pub(crate) fn is_not_terminating(&self, place: &Place) -> bool {
        self.not_terminating.contains(place)
    }

    pub(crate) fn note_not_terminating(&mut self, place: Place) {
        self.not_terminating.insert(place);
    }

    /// Replaces what a source owns, and changes `subscriptions` to match. Returns what it owned
    /// before.
    pub(crate) fn replace(
        &mut self,
        key: &TrackKey,
        source: Reference,
        owned: OwnedSubscriptions,
        version: &Manifest,
        subscriptions: &mut Subscriptions,
        io: &dyn Io,
    ) -> OwnedSubscriptions {
        let before = self
            .owned
            .remove(key)
            .map(|(_, owned)| owned)
            .unwrap_or_default();
        for name in before.keys().chain(owned.keys()).collect::<BTreeSet<_>>() {
            let old = spec_of(&before, name);
            if old == spec_of(&owned, name) {
                continue;
            }
            // While a swap changes the source's API version, it is followed in two views.
            let mut views = self
                .owned
                .range(TrackKey::first_of(&key.uid)..)
                .take_while(|(other, _)| other.uid == key.uid);
            if let Some(ended) = old
                && !views.any(|(_, (_, theirs))| spec_of(theirs, name) == old)
            {
                subscriptions.unsubscribe(current_id(version, &ended.handler, &source.uid, name));
            }
            if let Some(new) =
                spec_of(&owned, name).and_then(|spec| check(version, &source, name, spec, io))
            {
                subscriptions.subscribe(new);
            }
            self.not_terminating.clear();
        }
        if !owned.is_empty() {
            self.owned.insert(key.clone(), (source, owned));
        }
        before
    }

    /// Every run-time subscription, checked anew against a version.
    pub(crate) fn check_all(&self, version: &Manifest, io: &dyn Io) -> Vec<Arc<Subscription>> {
        let mut checked = Vec::new();
        for (source, owned) in self.owned.values() {
            checked.extend(
                owned
                    .iter()
                    .filter_map(|(name, one)| check(version, source, name, one.spec.as_ref()?, io)),
            );
        }
        checked
    }
}

pub(crate) fn spec_of<'a>(
    owned: &'a OwnedSubscriptions,
    key: &str,
) -> Option<&'a SubscriptionSpec> {
    owned.get(key)?.spec.as_ref()
}

/// The id of a run-time subscription in a version that may have renamed its handler.
pub(crate) fn current_id(
    version: &Manifest,
    handler: &str,
    source: &str,
    key: &str,
) -> SubscriptionId {
    SubscriptionId::new(
        version
            .handler(handler)
            .map_or(handler, |current| &current.id),
        Some(source),
        key,
    )
}

/// None if the version has retired its handler, or cannot run it, which is logged.
fn check(
    version: &Manifest,
    source: &Reference,
    key: &str,
    spec: &SubscriptionSpec,
    io: &dyn Io,
) -> Option<Arc<Subscription>> {
    if version.has_retired(&spec.handler) {
        return None;
    }
    let checked = match version.handler(&spec.handler) {
        Some(handler) => Subscription::check(key, spec, Some(handler), Some(source)),
        None => Err(format!(
            "this version has no handler {:?}; declare it, name it in formerly or retired, or let its rollout end",
            spec.handler
        )),
    };
    if let Err(why) = &checked {
        let report = version.report(
            Level::Warn,
            format!("subscription {key:?} is suspended: {why}"),
        );
        io.report(Report {
            object: Some(source.to_string()),
            ..report
        });
    }
    checked.ok().map(Arc::new)
}
