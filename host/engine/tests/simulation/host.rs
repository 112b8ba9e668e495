//! Drives one engine, one effect at a time, in an order that a seed chooses.

use crate::server::catalog;
use crate::world::{Waiting, World};
use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kopje_engine::{
    ApiError, Call, Declaration, Effect, Engine, Guest, Object, PluginSettings, Role, Settings, Shares, Version,
    WatchEvent, WatchId, WatchKey,
};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const PAGE: usize = 2;
/// Far more than any test needs, so running out of them means a loop.
const MOST_STEPS: usize = 100_000;

pub(crate) struct Host {
    pub(crate) world: World,
    pub(crate) engine: Engine,
    pub(crate) random: fastrand::Rng,
    /// Out of 100, how many requests fail before or after they are carried out.
    pub(crate) fault_rate: u8,
    tasks: Vec<BoxFuture<'static, ()>>,
    watches: BTreeMap<WatchId, (WatchKey, Progress)>,
    next_poll: Option<Timestamp>,
}

enum Progress {
    Unlisted,
    Listing { rest: Vec<Value>, revision: usize },
    Streaming { position: usize },
}

/// A guest that runs a function, with a pause before it.
pub(crate) struct Script<F>(pub(crate) World, pub(crate) Arc<F>);

impl<F: Fn(&Call) + Send + Sync + 'static> Guest for Script<F> {
    fn handle(&self, call: Arc<Call>) -> BoxFuture<'static, Result<(), String>> {
        let function = self.1.clone();
        self.0.pause().map(move |()| function(&call)).map(Ok).boxed()
    }
}

fn new_engine(world: &World) -> Engine {
    let engine = Engine::new(Settings { workers: 3, ..Settings::default() }, Arc::new(world.clone()));
    engine.set_catalog(catalog());
    engine
}

impl Host {
    pub(crate) fn new(seed: u64) -> Self {
        let (world, random) = (World::default(), fastrand::Rng::with_seed(seed));
        let (tasks, watches) = Default::default();
        Self { engine: new_engine(&world), world, random, fault_rate: 0, tasks, watches, next_poll: None }
    }

    /// Loads or swaps.
    pub(crate) fn load(&mut self, declaration: &Declaration, guest: Arc<dyn Guest>) {
        // The simulated clock stands still while work is done, so any rate would be exceeded.
        let shares = Shares { requests_per_second: usize::MAX, log_per_second: usize::MAX, ..Shares::default() };
        let version =
            Version::check(declaration, PluginSettings { shares, ..PluginSettings::default() }, "build", guest)
                .unwrap();
        let started = self.engine.start(&version, Role::Sole).now_or_never().unwrap().unwrap();
        self.engine.activate(started);
        self.run_tasks();
    }

    /// Loses all memory. A request that is on its way may still be carried out.
    pub(crate) fn crash(&mut self) {
        self.tasks.clear();
        self.watches.clear();
        self.engine = new_engine(&self.world);
    }

    /// Has one watch start over, even in the middle of a list.
    pub(crate) fn relist(&mut self) {
        if let Some((_, progress)) = self.random.choice(self.watches.values_mut()) {
            *progress = Progress::Unlisted;
        }
    }

    pub(crate) fn wait(&mut self, length: Duration) {
        self.world.state().now += length;
        self.run_tasks();
    }

    /// Lets one thing happen, if anything can.
    pub(crate) fn step(&mut self) -> bool {
        let behind = self.watches_behind();
        let choices = behind.len() + self.world.state().waiting.len();
        if choices == 0 {
            return false;
        }
        let choice = self.random.usize(..choices);
        match behind.get(choice) {
            Some(id) => self.advance_watch(*id),
            None => self.release(choice - behind.len()),
        }
        self.run_tasks();
        true
    }

    /// Lets the watches catch up while every call and request stands still.
    pub(crate) fn run_watches(&mut self) {
        while let Some(id) = self.watches_behind().pop() {
            self.advance_watch(id);
            self.run_tasks();
        }
    }

    /// Lets everything happen that is due within this time.
    pub(crate) fn run_for(&mut self, length: Duration) {
        let end = self.world.state().now + length;
        for _ in 0..MOST_STEPS {
            if !self.step() {
                let next = self.next_poll.filter(|next| *next <= end);
                self.world.state().now = next.unwrap_or(end);
                self.run_tasks();
                if next.is_none() {
                    return;
                }
            }
        }
        panic!("the engine never comes to rest");
    }

    fn watches_behind(&self) -> Vec<WatchId> {
        let newest = self.world.state().server.history.len();
        let is_current =
            |progress: &Progress| matches!(progress, Progress::Streaming { position } if *position == newest);
        self.watches.iter().filter(|(_, (_, progress))| !is_current(progress)).map(|(id, _)| *id).collect()
    }

    fn run_tasks(&mut self) {
        loop {
            self.world.state().is_notified = false;
            let effects;
            (effects, self.next_poll) = self.engine.poll();
            for effect in effects {
                match effect {
                    Effect::Run(task) => self.tasks.push(task),
                    Effect::OpenWatch(id, key) => drop(self.watches.insert(id, (key, Progress::Unlisted))),
                    Effect::CloseWatch(id) => drop(self.watches.remove(&id)),
                }
            }
            self.tasks.retain_mut(|task| task.now_or_never().is_none());
            if !self.world.state().is_notified {
                return;
            }
        }
    }

    fn release(&mut self, position: usize) {
        let mut state = self.world.state();
        let is_spoiled = self.random.u8(..100) < self.fault_rate;
        match state.waiting.remove(position) {
            Waiting::Request(_, sender) if is_spoiled => {
                _ = sender.send(Err(ApiError::new(503, "Unavailable", "busy")))
            }
            Waiting::Request(request, sender) => {
                let before = state.server.history.len();
                let answer = state.server.answer(&request);
                state.server.history[before..].iter_mut().for_each(|revision| revision.is_late = sender.is_canceled());
                state.waiting.push(Waiting::Answer(answer, sender));
            }
            Waiting::Answer(_, sender) if is_spoiled => {
                _ = sender.send(Err(ApiError::unreachable("the answer is lost")))
            }
            Waiting::Answer(answer, sender) => _ = sender.send(answer),
            Waiting::Pause(sender) => _ = sender.send(()),
        }
    }

    fn advance_watch(&mut self, id: WatchId) {
        let (key, progress) = self.watches.get_mut(&id).unwrap();
        let parse = |object: &Value| Object::parse(&object.to_string(), &key.view).unwrap();
        let state = self.world.state();
        let (plural, history) = (&key.view.resource.plural, &state.server.history);
        let event = match progress {
            Progress::Unlisted => {
                *progress = Progress::Listing { rest: state.server.list(plural), revision: history.len() };
                WatchEvent::ListStarted
            }
            Progress::Listing { revision, .. } if self.random.bool() && history.len() > *revision => {
                let later = &history[self.random.usize(*revision..history.len())];
                if later.plural != *plural || later.is_deletion {
                    return;
                }
                WatchEvent::Foreseen(Arc::new(parse(&later.object)))
            }
            Progress::Listing { rest, revision } => {
                let page = rest.drain(..PAGE.min(rest.len())).map(|object| parse(&object)).collect();
                let event = WatchEvent::Listed(page, revision.to_string());
                if !rest.is_empty() {
                    event
                } else {
                    *progress = Progress::Streaming { position: *revision };
                    drop(state);
                    return [event, WatchEvent::ListFinished, WatchEvent::Watching]
                        .into_iter()
                        .for_each(|event| drop(self.engine.observe(id, event)));
                }
            }
            Progress::Streaming { position } => {
                let next = history[*position..].iter().position(|revision| revision.plural == *plural);
                *position = next.map_or(history.len(), |skipped| *position + skipped + 1);
                match next.map(|_| &history[*position - 1]) {
                    Some(revision) if revision.is_deletion => WatchEvent::Deleted(Arc::new(parse(&revision.object))),
                    Some(revision) => WatchEvent::Changed(parse(&revision.object)),
                    None => return,
                }
            }
        };
        drop(state);
        self.engine.observe(id, event);
    }
}
