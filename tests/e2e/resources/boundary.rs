//! What a tenant cannot gain through a `Plugin`.

use super::setup::*;
use crate::support::*;
use base64::Engine as _;

fn secret_ref(reference: Value) -> Value {
    json!({"config": {"token": {"valueFrom": {"secretKeyRef": reference, "secret": false}}}})
}

#[test]
fn it_gets_no_object_of_another_namespace_unless_its_account_may() {
    let t = started(&[]);
    let [shop, other] = [(); 2].map(|()| tenant(&t, &["things", "configmaps"]));
    let marked = labels(json!({"test": t.namespace}));
    t.create("things", &format!("{shop}/own"), marked.clone());
    t.create("things", &format!("{other}/foreign"), marked);
    t.create("configmaps", &format!("{other}/private"), json!({}));
    apply(
        &t,
        &format!("{other}/cache"),
        json!({"config": {"cache": ["configmaps"]}}),
        "Running",
    );

    let app = format!("{shop}/app");
    let there = json!({"namespace": other, "name": "private"});
    let cached = json!({"namespace": other, "name": "private", "cached": true});
    let everything = json!({"grants": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    for answer in answers(
        &t,
        &app,
        everything,
        json!([["get", "configmaps", there], ["get", "configmaps", cached], ["list", "configmaps", {"namespace": ""}]]),
    ) {
        assert_refused(&answer, "forbidden");
    }
    let handler = |filters: Value| {
        with(json!({"id": "main", "on": "reconcile", "resource": "things", "filters": filters}))
    };
    apply(
        &t,
        &app,
        handler(json!({"namespace": other})),
        "WatchFailed",
    );
    apply(
        &t,
        &app,
        handler(json!({"clusterWatch": true})),
        "WatchFailed",
    );
    apply(&t, &app, handler(json!({})), "Running");
    t.expect_history("main", &["reconcile own"]);

    allow(&t, &shop, None, &["things"]);
    apply(
        &t,
        &app,
        handler(json!({"labels": {"matchLabels": {"test": t.namespace}}})),
        "Running",
    );
    until(
        || t.history("main"),
        |calls| calls.contains(&"reconcile foreign".into()),
    );
}

#[test]
fn it_gets_no_secret_that_its_account_may_not_read_in_its_namespace() {
    let t = started(&[]);
    let shop = tenant(&t, &["things"]);
    let app = format!("{shop}/app");
    for namespace in [&shop, &t.namespace] {
        t.create(
            "secrets",
            &format!("{namespace}/api"),
            json!({"stringData": {"token": namespace}}),
        );
    }
    let own = secret_ref(json!({"name": "api", "key": "token"}));
    expect_load_error(&t, &app, own.clone(), &format!("{shop}:team may not read"));
    allow(&t, &shop, None, &["secrets"]);
    for reference in [
        json!({"name": "api", "key": "token", "namespace": t.namespace}),
        json!({"name": format!("../../{}/secrets/api", t.namespace), "key": "token"}),
        json!({"name": "kopje-webhook-url", "key": "certificates.json"}),
    ] {
        expect_load_error(
            &t,
            &app,
            secret_ref(reference),
            "not one of the Plugin's own namespace",
        );
    }
    assert_eq!(answers(&t, &app, own, json!([["config", "token"]])), [shop]);
}

#[test]
fn it_cannot_run_as_the_host_or_as_an_account_that_is_gone() {
    let mut t = host();
    let own = tenant(&t, &["things"]);
    allow(&t, &own, None, &["*"]);
    t.edit_kubeconfig("/users/0/user/token", t.token_of(&format!("{own}/team")));
    t.start();
    expect_load_error(
        &t,
        &format!("{own}/app"),
        json!({}),
        "cannot run as the host's own account",
    );
    let shop = tenant(&t, &["things"]);
    let app = format!("{shop}/app");
    expect_load_error(
        &t,
        &app,
        json!({"serviceAccount": "none"}),
        "must run as a ServiceAccount of its namespace",
    );

    let mut spec = with(json!({"id": "main", "on": "delete", "resource": "things"}));
    spec["onUnload"] = "release".into();
    apply(&t, &app, spec, "Running");
    let thing = format!("{shop}/a");
    t.create("things", &thing, json!({}));
    until(|| t.get("things", &thing), is_marked);
    // The old version goes on beside a spec that fails, and is still checked.
    expect_load_error(
        &t,
        &app,
        json!({"limits": {"memory": "64Gi"}}),
        "keeps serving",
    );
    t.delete("serviceaccounts", &format!("{shop}/team"));
    until(
        || t.send("GET", &path(&app), Value::Null)["status"]["version"].take(),
        Value::is_null,
    );
    assert!(is_marked(&t.get("things", &thing)));
}

#[test]
fn it_gets_none_of_the_hosts_variables_or_folders() {
    let mut t = host();
    t.variables.push(("PASSWORD", "of the host".into()));
    t.start();
    let app = format!("{}/app", tenant(&t, &["things"]));
    let reference = json!({"valueFrom": {"env": "PASSWORD"}});
    for spec in [
        json!({"env": {"A": reference}}),
        json!({"config": {"a": [{"b": reference}]}}),
    ] {
        expect_load_error(&t, &app, spec, "cannot refer to the host's variables");
    }
    let seen = answers(
        &t,
        &app,
        json!({}),
        json!([["env"], ["read", t.kubeconfig()]]),
    );
    assert!(
        !seen[0].to_string().contains("PASSWORD") && seen[1]["error"].is_string(),
        "{seen:?}"
    );
}

#[test]
fn it_pulls_with_its_own_secret_and_never_with_the_hosts_login() {
    let registry = Registry::start(true);
    let login = json!({"auths": {&registry.address: {"auth": base64::prelude::BASE64_STANDARD.encode("user:secret")}}});
    let mut t = host();
    std::fs::write(t.dir.join("config.json"), login.to_string()).unwrap();
    t.variables
        .push(("DOCKER_CONFIG", t.dir.display().to_string()));
    let private = format!("oci://{}/puppet:1", registry.address);
    kopje(built("fixtures"), &format!("push puppet.wasm {private}"))
        .env("DOCKER_CONFIG", &t.dir)
        .text();
    t.start();
    let pulled = apply(
        &t,
        &unique("platform"),
        json!({ "source": private }),
        "Running",
    );

    let shop = tenant(&t, &["secrets"]);
    let app = format!("{shop}/app");
    let pinned = format!("{private}@{}", pulled["status"]["digest"].as_str().unwrap());
    for source in [&private, &pinned] {
        expect_load_error(
            &t,
            &app,
            json!({ "source": source }),
            "name a Secret with its login in imagePullSecrets",
        );
    }
    t.create(
        "secrets",
        &format!("{shop}/login"),
        json!({"stringData": {".dockerconfigjson": login.to_string()}}),
    );
    apply(
        &t,
        &app,
        json!({"source": private, "imagePullSecrets": [{"name": "login"}]}),
        "Running",
    );
}

#[test]
fn it_cannot_take_another_plugins_name_records_finalizer_lease_or_metrics() {
    let mut t = host();
    let [shop, other] = [(); 2].map(|()| tenant(&t, &["things", "leases"]));
    t.flags.extend([
        "--leader-elect".into(),
        format!("--namespace={shop},{other}"),
    ]);
    let handler = json!({"id": "main", "on": ["create", "delete"], "resource": "things", "do": [["measure", "made_total", "x"]]});
    let spec = json!({"config": {"handlers": handler, "metrics": {"made_total": "counter"}}});
    t.put_puppet("app", spec.clone());
    t.start();
    let ids = [&shop, &other].map(|namespace| {
        t.create("things", &format!("{namespace}/a"), json!({}));
        let loaded = apply(&t, &format!("{namespace}/app"), spec.clone(), "Running");
        loaded["status"]["id"].as_str().unwrap().to_owned()
    });
    assert_ne!(ids[0], ids[1]);
    let thing = format!("{shop}/a");
    let before = until(
        || t.get("things", &thing),
        |seen| {
            ["app", &ids[0]]
                .iter()
                .all(|id| record(seen, id)["entries"]["main"]["created"] == true)
        },
    );
    assert_eq!(
        before["metadata"]["finalizers"].as_array().unwrap().len(),
        2
    );
    for id in ["app", &ids[0], &ids[1]] {
        assert!(
            !t.get("leases.coordination.k8s.io", &format!("kopje-plugin-{id}"))
                .is_null()
        );
    }
    until_eq(|| t.metric("plugin_app_made_total", &[]), Some(4.0));
    assert_eq!(
        t.metric(
            &format!("plugin_{}_made_total", ids[0].replace('-', "_")),
            &[&format!("plugin=\"{shop}/app\"")]
        ),
        Some(2.0)
    );

    let thief = format!("{shop}/thief");
    let stripped = json!({"metadata": {"finalizers": null, "annotations": {"kopje.dev/app": null, "kopje.dev/paused": "true"}}});
    let lease = json!({"namespace": t.namespace, "name": "kopje-plugin-app"});
    let seen = answers(
        &t,
        &thief,
        json!({}),
        json!([["merge-patch", "things", {"namespace": shop, "name": "a", "body": stripped}], ["delete", "leases", lease]]),
    );
    assert_refused(&seen[1], "are the host's own");
    assert_eq!(t.get("things", &thing)["metadata"], before["metadata"]);
    for takeover in [
        json!({"from": "kopf", "finalizer": "kopje.dev/app"}),
        json!({"from": "kopf", "prefix": "kopje.dev"}),
    ] {
        expect_load_error(
            &t,
            &thief,
            json!({ "takeOver": takeover }),
            "cannot be under kopje.dev/",
        );
    }
    expect_load_error(
        &t,
        &unique("platform"),
        json!({"name": ids[0]}),
        "are kept for Plugin objects",
    );
}

#[test]
fn its_webhooks_review_only_what_its_account_may_change_in_its_namespace() {
    let t = started(&[
        "--webhook-port=127.0.0.1:0",
        "--webhook-url=https://127.0.0.1",
    ]);
    let [shop, other] = [(); 2].map(|()| tenant(&t, &["rolebindings", "namespaces", "plugins"]));
    let binding = allow(&t, &shop, None, &["things"]);
    let app = format!("{shop}/app");
    let denying = |resource: &str, filters: Value| {
        let mut spec = with(
            json!({"id": "no", "on": "validate", "resource": resource, "filters": filters, "do": [["deny", "not here"]]}),
        );
        spec["grants"] = json!([{"apiGroups": ["", "test.kopje.dev", "kopje.dev", "rbac.authorization.k8s.io"], "resources": [resource], "verbs": ["validate"]}]);
        spec
    };
    for (resource, filters, words) in [
        (
            "things",
            json!({"namespace": other}),
            "review only its own namespace",
        ),
        ("secrets", json!({}), "grant its account get, patch"),
        ("namespaces", json!({}), "its objects are in no namespace"),
        ("rolebindings", json!({}), "its requests hand out rights"),
        ("plugins", json!({}), "its requests hand out rights"),
    ] {
        expect_load_error(&t, &app, denying(resource, filters), words);
    }
    let code = |namespace: &str| {
        t.try_create(
            "things",
            &format!("{namespace}/a"),
            json!({}),
            "?dryRun=All",
        )
        .code
    };
    for filters in [json!({"namespace": "*"}), json!({})] {
        let id = apply(&t, &app, denying("things", filters), "Running")["status"]["id"].clone();
        until_eq(|| code(&shop), 403);
        assert_eq!(code(&other), 201);
        let name = format!("kopje-webhook-{}.{}", id.as_str().unwrap(), t.namespace);
        let entry = &t.send(
            "GET",
            &format!(
                "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{name}"
            ),
            Value::Null,
        )["webhooks"][0];
        assert_eq!(
            entry["namespaceSelector"]["matchLabels"],
            json!({"kubernetes.io/metadata.name": shop})
        );
    }
    t.send("DELETE", &binding, Value::Null);
    expect_reason(&t, &app, "LoadFailed");
    until_eq(|| code(&shop), 201);
}

#[test]
fn it_gets_no_more_than_the_caps() {
    let registry = format!(
        "--tenant-registry={}",
        source("puppet").trim_end_matches(":1")
    );
    let t = started(&[
        &registry,
        "--tenant-allowed-host=*.example.com,tcp://db.shop:5432",
        "--tenant-limit=memory=16Mi",
    ]);
    let app = format!("{}/app", tenant(&t, &["things"]));
    for (spec, words) in [
        (
            json!({"source": source("puppet-other")}),
            "pulls a Plugin only from",
        ),
        (json!({"allowedHosts": ["*"]}), "--tenant-allowed-host"),
        (
            json!({"allowedHosts": ["badexample.com"]}),
            "--tenant-allowed-host",
        ),
        (
            json!({"allowedHosts": ["http://a.example.com"]}),
            "--tenant-allowed-host",
        ),
        (
            json!({"allowedHosts": ["tcp://db.shop:*"]}),
            "--tenant-allowed-host",
        ),
        (
            json!({"limits": {"memory": "17Mi"}}),
            "limits.memory is above this host's cap of 16.0 MiB",
        ),
        (
            json!({"limits": {"concurrentCalls": 17}}),
            "limits.concurrentCalls is above",
        ),
        (
            json!({"limits": {"folderSize": "1Gi"}}),
            "limits.folderSize is above",
        ),
    ] {
        expect_load_error(&t, &app, spec, words);
    }
    apply(
        &t,
        &app,
        json!({"allowedHosts": ["*.eu.example.com", "tcp://db.shop:5432"], "limits": {"memory": "16Mi"}}),
        "Running",
    );
    let hungry = with(json!({"id": "eat", "on": "startup", "do": [["allocate", 32 << 20]]}));
    expect_load_error(&t, &app, hungry, "more than its 16 MiB of memory");
    t.command("run")
        .args(["--plugin-resources", "--tenant-limit=memmory=1Mi"])
        .says(1, "did you mean `memory`?");
}

#[test]
fn its_registry_gets_neither_a_token_from_elsewhere_nor_the_hosts_memory() {
    let t = started(&[]);
    let app = format!("{}/app", tenant(&t, &["things"]));
    let elsewhere = Mock::start();
    let target = elsewhere.url.replace("127.0.0.1", "localhost");
    let tokens = serve(move |_, _, _| Answer::new(302, "").with("Location", &target));
    let challenge = format!(r#"Bearer realm="http://{tokens}/token""#);
    let redirecting =
        serve(move |_, _, _| Answer::new(401, "").with("WWW-Authenticate", &challenge));
    let large = serve(|_, _, _| Answer::new(200, " ".repeat(2 << 20)));
    for (registry, why) in [
        (redirecting, "another host that has no TLS"),
        (large, "larger than 1 MiB"),
    ] {
        expect_load_error(
            &t,
            &app,
            json!({"source": format!("oci://{registry}/app:1")}),
            why,
        );
    }
    assert!(elsewhere.seen().is_empty());
}
