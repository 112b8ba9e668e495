//! Random edits, failures, relists, stalls, swaps, crashes and failovers, and what must hold after
//! all of them.
//!
//! `KOPJE_SEEDS=100..5000` tries other seeds. A failure names its seed, and prints the history.

use crate::host::{Host, seeds};
use crate::plugin::{Build, Done, Plugin, RECORD};
use crate::server::{Revision, is_terminating, uid};
use kopje_engine::Version;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const USUAL_SEEDS: std::ops::Range<u64> = 0..150;
const STEPS: usize = 600;
/// Longer than the longest backoff.
const REST: Duration = Duration::from_secs(900);
const THINGS: [&str; 3] = ["a", "b", "c"];
const POLICIES: [&str; 2] = ["declared", "explicit"];
const TEAMS: [Option<&str>; 3] = [Some("red"), Some("blue"), None];

struct Run {
    seed: u64,
    host: Host,
    plugin: Plugin,
    versions: usize,
    build: Build,
    canary: Option<Version>,
    /// What the host went through, with the newest revision at the time.
    trail: Vec<(usize, String)>,
}

#[test]
fn every_change_is_handled_whatever_goes_wrong() {
    check_seeds(|_| {});
}

#[test]
fn so_it_is_while_objects_move_between_two_versions() {
    check_seeds(Run::roll_out);
}

/// `also` comes before each step.
fn check_seeds(also: fn(&mut Run)) {
    let seeds = seeds(USUAL_SEEDS);
    let mut causes = BTreeSet::new();
    for seed in seeds.clone() {
        let mut run = Run::new(seed);
        (0..STEPS).for_each(|_| {
            also(&mut run);
            run.disturb();
        });
        run.calm_down();
        run.check_final_state();
        run.check_rest();
        run.delete_everything();
        run.check_cleanups();
        run.check_repeats();
        causes.extend(run.done().iter().map(|done| done.cause));
    }
    // One seed need not come to every cause, but the usual range must.
    assert!(
        seeds != USUAL_SEEDS
            || Vec::from_iter(&causes) == [&"create", &"delete", &"leave", &"reconcile", &"update"],
        "{causes:?}"
    );
}

fn record(object: &Value) -> Value {
    object["metadata"]["annotations"][RECORD]
        .as_str()
        .map(|text| serde_json::from_str(text).unwrap())
        .unwrap_or_default()
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut host = Host::new(seed);
        let plugin = Plugin::new(&host.io, host.random.fork());
        host.fault_rate = host.random.choice([0, 5, 20]).unwrap();
        plugin.journal(|journal| journal.failure_rate = host.random.choice([0, 10, 40]).unwrap());
        let mut run = Self {
            seed,
            host,
            plugin,
            versions: 0,
            build: Build::Whole,
            canary: None,
            trail: Vec::new(),
        };
        run.load(Build::Whole);
        run
    }

    fn note(&mut self, what: String) {
        self.trail
            .push((self.host.io.state().server.history.len(), what));
    }

    fn load(&mut self, build: Build) {
        self.note(format!("loads {build:?}"));
        self.versions += 1;
        (self.build, self.canary) = (build, None);
        self.host.load(
            &build.declaration(self.versions),
            Arc::new(self.plugin.clone()),
        );
    }

    /// The engine also moves objects by itself, as it compares the versions on their failures.
    fn roll_out(&mut self) {
        let percent = self.host.random.choice([30, 60, 100]).unwrap();
        match (self.host.random.u16(..1000), &self.canary) {
            (..30, None) | (..3, _) => {
                self.note(format!("starts a canary on {percent}%"));
                self.versions += 1;
                let version = Host::version(
                    &self.build.declaration(self.versions),
                    Arc::new(self.plugin.clone()),
                );
                self.host.roll_out(Some(&version), percent);
                self.canary = Some(version);
            }
            (3..10, _) => self.host.roll_out(None, percent),
            (10..15, Some(canary)) => {
                self.host.activate(canary);
                self.canary = None;
                self.note("promotes the canary".into());
            }
            (15..20, _) => {
                self.canary = None;
                self.note("aborts the canary".into());
                self.host.engine().end_canary("model");
                self.host.wait(Duration::ZERO);
            }
            _ => {}
        }
    }

    fn disturb(&mut self) {
        let random = &mut self.host.random;
        let build = random
            .choice([Build::Whole, Build::Whole, Build::Renamed, Build::Lacking])
            .unwrap();
        match random.u16(..1000) {
            ..80 => self.edit(),
            80..160 => self.host.wait(Duration::from_millis(400)),
            160..170 => {
                self.note("relists".into());
                self.host.relist();
            }
            170..177 => self.load(build),
            184..187 => {
                self.note("has a watch stall".into());
                self.host.stall();
            }
            177..184 => {
                self.crash();
                (0..self.host.random.u8(..4)).for_each(|_| self.edit());
                self.load(build);
            }
            _ => _ = self.host.step(),
        }
    }

    /// The values are few, so that edits often undo each other.
    fn edit(&mut self) {
        let random = &mut self.host.random;
        let server = &mut self.host.io.state().server;
        let thing = random.choice(THINGS).unwrap();
        let policy = random.choice(POLICIES).unwrap();
        let team = random.choice(TEAMS).unwrap();
        let number = random.u8(..3);
        match random.u8(..16) {
            0..4 => _ = server.put("things", thing, &json!({"spec": {"size": number}})),
            4..6 => _ = server.put("things", thing, &json!({"spec": {"colour": number}})),
            6..10 => {
                _ = server.put(
                    "things",
                    thing,
                    &json!({"metadata": {"labels": {"team": team}}}),
                )
            }
            10..12 => server.delete("things", thing),
            12..15 => {
                server.put(
                    "policies",
                    policy,
                    &json!({"metadata": {"labels": {"style": policy}}, "spec": {"team": team}}),
                );
            }
            _ => server.delete("policies", policy),
        }
    }

    fn crash(&mut self) {
        if self.host.random.bool() {
            self.note("crashes".into());
            self.host.crash();
        } else {
            self.note("fails over".into());
            self.host.fail_over();
        }
        let history = &self.host.io.state().server.history;
        self.plugin.journal(|journal| {
            journal.running.clear();
            for done in &mut journal.done {
                let own = history
                    .iter()
                    .enumerate()
                    .filter(|(_, revision)| uid(&revision.object) == done.uid);
                let own: Vec<(usize, &Revision)> = own.collect();
                let text = |revision: &Revision| {
                    revision.object["metadata"]["annotations"][RECORD].clone()
                };
                let is_recorded = own.array_windows().any(|[(_, before), (position, after)]| {
                    *position >= done.revision && !after.is_late && text(before) != text(after)
                });
                done.is_cut_off |= !is_recorded;
            }
        });
    }

    fn calm_down(&mut self) {
        self.host.fault_rate = 0;
        self.plugin.journal(|journal| journal.failure_rate = 0);
        self.load(Build::Whole);
        self.host.run_for(REST);
    }

    fn list(&self, plural: &str) -> Vec<Value> {
        self.host.io.state().server.list(plural)
    }

    fn done(&self) -> Vec<Done> {
        self.plugin.journal(|journal| journal.done.clone())
    }

    /// What a handler last finished, as far as its record can know: a call that a crash cut off may
    /// or may not count, and an edit may since have undone what it saw.
    fn last_finished(&self, by: &str, object: &Value) -> Vec<Option<Done>> {
        let mut candidates = vec![None];
        for done in self
            .done()
            .into_iter()
            .filter(|done| done.by == by && done.uid == uid(object))
        {
            if !done.is_cut_off {
                candidates.clear();
            }
            candidates.push(Some(done));
        }
        candidates
    }

    fn check_final_state(&self) {
        let policies = self.list("policies");
        assert!(
            !policies.iter().any(is_terminating),
            "a policy does not finish deleting"
        );
        for thing in self.list("things") {
            let spec = &thing["spec"];
            let team = &thing["metadata"]["labels"]["team"];
            assert!(
                !is_terminating(&thing),
                "it does not finish deleting: {thing}"
            );
            assert_eq!(thing["status"]["size"], spec["size"], "{thing}");
            let has_finished = |by: &str, is_wanted: &dyn Fn(&Done) -> bool| {
                assert!(
                    self.last_finished(by, &thing)
                        .iter()
                        .flatten()
                        .any(is_wanted),
                    "{by} is behind on {thing}"
                );
            };
            has_finished("audit", &|done| done.spec == *spec);
            has_finished("size", &|done| done.spec["size"] == spec["size"]);
            let is_created =
                |done: &Option<Done>| done.as_ref().is_some_and(|done| done.cause == "create");
            let red = self.last_finished("red", &thing);
            assert!(
                red.iter().any(|done| is_created(done) == (team == "red")),
                "red is behind on {thing}"
            );

            let selecting = policies
                .iter()
                .filter(|policy| team.is_string() && policy["spec"]["team"] == *team);
            let selecting: BTreeSet<&str> = selecting.map(uid).collect();
            let annotations = thing["metadata"]["annotations"].as_object().unwrap().keys();
            let members: BTreeSet<&str> = annotations
                .map(String::as_str)
                .filter(|key| *key != RECORD)
                .collect();
            assert_eq!(members, selecting, "{thing}");
            let entries = record(&thing)["entries"].as_object().unwrap().len();
            assert_eq!(
                entries,
                2 + usize::from(team == "red") + selecting.len(),
                "{thing}"
            );
        }
    }

    /// Neither a swap nor a restart repeats durable work or writes anything.
    fn check_rest(&mut self) {
        let activity = |run: &Self| {
            let calls = run
                .done()
                .iter()
                .filter(|done| done.cause != "reconcile")
                .count();
            (calls, run.host.io.state().server.history.len())
        };
        let before = activity(self);
        self.calm_down();
        self.host.crash();
        self.calm_down();
        assert_eq!(activity(self), before);
    }

    fn delete_everything(&mut self) {
        POLICIES
            .iter()
            .for_each(|name| self.host.io.state().server.delete("policies", name));
        THINGS
            .iter()
            .for_each(|name| self.host.io.state().server.delete("things", name));
        self.host.run_for(REST);
        assert_eq!(
            [self.list("things"), self.list("policies")].concat(),
            [Value::Null; 0]
        );
        let overview = self.host.engine().overview(false);
        assert_eq!(
            (overview.watches.len(), overview.plugins[0].objects),
            (2, 0)
        );
    }

    /// Before an object went, each entry that held its finalizer, and each `create`, had its
    /// cleanup.
    fn check_cleanups(&self) {
        let all = self.done();
        let state = self.host.io.state();
        let deletions = state
            .server
            .history
            .iter()
            .enumerate()
            .filter(|(_, revision)| revision.is_deletion);
        for (position, Revision { object, .. }) in deletions {
            let record = record(object);
            let holding = record["entries"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, e)| e["finalizer"] == true);
            let mut owed: BTreeSet<String> = holding
                .map(|(id, _)| id.replace("books", "audit"))
                .collect();
            for done in all
                .iter()
                .filter(|done| done.uid == uid(object) && done.revision <= position)
            {
                match (done.cause, &*done.by) {
                    ("delete" | "leave", by) => _ = owed.remove(by),
                    (_, "size" | "mirror" | "declared" | "explicit") => {}
                    (_, by) => owed.extend((!done.is_cut_off).then(|| by.into())),
                }
            }
            assert!(
                owed.is_empty(),
                "{owed:?} had no cleanup before revision {} removed {object}",
                position + 1
            );
        }
    }

    /// A change is finished again only if a crash came between the call and its record.
    fn check_repeats(&self) {
        let mut finished = BTreeMap::new();
        for done in self
            .done()
            .into_iter()
            .filter(|done| done.cause != "reconcile")
        {
            let earlier = finished.insert(done.key.clone(), done.clone());
            assert!(
                earlier.as_ref().is_none_or(|earlier| earlier.is_cut_off),
                "{done:?} repeats {earlier:?}"
            );
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let all = self.done();
            let state = self.host.io.state();
            for (
                position,
                Revision {
                    object,
                    is_deletion,
                    ..
                },
            ) in state.server.history.iter().enumerate()
            {
                eprintln!(
                    "{} {} {object}",
                    position + 1,
                    if *is_deletion { "deleted" } else { "stored" }
                );
                all.iter()
                    .filter(|done| done.revision == position + 1)
                    .for_each(|done| eprintln!("    {done:?}"));
                let trail = self
                    .trail
                    .iter()
                    .filter(|(revision, _)| *revision == position + 1);
                trail.for_each(|(_, what)| eprintln!("    the host {what}"));
            }
            eprintln!(
                "This is the history of KOPJE_SEEDS={}..{}",
                self.seed,
                self.seed + 1
            );
        }
    }
}
