//! Puppets that write their version, and ways to look at their rollouts.

use crate::support::*;

/// Writes `status.version`, and then does `more`.
pub(super) fn writing(version: &str, more: Value) -> Value {
    let write = json!(["patch", {"status": {"version": version}}]);
    let steps: Vec<Value> = [write]
        .into_iter()
        .chain(more.as_array().unwrap().clone())
        .collect();
    json!({"id": "main", "on": "reconcile", "resource": "things", "backoff": 50, "do": steps})
}

pub(super) fn settings(version: &str, handlers: Value, steps: Value) -> Value {
    json!({"config": {"version": version, "handlers": handlers}, "rollout": {"steps": steps}})
}

/// A step for the things that `things` labels, which waits for a person.
pub(super) fn for_tests() -> Value {
    json!({"selector": {"matchLabels": {"tier": "test"}}})
}

/// A version whose one step is that.
pub(super) fn plain(version: &str) -> Value {
    settings(version, writing(version, json!([])), json!([for_tests()]))
}

/// The same, which ends by itself.
pub(super) fn timed(version: &str, handlers: Value) -> Value {
    let mut step = for_tests();
    step["for"] = "1s".into();
    settings(version, handlers, json!([step]))
}

/// `a` and `b` have the label `tier=test`, and `c` has not.
pub(super) fn things(t: &Test) {
    for (name, tier) in [("a", "test"), ("b", "test"), ("c", "prod")] {
        t.create("things", name, labels(json!({ "tier": tier })));
    }
}

/// A running host with those things, and this version on them.
pub(super) fn running(settings: Value) -> Test {
    let mut t = Test::observed();
    things(&t);
    t.put_puppet("puppet", settings);
    t.start();
    expect_versions(&t, ["1"; 3]);
    t
}

#[track_caller]
pub(super) fn expect_versions(t: &Test, wanted: [&str; 3]) {
    until_eq(
        || each(&t.list("things", &t.namespace), "/status/version"),
        json!(wanted),
    );
}

pub(super) fn rollout(t: &Test, arguments: &str) -> std::process::Command {
    kopje(&t.dir, &format!("rollout {arguments} --state-dir state"))
}

/// Waits for a rollout whose status, as JSON, has all of these.
#[track_caller]
pub(super) fn expect_rollout(t: &Test, parts: &[&str]) -> Value {
    until(
        || t.status()["rollouts"][0].clone(),
        |seen| parts.iter().all(|part| seen.to_string().contains(part)),
    )
}

/// The declared versions that have made a handler's calls, each with its cause and object.
pub(super) fn callers(t: &Test, handler: &str) -> Vec<String> {
    let lines = t
        .lines("call {")
        .into_iter()
        .filter(|line| line["handler"] == handler);
    let describe = |line: Value| {
        let [version, cause, object] = ["version", "cause", "object"]
            .map(|key| line[key].as_str().unwrap_or_default().to_owned());
        format!(
            "{} {cause} {}",
            version.split('+').next().unwrap(),
            object.rsplit('/').next().unwrap()
        )
    };
    let mut all: Vec<String> = lines.map(describe).collect();
    all.sort();
    all
}
