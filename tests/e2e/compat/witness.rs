//! A component that was built for the first release runs, under a YAML with every key.

use super::release::V1;
use crate::support::*;
use std::fs;

fn start(plane: &kopje_control_plane::ControlPlane, registry: &Registry, web: &Mock) -> Test {
    let mut t = Test::on(plane);
    t.flags.extend(
        [HEALTH, METRICS, ADMIN, "webhook-port"].map(|flag| format!("--{flag}=127.0.0.1:0")),
    );
    t.flags.push("--webhook-url=https://127.0.0.1".into());
    t.variables.push(("REGION", "north".into()));
    t.create(
        "secrets",
        "login",
        json!({"stringData": {"password": "hidden-word"}}),
    );
    t.new_account("witness");
    let subject = json!({"kind": "ServiceAccount", "name": "witness", "namespace": t.namespace});
    let role = json!({"kind": "ClusterRole", "name": "cluster-admin"});
    let binding = json!({"metadata": {"name": "witness"}, "subjects": [subject], "roleRef": role});
    t.send(
        "POST",
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        binding,
    );

    let folder = t.dir.join("data");
    fs::create_dir(&folder).unwrap();
    let blanks = [
        ("{{namespace}}", &*t.namespace),
        ("{{server}}", web.url.trim_start_matches("http://")),
        ("{{folder}}", folder.to_str().unwrap()),
    ];
    V1.put_witness(&t, registry, &blanks);
    t.start();
    until(
        || t.status(),
        |status| status["plugins"][0]["webhooks"] == "registered",
    );
    t
}

fn check_handlers(t: &Test) {
    let config = json!({"everything": true, "password": "[redacted]", "region": "north"});
    let probe: Value = serde_json::from_str(&t.fetch(HEALTH, "/healthz/plugins").1).unwrap();
    assert_eq!(
        probe["witness"]["probe"]["result"],
        json!([config, ["north", "kept", "200", "true"]])
    );
    t.await_line("on standard output");
    // An object that is there before the list ends is `listed`, and not `added`.
    until(
        || t.lines("watching"),
        |lines| lines.iter().any(|line| line["handler"] == "seen"),
    );

    t.create(
        "things",
        "main",
        json!({"metadata": {"labels": {"life": "", "seen": ""}}, "spec": {"size": 1}}),
    );
    let requests = json!(["true", "404 NotFound", "403 Forbidden"]);
    t.expect(
        "things",
        "main",
        "/status/main",
        json!([{"from": "register"}, "watching", "requests", "all", "true", requests]),
    );
    ["tick", "clock", "daemon"]
        .iter()
        .for_each(|id| drop(t.expect("things", "main", &format!("/status/{id}"), true)));
    let status = &t.get("things", "main")["status"];
    assert_eq!(
        (
            &status["conditions"][0]["reason"],
            &status["observedGeneration"]
        ),
        (&json!("Witnessed"), &json!(1))
    );
    let written = json!({"update": "", "apply": "", "quiet": "", "quiet-for": "", "strategic": "", "json": ""});
    assert_eq!(
        (
            &t.get("configmaps", "scratch")["data"],
            t.get("configmaps", "doomed")
        ),
        (&written, Value::Null)
    );
    t.expect_event("Witnessed");
    let main = "test.kopje.dev/v1 Thing true main 36";
    assert_eq!(
        t.await_notes("follow", 1)[0],
        json!(["create", main, main, "key", "true"])
    );
    assert_eq!(
        t.await_notes("seen", 1)[0],
        json!(["event", "added", "false"])
    );
    // `main` may run again between the two readings.
    until(
        || {
            (
                t.metric("plugin_witness_size_bucket", &[r#"le="10""#]),
                t.metric("plugin_witness_size_count", &[]),
            )
        },
        |(bucket, count)| bucket == count,
    );
    assert_eq!(t.metric("plugin_witness_level", &[]), Some(3.0));

    for (name, outcome) in [
        ("plain", "retry"),
        ("temporary", "retry"),
        ("permanent", "failed"),
        ("ignored", "ignored"),
        ("trap", "retry"),
    ] {
        t.create("things", name, labels(json!({"fail": "yes"})));
        let line = t.await_line(&format!("Thing/{}/{name}", t.namespace));
        assert!(
            line["outcome"] == outcome && line["message"].as_str().unwrap().contains(name),
            "{line}"
        );
    }
}

fn check_webhooks(t: &Test) {
    until(
        || {
            t.try_create("things", "reviewed", json!({}), "?dryRun=All")
                .body
        },
        |thing| thing["spec"]["defaulted"] == true,
    );
    t.create("things", "reviewed", json!({}));
    let edit = || {
        t.try_send(
            "PATCH",
            &(t.path("things", "reviewed") + "?dryRun=All"),
            spec(json!({"a": 1})),
        )
    };
    until(edit, |reply| {
        reply.body.to_string().contains("denied true true")
    });
    t.patch_status("things", "reviewed", json!({"a": 1}));
    assert_eq!(t.notes("statuses"), [json!(["validate", null])]);
    let door = json!({"apiVersion": "examples.kopje.dev/v2", "kind": "Door", "metadata": {"name": "d"}, "spec": {"widthMm": 9}});
    t.send(
        "POST",
        &format!(
            "/apis/examples.kopje.dev/v2/namespaces/{}/doors",
            t.namespace
        ),
        door,
    );
    t.expect("doors.examples.kopje.dev", "d", "/spec/size/width", 1);
}

#[test]
fn every_import_key_route_and_metric_of_the_first_release_works() {
    let plane = own_plane();
    let registry = Registry::start(false);
    let web = Mock::start();
    let t = start(&plane, &registry, &web);
    check_handlers(&t);
    check_webhooks(&t);

    V1.check_routes(&t);
    t.put("junk.wasm", "not a component");
    t.load_example("ledger", "ledger");
    t.create("accounts", "a", spec(json!({"balance": 1})));
    t.expect(
        "accounts",
        "a",
        "/metadata/finalizers/0",
        "kopje.dev/ledger",
    );
    t.unload("ledger");
    V1.check_metrics(&t);

    t.delete("things", "main");
    assert_eq!(t.await_notes("daemon", 1), [json!(["daemon", "deleted"])]);
    assert_eq!(t.await_notes("gone", 1), [json!(["delete", null])]);
    t.expect_gone("things", "main");
    fs::remove_file(t.file("witness.yaml")).unwrap();
    assert_eq!(t.await_notes("cleanup", 1), [json!(["cleanup", "unload"])]);
}
