//! Drives the replicas, one effect at a time, in an order that a seed chooses.

use crate::io::{SimulatedIo, Waiting};
use crate::replica::{Replica, Watch};
use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kopje_engine::{
    ApiError, Call, Declaration, Engine, Guest, PluginSettings, Quotas, Role, Version, WatchId,
};
use std::sync::Arc;
use std::time::Duration;

/// Far more than any test needs, so running out of them means a loop.
const MOST_STEPS: usize = 50_000;
/// After this much silence a real watch is replaced.
const LONGEST_STALL: Duration = Duration::from_secs(68);

pub(crate) struct Host {
    pub(crate) io: SimulatedIo,
    pub(crate) random: fastrand::Rng,
    /// Out of 100, how many requests fail before or after they are carried out.
    pub(crate) fault_rate: u8,
    /// The first acts, and another stands by.
    replicas: Vec<Replica>,
}

/// A guest that runs a function, with a pause before it.
pub(crate) struct Script<F>(pub(crate) SimulatedIo, pub(crate) Arc<F>);

impl<F: Fn(&Call) + Send + Sync + 'static> Guest for Script<F> {
    fn handle(&self, call: Arc<Call>) -> BoxFuture<'static, Result<(), String>> {
        let function = self.1.clone();
        self.0
            .pause()
            .map(move |()| function(&call))
            .map(Ok)
            .boxed()
    }
}

/// The seeds of a property test: these, unless `KOPJE_SEEDS` gives a range such as `100..5000`.
pub(crate) fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("KOPJE_SEEDS") else {
        return usual;
    };
    let (first, end) = seeds
        .split_once("..")
        .expect("KOPJE_SEEDS is a range such as 0..150");
    first.parse().unwrap()..end.parse().unwrap()
}

impl Host {
    pub(crate) fn new(seed: u64) -> Self {
        let io = SimulatedIo::default();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            replicas: vec![Replica::new(&io, Role::Sole)],
            io,
            random,
            fault_rate: 0,
        }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.replicas[0].engine
    }

    /// When the acting replica looks again if nothing happens.
    pub(crate) fn next_poll(&self) -> Option<Timestamp> {
        self.replicas[0].next_poll
    }

    /// Loads or swaps, in each replica.
    pub(crate) fn load(&mut self, declaration: &Declaration, guest: Arc<dyn Guest>) {
        self.activate(&Self::version(declaration, guest));
    }

    pub(crate) fn version(declaration: &Declaration, guest: Arc<dyn Guest>) -> Version {
        // The simulated clock stands still while work is done, so any rate would be exceeded.
        let quotas = Quotas {
            requests_per_second: usize::MAX,
            log_per_second: usize::MAX,
            ..Quotas::default()
        };
        let settings = PluginSettings {
            quotas,
            ..PluginSettings::default()
        };
        Version::check(declaration, settings, "build", guest).unwrap()
    }

    /// Gives a share of the objects to a canary, which is started first if it is given.
    pub(crate) fn roll_out(&mut self, canary: Option<&Version>, percent: u8) {
        self.replicas[0].roll_out(canary, percent);
        self.run_tasks();
    }

    /// This promotes it, if it is the canary.
    pub(crate) fn activate(&mut self, version: &Version) {
        self.replicas
            .iter_mut()
            .for_each(|replica| replica.load(version));
        self.run_tasks();
    }

    /// Loses all memory. A request that is on its way may still be carried out.
    pub(crate) fn crash(&mut self) {
        self.replicas = vec![Replica::new(&self.io, Role::Sole)];
    }

    /// The acting replica crashes. At the next load the standby takes over with the cache that it
    /// has, and another starts.
    pub(crate) fn fail_over(&mut self) {
        self.replicas.remove(0);
        self.replicas
            .resize_with(2, || Replica::new(&self.io, Role::Standby));
        self.replicas[0].lead();
    }

    /// As the margin of a Lease does, lets the requests that are on their way arrive.
    pub(crate) fn finish_requests(&mut self) {
        let next = |host: &Self| {
            host.io
                .state()
                .waiting
                .iter()
                .position(|one| matches!(one, Waiting::Request(..)))
        };
        while let Some(position) = next(self) {
            self.release(position);
        }
    }

    fn some_watch(&mut self) -> Option<&mut Watch> {
        let watches: Vec<_> = self
            .replicas
            .iter_mut()
            .flat_map(|replica| replica.watches.values_mut())
            .collect();
        self.random.choice(watches)
    }

    /// Has one watch start over, even in the middle of a list.
    pub(crate) fn relist(&mut self) {
        self.some_watch().into_iter().for_each(Watch::start_over);
    }

    /// Has one watch go silent.
    pub(crate) fn stall(&mut self) {
        let until = self.io.state().now + LONGEST_STALL;
        self.some_watch()
            .into_iter()
            .for_each(|watch| watch.stalled_until = until);
    }

    /// When the first of the stalled watches goes on.
    pub(crate) fn end_of_stall(&self) -> Option<Timestamp> {
        let now = self.io.state().now;
        let watches = self.replicas.iter().flat_map(|all| all.watches.values());
        watches
            .map(|watch| watch.stalled_until)
            .filter(|until| *until > now)
            .min()
    }

    pub(crate) fn set_api_down(&mut self, is_down: bool) {
        if std::mem::replace(&mut self.io.state().is_api_down, is_down) && !is_down {
            self.replicas
                .iter()
                .for_each(|replica| replica.engine.end_outage());
        }
        self.run_tasks();
    }

    /// Restores etcd from a snapshot of this many revisions, in an outage that goes on until the
    /// test ends it.
    pub(crate) fn restore(&mut self, revisions: usize) {
        self.set_api_down(true);
        while self.step() {}
        self.io
            .state()
            .server
            .restore(revisions, self.random.bool());
        self.replicas
            .iter_mut()
            .flat_map(|replica| replica.watches.values_mut())
            .for_each(Watch::start_over);
    }

    pub(crate) fn wait(&mut self, length: Duration) {
        self.io.state().now += length;
        self.run_tasks();
    }

    /// Lets one thing happen, if anything can.
    pub(crate) fn step(&mut self) -> bool {
        let behind = self.watches_behind();
        let choices = behind.len() + self.io.state().waiting.len();
        if choices == 0 {
            return false;
        }
        let choice = self.random.usize(..choices);
        match behind.get(choice) {
            Some((replica, id)) => self.replicas[*replica].advance_watch(*id, &mut self.random),
            None => self.release(choice - behind.len()),
        }
        self.run_tasks();
        true
    }

    /// Lets the watches catch up while every call and request stands still.
    pub(crate) fn run_watches(&mut self) {
        while let Some((replica, id)) = self.watches_behind().pop() {
            self.replicas[replica].advance_watch(id, &mut self.random);
            self.run_tasks();
        }
    }

    /// Lets everything happen that is due within this time.
    pub(crate) fn run_for(&mut self, length: Duration) {
        let end = self.io.state().now + length;
        for _ in 0..MOST_STEPS {
            if !self.step() {
                let polls = self.replicas.iter().filter_map(|replica| replica.next_poll);
                let next = polls
                    .chain(self.end_of_stall())
                    .min()
                    .filter(|next| *next <= end);
                self.io.state().now = next.unwrap_or(end);
                self.run_tasks();
                if next.is_none() {
                    return;
                }
            }
        }
        panic!("the engine never comes to rest");
    }

    fn watches_behind(&self) -> Vec<(usize, WatchId)> {
        let replicas = self.replicas.iter().enumerate();
        replicas
            .flat_map(|(n, replica)| replica.watches_behind().into_iter().map(move |id| (n, id)))
            .collect()
    }

    fn run_tasks(&mut self) {
        self.replicas.iter_mut().for_each(Replica::run_tasks);
    }

    fn release(&mut self, position: usize) {
        let mut state = self.io.state();
        let is_spoiled = self.random.u8(..100) < self.fault_rate;
        match state.waiting.remove(position) {
            Waiting::Request(request, sender)
                if let Some(error) = state.refusal(&request.view.resource.plural) =>
            {
                _ = sender.send(Err(error))
            }
            Waiting::Request(_, sender) if is_spoiled => {
                _ = sender.send(Err(ApiError::new(503, "Unavailable", "busy")))
            }
            Waiting::Request(request, sender) => {
                let before = state.server.history.len();
                let answer = state.server.answer(&request);
                state.server.history[before..]
                    .iter_mut()
                    .for_each(|revision| revision.is_late = sender.is_canceled());
                state.waiting.push(Waiting::Answer(answer, sender));
            }
            Waiting::Answer(_, sender) if is_spoiled => {
                _ = sender.send(Err(ApiError::unreachable("the answer is lost")))
            }
            Waiting::Answer(answer, sender) => _ = sender.send(answer),
            Waiting::Pause(sender) => _ = sender.send(()),
        }
    }
}
