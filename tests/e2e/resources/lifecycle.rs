//! Loading, status, queries and removal.

use super::setup::*;
use crate::support::*;

fn conditions(plugin: &Value) -> Value {
    let all = plugin["status"]["conditions"].as_array().unwrap().iter();
    all.map(|one| (one["type"].as_str().unwrap(), one["status"].clone()))
        .collect()
}

fn status_writes(t: &Test) -> usize {
    t.proxy.requests("PATCH", "plugins").len()
}

#[test]
fn a_plugin_loads_swaps_and_unloads_and_its_status_follows() {
    let t = started(&[]);
    let shop = tenant(&t, &["widgets", "widgets/status"]);
    let (echo, widget) = (format!("{shop}/echo"), format!("{shop}/a"));
    t.create("widgets", &widget, spec(json!({"n": 1})));
    let first = apply(&t, &echo, json!({"source": source("echo")}), "Running");
    assert_eq!(
        conditions(&first),
        json!({"Ready": "True", "Progressing": "False"})
    );
    assert!(
        first["status"]["digest"]
            .as_str()
            .unwrap()
            .starts_with("sha256:")
    );
    assert!(
        first["status"]["version"]
            .as_str()
            .unwrap()
            .starts_with("1+")
    );
    t.expect("widgets", &widget, "/status/version", "1");
    until_eq(
        || t.send("GET", &path(&echo), Value::Null)["status"]["objects"].clone(),
        1,
    );

    let missing = apply(
        &t,
        &echo,
        json!({"source": source("missing")}),
        "LoadFailed",
    );
    assert_eq!(
        conditions(&missing),
        json!({"Ready": "False", "Progressing": "True"})
    );
    assert_has(
        &missing["status"]["conditions"].to_string(),
        &["check its name and tag", "keeps serving"],
    );
    let broken = apply(
        &t,
        &echo,
        json!({"config": {"register": "no good"}}),
        "LoadFailed",
    );
    assert_eq!(
        conditions(&broken),
        json!({"Ready": "False", "Progressing": "False", "Stalled": "True"})
    );
    assert_eq!(broken["status"]["version"], first["status"]["version"]);
    until(
        || t.list("events", &shop),
        |events| {
            events
                .iter()
                .any(|event| event["involvedObject"]["uid"] == first["metadata"]["uid"])
        },
    );

    apply(&t, &echo, json!({"source": source("echo-v2")}), "Running");
    t.expect("widgets", &widget, "/status/version", "2");
    apply(
        &t,
        &echo,
        json!({"source": source("echo-v2"), "paused": true}),
        "Paused",
    );
    assert_eq!(t.switches(), 2);

    // Longer than the time between two looks at the counts.
    t.settle();
    let written = status_writes(&t);
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert!(written > 0 && status_writes(&t) == written);
    t.send("DELETE", &path(&echo), Value::Null);
    assert_eq!(t.await_line("unloaded")["plugin"], echo);
}

#[test]
fn a_mistake_is_refused_at_apply() {
    let t = host();
    let object = format!("{}/a", t.namespace);
    for (spec, words) in [
        (json!({"limits": {"memmory": "1Mi"}}), "memmory"),
        (json!({"limits": {"cpuTime": "30"}}), "cpuTime"),
        (json!({"limits": {"memory": "much"}}), "memory"),
        (json!({"onUnload": "relase"}), "Unsupported value"),
        (json!({"source": "registry.example.com/a:1"}), "oci://"),
        (json!({"name": "other"}), "name"),
        (json!({"folders": [{"path": "/"}]}), "folders"),
        (
            json!({"serviceAccount": "kube-system/default"}),
            "serviceAccount",
        ),
    ] {
        let reply = try_apply(&t, &object, spec);
        assert!(reply.code >= 400, "{words}");
        assert_has(&reply.body.to_string(), &[words]);
    }
    assert_eq!(try_apply(&t, &format!("{object}.b"), json!({})).code, 422);
    assert_eq!(
        try_apply(&t, &object, json!({})).body["status"]["observedGeneration"],
        -1
    );
}

#[test]
fn a_missing_account_or_right_shows_until_it_is_given() {
    let t = started(&[]);
    let shop = t.new_namespace("tenant");
    let echo = format!("{shop}/echo");
    expect_load_error(
        &t,
        &echo,
        json!({"source": source("echo")}),
        "team does not exist; create it",
    );
    t.create("serviceaccounts", &format!("{shop}/team"), json!({}));
    assert_has(
        &expect_reason(&t, &echo, "WatchFailed").to_string(),
        &["grant its account list and watch on widgets"],
    );
    allow(&t, &shop, Some(&shop), &["widgets"]);
    expect_reason(&t, &echo, "Running");
}

#[test]
fn a_cluster_plugin_may_say_what_a_file_may_and_keeps_a_files_records() {
    let mut t = host();
    t.flags.push(format!("--namespace={}", t.namespace));
    t.variables.push(("REGION", "north".into()));
    let name = unique("ledger");
    let region = json!({"valueFrom": {"env": "REGION", "secret": false}});
    let handler = json!({"id": "main", "on": ["create", "delete"], "resource": "things", "do": [["note", ["x"]]]});
    t.put_puppet(&name, with(handler.clone()));
    t.start();
    t.create("things", "a", json!({}));
    t.expect_history("main", &["create a"]);

    let spec = json!({"config": {"handlers": handler, "region": region}, "folders": [{"path": "/tmp"}], "onUnload": "release"});
    expect_load_error(&t, &name, spec, &format!("{name}.wasm is the plugin"));
    std::fs::remove_file(t.file(&format!("{name}.wasm"))).unwrap();
    assert_eq!(expect_reason(&t, &name, "Running")["status"]["id"], name);
    t.restart();
    t.create("things", "b", json!({}));
    t.expect_history("main", &["create a", "create b"]);
    t.send("DELETE", &path(&name), Value::Null);
    t.expect_unmarked("things", "a");
}

#[test]
fn an_api_server_that_is_down_unloads_nothing() {
    let t = started(&[]);
    let shop = tenant(&t, &["widgets", "widgets/status"]);
    apply(
        &t,
        &format!("{shop}/echo"),
        json!({"source": source("echo")}),
        "Running",
    );
    t.proxy.spoil(|_| Some(Fault::Reject(503)));
    t.proxy.cut();
    t.await_line("the API server is down");
    // Longer than a missing file is waited for.
    std::thread::sleep(std::time::Duration::from_secs(3));
    t.proxy.mend();
    t.create("widgets", &format!("{shop}/a"), spec(json!({"n": 1})));
    t.expect("widgets", &format!("{shop}/a"), "/status/echo", 1);
    assert_eq!((t.switches(), t.lines("unloaded").len()), (1, 0));
}

#[test]
fn status_and_answers_come_from_the_leader_and_a_tenant_sees_only_its_own() {
    let mut first = host();
    first
        .flags
        .extend(["--leader-elect".into(), "--lease-duration=6s".into()]);
    let mut second = first.replica(shared_plane());
    first.start();
    second.start();
    let [shop, other] = [(); 2].map(|()| tenant(&first, &["things", "pluginqueries"]));
    let error = "long ".repeat(200) + "end";
    let failing = with(
        json!({"id": "main", "on": "create", "resource": "things", "do": [["permanent", error]]}),
    );
    for namespace in [&shop, &other] {
        first.create("things", &format!("{namespace}/a"), json!({}));
        apply(
            &first,
            &format!("{namespace}/app"),
            failing.clone(),
            "Running",
        );
    }
    expect_load_error(
        &first,
        &format!("{other}/broken"),
        json!({"config": {"register": "private"}}),
        "private",
    );
    let status =
        |t: &Test| t.send("GET", &path(&format!("{shop}/app")), Value::Null)["status"].clone();
    until(
        || status(&first),
        |seen| seen["replicas"] == 2 && seen["failingObjects"] == 1,
    );

    let laptop = Test::new();
    laptop.edit_kubeconfig(
        "/users/0/user/token",
        first.token_of(&format!("{shop}/team")),
    );
    laptop.edit_kubeconfig("/contexts/0/context/namespace", shop.as_str());
    // A plugin that moves to the other replica has only what its record holds.
    laptop.command("status").json(0);
    let is_whole =
        |shown: &Value| shown["plugins"][0]["failingObjects"][0]["error"] == format!("{error:?}");
    let retry = || kopje(&laptop.dir, "retry thing/a --kubeconfig kubeconfig").text();
    let shown = until(|| (retry(), laptop.command("status").json(0)).1, is_whole);
    assert_eq!(
        each(shown["plugins"].as_array().unwrap(), "/name"),
        json!([format!("{shop}/app")])
    );
    assert_eq!(shown["plugins"][0]["role"], "leader");
    assert!(shown["plugins"][0]["failingObjects"][0]["since"].is_string());
    assert!(
        !shown.to_string().contains(&other) && !shown.to_string().contains("private"),
        "{shown}"
    );
    assert_has(
        &laptop.command("why").arg("thing/a").text(),
        &[&format!("{shop}/app: handler main"), "failing:   since"],
    );
    laptop
        .command("why")
        .args(["thing/a", "-n", &other])
        .says(1, "forbidden");
    laptop
        .command("status")
        .args(["-n", &other])
        .says(1, "forbidden");
    let queries = format!("/apis/kopje.dev/v1alpha1/namespaces/{shop}/pluginqueries");
    assert_eq!(first.send("GET", &queries, Value::Null)["items"], json!([]));

    let question = json!({"object": {"resource": "things", "namespace": other, "name": "a"}});
    first.send("POST", &queries, json!({"apiVersion": "kopje.dev/v1alpha1", "kind": "PluginQuery", "metadata": {"name": "q"}, "spec": question}));
    let answered = until(
        || first.send("GET", &format!("{queries}/q"), Value::Null)["status"].to_string(),
        |text| text != "null",
    );
    assert!(
        answered.contains("is not in namespace") && !answered.contains("long"),
        "{answered}"
    );

    let leader = status(&first)["leader"].clone();
    if first.lines(leader.as_str().unwrap()).is_empty() {
        second.kill()
    } else {
        first.kill()
    }
    let after = until(
        || status(&first),
        |seen| seen["leader"] != leader && seen["replicas"] == 1,
    );
    assert_eq!(after["conditions"][0]["status"], "True");
}

#[test]
fn manifests_install_a_plugin_from_an_artifact_with_its_crds() {
    let t = started(&[]);
    let reference = source(&unique("web-app"));
    let crds = root().join("plugins/web-app/crds.yaml");
    let pushed = kopje(
        built("plugins"),
        &format!(
            "push web-app.wasm {reference} --crds {} -o json",
            crds.display()
        ),
    )
    .json(0);
    let print = |arguments: &str| {
        kopje(built("plugins"), &format!("manifests {arguments} -o json")).json(0)["items"]
            .as_array()
            .unwrap()
            .clone()
    };
    let objects = print(&reference);
    assert_eq!(
        each(&objects, "/kind"),
        json!([
            "CustomResourceDefinition",
            "ServiceAccount",
            "Role",
            "RoleBinding",
            "Plugin"
        ])
    );
    assert_eq!(
        objects[4]["spec"],
        json!({"serviceAccount": "web-app", "source": format!("{reference}@{}", pushed["digest"].as_str().unwrap())})
    );
    assert!(
        !json!(objects[1..]).to_string().contains("namespace")
            && !objects[2].to_string().contains('*')
    );
    assert_eq!(
        print(&format!("web-app.wasm --source {reference}")),
        objects
    );
    assert_eq!(
        each(
            &print(&format!("{reference} --cluster -n ops --skip-crds")),
            "/kind"
        ),
        json!([
            "ServiceAccount",
            "ClusterRole",
            "ClusterRoleBinding",
            "ClusterPlugin"
        ])
    );
    kopje(
        built("plugins"),
        &format!("manifests echo.wasm --source {reference}"),
    )
    .says(1, "is not the same component");
    kopje(
        root(),
        &format!(
            "push {} {reference} --crds plugins/echo/sample.yaml",
            built("plugins/echo.wasm").display()
        ),
    )
    .says(1, "must hold CRDs and nothing else");
    assert!(t.errors().is_empty());
}
