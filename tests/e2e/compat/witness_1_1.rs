//! A component that was built for release 1.1 runs, under the keys which that release added.

use super::release::V1_1;
use crate::support::*;
use std::fs;

#[test]
fn every_import_and_key_of_release_1_1_works() {
    let plane = own_plane();
    let registry = Registry::start(false);
    let mut t = Test::on(&plane);
    t.flags
        .extend([ADMIN, "webhook-port"].map(|flag| format!("--{flag}=127.0.0.1:0")));
    t.flags.push("--webhook-url=https://127.0.0.1".into());
    let server = serve_with_tls(&t.dir, |_: &str, _: &str, _: &[(String, String)]| {
        Answer::new(200, "hello")
    });
    for (variable, file) in [("CERTIFICATE", "web.crt"), ("KEY", "web.key")] {
        t.variables
            .push((variable, fs::read_to_string(t.dir.join(file)).unwrap()));
    }
    let login = json!({"auths": {}}).to_string();
    t.create("secrets", "login", json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login}}));
    V1_1.put_witness(
        &t,
        &registry,
        &[("{{port}}", server.rsplit(':').next().unwrap())],
    );
    t.create("configmaps", "adopted", json!({}));
    t.create(
        "things",
        "row",
        json!({"metadata": {"labels": {"rows": ""}}, "spec": {"size": 1}}),
    );
    t.start();

    t.create("things", "a", labels(json!({"parent": "", "daemon": ""})));
    until(
        || t.notes("parent"),
        |notes| notes.contains(&json!("reconcile a true true")),
    );
    t.patch(
        "configmaps",
        "kept",
        json!({"data": {"first": "edited", "always": "edited"}}),
    );
    t.expect(
        "configmaps",
        "kept",
        "/data",
        json!({"first": "edited", "always": "b"}),
    );
    t.expect("things", "a", "/status/daemon", true);
    assert_eq!(t.await_notes("daemon", 1), [json!("daemon a true")]);
    t.delete("things", "a");
    t.expect_gone("configmaps", "adopted");
    assert_eq!(t.get("configmaps", "kept")["data"]["always"], "b");

    t.patch("things", "row", spec(json!({"size": 2})));
    t.create("things", "b", labels(json!({"rest": ""})));
    assert_eq!(
        t.await_notes("rest", 1),
        [json!("reconcile b 1 true gone hello true hello true")]
    );
    assert_eq!(t.expect_event("Witnessed")["type"], "Odd");
    let denied = || {
        t.try_create("things", "c", labels(json!({"check": ""})), "?dryRun=All")
            .code
    };
    until_eq(denied, 418);
}

#[test]
fn a_resident_component_of_release_1_1_runs_its_event_loop() {
    let mut t = Test::new();
    t.put("witness.yaml", "config: {resident: true}");
    t.put("witness.wasm", V1_1.witness());
    t.start();
    t.create("things", "a", labels(json!({"born": ""})));
    assert_eq!(t.await_notes("born", 1), [json!("create a 1")]);
    t.create("things", "b", labels(json!({"waiting": ""})));
    t.await_notes("waiting", 1);
    t.patch(
        "things",
        "b",
        json!({"metadata": {"annotations": {"kopje.dev/paused": "true"}}}),
    );
    assert_eq!(
        t.await_notes("waiting", 2),
        [json!("daemon b 2"), json!("daemon b paused false")]
    );
}
