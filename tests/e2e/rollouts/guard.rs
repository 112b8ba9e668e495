//! `maxDeletions`.

use super::setup::*;
use crate::support::*;

/// Each thing has a ConfigMap, unless its spec or the version says otherwise.
fn parent(version: &str, declares: bool) -> Value {
    let child =
        json!(["child", "configmaps", {"name": "$/name", "body": {"data": {"by": version}}}]);
    let mut main = writing(
        version,
        json!([[
            "if",
            "$/object/spec/bare",
            null,
            if declares { json!([child]) } else { json!([]) }
        ]]),
    );
    main["owns"] = "configmaps".into();
    json!({"maxDeletions": 1, "config": {"version": version, "handlers": main}})
}

fn children(t: &Test) -> usize {
    let all = t.list("configmaps", &t.namespace);
    all.iter()
        .filter(|map| map["data"]["by"].is_string())
        .count()
}

#[test]
fn a_version_that_would_delete_too_much_is_held_across_a_restart_until_someone_decides() {
    let mut t = running(parent("1", true));
    t.put_puppet("puppet", parent("2", false));
    expect_rollout(&t, &["Held", "ConfigMap/"]);
    t.expect_event("RolloutHeld");
    t.restart();
    expect_rollout(&t, &["Held"]);
    t.settle();
    assert_eq!(
        (children(&t), &t.status()["plugins"][0]["failing"]),
        (2, &json!(0))
    );

    rollout(&t, "abort puppet").says(0, "Aborted");
    expect_versions(&t, ["1"; 3]);
    until_eq(|| children(&t), 3);

    rollout(&t, "promote puppet").text();
    expect_rollout(&t, &["Held"]);
    rollout(&t, "promote puppet").says(0, "Complete");
    until_eq(|| children(&t), 0);
}

#[test]
fn deletions_that_follow_from_an_edit_or_of_what_is_absent_do_not_count() {
    let t = running(parent("1", true));
    let mut next = parent("2", true);
    next["config"]["handlers"]["do"]
        .as_array_mut()
        .unwrap()
        .push(json!(["delete", "configmaps", {"name": "absent"}]));
    next["maxDeletions"] = 0.into();
    t.put_puppet("puppet", next);
    expect_versions(&t, ["2"; 3]);
    ["a", "b", "c"]
        .iter()
        .for_each(|name| _ = t.patch("things", name, spec(json!({"bare": true}))));
    until_eq(|| children(&t), 0);
    expect_rollout(&t, &["Complete", r#""deletions":0"#, r#""guarded":true"#]);
}

#[test]
fn a_handlers_own_deletions_count_in_every_step_even_if_it_ignores_the_error() {
    let t = running(plain("1"));
    ["a", "b", "c"]
        .iter()
        .for_each(|name| _ = t.create("configmaps", name, json!({"data": {"by": "hand"}})));
    let mut next = timed(
        "2",
        writing(
            "2",
            json!([["try", ["delete", "configmaps", {"name": "$/name"}]]]),
        ),
    );
    next["config"]["needs"] = json!({"configmaps": ["delete"]});
    next["maxDeletions"] = 2.into();
    t.put_puppet("puppet", next);
    expect_rollout(&t, &["Held", &format!("ConfigMap/{}/c", t.namespace)]);
    assert_has(
        &t.command("why")
            .args(["thing/c", "-n", &t.namespace])
            .text(),
        &["deletions are held"],
    );
    assert_eq!(children(&t), 1);
    rollout(&t, "promote puppet").text();
    until_eq(|| children(&t), 0);
}

#[test]
fn a_fix_replaces_a_held_version() {
    let t = running(parent("1", true));
    t.put_puppet("puppet", parent("2", false));
    expect_rollout(&t, &["Held"]);
    t.put_puppet("puppet", parent("3", true));
    expect_rollout(&t, &["Complete", r#""oldVersion":"1+"#]);
    expect_versions(&t, ["3"; 3]);
    until_eq(|| children(&t), 3);
}

#[test]
fn neither_other_limits_nor_a_broken_file_nor_a_fix_free_a_version_that_has_yet_to_run() {
    let mut t = running(parent("1", true));
    let mut wrong = parent("2", false);
    wrong["paused"] = true.into();
    t.load_puppet("puppet", wrong.clone());
    wrong["maxDeletions"] = 0.into();
    t.load_puppet("puppet", wrong);
    expect_rollout(
        &t,
        &[
            r#""guarded":true"#,
            r#""settled":false"#,
            r#""oldVersion":"1+"#,
        ],
    );

    t.kill();
    t.put("puppet.yaml", "paused: [");
    t.start();
    let mut fix = parent("3", true);
    fix["rollout"] = json!({"steps": [for_tests()]});
    t.put_puppet("puppet", fix);
    expect_versions(&t, ["3", "3", "1"]);
    assert_eq!((children(&t), t.lines("is deleted").len()), (3, 0));
}
