//! The soak: two replicas run the examples under random edits, faults and swaps, and a checker that
//! trusts neither their logs nor their code says whether every promise held.
//!
//! `cargo xtask soak` sets its size and seed through `KOPJE_SOAK`. The seed fixes the edits and the
//! faults, and not how they meet in time.

mod checker;
mod faults;
mod workload;

use crate::support::*;
use faults::Faults;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};
use workload::Workload;

const PLUGINS: [&str; 7] = [
    "echo",
    "ledger",
    "pod-policy",
    "batch",
    "two-way",
    "kind-tracker",
    "sensors",
];
/// Each of their new builds goes through a rollout, which the next may cut short.
const ROLLED_OUT: [&str; 3] = ["echo", "ledger", "pod-policy"];
const ROLLOUT: &str = "rollout: {steps: [{percent: 50, for: 1s}, {percent: 80, for: 1s}]}\n";
const EDIT_INTERVAL: Duration = Duration::from_millis(30);
/// Fewer edits are over before the host has warmed up.
const LONG_RUN: usize = 5000;
const SAMPLES: usize = 100;

/// The first replica is never killed, so that what it holds can be followed.
type Replicas = [Test; 2];

struct Size {
    edits: usize,
    faults: usize,
    swaps: usize,
    seed: u64,
}

impl Size {
    fn asked_for() -> Self {
        let text = std::env::var("KOPJE_SOAK").unwrap_or_else(|_| "660,11,7,1".into());
        let numbers: Vec<usize> = text
            .split(',')
            .map(|number| number.parse().unwrap())
            .collect();
        Self {
            edits: numbers[0],
            faults: numbers[1],
            swaps: numbers[2],
            seed: numbers[3] as u64,
        }
    }

    /// How many of `count` things, spread evenly from the start, are due with this edit.
    fn due(&self, count: usize, edit: usize) -> usize {
        ((edit + 1) * count).div_ceil(self.edits) - (edit * count).div_ceil(self.edits)
    }
}

/// Gives both replicas new builds, each only once the first replica has loaded the one before.
struct Swapper {
    log: BufReader<File>,
    line: String,
    begun: usize,
    loaded: usize,
}

impl Swapper {
    fn await_loads(&mut self) {
        let mut read_on = || {
            while self.log.read_line(&mut self.line).unwrap() > 0 && self.line.ends_with('\n') {
                let line = std::mem::take(&mut self.line);
                let is_rolled_out = ROLLED_OUT
                    .iter()
                    .any(|name| line.contains(&format!(r#""plugin":"{name}""#)));
                self.loaded += usize::from(line.contains("\"swapped from") && !is_rolled_out);
            }
            self.loaded
        };
        until_eq(&mut read_on, self.begun);
    }

    fn swap(&mut self, replicas: &Replicas) {
        self.await_loads();
        let swapped: Vec<_> = PLUGINS
            .iter()
            .filter(|name| !ROLLED_OUT.contains(name))
            .collect();
        for name in [
            swapped[self.begun % swapped.len()],
            &ROLLED_OUT[self.begun % ROLLED_OUT.len()],
        ] {
            let is_broken = *name == "echo" && self.begun % 2 == 1;
            let build = distinct(
                &example(if is_broken { "echo-broken" } else { name }),
                &format!("build-{}", self.begun),
            );
            replicas
                .iter()
                .for_each(|replica| replica.put(&format!("{name}.wasm"), &build));
        }
        self.begun += 1;
    }
}

#[test]
fn two_replicas_keep_every_promise_under_random_edits_faults_and_swaps() {
    let size = Size::asked_for();
    let mut plane = own_plane();
    let mut first = Test::on(&plane);
    first.flags = ["--leader-elect", "--lease-duration=8s", "--log-format=json"]
        .map(Into::into)
        .into();
    let second = first.replica(&plane);
    let mut replicas = [first, second];
    let mut workload = Workload::new(&replicas[0], size.seed);
    let mut faults = Faults::new(&replicas, size.seed);
    for replica in &mut replicas {
        // Its own cache, since the run damages it.
        std::fs::remove_file(replica.dir.join("state/compiled")).unwrap();
        PLUGINS
            .iter()
            .for_each(|name| replica.load_example(name, name));
        for name in ROLLED_OUT {
            let file = format!("{name}.yaml");
            replica.put(
                &file,
                std::fs::read_to_string(replica.file(&file)).unwrap_or_default() + ROLLOUT,
            );
        }
        replica.spawn();
    }
    replicas
        .iter()
        .for_each(|replica| _ = until(|| replica.switches(), |loaded| *loaded == PLUGINS.len()));

    let log = BufReader::new(File::open(replicas[0].dir.join("log")).unwrap());
    let mut swapper = Swapper {
        log,
        line: String::new(),
        begun: 0,
        loaded: 0,
    };
    let mut usages = Vec::new();
    let began = Instant::now();
    for edit in 0..size.edits {
        let next = Instant::now() + EDIT_INTERVAL;
        (0..size.due(size.swaps, edit)).for_each(|_| swapper.swap(&replicas));
        (0..size.due(size.faults, edit)).for_each(|_| faults.inject(&mut plane, &mut replicas));
        faults.revive(&mut replicas, false);
        workload.edit();
        if size.due(SAMPLES, edit) > 0 {
            usages.push(replicas[0].usage());
            if size.edits >= LONG_RUN && usages.len() % 5 == 0 {
                println!(
                    "{edit:>6} edits, {:>4.0} s: {:?}",
                    began.elapsed().as_secs_f64(),
                    usages[usages.len() - 1]
                );
            }
        }
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
    }
    swapper.await_loads();
    faults.revive(&mut replicas, true);

    checker::check_converged(&replicas[0]);
    let [steps, completed, rolled_back] =
        ["begins step", "has replaced", "is rolled back"].map(|text| {
            replicas
                .iter()
                .map(|replica| replica.log_text().matches(text).count())
                .sum::<usize>()
        });
    println!("rollouts: {steps} steps, {completed} complete, {rolled_back} rolled back");
    assert!(steps > 0);
    checker::check_emptied(&replicas, &workload.deleted_accounts);
    println!(
        "seed {}: {} edits and {} swaps in {:.0} s",
        size.seed,
        size.edits,
        size.swaps,
        began.elapsed().as_secs_f64()
    );
    println!("faults: {:?}", faults.counts);
    let traffic = checker::Traffic::of(&replicas);
    traffic.check_leaders();
    traffic.check_repeats(&faults.spans);
    if size.edits >= LONG_RUN {
        checker::check_levelled_off(&usages);
    }
    replicas.iter_mut().for_each(Test::stop);
}
