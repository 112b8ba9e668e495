//! The Helm chart, installed on the real API server, with this test in the kubelet's place.

use crate::support::*;
use std::fs;
use std::process::Command;

pub(crate) fn helm(t: &Test, action: &str, values: Value) -> Command {
    let file = t.dir.join("values.yaml");
    let mut all = json!({"image": {"repository": "registry.example.com/kopje"}});
    all.as_object_mut()
        .unwrap()
        .extend(values.as_object().unwrap().clone());
    fs::write(&file, all.to_string()).unwrap();
    let mut command = tool("helm", &format!("{action} --namespace {}", t.namespace));
    command
        .env("HOME", &t.dir)
        .env("KUBECONFIG", shared_plane().kubeconfig());
    if !action.starts_with("uninstall") {
        command
            .arg(root().join("deploy/chart"))
            .arg("--values")
            .arg(file);
    }
    command
}

/// Starts the host as the Deployment says, with its account's token. Only addresses and mounts are
/// this machine's.
pub(crate) fn start_pod(t: &mut Test, webhook_port: Option<u16>) {
    let pod = &t.get("deployments.apps", "kopje")["spec"]["template"]["spec"];
    let arguments = pod["containers"][0]["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|flag| flag.as_str().unwrap());
    let local = |flag: &str| match flag.split_once('=') {
        Some(("--plugins", _)) => format!("--plugins={}", t.file("").display()),
        Some(("--webhook-port", _)) => {
            format!("--webhook-port=127.0.0.1:{}", webhook_port.unwrap())
        }
        Some((name, port)) if port.starts_with(':') => format!("{name}=127.0.0.1:0"),
        _ => flag.into(),
    };
    t.flags = arguments
        .skip_while(|word| *word == "run")
        .map(local)
        .collect();
    t.edit_kubeconfig(
        "/users/0/user/token",
        t.token_of(pod["serviceAccountName"].as_str().unwrap()),
    );
    let mounted = t.get(
        "configmaps",
        pod["volumes"][0]["configMap"]["name"].as_str().unwrap(),
    );
    mounted["data"]
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, text)| t.put(name, text.as_str().unwrap()));
    t.start();
    for probe in ["livenessProbe", "readinessProbe"] {
        until_eq(
            || {
                t.fetch(
                    HEALTH,
                    pod["containers"][0][probe]["httpGet"]["path"]
                        .as_str()
                        .unwrap(),
                )
                .0
            },
            200,
        );
    }
}

fn forbidden(t: &Test) -> Vec<Request> {
    t.proxy
        .requests("", "")
        .into_iter()
        .filter(|request| request.status == Some(403))
        .collect()
}

fn cluster_roles(t: &Test) -> usize {
    let all = t.send(
        "GET",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        Value::Null,
    );
    all["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|role| {
            role["metadata"]["name"]
                .as_str()
                .unwrap()
                .contains(&t.namespace)
        })
        .count()
}

#[test]
fn two_replicas_of_a_namespaced_release_pull_a_plugin_and_hand_it_over_with_the_charts_rights() {
    let mut first = Test::new();
    let registry = Registry::start(false);
    let mut second = first.replica(shared_plane());
    let shop = first.new_namespace("shop");
    let source = format!("oci://{}/team/ledger:1", registry.address);
    kopje(built("plugins"), &format!("push ledger.wasm {source}")).text();
    let roles = kopje(built("plugins"), "inspect ledger.wasm").json(0);
    let mut rules = roles["rights"].as_array().unwrap().clone();
    rules
        .iter_mut()
        .for_each(|rule| drop(rule.as_object_mut().unwrap().remove("namespace")));

    // The API server warns of a pod that this level would refuse.
    let level = labels(json!({"pod-security.kubernetes.io/warn": "restricted"}));
    first.send(
        "PATCH",
        &format!("/api/v1/namespaces/{}", first.namespace),
        level,
    );
    let files = json!({"ledger.yaml": format!("source: {source}")});
    let values =
        json!({"namespaces": [shop], "rbac": {"rules": rules}, "plugins": {"files": files}});
    let (_, warnings) = helm(&first, "install kopje", values).exits(0, "");
    assert!(!warnings.contains("PodSecurity"), "{warnings}");
    let deployment = first.get("deployments.apps", "kopje");
    assert_eq!(deployment["spec"]["replicas"], 2);
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"],
        true
    );
    assert_eq!(
        first.get("poddisruptionbudgets.policy", "kopje")["spec"]["selector"],
        deployment["spec"]["selector"]
    );
    assert_eq!(cluster_roles(&first), 0);

    start_pod(&mut first, None);
    first.await_line("leading");
    start_pod(&mut second, None);
    first.create(
        "accounts",
        &format!("{shop}/a"),
        spec(json!({"balance": 1})),
    );
    until_eq(|| first.list("configmaps", &shop).len(), 2);
    first.settle();
    first.stop();
    first.delete("accounts", &format!("{shop}/a"));
    first.expect_gone("accounts", &format!("{shop}/a"));
    assert_eq!(first.list("configmaps", &shop).len(), 4);
    assert!(
        forbidden(&first).is_empty() && forbidden(&second).is_empty(),
        "{:?}",
        [&first, &second].map(forbidden)
    );
}

#[test]
fn webhooks_are_called_through_the_service_and_go_with_the_release() {
    let mut t = Test::new();
    let port = spare_port();
    let shop = t.new_namespace("shop");
    let policy = json!({"id": "policy", "on": "validate", "resource": "things", "do": [["deny", "not here"]]});
    t.load(json!({ "handlers": policy }));
    let values = json!({"namespaces": [shop], "webhooks": {"enabled": true, "servicePort": port}});
    helm(&t, "install kopje", values).text();
    // There is no kube-proxy, and this has the API server itself go to loopback.
    let external = json!({"type": "ExternalName", "externalName": "localhost", "clusterIP": null, "clusterIPs": null, "ipFamilies": null, "ipFamilyPolicy": null, "selector": null});
    t.send(
        "PATCH",
        &format!("/api/v1/namespaces/{}/services/kopje", t.namespace),
        spec(external),
    );
    start_pod(&mut t, Some(port));

    let attempt = |t: &Test| t.try_create("things", &format!("{shop}/a"), json!({}), "?dryRun=All");
    until(
        || attempt(&t),
        |reply| reply.body.to_string().contains("not here"),
    );
    assert!(forbidden(&t).is_empty(), "{:?}", forbidden(&t));
    t.kill();
    helm(&t, "uninstall kopje", json!({})).text();
    until(|| attempt(&t), |reply| reply.code == 201);
}

#[test]
fn every_option_renders_and_mistakes_are_named() {
    let t = Test::new();
    let everything = json!({
        "plugins": {"volume": {"persistentVolumeClaim": {"claimName": "plugins"}}},
        "rbac": {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]},
        "publicKey": "key", "registrySecret": "login", "requireGrants": true,
        "stateVolume": {"persistentVolumeClaim": {"claimName": "state"}},
        "webhooks": {"enabled": true, "certificateSecret": "tls", "convertedCRDs": ["doors.examples.kopje.dev"]},
        "env": [{"name": "A", "value": "b: c"}], "nodeSelector": {"a": "b"}, "monitoring": {"dashboard": true},
    });
    helm(&t, "lint --strict", everything.clone()).text();
    helm(&t, "install full", everything).text();
    assert_eq!(cluster_roles(&t), 2);
    let volumes =
        t.get("deployments.apps", "full-kopje")["spec"]["template"]["spec"]["volumes"].clone();
    assert_eq!(
        each(
            &volumes.as_array().unwrap()[..2],
            "/persistentVolumeClaim/claimName"
        ),
        json!(["plugins", "state"])
    );

    let monitored = helm(
        &t,
        "template kopje",
        json!({"monitoring": {"serviceMonitor": true, "prometheusRule": true}}),
    )
    .text();
    assert_has(&monitored, &["kind: ServiceMonitor", "KopjeWatchStalled"]);
    helm(&t, "template kopje", json!({"replica": 3})).says(1, "replica");
    helm(&t, "template kopje", json!({"image": {}})).says(1, "set image.repository");
    helm(
        &t,
        "template kopje",
        json!({"plugins": {"configMap": "a", "files": {"a.yaml": ""}}}),
    )
    .says(1, "set only one");
}
