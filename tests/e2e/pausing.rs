//! Pausing a plugin or an object, and `kopje retry`.

use crate::support::*;

fn annotated(value: Value) -> Value {
    json!({"metadata": {"annotations": {"kopje.dev/paused": value}}})
}

fn handlers() -> Value {
    json!([
        {"id": "main", "on": ["create", "update", "delete", "resume"], "resource": "things"},
        {"id": "seen", "on": "event", "resource": "sources"},
        {"id": "busy", "on": "daemon", "resource": "plains", "do": [["as", "why", ["loop", 20, []]], ["note", "$/why"]]},
    ])
}

fn sorted(mut calls: Vec<String>) -> Vec<String> {
    calls.sort();
    calls
}

#[test]
fn a_paused_plugin_calls_nothing_and_then_does_what_it_owes() {
    let mut t = Test::new();
    let yaml = format!(
        "name: puppet\nconfig: {}\n",
        json!({"handlers": handlers()})
    );
    t.put_puppet("puppet", json!({}));
    t.put("puppet.yaml", &yaml);
    t.start();
    for (resource, name) in [("things", "edited"), ("things", "deleted"), ("plains", "a")] {
        t.create(resource, name, json!({}));
    }
    t.await_calls("main", 2);
    t.await_calls("busy", 1);
    t.settle();

    t.put("puppet.yaml", format!("{yaml}paused: true\n"));
    assert_eq!(t.await_notes("busy", 1), ["paused"]);
    let writes = t.writes_for("things", || {
        t.patch("things", "edited", spec(json!({"n": 1})));
        t.delete("things", "deleted");
        t.create("things", "new", json!({}));
        t.create("sources", "brief", json!({}));
        t.delete("sources", "brief");
    });
    assert_eq!(
        [
            writes,
            t.calls("main").len(),
            t.calls("seen").len(),
            t.calls("busy").len()
        ],
        [0, 2, 0, 1]
    );
    assert_has(
        &t.command("why")
            .args(["thing/new", "-n", &t.namespace])
            .text(),
        &["the plugin is paused"],
    );

    t.put("puppet.yaml", &yaml);
    t.expect_gone("things", "deleted");
    t.expect_history("seen", &["event brief", "event brief"]);
    assert_eq!(
        sorted(t.history("main").split_off(2)),
        ["create new", "delete deleted", "update edited"]
    );
    assert_eq!([t.calls("busy").len(), t.switches()], [2, 1]);

    t.put("puppet.yaml", format!("{yaml}paused: true\n"));
    t.await_notes("busy", 2);
    t.restart();
    t.settle();
    assert_eq!(t.calls("main").len(), 5);
    t.put("puppet.yaml", &yaml);
    t.await_calls("main", 7);
    assert_eq!(
        sorted(t.history("main").split_off(5)),
        ["resume edited", "resume new"]
    );
}

#[test]
fn a_paused_object_waits_alone_and_keeps_its_rows_and_subscriptions() {
    let subscribe = json!(["subscribe", "maps", {"handler": "mapped", "resource": "configmaps", "filters": {"labels": "for=a"}}]);
    let mut t = Test::started();
    t.load(json!({"needs": {"configmaps": ["watch", "patch"]}, "handlers": [
        {"id": "main", "on": ["create", "update", "delete"], "resource": "things", "do": [subscribe]},
        {"id": "names", "on": "index", "resource": "things", "do": [["row", "all", "$/name"]]},
        {"id": "mapped", "on": "create", "unsubscribed": true, "reads": "names", "do": [["as", "all", ["lookup", "names", "all"]], ["note", "$/all"]]},
    ]}));
    t.create("things", "a", json!({}));
    t.expect_history("main", &["create a"]);
    t.patch("things", "a", annotated("true".into()));
    t.patch("things", "a", spec(json!({"n": 1})));
    t.restart();
    t.create("configmaps", "one", labels(json!({"for": "a"})));
    assert_eq!(t.await_notes("mapped", 1), [json!(["a"])]);
    t.expect_history("main", &["create a"]);

    t.patch("things", "a", annotated("false".into()));
    t.expect_history("main", &["create a", "update a"]);
    t.patch("things", "a", annotated("true".into()));
    t.delete("things", "a");
    t.expect_history("main", &["create a", "update a"]);
    t.patch("things", "a", annotated(Value::Null));
    t.expect_gone("things", "a");
    t.expect_history("main", &["create a", "update a", "delete a"]);
}

#[test]
fn retry_runs_what_has_failed_or_waits_once_and_nothing_that_has_finished() {
    let hour = 3_600_000;
    let mut t = Test::with_handlers(json!([
        {"id": "done", "on": ["create", "update"], "resource": "things"},
        {"id": "failed", "on": "create", "resource": "things", "do": [["permanent", "no"]]},
        {"id": "waiting", "on": "create", "resource": "things", "do": [["retry", hour]]},
        {"id": "later", "on": "reconcile", "resource": "things", "do": [["requeue", hour]]},
        {"id": "level", "on": "reconcile", "resource": "things"},
    ]));
    let expect = |t: &Test, counts: [usize; 5]| {
        let count = || ["done", "failed", "waiting", "later", "level"].map(|id| t.calls(id).len());
        until_eq(count, counts);
        t.settle();
        assert_eq!(count(), counts);
    };
    let retry = |t: &Test| kopje(&t.dir, "retry thing/a --kubeconfig kubeconfig").text();
    t.create("things", "a", json!({}));
    expect(&t, [1; 5]);
    let since = t.status()["plugins"][0]["failingObjects"][0]["since"].clone();
    retry(&t);
    expect(&t, [1, 2, 2, 2, 1]);
    assert!(since.is_string() && t.status()["plugins"][0]["failingObjects"][0]["since"] == since);

    t.restart();
    expect(&t, [1, 2, 2, 3, 2]);
    t.stop();
    retry(&t);
    t.start();
    expect(&t, [1, 3, 3, 4, 3]);
    kopje(&t.dir, "retry thing/absent --kubeconfig kubeconfig").says(1, "not found");
}
