//! Which version has which object, and what ends a step.

use super::setup::*;
use crate::support::*;

#[test]
fn steps_add_objects_and_each_is_reconciled_once_by_each_version() {
    let t = running(plain("1"));
    let steps = json!([for_tests(), {"percent": 100}]);
    t.put_puppet("puppet", settings("2", writing("2", json!([])), steps));
    expect_versions(&t, ["2", "2", "1"]);
    expect_rollout(
        &t,
        &[
            r#""step":1"#,
            r#""succeeded":2"#,
            "waits for `kopje rollout promote`",
        ],
    );
    let why = |name: &str| {
        t.command("why")
            .args([&format!("thing/{name}"), "-n", &t.namespace])
            .text()
    };
    assert_has(&why("a"), &["version:   2+"]);
    assert_has(&why("c"), &["version:   1+"]);
    let calls = |version: &str| t.metric("kopje_calls_total", &[&format!("version=\"{version}+")]);
    assert_eq!([calls("1"), calls("2")], [Some(3.0), Some(2.0)]);

    rollout(&t, "promote puppet").says(0, "step 2 of 2");
    expect_versions(&t, ["2"; 3]);
    rollout(&t, "promote puppet").says(0, "Complete");
    t.settle();
    assert_eq!(callers(&t, "main").len(), 6);
    rollout(&t, "abort puppet").says(1, "is over");
    rollout(&t, "status absent").says(1, "no plugin");
}

#[test]
fn a_share_is_about_that_many_objects() {
    let mut t = Test::observed();
    (0..100).for_each(|n| _ = t.create("things", &format!("t{n}"), json!({})));
    t.put_puppet("puppet", plain("1"));
    t.start();
    t.await_calls("main", 100);
    t.put_puppet(
        "puppet",
        settings(
            "2",
            writing("2", json!([])),
            json!([{"percent": 50, "for": "0s"}, {"percent": 50}]),
        ),
    );
    let objects = expect_rollout(&t, &[r#""step":2"#])["objects"]
        .as_u64()
        .unwrap() as usize;
    let on_new = t
        .list("things", &t.namespace)
        .into_iter()
        .filter(|thing| thing["status"]["version"] == "2");
    assert!(
        on_new.count() == objects && (20..=80).contains(&objects),
        "{objects}"
    );
}

#[test]
fn a_step_without_evidence_waits_unless_its_settings_say_otherwise() {
    let t = running(plain("1"));
    let step = json!({"selector": {"matchLabels": {"tier": "new"}}, "for": "10ms"});
    t.put_puppet(
        "puppet",
        settings("2", writing("2", json!([])), json!([step])),
    );
    expect_rollout(&t, &["waits for evidence"]);
    t.patch("things", "c", labels(json!({"tier": "new"})));
    expect_versions(&t, ["2"; 3]);

    let step =
        json!({"selector": {"matchLabels": {"tier": "none"}}, "for": "10ms", "minObjects": 0});
    t.put_puppet(
        "puppet",
        settings("3", writing("3", json!([])), json!([step])),
    );
    expect_versions(&t, ["3"; 3]);
}

#[test]
fn indexes_and_new_handlers_wait_for_the_end_and_no_change_is_handled_twice() {
    let handlers = |version: &str| {
        vec![
            writing(version, json!([])),
            json!({"id": "audit", "on": ["create", "update", "delete"], "resource": "things"}),
            json!({"id": "names", "on": "index", "resource": "things", "field": "spec", "do": [["row", "all", version]]}),
            json!({"id": "busy", "on": "daemon", "resource": "things", "filters": {"name": "a"}, "do": [["loop", 20, []], ["hang", 300], ["note", version]]}),
        ]
    };
    let t = running(settings("1", handlers("1").into(), json!([for_tests()])));
    t.await_calls("busy", 1);
    let mut more = handlers("2");
    more.push(json!({"id": "extra", "on": ["create", "delete"], "resource": "things"}));
    t.put_puppet("puppet", settings("2", more.into(), json!([for_tests()])));
    expect_versions(&t, ["2", "2", "1"]);
    assert_eq!(
        t.notes("busy"),
        ["1"],
        "the old daemon ends before the new version has its object"
    );
    t.patch("things", "a", spec(json!({"n": 1})));
    t.patch("things", "c", spec(json!({"n": 1})));
    t.await_calls("audit", 5);
    assert!(
        t.calls("extra").is_empty()
            && callers(&t, "names")
                .iter()
                .all(|call| call.starts_with("1 "))
    );

    rollout(&t, "promote puppet").text();
    t.await_calls("extra", 3);
    t.settle();
    assert_eq!(
        callers(&t, "audit"),
        [
            "1 create a",
            "1 create b",
            "1 create c",
            "1 update c",
            "2 update a"
        ]
    );
    assert_eq!(callers(&t, "busy"), ["1 daemon a", "2 daemon a"]);
    assert_eq!(
        callers(&t, "names")
            .iter()
            .filter(|call| call.starts_with("2 "))
            .count(),
        3
    );
}

#[test]
fn what_could_not_be_undone_and_mistakes_in_the_steps_are_refused() {
    let audit = |id: &str, triggers: Value| json!({"id": id, "on": triggers, "formerly": "former", "resource": "things"});
    let version = |version: &str, other: Value| {
        settings(
            version,
            json!([writing(version, json!([])), other]),
            json!([for_tests()]),
        )
    };
    let t = running(version("1", audit("audit", json!(["create", "delete"]))));
    let mut renamed = audit("books", json!(["create", "delete"]));
    renamed["formerly"] = "audit".into();
    let with_steps = |steps| settings("2", json!([]), steps);
    for (settings, why) in [
        (version("2", renamed), "renames the durable handler"),
        (
            version("2", audit("audit", json!("create"))),
            "drops the trigger delete",
        ),
        (plain("2"), "drops the durable handler"),
        (with_steps(json!([])), "1 to 32 steps"),
        (
            with_steps(json!([{"for": "1m"}])),
            "either a percent or a selector",
        ),
        (with_steps(json!([{"percent": 101}])), "from 1 to 100"),
        (
            with_steps(
                json!([{"selector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}]),
            ),
            "is invalid",
        ),
    ] {
        t.put_puppet("puppet", settings);
        t.await_line(why);
    }
    expect_versions(&t, ["1"; 3]);
}
