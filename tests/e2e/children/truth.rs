//! What an owner, its Events, the log and the metrics say about its children.

use super::*;

#[test]
fn an_owner_claims_no_generation_at_which_a_child_is_refused() {
    let t = owning(&["deployments.apps", "configmaps"]);
    let container = |key: &str, value: Value| {
        let mut template = pod(json!({"app": "web"}));
        template["spec"]["containers"][0][key] = value;
        deployment(json!({ "template": template }))
    };
    t.create("configmaps", "taken", json!({}));
    let refused = [
        (
            container("resources", json!({"limits": {"cpu": "1core"}})),
            "quantities must match",
        ),
        (deployment(json!({"replica": 2})), "replica"),
        (
            container(
                "env",
                json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]),
            ),
            "duplicate",
        ),
        (
            container("env", json!([{"name": "A", "value": 1}])),
            "expected string",
        ),
        (
            child("configmaps", "taken", json!({})),
            "is not this one's child",
        ),
    ];
    for (count, (child, words)) in (1..).zip(refused) {
        converge(&t, "a", &[deployment(json!({}))]);
        let before = t.get("things", "a");
        let uid = t.get("deployments.apps", "web")["metadata"]["uid"].clone();
        let others = (child["resource"] == "configmaps").then(|| deployment(json!({})));
        declare(
            &t,
            "a",
            &Vec::from_iter(others.into_iter().chain([with(child, "replace", true)])),
        );
        let owner = expect_stalled(&t, "a", words);
        assert_eq!(
            owner["status"]["observedGeneration"],
            before["metadata"]["generation"]
        );
        assert_eq!(condition(&owner, "Ready")["reason"], "ChildFailed");
        assert_eq!(t.get("deployments.apps", "web")["metadata"]["uid"], uid);
        until_eq(|| events(&t, "ChildFailed").len(), count);
    }
    t.delete("configmaps", "taken");
    until(|| t.get("things", "a"), is_ready);
    let counted = |result: &str| {
        t.metric("kopje_calls_total", &[&format!("result=\"{result}\"")])
            .unwrap() as usize
    };
    let logged = |outcome: &str| {
        t.lines("outcome")
            .iter()
            .filter(|line| line["outcome"] == outcome)
            .count()
    };
    until(
        || {
            (
                [counted("ok"), counted("error")],
                [logged("ok"), logged("retry")],
            )
        },
        |(counted, logged)| counted == logged,
    );
}

#[test]
fn a_missing_right_shows_on_the_owner_and_costs_no_child() {
    let t = owning(&["configmaps"]);
    let map = |value: &str| {
        with(
            child("configmaps", "map", json!({"data": {"a": value}})),
            "replace",
            true,
        )
    };
    converge(&t, "a", &[map("1")]);
    t.proxy.spoil(|request| {
        (request.verb == "PATCH" && request.path.contains("/configmaps/"))
            .then_some(Fault::Reject(403))
    });
    declare(&t, "a", &[map("2")]);
    expect_stalled(&t, "a", "403");
    assert_eq!(t.get("configmaps", "map")["data"]["a"], "1");
}

#[test]
fn a_refused_secret_shows_none_of_its_values() {
    let t = owning(&["secrets"]);
    declare(
        &t,
        "b",
        &[child(
            "secrets",
            "other",
            json!({"stringData": {"pin": 987_654_321}}),
        )],
    );
    assert!(
        !t.await_line("must be a string")
            .to_string()
            .contains("987654321")
    );
    declare(
        &t,
        "a",
        &[child(
            "secrets",
            "login",
            json!({"stringData": {"not a key": "hidden-word"}}),
        )],
    );
    let owner = expect_stalled(&t, "a", "see the host's log");
    assert!(
        !format!("{}{}", owner["status"], t.expect_event("ChildFailed")).contains("hidden-word")
    );
}

#[test]
fn a_handler_that_keeps_failing_shows_on_its_object_until_it_succeeds() {
    let steps = json!([
        ["if", "$/object/spec/bad", true, [["panic", "no database"]]],
        ["condition", "Ready", true]
    ]);
    let mut t = Test::with_handlers(json!([
        {"id": "own", "on": "reconcile", "resource": "things", "backoff": 50, "do": steps},
        {"id": "other", "on": "reconcile", "resource": "sources", "backoff": 50, "do": [["fail", "no"]]},
    ]));
    t.create("things", "a", spec(json!({})));
    until(|| t.get("things", "a"), is_ready);
    // The new host never sees the handler set Ready.
    t.stop();
    t.patch("things", "a", spec(json!({"bad": true})));
    t.start();
    assert_eq!(
        condition(&expect_stalled(&t, "a", "no database"), "Ready")["reason"],
        "HandlerFailed"
    );
    assert_has(
        &t.expect_event("HandlerFailing").to_string(),
        &["no database"],
    );
    t.patch("things", "a", spec(json!({"bad": false})));
    until(|| t.get("things", "a"), is_ready);

    // An object whose status the plugin does not keep gets the Event alone.
    t.create("sources", "s", json!({}));
    until(
        || events(&t, "HandlerFailing"),
        |all| {
            all.iter()
                .any(|event| event["involvedObject"]["name"] == "s")
        },
    );
    t.await_calls("other", 5);
    assert_eq!(t.get("sources", "s")["status"], Value::Null);
}

#[test]
fn a_handler_learns_whether_each_child_is_current_and_why_not() {
    let steps = json!([
        ["children", "$/object/spec/children"],
        ["as", "state", ["child-state", "deployments.apps", "web"]],
        ["note", ["$/state/reason", "$/state/object/spec/replicas"]]
    ]);
    let t = Test::with_handlers(
        json!({"id": "own", "on": "reconcile", "resource": "things", "owns": "deployments.apps", "do": steps}),
    );
    let expect = |wanted: Value| {
        let seen = || {
            let mut notes = t.notes("own");
            notes.dedup();
            notes.split_off(notes.len().saturating_sub(wanted.as_array().unwrap().len()))
        };
        until(seen, |notes| wanted.as_array() == Some(notes));
    };
    declare(&t, "a", &[deployment(json!({"replicas": 1}))]);
    expect(json!([["Absent", null], ["Current", 1]]));
    t.patch_status("deployments.apps", "web", json!({"observedGeneration": 1}));
    declare(&t, "a", &[deployment(json!({"replicas": 2}))]);
    expect(json!([["Outdated", 1], ["Unobserved", 2]]));
    t.patch_status("deployments.apps", "web", json!({"observedGeneration": 2}));
    expect(json!([["Current", 2]]));
    declare(&t, "a", &[deployment(json!({"replicas": -1}))]);
    expect(json!([["Outdated", 2], ["Refused", 2]]));
    declare(&t, "a", &[]);
    t.await_line("has not declared the child");
}

#[test]
fn deletions_replacements_and_a_fight_over_a_field_are_told() {
    let t = owning(&["deployments.apps", "configmaps"]);
    let fixed = |value: &str| {
        with(
            child(
                "configmaps",
                "fixed",
                json!({"immutable": true, "data": {"a": value}}),
            ),
            "replace",
            true,
        )
    };
    let web = deployment(json!({"replicas": 1}));
    converge(
        &t,
        "a",
        &[
            web.clone(),
            fixed("1"),
            child("configmaps", "surplus", json!({})),
        ],
    );
    converge(&t, "a", &[web, fixed("2")]);
    assert_eq!(t.get("configmaps", "fixed")["data"]["a"], "2");
    for (reason, words) in [
        ("ChildDeleted", "surplus is deleted since"),
        ("ChildReplaced", "fixed is deleted to be made again"),
    ] {
        assert_has(&t.expect_event(reason).to_string(), &[words]);
        t.await_line(words);
    }

    for _ in 0..3 {
        t.send(
            "PATCH",
            &(t.path("deployments.apps", "web") + "/scale?fieldManager=scaler"),
            spec(json!({"replicas": 5})),
        );
        t.expect("deployments.apps", "web", "/spec/replicas", 1);
    }
    t.settle();
    let words = r#"spec.replicas was changed by "scaler""#;
    assert_eq!(t.lines(words).len(), 1);
    assert_has(
        t.expect_event("ChildDrifted")["message"].as_str().unwrap(),
        &[words],
    );
    let why = t
        .command("why")
        .args(["deployment/web", "-n", &t.namespace])
        .text();
    assert_has(
        &why,
        &[
            &format!("owned by Thing/{}/a", t.namespace),
            "declared by handler own of plugin puppet",
        ],
    );
}

#[test]
fn the_reason_is_written_once_where_that_is_a_new_generation_and_goes_when_the_object_stops_matching()
 {
    let steps = json!([
        ["children", "$/object/spec/children"],
        ["condition", "Ready", true]
    ]);
    let t = Test::with_handlers(
        json!({"id": "own", "on": "reconcile", "resource": "plains", "filters": {"labels": "own"}, "owns": "configmaps", "backoff": 50, "do": steps}),
    );
    t.create("plains", "a", json!({"metadata": {"labels": {"own": ""}}, "spec": {"children": [child("configmaps", "Bad_Name", json!({}))]}}));
    t.await_calls("own", 10);
    let owner = t.get("plains", "a");
    assert_eq!(
        (
            &condition(&owner, "Stalled")["reason"],
            &owner["metadata"]["generation"]
        ),
        (&json!("ChildFailed"), &json!(2))
    );
    t.patch("plains", "a", labels(Value::Null));
    t.expect("plains", "a", "/status/conditions", json!([]));
}

#[test]
fn two_handlers_that_declare_one_child_are_told() {
    let handler = |id: &str| json!({"id": id, "on": "reconcile", "resource": "things", "owns": "configmaps", "do": [["child", "configmaps", {"name": "map", "body": {}}]]});
    let t = Test::with_handlers(json!([handler("one"), handler("two")]));
    t.create("things", "a", json!({}));
    assert_has(
        t.expect_event("ChildDrifted")["message"].as_str().unwrap(),
        &[r#"is taken from handler "one""#],
    );
}

#[test]
fn a_new_owner_gets_one_status_write_however_soon_the_watches_show_its_children() {
    let t = Test::with_example("web-app");
    t.await_lines("watching", 4);
    for name in ["a", "b", "c"] {
        let writes = t.writes_for("webapps", || {
            t.create("webapps", name, spec(json!({"image": "web:1"})));
            t.expect(
                "webapps",
                name,
                "/status/conditions/0/reason",
                "Unavailable",
            );
        });
        assert_eq!(writes, 1);
    }
    assert_eq!(t.lines("handled").len(), 2 * 3);
}

#[test]
fn ready_is_taken_back_when_the_last_attempts_patch_is_refused() {
    let steps = json!([
        ["condition", "Ready", true],
        ["patch", labels(json!({"bad key!": "x"}))]
    ]);
    let handler =
        json!({"id": "make", "on": "create", "resource": "things", "attempts": 1, "do": steps});
    let t = Test::with_handlers(handler);
    t.await_line("watching");
    let names = (0..20).map(|n| format!("t{n}"));
    names
        .clone()
        .for_each(|name| drop(t.create("things", &name, json!({}))));
    names.for_each(|name| drop(expect_stalled(&t, &name, "refused")));
}
