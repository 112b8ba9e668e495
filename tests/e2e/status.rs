//! `kopje status` and `kopje why`, and the endpoint that they read.

use crate::support::*;

fn why(t: &Test, name: &str) -> std::process::Command {
    let mut command = t.command("why");
    command.args([&format!("thing/{name}"), "--namespace", &t.namespace]);
    command
}

#[test]
fn status_shows_plugins_subscriptions_and_failures_and_no_content_or_config() {
    let mut t = Test::observed();
    let subscribe =
        json!(["subscribe", "later", {"handler": "follow", "resource": "carts.nowhere.test"}]);
    t.load(
        json!({"version": "7", "password": "in-the-config", "handlers": [
            {"id": "lead", "on": "reconcile", "resource": "sources", "do": [subscribe]},
            {"id": "follow", "on": "reconcile", "unsubscribed": true},
            {"id": "work", "on": "create", "resource": "things", "do": [["retry", 3_600_000]]},
        ]}),
    );
    t.start();
    t.create("sources", "s", json!({}));
    t.create("things", "a", spec(json!({"text": "in-the-object"})));
    t.put(
        "puppet.yaml",
        "limitz: {}\nconfig: {password: in-the-config}",
    );

    let is_complete = |status: &Value| {
        let plugin = &status["plugins"][0];
        plugin["failing"] == 1
            && plugin["subscriptionStates"]["waiting"] == 1
            && status["loadErrors"][0].is_object()
    };
    let status = until(|| t.status(), is_complete);
    let plugin = &status["plugins"][0];
    assert!(
        plugin["version"].as_str().unwrap().starts_with('7'),
        "{plugin}"
    );
    assert_refused(&status["loadErrors"][0], "limitz");
    let made = plugin["subscriptions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|one| one["key"] == "later")
        .unwrap();
    assert_eq!(
        (&made["source"], &made["state"]),
        (
            &json!(format!("Source/{}/s", t.namespace)),
            &json!("waiting")
        )
    );
    let failing = &plugin["failingObjects"][0];
    assert_eq!(
        (&failing["object"], &failing["attempts"]),
        (&json!(format!("Thing/{}/a", t.namespace)), &json!(1))
    );
    assert_eq!(
        each(status["watches"].as_array().unwrap(), "/state"),
        json!(["watching", "watching"])
    );

    let text = kopje("/", "status --admin").arg(t.address(ADMIN)).text();
    assert_has(
        &text,
        &[
            "puppet.wasm",
            "limitz",
            "carts.nowhere.test",
            "things.test.kopje.dev",
            "work (create)",
            "in 59m",
        ],
    );
    let shown = [
        text,
        status.to_string(),
        why(&t, "a").json(0).to_string(),
        t.metrics(),
    ]
    .concat();
    assert!(!shown.contains("in-the-"), "{shown}");
}

#[test]
fn why_names_the_filter_the_last_run_and_what_is_next() {
    let t = Test::with_handlers(json!([
        {"id": "labelled", "on": "reconcile", "resource": "things", "filters": {"labels": "tier=gold"}},
        {"id": "large", "on": "reconcile", "resource": "things", "filters": {"cel": "object.spec.size > 5"}},
        {"id": "chosen", "on": "reconcile", "resource": "things", "when": "/spec/chosen"},
        {"id": "work", "on": ["create", "update"], "resource": "things", "do": [["if", "$/object/spec/size", 9, [["retry", 3_600_000]]]]},
    ]));
    let explain = |pointers: &[(&str, &str)]| {
        let explanation = why(&t, "a").json(0);
        let of = |id: &str| {
            explanation["handlers"]
                .as_array()
                .unwrap()
                .iter()
                .find(|one| one["handler"] == id)
        };
        pointers
            .iter()
            .map(|(id, pointer)| of(id).and_then(|one| one.pointer(pointer).cloned()))
            .map(Value::from)
            .collect::<Value>()
    };
    t.create("things", "a", spec(json!({"size": 1})));
    t.expect_history("work", &["create a"]);
    let rejections =
        explain(&["labelled", "large", "chosen", "work"].map(|id| (id, "/rejectedBy")));
    assert_has(rejections[0].as_str().unwrap(), &["label"]);
    assert_eq!(
        rejections.as_array().unwrap()[1..],
        [
            json!("CEL filter 1"),
            json!("the handler's predicate"),
            Value::Null
        ]
    );
    let of_work = ["/lastRun/reason", "/lastRun/outcome", "/next"].map(|pointer| ("work", pointer));
    assert_eq!(
        explain(&of_work),
        json!([
            "the object came to match",
            "ok",
            "nothing until the object changes"
        ])
    );

    t.patch("things", "a", spec(json!({"size": 9})));
    until_eq(
        || explain(&of_work),
        json!(["its input changed", "retry", "attempt 2 at update"]),
    );
    assert_has(
        &why(&t, "a").text(),
        &[
            "puppet: handler work",
            "retry: later",
            "attempt 2 at update, in 59m",
        ],
    );
    why(&t, "absent").says(0, "not in the host's cache");
    t.command("why")
        .arg("nonsense/a")
        .says(1, "does not serve \"nonsense\"");
}

#[test]
fn the_admin_endpoint_only_reads_and_is_a_private_socket_unless_a_port_is_asked_for() {
    let mut t = Test::started();
    assert_eq!(
        (t.status()["plugins"].clone(), t.lines("listening on")),
        (json!([]), vec![])
    );
    t.flags.push(format!("--{ADMIN}=127.0.0.1:0"));
    t.restart();
    let url = format!("http://{}/status", t.address(ADMIN));
    assert_eq!(web_client().post(&url).send("").unwrap().status(), 405);
    assert_eq!(
        web_client()
            .get(&url)
            .header("host", "rebound.example")
            .call()
            .unwrap()
            .status(),
        403
    );
    t.stop();
    // With a kubeconfig, the hosts of other tests could answer.
    t.command("status")
        .env("KUBECONFIG", t.dir.join("absent"))
        .says(1, "no running host");
}

#[test]
fn a_load_failure_is_an_event_on_the_hosts_pod() {
    let mut t = Test::new();
    t.variables.extend([
        ("POD_NAME", "host-0".into()),
        ("POD_NAMESPACE", t.namespace.clone()),
    ]);
    t.start();
    t.put("junk.wasm", "not a component");
    let event = t.expect_event("LoadFailed");
    assert_eq!(
        (&event["type"], &event["involvedObject"]["name"]),
        (&json!("Warning"), &json!("host-0"))
    );
    assert_has(event["message"].as_str().unwrap(), &["junk.wasm"]);
}
