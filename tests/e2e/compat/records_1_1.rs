//! What release 1.1 stored opens whole: a rollout half way, a tenant's plugin, Leases, children,
//! and the new keys of records and footprints.

use super::release::V1_1;
use crate::resources::setup as objects;
use crate::support::*;
use kopje_control_plane::{ControlPlane, read_manifests};
use std::fs;

/// Not started. It covers all namespaces, and `shop` has an account that may do anything there.
pub(super) fn host(plane: &ControlPlane) -> Test {
    let mut t = Test::in_namespace(plane, "default");
    t.flags = ["--log-format=json", "--lease-duration=6s"]
        .map(Into::into)
        .into();
    t.flags
        .extend([METRICS, ADMIN].map(|flag| format!("--{flag}=127.0.0.1:0")));
    for file in fs::read_dir(root().join("deploy/crds")).unwrap() {
        t.api
            .install_crd(&read_manifests(&file.unwrap().path()).unwrap()[0])
            .unwrap();
    }
    t.send(
        "POST",
        "/api/v1/namespaces",
        json!({"metadata": {"name": "shop"}}),
    );
    t.create("serviceaccounts", "shop/team", json!({}));
    objects::allow(&t, "shop", Some("shop"), &["*"]);
    t.put("witness.wasm", V1_1.witness());
    t
}

fn check_objects_are_accepted(t: &Test) {
    for object in read_manifests(&V1_1.file("objects.yaml")).unwrap() {
        let plural =
            (object["kind"].as_str().unwrap().to_lowercase() + "s").replace("querys", "queries");
        let place = if plural.starts_with("cluster") {
            ""
        } else {
            "namespaces/default/"
        };
        let path =
            format!("/apis/kopje.dev/v1alpha1/{place}{plural}?dryRun=All&fieldValidation=Strict");
        t.send("POST", &path, object);
    }
}

fn expect_rollout(t: &Test, phase: &str, version: &str, step: u32) {
    until(
        || t.status()["rollouts"][0].clone(),
        |seen| {
            let declared = |key: &str| seen[key].as_str().and_then(|label| label.split('+').next());
            (declared("oldVersion"), declared("newVersion")) == (Some("1"), Some(version))
                && seen["phase"] == phase
                && seen["step"] == step
        },
    );
}

#[test]
fn work_goes_on_from_what_release_1_1_stored() {
    let plane = own_plane();
    let mut t = host(&plane);
    check_objects_are_accepted(&t);
    let stored = V1_1.restore(&plane);
    t.put("witness.yaml", "env: {VERSION: 1}");
    t.spawn();
    assert_has(
        t.await_line("is not loaded")["message"].as_str().unwrap(),
        &["grants"],
    );
    t.stop();

    for (name, header) in stored["lastGood"].as_object().unwrap() {
        V1_1.keep_last_good(&t, name, header);
    }
    t.put("witness.yaml", stored["yaml"]["2"].as_str().unwrap());
    t.flags
        .extend(["--leader-elect", "--plugin-resources"].map(Into::into));
    t.start();

    // The request is carried out, and the call that was cut off is made again. Nothing else is.
    expect_rollout(&t, "Progressing", "2", 2);
    assert_eq!(
        t.await_notes("parent", 1),
        [json!("reconcile parent true true")]
    );
    t.await_notes("life", 1);
    t.settle();
    assert_eq!(
        t.notes("life"),
        [json!(r#"update cut {"spec":{"size":1}}"#)]
    );
    assert_eq!(
        [t.notes("sets"), t.notes("follow"), t.notes("born")].concat(),
        [Value::Null; 0]
    );
    let writes = t.proxy.requests("PATCH", "configmaps");
    assert!(
        writes
            .iter()
            .all(|write| write.path.contains("kopje-footprint-"))
    );
    V1_1.check_routes(&t);
    V1_1.check_metrics(&t);

    t.create("configmaps", "second", labels(json!({"follow": ""})));
    assert_eq!(t.await_notes("follow", 1), [json!("create second")]);
    t.create("configmaps", "third", labels(json!({"side": ""})));
    assert_eq!(t.await_notes("follow", 2)[1], "create third");
    t.patch(
        "things",
        "failing",
        json!({"metadata": {"annotations": {"host.kopje.dev/retry": "again"}}}),
    );
    assert_eq!(
        t.await_notes("life", 2)[1],
        r#"create failing {"spec":{"size":13}}"#
    );
    t.put("witness.yaml", stored["yaml"]["3"].as_str().unwrap());
    expect_rollout(&t, "Aborted", "3", 1);

    // The tenant's registry is gone, so it runs from the state folder.
    t.patch("things", "shop/old", spec(json!({"size": 2})));
    assert_eq!(t.await_notes("born", 1), [json!("update old 1")]);
    let plugin = t.send("GET", &objects::path("shop/legacy"), Value::Null);
    t.stop();
    assert!(
        t.retire(&[plugin["status"]["id"].as_str().unwrap(), "--to-kopf"])
            .status
            .success()
    );
    let annotations = &t.get("things", "shop/old")["metadata"]["annotations"];
    assert!(
        annotations["old.example.com/last-handled-configuration"].is_string(),
        "{annotations}"
    );
}
