//! The lasting instances that a plugin's handlers need, and the turns that blocking calls take in
//! them.

use kopje_engine::{Declaration, HandlerSpec};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Numbered(usize),
    Webhooks,
    Probes,
}

pub(super) const FIRST: Place = Place::Numbered(0);

pub(super) struct Places {
    async_handlers: HashSet<String>,
    /// Where each webhook and probe runs if that is not in the first instance, by handler.
    own_places: HashMap<String, Place>,
    /// Those of them that are in use.
    apart: Mutex<HashSet<Place>>,
    numbered_turns: Semaphore,
    webhook_turn: Semaphore,
    probe_turn: Semaphore,
    /// The numbers of the instances that have a blocking call.
    blocked: Mutex<HashSet<usize>>,
}

/// A call's place. A blocking call has it to itself until this is dropped.
pub(super) struct Turn<'a> {
    pub(super) place: Place,
    held: Option<(&'a Places, SemaphorePermit<'a>)>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let (Place::Numbered(number), Some((places, _))) = (self.place, &self.held) {
            places.blocked.lock().remove(&number);
        }
    }
}

/// None for a handler that takes no turns.
fn place_of(handler: &HandlerSpec) -> Option<Place> {
    handler
        .triggers
        .iter()
        .find_map(|trigger| match trigger.as_str() {
            "startup" | "cleanup" | "daemon" => None,
            "validate" | "mutate" | "convert" => Some(Place::Webhooks),
            "probe" => Some(Place::Probes),
            _ => Some(FIRST),
        })
}

impl Places {
    pub(super) fn new(declaration: &Declaration, instances: usize) -> Self {
        let (asynchronous, blocking): (Vec<_>, Vec<_>) = declaration
            .handlers
            .iter()
            .partition(|handler| handler.is_async && declaration.has_event_loop);
        let own_places: HashMap<_, _> = declaration
            .handlers
            .iter()
            .filter_map(|handler| Some((handler.id.clone(), place_of(handler)?)))
            .filter(|(_, place)| *place != FIRST)
            .collect();
        let blocking: HashSet<_> = blocking.into_iter().filter_map(place_of).collect();
        let could_stall = |place: &Place| blocking.iter().any(|other| other != place);
        // kopf's share the operator's globals. Its blocking calls let them run at each wait.
        let others = declaration
            .handlers
            .iter()
            .filter(|handler| handler.kopf_id.is_none());
        let apart = others.filter_map(|handler| own_places.get(&handler.id).copied());
        Self {
            async_handlers: asynchronous.iter().map(|one| one.id.clone()).collect(),
            apart: Mutex::new(apart.filter(could_stall).collect()),
            own_places,
            numbered_turns: Semaphore::new(instances.min(Semaphore::MAX_PERMITS)),
            webhook_turn: Semaphore::new(1),
            probe_turn: Semaphore::new(1),
            blocked: Mutex::default(),
        }
    }

    pub(super) fn is_blocking(&self, handler: &str) -> bool {
        !self.async_handlers.contains(handler)
    }

    pub(super) fn apart(&self) -> HashSet<Place> {
        self.apart.lock().clone()
    }

    /// Takes a webhook or a probe out of the first instance for good. False for any other handler.
    pub(super) fn move_apart(&self, handler: &str) -> bool {
        let place = self.own_places.get(handler);
        self.apart.lock().extend(place);
        place.is_some()
    }

    pub(super) async fn take_turn(&self, handler: &str) -> Turn<'_> {
        let own = self.own_places.get(handler).copied();
        let mut place = own
            .filter(|own| self.apart.lock().contains(own))
            .unwrap_or(FIRST);
        if !self.is_blocking(handler) {
            return Turn { place, held: None };
        }
        let turns = match place {
            Place::Numbered(_) => &self.numbered_turns,
            Place::Webhooks => &self.webhook_turn,
            Place::Probes => &self.probe_turn,
        };
        let held = turns.acquire().await.ok().map(|permit| (self, permit));
        if let Place::Numbered(number) = &mut place {
            let mut blocked = self.blocked.lock();
            while !blocked.insert(*number) {
                *number += 1;
            }
        }
        Turn { place, held }
    }
}
