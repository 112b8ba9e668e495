//! What counts against a new version, and what does not.

use super::setup::*;
use crate::support::*;

#[test]
fn a_version_that_fails_is_rolled_back_and_says_why() {
    let mut t = Test::observed();
    t.create("widgets", "w", spec(json!({"n": 1})));
    t.put(
        "echo.yaml",
        "rollout:\n  steps:\n    - {percent: 100, for: 1s}\n",
    );
    t.put("echo.wasm", example("echo"));
    t.start();
    t.expect("widgets", "w", "/status/version", "1");
    t.put("echo.wasm", example("echo-broken"));
    expect_rollout(
        &t,
        &[
            "Aborted",
            "Failures",
            &format!("Widget/{}/w", t.namespace),
            "broken on purpose",
        ],
    );
    t.expect("widgets", "w", "/status/version", "1");
    assert_has(
        t.expect_event("RolledBack")["message"].as_str().unwrap(),
        &["Widget/"],
    );
    assert_eq!(
        t.metric("kopje_rollbacks_total", &[r#"reason="Failures""#]),
        Some(1.0)
    );
    assert_has(&t.command("status").text(), &["is rolled back to 1+"]);
}

#[test]
fn so_is_one_that_traps_loops_has_a_child_refused_or_fails_a_durable_call() {
    let audit = |steps: Value| json!({"id": "audit", "on": "update", "resource": "things", "backoff": 50, "do": steps});
    let t = running(timed(
        "1",
        json!([writing("1", json!([])), audit(json!([]))]),
    ));
    let mut parent = writing(
        "2",
        json!([["child", "configmaps", {"name": "$/name", "body": {"data": {"no good": ""}}}]]),
    );
    parent["owns"] = "configmaps".into();
    let mut looping = writing(
        "2",
        json!([["as", "n", ["memo"]], ["merge-patch", "things", {"name": "$/name", "body": {"spec": {"n": "$/n"}}}]]),
    );
    looping["field"] = "spec.n".into();
    for (main, why) in [
        (writing("2", json!([["panic", "no"]])), "Trap"),
        (parent, "cannot be applied"),
        (looping, "Loop"),
    ] {
        let mut settings = settings("2", json!([main, audit(json!([]))]), json!([for_tests()]));
        settings["config"]["needs"] = json!({"things": ["patch"]});
        t.put_puppet("puppet", settings);
        expect_rollout(&t, &["Aborted", why]);
        expect_versions(&t, ["1"; 3]);
    }

    t.put_puppet(
        "puppet",
        settings(
            "3",
            json!([
                writing("3", json!([])),
                audit(json!([["permanent", "never"]]))
            ]),
            json!([for_tests()]),
        ),
    );
    expect_versions(&t, ["3", "3", "1"]);
    t.patch("things", "b", spec(json!({"colour": "red"})));
    expect_rollout(&t, &["Aborted", "never"]);
    until(
        || record(&t.get("things", "b"), "puppet")["entries"]["audit"].clone(),
        |entry| entry["pending"].is_null(),
    );
    assert_eq!(
        t.calls("audit").last().unwrap()["new"]["spec"]["colour"],
        "red"
    );
}

#[test]
fn an_object_that_failed_before_does_not_count() {
    let picky = |version: &str| {
        timed(
            version,
            writing(version, json!([["if", "$/name", "a", [["fail", "bad"]]]])),
        )
    };
    let t = running(picky("1"));
    t.put_puppet("puppet", picky("2"));
    expect_rollout(&t, &["Complete"]);
    expect_versions(&t, ["2"; 3]);
}

#[test]
fn an_outage_that_hits_both_versions_neither_aborts_nor_promotes() {
    let dependent = |version: &str| {
        let check = json!([["as", "map", ["get", "configmaps", {"name": "service"}]], ["if", "$/map", null, [["fail", "it is down"]]]]);
        let mut settings = timed(version, writing(version, check));
        settings["config"]["needs"] = json!({"configmaps": ["get"]});
        settings
    };
    let mut t = Test::observed();
    t.create("configmaps", "service", json!({}));
    things(&t);
    t.put_puppet("puppet", dependent("1"));
    t.start();
    expect_versions(&t, ["1"; 3]);
    t.delete("configmaps", "service");
    t.put_puppet("puppet", dependent("2"));
    expect_rollout(&t, &["Progressing", "waits for evidence"]);
    t.create("configmaps", "service", json!({}));
    expect_versions(&t, ["2"; 3]);
}
