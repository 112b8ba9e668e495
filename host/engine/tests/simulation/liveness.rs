//! Children, timers, daemons, events and indexes, through outages, restores, failovers and stalled
//! watches.
//!
//! Whenever nothing can happen, all that is due must be timed or blocked for a named reason.
//! `Replica::run_tasks` sees to it that passes make progress.

use crate::host::{Host, seeds};
use crate::keeper::{Keeper, TICK, declaration};
use crate::server::{NAMESPACE, is_terminating, name, uid};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const STEPS: usize = 500;
/// Longer than the longest backoff.
const REST: Duration = Duration::from_secs(400);
const NAMES: [&str; 3] = ["a", "b", "c"];

struct Run {
    seed: u64,
    host: Host,
    keeper: Keeper,
    versions: usize,
    trail: Vec<String>,
}

#[test]
fn whatever_is_due_is_queued_timed_or_blocked_and_is_done_in_the_end() {
    for seed in seeds(0..80) {
        let mut host = Host::new(seed);
        let keeper = Keeper::new(&host.io);
        host.fault_rate = host.random.choice([0, 5, 20]).unwrap();
        keeper.journal().failure_rate = host.random.choice([0, 10, 40]).unwrap();
        keeper.journal().random = host.random.fork();
        let mut run = Run {
            seed,
            host,
            keeper,
            versions: 0,
            trail: Vec::new(),
        };
        run.load();
        (0..STEPS).for_each(|_| run.disturb());
        run.calm_down();
        run.check_final_state();
    }
}

impl Run {
    fn note(&mut self, what: &str) {
        let state = self.host.io.state();
        self.trail.push(format!(
            "at {}, after version {}: {what}",
            state.now,
            state.server.version(state.server.history.len())
        ));
    }

    fn load(&mut self) {
        self.note("a load");
        self.versions += 1;
        self.host
            .load(&declaration(self.versions), Arc::new(self.keeper.clone()));
    }

    fn disturb(&mut self) {
        let (is_down, revisions) = {
            let state = self.host.io.state();
            (state.is_api_down, state.server.history.len())
        };
        match self.host.random.u16(..1000) {
            ..100 if !is_down => self.edit(),
            ..100 => {
                self.note("the outage ends");
                self.host.set_api_down(false);
            }
            100..140 => self.host.wait(Duration::from_secs(3)),
            140..170 => {
                self.host.run_for(Duration::ZERO);
                self.check_accounted_for();
            }
            170..178 => self.host.relist(),
            178..181 => self.host.stall(),
            181..186 => self.load(),
            186..194 => {
                self.note("the leader crashes");
                if self.host.random.bool() {
                    self.host.crash()
                } else {
                    self.host.fail_over()
                }
                self.keeper.journal().guarded.clear();
                // A status that lands after the next leader has looked would be someone else's,
                // which wakes nothing.
                self.host.finish_requests();
                self.load();
            }
            194..199 => {
                self.note("an outage");
                self.host.set_api_down(true);
                let length = Duration::from_secs(self.host.random.u64(..100));
                self.host.run_for(length);
            }
            199..203 => {
                let kept = self.host.random.usize(..=revisions);
                self.note(&format!("a restore to revision {kept}"));
                self.host.restore(kept);
                // What people had applied is applied again, before any watch is back.
                (0..self.host.random.u8(..6)).for_each(|_| self.edit());
            }
            203..210 => {
                self.note("the right to policies changes");
                let forbidden = &mut self.host.io.state().forbidden;
                *forbidden = forbidden.is_none().then_some("policies");
            }
            _ => _ = self.host.step(),
        }
    }

    fn edit(&mut self) {
        let random = &mut self.host.random;
        let server = &mut self.host.io.state().server;
        let name = random.choice(NAMES).unwrap();
        let number = random.u8(..3);
        let has_part = server.get("parts", name).is_some();
        match random.u8(..16) {
            0..5 => _ = server.put("things", name, &json!({"spec": {"size": number}})),
            5 => {
                (0..20).for_each(|n| _ = server.put("things", name, &json!({"spec": {"size": n}})))
            }
            6 => server.delete("things", name),
            7..11 if has_part => {
                _ = server.put("parts", name, &json!({"status": {"phase": number}}))
            }
            11 if has_part => _ = server.put("parts", name, &json!({"spec": {"size": "drifted"}})),
            12 => server.delete("parts", name),
            13 => server.delete("policies", name),
            _ => _ = server.put("policies", name, &json!({"spec": {"team": number}})),
        }
    }

    fn list(&self, plural: &str) -> Vec<Value> {
        self.host.io.state().server.list(plural)
    }

    /// The handlers that have something to do for a thing.
    fn due(&self, thing: &Value) -> Vec<&'static str> {
        let part = self
            .host
            .io
            .state()
            .server
            .get("parts", name(thing))
            .cloned()
            .unwrap_or_default();
        let size = &thing["spec"]["size"];
        let journal = self.keeper.journal();
        let is_kept = [&part["spec"]["size"], &thing["status"]["size"]] == [size; 2]
            && thing["status"]["phase"] == part["status"]["phase"];
        let lives = !is_terminating(thing);
        let due = [
            ("books", !lives),
            ("keep", lives && !is_kept),
            ("tick", lives),
            ("guard", lives && !journal.guarded.contains(uid(thing))),
        ];
        due.into_iter()
            .filter(|(_, is_due)| *is_due)
            .map(|(handler, _)| handler)
            .collect()
    }

    fn check_accounted_for(&self) {
        let (now, is_down, is_forbidden) = {
            let state = self.host.io.state();
            (state.now, state.is_api_down, state.forbidden.is_some())
        };
        // The engine cannot know what is due while its watches show nothing.
        if is_down || self.host.end_of_stall().is_some() {
            return;
        }
        for thing in self.list("things") {
            let explanation = self
                .host
                .engine()
                .explain("things", NAMESPACE, name(&thing), None)
                .unwrap();
            for handler in explanation
                .handlers
                .iter()
                .filter(|one| self.due(&thing).contains(&&*one.handler))
            {
                let is_timed =
                    |time| time > now && self.host.next_poll().is_some_and(|poll| poll <= time);
                let is_blocked = is_forbidden && handler.next.contains("waits for an index");
                assert!(
                    is_blocked || handler.next_at.is_some_and(is_timed),
                    "work at {now} is due and not accounted for: {handler:?} {thing}"
                );
            }
        }
    }

    fn calm_down(&mut self) {
        self.note("calm");
        (
            self.host.fault_rate,
            self.keeper.journal().failure_rate,
            self.host.io.state().forbidden,
        ) = (0, 0, None);
        self.host.set_api_down(false);
        self.host.run_for(REST);
        self.check_accounted_for();
    }

    fn check_final_state(&mut self) {
        let things = self.list("things");
        let now = self.host.io.state().now;
        for thing in &things {
            assert_eq!(self.due(thing), ["tick"], "{thing}");
            assert!(
                thing["status"]["tick"].as_i64() >= Some((now - TICK).as_second()),
                "the timer stopped: {thing}"
            );
            assert_eq!(
                thing["status"]["teams"],
                self.list("policies").len(),
                "{thing}"
            );
            let logged = self
                .keeper
                .journal()
                .logged
                .get(uid(thing))
                .map(|last| last["status"].clone());
            assert_eq!(
                logged.as_ref(),
                Some(&thing["status"]),
                "the last event was not delivered"
            );
        }
        assert_eq!(
            self.keeper.journal().guarded.len(),
            things.len(),
            "a daemon outlives its object"
        );

        NAMES
            .iter()
            .for_each(|name| self.host.io.state().server.delete("things", name));
        self.host.run_for(Duration::from_secs(1));
        assert_eq!(
            (self.list("things"), self.keeper.journal().guarded.len()),
            (Vec::new(), 0)
        );
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for revision in &self.host.io.state().server.history {
                let what = if revision.is_deletion {
                    "deleted"
                } else {
                    "stored"
                };
                eprintln!("{what} {} {}", revision.plural, revision.object);
            }
            self.trail.iter().for_each(|line| eprintln!("{line}"));
            eprintln!(
                "This is the history of KOPJE_SEEDS={}..{}",
                self.seed,
                self.seed + 1
            );
        }
    }
}
