//! One engine, with its tasks and how far each of its watches has come.

use crate::io::SimulatedIo;
use crate::server::catalog;
use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use jiff::Timestamp;
use kopje_engine::{
    ApiError, Effect, Engine, Lease, Object, Role, RolloutOrder, Settings, Share, Version,
    WatchEvent, WatchId, WatchKey,
};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

const PAGE: usize = 2;
/// With no answer, call or event in between, so that more of them cannot be making progress.
const MOST_PASSES_IN_A_ROW: usize = 50;

pub(crate) struct Replica {
    io: SimulatedIo,
    pub(crate) engine: Engine,
    role: Role,
    tasks: Vec<BoxFuture<'static, ()>>,
    pub(crate) watches: BTreeMap<WatchId, Watch>,
    pub(crate) next_poll: Option<Timestamp>,
}

pub(crate) struct Watch {
    key: WatchKey,
    progress: Progress,
    /// Until then it shows nothing, and does not fail either.
    pub(crate) stalled_until: Timestamp,
    /// The code of the failure that the engine was last told of.
    failure: Option<u16>,
}

enum Progress {
    Unlisted,
    Listing { rest: Vec<Value>, revision: usize },
    Streaming { position: usize },
}

/// A leader ends by crashing, so its Lease is never lost.
struct Held;

impl Lease for Held {
    fn is_held(&self) -> bool {
        true
    }

    fn lost(&self) -> BoxFuture<'static, ()> {
        pending().boxed()
    }
}

impl Watch {
    pub(crate) fn start_over(&mut self) {
        self.progress = Progress::Unlisted;
    }
}

impl Replica {
    pub(crate) fn new(io: &SimulatedIo, role: Role) -> Self {
        let engine = Engine::new(
            Settings {
                workers: 3,
                objects_per_poll: 3,
                ..Settings::default()
            },
            Arc::new(io.clone()),
        );
        engine.set_catalog(catalog());
        Self {
            io: io.clone(),
            engine,
            role,
            tasks: Vec::new(),
            watches: BTreeMap::new(),
            next_poll: None,
        }
    }

    /// From the next load on.
    pub(crate) fn lead(&mut self) {
        self.role = Role::Leader(Arc::new(Held));
    }

    pub(crate) fn load(&mut self, version: &Version) {
        let started = self
            .engine
            .start(version, self.role.clone())
            .now_or_never()
            .unwrap()
            .unwrap();
        self.engine.activate(started);
    }

    pub(crate) fn roll_out(&mut self, canary: Option<&Version>, percent: u8) {
        if let Some(version) = canary {
            let started = self.engine.start(version, self.role.clone()).now_or_never();
            self.engine.begin_canary(started.unwrap().unwrap());
        }
        let order = RolloutOrder {
            role: self.role.clone(),
            shares: vec![Share::percent(percent)],
        };
        self.engine.order_rollout("model", Some(order));
    }

    pub(crate) fn run_tasks(&mut self) {
        let mut started = 0;
        loop {
            self.io.state().is_notified = false;
            let effects;
            (effects, self.next_poll) = self.engine.poll();
            for effect in effects {
                match effect {
                    Effect::Run(task) => (started, ()) = (started + 1, self.tasks.push(task)),
                    Effect::OpenWatch(id, key) => {
                        let progress = Progress::Unlisted;
                        let stalled_until = Timestamp::MIN;
                        self.watches.insert(
                            id,
                            Watch {
                                key,
                                progress,
                                stalled_until,
                                failure: None,
                            },
                        );
                    }
                    Effect::CloseWatch(id) => drop(self.watches.remove(&id)),
                }
            }
            self.tasks.retain_mut(|task| task.now_or_never().is_none());
            if !self.io.state().is_notified {
                return;
            }
            let objects = || -> usize {
                let plugins = self.engine.overview(false).plugins;
                plugins.iter().map(|plugin| plugin.objects).sum()
            };
            assert!(
                started < MOST_PASSES_IN_A_ROW || started < MOST_PASSES_IN_A_ROW + 2 * objects(),
                "passes follow each other and make no progress"
            );
        }
    }

    /// The watches that have something to show.
    pub(crate) fn watches_behind(&self) -> Vec<WatchId> {
        let state = self.io.state();
        let is_behind = |watch: &Watch| {
            let failure = state
                .refusal(&watch.key.view.resource.plural)
                .map(|error| error.code);
            let is_current = matches!(watch.progress, Progress::Streaming { position } if position == state.server.history.len());
            watch.stalled_until <= state.now
                && (failure != watch.failure || (failure.is_none() && !is_current))
        };
        self.watches
            .iter()
            .filter(|(_, watch)| is_behind(watch))
            .map(|(id, _)| *id)
            .collect()
    }

    pub(crate) fn advance_watch(&mut self, id: WatchId, random: &mut fastrand::Rng) {
        let watch = self.watches.get_mut(&id).unwrap();
        let refusal = self.io.state().refusal(&watch.key.view.resource.plural);
        for event in watch.next_events(&self.io, refusal, random) {
            self.engine.observe(id, event);
        }
    }
}

impl Watch {
    fn next_events(
        &mut self,
        io: &SimulatedIo,
        refusal: Option<ApiError>,
        random: &mut fastrand::Rng,
    ) -> Vec<WatchEvent> {
        let had_failed =
            std::mem::replace(&mut self.failure, refusal.as_ref().map(|error| error.code))
                .is_some();
        if let Some(error) = refusal {
            if matches!(self.progress, Progress::Listing { .. }) {
                self.start_over();
            }
            return vec![WatchEvent::Failed(error)];
        }
        let parse = |object: &Value| Object::parse(&object.to_string(), &self.key.view).unwrap();
        let server = &io.state().server;
        let plural = &self.key.view.resource.plural;
        let history = &server.history;
        match &mut self.progress {
            Progress::Unlisted => {
                self.progress = Progress::Listing {
                    rest: server.list(plural),
                    revision: history.len(),
                };
                vec![WatchEvent::ListStarted]
            }
            Progress::Listing { revision, .. } if random.bool() && history.len() > *revision => {
                let later = &history[random.usize(*revision..history.len())];
                let is_shown = later.plural == *plural && !later.is_deletion;
                Vec::from_iter(
                    is_shown.then(|| WatchEvent::ChangedDuringList(Arc::new(parse(&later.object)))),
                )
            }
            Progress::Listing { rest, revision } => {
                let page = rest
                    .drain(..PAGE.min(rest.len()))
                    .map(|object| parse(&object))
                    .collect();
                let listed = WatchEvent::Listed(page, server.version(*revision));
                if !rest.is_empty() {
                    return vec![listed];
                }
                self.progress = Progress::Streaming {
                    position: *revision,
                };
                vec![listed, WatchEvent::ListFinished, WatchEvent::Watching]
            }
            Progress::Streaming { .. } if had_failed => vec![WatchEvent::Watching],
            Progress::Streaming { position } => {
                let next = history[*position..]
                    .iter()
                    .position(|revision| revision.plural == *plural);
                *position = next.map_or(history.len(), |skipped| *position + skipped + 1);
                match next.map(|_| &history[*position - 1]) {
                    Some(revision) if revision.is_deletion => {
                        vec![WatchEvent::Deleted(Arc::new(parse(&revision.object)))]
                    }
                    Some(revision) => vec![WatchEvent::Changed(parse(&revision.object))],
                    None => Vec::new(),
                }
            }
        }
    }
}
