//! `kopje diff` shows what a candidate would do, and does none of it.

use crate::support::*;
use std::process::Command;

fn diff(t: &Test, name: &str) -> Command {
    let mut command = t.command("diff");
    command
        .arg(t.file(&format!("{name}.wasm")))
        .args(["--namespace", &t.namespace]);
    command
}

#[test]
fn it_shows_nothing_for_the_running_version_and_the_changes_of_another() {
    let mut t = Test::with_example("echo");
    t.create("widgets", "w", spec(json!({"n": 1})));
    let before = t.expect("widgets", "w", "/status/version", "1");
    t.stop();
    diff(&t, "echo").says(0, "create 0, update 0 and delete 0");

    t.put("echo.wasm", example("echo-v2"));
    assert_has(
        &diff(&t, "echo").exits(3, "").0,
        &["-  version: \"1\"\n+  version: \"2\"", "update 1"],
    );
    assert_eq!(t.get("widgets", "w"), before);
}

#[test]
fn every_kind_of_write_is_a_dry_run_and_nothing_else_leaves_the_process() {
    let t = Test::new();
    let web = Mock::start();
    t.create("things", "a", spec(json!({"n": 1})));
    t.create("configmaps", "doomed", json!({}));
    t.create("secrets", "key", json!({"stringData": {"k": "old-secret"}}));
    let steps = json!([
        ["create", "configmaps", {"body": {"metadata": {"name": "made"}, "data": {"a": "1"}}}],
        ["merge-patch", "configmaps", {"name": "made", "body": {"data": {"b": "2"}}}],
        ["delete", "configmaps", {"name": "doomed"}],
        ["merge-patch", "secrets", {"name": "key", "body": {"stringData": {"k": "new-secret"}}}],
        ["try", ["http", web.url, {}]],
        ["try", ["tcp", web.url.strip_prefix("http://"), {"send": "GET / HTTP/1.1\r\n\r\n", "read": 1}]],
        ["event", "Seen", "it"],
        ["patch", {"status": {"done": true}}],
    ]);
    let child = json!([["child", "configmaps", {"name": "child", "body": {"data": {"c": "3"}}}]]);
    let handlers = json!([
        {"id": "work", "on": ["create", "delete"], "resource": "things", "do": steps},
        {"id": "parent", "on": "reconcile", "resource": "things", "owns": "configmaps", "do": child},
    ]);
    let grants = [grant(&["*", "*/status", "secrets"], &["*"])];
    t.put_puppet(
        "puppet",
        json!({"grants": grants, "allowedHosts": [web.url], "config": {"handlers": handlers}}),
    );
    let world = || {
        ["things", "configmaps", "secrets", "events"].map(|resource| t.list(resource, &t.namespace))
    };
    let before = world();

    let report = diff(&t, "puppet").json(3);
    let changes = report["changes"].as_array().unwrap();
    let lines = changes.iter().map(|change| {
        format!("{} {}", change["action"], change["object"])
            .replace(['"'], "")
            .replace(&t.namespace, "-")
    });
    let wanted = [
        "create ConfigMap/-/child",
        "delete ConfigMap/-/doomed",
        "create ConfigMap/-/made",
        "update Secret/-/key",
        "update Thing/-/a",
    ];
    assert_eq!(lines.collect::<Vec<_>>(), wanted, "{report:#}");
    assert_eq!(changes[2]["after"]["data"], json!({"a": "1", "b": "2"}));
    assert_eq!(changes[3]["after"]["data"], json!({"k": "(hidden, after)"}));
    assert_eq!(
        changes[4]["after"]["metadata"]["finalizers"],
        json!(["kopje.dev/puppet"])
    );
    assert_eq!(
        (&changes[4]["after"]["status"], &report["complete"]),
        (&json!({"done": true}), &json!(true))
    );

    assert_eq!((world(), web.seen()), (before, vec![]));
    let writes = t
        .proxy
        .requests("", "")
        .into_iter()
        .filter(|request| !["GET", "WATCH"].contains(&&*request.verb));
    let writes: Vec<Request> = writes.collect();
    assert!(
        writes.len() >= 5 && writes.iter().all(|write| write.path.contains("dryRun=All")),
        "{writes:#?}"
    );
}

#[test]
fn as_a_gate_it_fails_on_new_problems_abandoned_children_and_too_many_deletions() {
    let version = |owns: Value, steps: Value| {
        let picky = json!({"id": "picky", "on": "reconcile", "resource": "things", "do": [["if", "$/name", "a", [["permanent", "bad"]]]]});
        json!([{"id": "main", "on": "reconcile", "resource": "things", "owns": owns, "do": steps}, picky])
    };
    let child = json!(["child", "configmaps", {"name": "$/name", "body": {}}]);
    let mut t = Test::with_handlers(version("configmaps".into(), json!([child])));
    for name in ["a", "b"] {
        t.create("things", name, json!({}));
        t.expect("configmaps", name, "/metadata/name", name);
    }
    t.stop();
    let gate = |handlers: Value, flags: &[&str], code| {
        t.put("next.wasm", std::fs::read(t.file("puppet.wasm")).unwrap());
        t.put(
            "next.yaml",
            json!({"name": "puppet", "config": {"handlers": handlers}}).to_string(),
        );
        diff(&t, "next")
            .arg("--against")
            .arg(t.file("puppet.wasm"))
            .args(flags)
            .exits(code, "")
            .0
    };
    let new_only = ["--fail-on", "new-problems"];
    let text = gate(
        version("configmaps".into(), json!([])),
        &["--max-deletions", "2"],
        0,
    );
    assert!(
        text.starts_with("It would create 0, update") && text.contains("known problem: Thing/"),
        "{text}"
    );
    assert_has(
        &gate(
            version("configmaps".into(), json!([])),
            &["--max-deletions", "1"],
            3,
        ),
        &["more than --max-deletions"],
    );
    assert_has(
        &gate(
            version("configmaps".into(), json!([["permanent", "worse"]])),
            &new_only,
            3,
        ),
        &["of which new: 1"],
    );
    assert_has(
        &gate(version(json!([]), json!([])), &new_only, 3),
        &[&format!("abandoned: ConfigMap/{}/b", t.namespace)],
    );
}
