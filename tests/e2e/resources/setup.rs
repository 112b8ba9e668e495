//! A host that runs objects, and ways to make and read those.

use crate::support::*;
use kopje_control_plane::read_manifests;
use std::sync::{LazyLock, Mutex};

/// It has `puppet`, `echo` and `echo-v2`, each with the tag 1.
static REGISTRY: LazyLock<(String, Mutex<Registry>)> = LazyLock::new(|| {
    for file in std::fs::read_dir(root().join("deploy/crds")).unwrap() {
        let crd = &read_manifests(&file.unwrap().path()).unwrap()[0];
        shared_plane().api().unwrap().install_crd(crd).unwrap();
    }
    let registry = Registry::start(false);
    for file in ["fixtures/puppet", "plugins/echo", "plugins/echo-v2"] {
        let name = file.rsplit('/').next().unwrap();
        kopje(
            built(""),
            &format!("push {file}.wasm oci://{}/{name}:1", registry.address),
        )
        .text();
    }
    (registry.address.clone(), Mutex::new(registry))
});

pub(crate) fn source(name: &str) -> String {
    format!("oci://{}/{name}:1", REGISTRY.0)
}

/// Not started. It covers all namespaces, and runs only the objects that `apply` makes for it.
pub(crate) fn host() -> Test {
    LazyLock::force(&REGISTRY);
    let mut t = Test::observed();
    t.flags[0] = format!("--plugin-selector=test={}", t.namespace);
    t.flags.push("--plugin-resources".into());
    t
}

pub(crate) fn started(flags: &[&str]) -> Test {
    let mut t = host();
    t.flags.extend(flags.iter().map(|&flag| flag.into()));
    t.start();
    t
}

/// Makes a namespace with the account `team`, which may do all with these resources there.
pub(crate) fn tenant(t: &Test, resources: &[&str]) -> String {
    let namespace = t.new_namespace("tenant");
    t.create("serviceaccounts", &format!("{namespace}/team"), json!({}));
    allow(t, &namespace, Some(&namespace), resources);
    namespace
}

/// Returns the path of the binding.
pub(crate) fn allow(t: &Test, tenant: &str, namespace: Option<&str>, resources: &[&str]) -> String {
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let name = unique("team");
    let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["*"]});
    t.send(
        "POST",
        &format!("{rbac}/clusterroles"),
        json!({"metadata": {"name": name}, "rules": [rule]}),
    );
    let bindings = namespace.map_or(format!("{rbac}/clusterrolebindings"), |namespace| {
        format!("{rbac}/namespaces/{namespace}/rolebindings")
    });
    t.send("POST", &bindings, json!({
        "metadata": {"name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": tenant, "name": "team"}],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
    }));
    format!("{bindings}/{name}")
}

/// An object is `NAMESPACE/NAME`, or just the name of a `ClusterPlugin`.
pub(crate) fn path(object: &str) -> String {
    match object.split_once('/') {
        Some((namespace, name)) => {
            format!("/apis/kopje.dev/v1alpha1/namespaces/{namespace}/plugins/{name}")
        }
        None => format!("/apis/kopje.dev/v1alpha1/clusterplugins/{object}"),
    }
}

/// By default it is the puppet, and a `Plugin` runs as `team`.
pub(crate) fn try_apply(t: &Test, object: &str, mut spec: Value) -> kopje_control_plane::Reply {
    let is_tenants = object.contains('/');
    if spec["source"].is_null() {
        spec["source"] = source("puppet").into();
    }
    if is_tenants && spec["serviceAccount"].is_null() {
        spec["serviceAccount"] = "team".into();
    }
    let body = json!({
        "apiVersion": "kopje.dev/v1alpha1",
        "kind": if is_tenants { "Plugin" } else { "ClusterPlugin" },
        "metadata": {"name": object.rsplit('/').next(), "labels": {"test": t.namespace}},
        "spec": spec,
    });
    t.try_apply(&path(object), "test", &body)
}

/// Returns the object once its `Ready` condition has this reason for the present spec.
#[track_caller]
pub(crate) fn apply(t: &Test, object: &str, spec: Value, reason: &str) -> Value {
    try_apply(t, object, spec).ok().unwrap();
    expect_reason(t, object, reason)
}

#[track_caller]
pub(crate) fn expect_reason(t: &Test, object: &str, reason: &str) -> Value {
    until(
        || t.send("GET", &path(object), Value::Null),
        |seen| {
            let status = &seen["status"];
            status["observedGeneration"] == seen["metadata"]["generation"]
                && status["conditions"][0]["reason"] == reason
        },
    )
}

#[track_caller]
pub(crate) fn expect_load_error(t: &Test, object: &str, spec: Value, words: &str) {
    let refused = apply(t, object, spec, "LoadFailed");
    assert_has(
        refused["status"]["conditions"][0]["message"]
            .as_str()
            .unwrap(),
        &[words],
    );
}

/// The spec of a puppet with these handlers.
pub(crate) fn with(handlers: Value) -> Value {
    json!({"config": {"handlers": handlers}})
}

/// What a puppet's `startup` gets from these actions.
#[track_caller]
pub(crate) fn answers(t: &Test, object: &str, mut spec: Value, actions: Value) -> Vec<Value> {
    let before = t.notes("ask").len();
    let count = actions.as_array().unwrap().len();
    spec["config"]["handlers"] = json!({"id": "ask", "on": "startup", "do": noting(actions)});
    apply(t, object, spec, "Running");
    t.await_notes("ask", before + count).split_off(before)
}
