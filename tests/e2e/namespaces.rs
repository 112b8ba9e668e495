//! Namespaces chosen for each handler, and at run time.

use crate::support::*;

const TENANT: &str = "/metadata/labels/examples.kopje.dev~1tenant";

#[test]
fn tenants_work_with_only_roles_and_a_forbidden_namespace_harms_no_other() {
    let mut t = Test::new();
    let [open, closed, never] = ["open", "closed", "never"].map(|prefix| t.new_namespace(prefix));
    let map = |namespace: &str| format!("{namespace}/settings");
    [&open, &closed, &never]
        .iter()
        .for_each(|namespace| _ = t.create("configmaps", &map(namespace), json!({})));
    t.run_as("host");
    t.grant("host", &t.namespace, &["tenants", "tenants/status"]);
    t.grant("host", &open, &["configmaps"]);
    t.load_example("tenants", "tenants");
    t.start();
    t.create(
        "tenants",
        "shop",
        spec(json!({"namespaces": [open, closed, never]})),
    );
    t.expect(
        "tenants",
        "shop",
        "/status/namespaces",
        json!({&open: "Watching", &closed: "Forbidden", &never: "Forbidden"}),
    );
    t.expect("configmaps", &map(&open), TENANT, "shop");

    t.grant("host", &closed, &["configmaps"]);
    t.expect(
        "tenants",
        "shop",
        &format!("/status/namespaces/{closed}"),
        "Watching",
    );
    t.expect("configmaps", &map(&closed), TENANT, "shop");
    let streams =
        [&closed, &open].map(|namespace| format!("/api/v1/namespaces/{namespace}/configmaps"));
    assert_eq!(
        until(
            || t.proxy.watches("configmaps"),
            |watches| watches.len() >= 2
        ),
        streams
    );

    t.stop();
    t.patch(
        "tenants",
        "shop",
        spec(json!({"namespaces": [closed, never]})),
    );
    t.start();
    assert_eq!(
        t.expect_unmarked("configmaps", &map(&open)).pointer(TENANT),
        None
    );
    t.expect(
        "tenants",
        "shop",
        "/status/namespaces",
        json!({&closed: "Watching", &never: "Forbidden"}),
    );
    until_eq(|| t.proxy.watches("configmaps"), &streams[..1]);

    t.delete("tenants", "shop");
    t.expect_gone("tenants", "shop");
    assert!(!is_marked(&t.get("configmaps", &map(&closed))));
    until(|| t.proxy.watches("configmaps"), Vec::is_empty);
    assert!(t.proxy.requests("", "").iter().all(
        |request| request.path.contains("/namespaces/") || !request.path.contains("configmaps")
    ));
}

#[test]
fn namespaces_are_followed_by_glob_and_by_label_and_finish_deleting() {
    let t = Test::new();
    let team = unique("team");
    let mut t = t;
    let namespace = |suffix: &str| format!("{team}-{suffix}");
    let on = json!(["create", "delete", "leave"]);
    t.load(json!({"handlers": [
        {"id": "glob", "on": on, "resource": "things", "filters": {"namespace": [namespace("*"), "!*-test"]}},
        {"id": "label", "on": on, "resource": "things", "filters": {"namespaceLabels": format!("team={team}")}},
    ]}));
    t.start();
    for suffix in ["live", "test"] {
        t.send(
            "POST",
            "/api/v1/namespaces",
            json!({"metadata": {"name": namespace(suffix)}}),
        );
        t.create(
            "things",
            &format!("{}/{suffix}", namespace(suffix)),
            json!({}),
        );
    }
    t.expect_history("glob", &["create live"]);
    let path = |suffix| format!("/api/v1/namespaces/{}", namespace(suffix));
    t.send("PATCH", &path("test"), labels(json!({ "team": team })));
    t.expect_history("label", &["create test"]);
    assert_eq!(t.proxy.watches("things").len(), 2);

    t.send("PATCH", &path("test"), labels(json!({"team": null})));
    t.expect_unmarked("things", &format!("{}/test", namespace("test")));
    t.send("DELETE", &path("live"), Value::Null);
    until(|| t.exists(&path("live")), |exists| !exists);
    until(|| t.proxy.watches("things"), Vec::is_empty);
    assert_eq!(
        [t.history("glob"), t.history("label")],
        [
            ["create live", "delete live"],
            ["create test", "leave test"]
        ]
    );
}

#[test]
fn the_hosts_namespaces_may_be_patterns_and_are_followed_as_they_come() {
    let mut t = Test::new();
    let team = unique("team");
    let [early, excluded] = ["a", "test"].map(|part| t.new_namespace(&format!("{team}-{part}")));
    t.flags[0] = format!("--namespace={team}-*,!{team}-test-*");
    t.load(json!({"handlers": {"id": "seen", "on": "create", "resource": "things"}}));
    t.start();
    let late = t.new_namespace(&format!("{team}-b"));
    for (namespace, name) in [
        (&excluded, "excluded"),
        (&t.namespace, "other"),
        (&early, "early"),
    ] {
        t.create("things", &format!("{namespace}/{name}"), json!({}));
    }
    t.await_calls("seen", 1);
    t.create("things", &format!("{late}/late"), json!({}));
    t.expect_history("seen", &["create early", "create late"]);
    kopje(&t.dir, "run --plugins . --namespace team-*,,a")
        .says(2, "is not a namespace or a pattern");
}

#[test]
fn two_releases_with_their_own_namespaces_never_both_handle_an_object() {
    let handlers =
        json!({"id": "main", "on": ["create", "update", "delete"], "resource": "things"});
    let mut releases = [Test::new(), Test::new()];
    for release in &mut releases {
        release.flags.push("--leader-elect".into());
        release.put_puppet("puppet", json!({"config": {"handlers": handlers}}));
        release.start();
        release.create("things", &release.namespace, json!({}));
        release.await_calls("main", 1);
    }
    // Each now starts with the other's records and finalizers in the cluster.
    for release in &mut releases {
        release.restart();
        release.patch("things", &release.namespace, spec(json!({"n": 1})));
        release.await_calls("main", 2);
    }
    for release in &releases {
        release.delete("things", &release.namespace);
        release.expect_gone("things", &release.namespace);
    }
    for (release, other) in [(&releases[0], &releases[1]), (&releases[1], &releases[0])] {
        let history =
            ["create", "update", "delete"].map(|cause| format!("{cause} {}", release.namespace));
        assert_eq!(release.history("main"), history);
        let requests = release.proxy.requests("", "");
        assert!(
            requests
                .iter()
                .all(|request| !request.path.contains(&other.namespace))
        );
    }
}
