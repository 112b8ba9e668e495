//! How often the comparison of two versions is wrong, over many seeds.

use crate::host::{Host, Script, seeds};
use crate::plugin::{declare, handler, object_of};
use futures::FutureExt;
use kopje_engine::{Call, Declaration, RolloutReport, Version};
use serde_json::json;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// It writes its number, and fails where `fails` says so, given the time in seconds.
fn version(
    host: &mut Host,
    number: u8,
    fails: fn(&str, i64, &mut fastrand::Rng) -> bool,
) -> Version {
    let (io, random) = (host.io.clone(), Mutex::new(host.random.fork()));
    let script = move |call: &Call| {
        call.patch(&json!({"status": {"version": number}}).to_string());
        let name = object_of(call)["metadata"]["name"].take();
        if fails(
            name.as_str().unwrap(),
            io.state().now.as_second(),
            &mut random.lock().unwrap(),
        ) {
            call.fail(None, "it failed".into());
        }
    };
    let declaration = Declaration {
        version: number.to_string(),
        ..declare(vec![handler("main", &["reconcile"], "things")])
    };
    Host::version(
        &declaration,
        Arc::new(Script(host.io.clone(), Arc::new(script))),
    )
}

/// The canary gets all 20 objects at second 100. Returns its report, and how many it has in the end.
fn compare(
    seed: u64,
    [old, new]: [fn(&str, i64, &mut fastrand::Rng) -> bool; 2],
) -> (RolloutReport, usize) {
    let mut host = Host::new(seed);
    (0..20).for_each(|n| {
        _ = host
            .io
            .state()
            .server
            .put("things", &format!("t{n}"), &json!({}))
    });
    let (old, new) = (version(&mut host, 1, old), version(&mut host, 2, new));
    host.activate(&old);
    host.run_for(Duration::from_secs(100));
    host.roll_out(Some(&new), 100);
    host.run_for(Duration::from_secs(600));
    let things = host.io.state().server.list("things");
    let on_new = things
        .iter()
        .filter(|thing| thing["status"]["version"] == 2)
        .count();
    (report(&mut host).0, on_new)
}

/// With how often the engine let go of its lock to wait meanwhile.
fn report(host: &mut Host) -> (RolloutReport, usize) {
    let engine = host.engine().clone();
    let mut report = pin!(engine.rollout_report("model"));
    let mut waits = 0;
    loop {
        if let Some(report) = report.as_mut().now_or_never() {
            return (report.unwrap(), waits);
        }
        waits += 1;
        host.run_for(Duration::ZERO);
    }
}

#[test]
fn a_report_counts_each_object_once_and_a_few_at_a_time() {
    let mut host = Host::new(1);
    for n in 0..20 {
        let server = &mut host.io.state().server;
        server.put("things", &format!("t{n}"), &json!({}));
    }
    let [old, new] = [1, 2].map(|number| version(&mut host, number, |_, _, _| false));
    host.activate(&old);
    host.run_for(Duration::from_secs(1));
    host.roll_out(Some(&new), 100);
    host.run_for(Duration::from_secs(1));
    let (report, waits) = report(&mut host);
    assert_eq!((report.objects, report.succeeded, waits), (20, 20, 6));
}

#[test]
fn one_object_that_only_the_new_version_fails_on_rolls_it_back() {
    for seed in seeds(0..10) {
        let (report, on_new) = compare(
            seed,
            [
                |name, _, _| name == "t1",
                |name, _, _| name == "t1" || name == "t7",
            ],
        );
        let message = report.rollback.unwrap().message;
        assert!(
            on_new == 0 && message.contains("/t7") && !message.contains("/t1"),
            "{seed}: {message}"
        );
    }
}

#[test]
fn an_outage_that_ends_at_any_moment_does_not() {
    for seed in seeds(0..20) {
        let outages: [fn(&str, i64, &mut fastrand::Rng) -> bool; 2] = [
            |_, time, _| time == 100,
            |_, time, _| (100..130).contains(&time),
        ];
        for outage in outages {
            let (report, on_new) = compare(seed, [outage; 2]);
            assert_eq!(
                (report.rollback, report.succeeded, on_new),
                (None, 20, 20),
                "{seed}"
            );
        }
    }
}

#[test]
fn nor_do_failures_that_both_versions_have_now_and_then() {
    for seed in seeds(0..30) {
        let (report, on_new) = compare(seed, [|_, _, random| random.u8(..10) == 0; 2]);
        assert_eq!((report.rollback, on_new), (None, 20), "{seed}");
    }
}
