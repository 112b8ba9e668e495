//! A third version, a return, an unload, a restart and a failover during a rollout.

use super::setup::*;
use crate::resources::setup as objects;
use crate::support::*;

#[test]
fn a_third_version_a_return_and_an_unload_each_end_it() {
    let t = running(plain("1"));
    t.put_puppet("puppet", plain("2"));
    expect_versions(&t, ["2", "2", "1"]);
    rollout(&t, "status").says(0, "puppet");
    rollout(&t, "status --namespace elsewhere").says(0, "No plugin has a rollout");
    t.put("puppet.yaml", "rollout: [");
    t.await_line("is refused");
    expect_rollout(&t, &["Progressing", r#""newVersion":"2+"#]);

    t.put_puppet("puppet", plain("3"));
    expect_versions(&t, ["3", "3", "1"]);
    expect_rollout(&t, &[r#""oldVersion":"1+"#, r#""newVersion":"3+"#]);
    t.put_puppet("puppet", plain("1"));
    expect_versions(&t, ["1"; 3]);
    until(
        || rollout(&t, "status puppet").text(),
        |text| text.contains("has no rollout"),
    );

    t.put_puppet("puppet", plain("2"));
    expect_versions(&t, ["2", "2", "1"]);
    t.unload("puppet");
    t.put_puppet("puppet", plain("2"));
    expect_versions(&t, ["2"; 3]);
}

#[test]
fn a_restart_goes_on_at_the_same_step_and_tries_no_aborted_build() {
    let mut t = running(plain("1"));
    t.put_puppet("puppet", plain("2"));
    expect_versions(&t, ["2", "2", "1"]);
    t.restart();
    t.await_calls("main", 8);
    let calls = |t: &Test, by: &str| {
        callers(t, "main")
            .iter()
            .filter(|call| call.starts_with(by))
            .count()
    };
    assert_eq!(
        [
            calls(&t, "1 reconcile a"),
            calls(&t, "2 reconcile a"),
            calls(&t, "2 reconcile c")
        ],
        [1, 2, 0]
    );

    rollout(&t, "abort puppet").text();
    expect_versions(&t, ["1"; 3]);
    t.restart();
    expect_rollout(&t, &["Aborted"]);
    t.put_puppet("puppet", plain("1"));
    until(|| t.status()["rollouts"].take(), |all| *all == json!([]));
    t.put_puppet("puppet", plain("2"));
    expect_rollout(&t, &["Aborted"]);
    t.settle();
    assert_eq!(calls(&t, "2 "), 4);

    t.stop();
    std::fs::remove_dir_all(t.dir.join("state/last-good")).unwrap();
    t.spawn();
    t.await_line("this host has no copy of it");
    assert_eq!(calls(&t, "2 "), 4);
}

#[test]
fn a_standby_takes_requests_and_goes_on_where_the_leader_was() {
    let mut first = Test::observed();
    first
        .flags
        .extend(["--leader-elect".into(), "--lease-duration=6s".into()]);
    let mut second = first.replica(shared_plane());
    things(&first);
    let steps = json!([{"selector": {"matchLabels": {"tier": "none"}}}, for_tests(), for_tests()]);
    first.put_puppet("puppet", plain("1"));
    second.put_puppet("puppet", plain("1"));
    first.start();
    first.await_line("leading");
    second.start();
    for replica in [&first, &second] {
        replica.put_puppet(
            "puppet",
            settings("2", writing("2", json!([])), steps.clone()),
        );
    }
    expect_rollout(&second, &[r#""step":1"#]);
    rollout(&second, "promote puppet").says(0, "step 2 of 3");
    expect_versions(&first, ["2", "2", "1"]);

    first.stop();
    second.await_calls("main", 3);
    assert_eq!(
        callers(&second, "main"),
        ["1 reconcile c", "2 reconcile a", "2 reconcile b"]
    );
    kopje(&second.dir, "rollout abort puppet --kubeconfig kubeconfig").says(0, "Aborted");
    expect_versions(&second, ["1"; 3]);
}

#[test]
fn a_plugin_object_shows_its_rollout_and_a_new_pod_pulls_the_old_version() {
    let mut first = objects::started(&[]);
    let shop = objects::tenant(&first, &["widgets", "widgets/status", "plugins"]);
    let (plugin, widget) = (format!("{shop}/echo"), format!("{shop}/w"));
    first.create("widgets", &widget, spec(json!({"n": 1})));
    let version = |build| json!({"source": objects::source(build), "rollout": {"steps": [{"selector": {"matchLabels": {"tier": "test"}}}]}});
    objects::apply(&first, &plugin, version("echo"), "Running");
    first.expect("widgets", &widget, "/status/version", "1");
    let status = objects::apply(&first, &plugin, version("echo-v2"), "RollingOut")["status"].take();
    assert_eq!(
        [
            &status["rollout"]["step"],
            &status["conditions"][1]["status"]
        ],
        [&json!(1), &json!("True")]
    );

    first.stop();
    let mut second = first.replica(shared_plane());
    second.start();
    second.patch("widgets", &widget, spec(json!({"n": 2})));
    assert_eq!(
        second.expect("widgets", &widget, "/status/echo", 2)["status"]["version"],
        "1"
    );

    let laptop = Test::new();
    laptop.edit_kubeconfig(
        "/users/0/user/token",
        second.token_of(&format!("{shop}/team")),
    );
    let ask = |words: &str| {
        kopje(
            &laptop.dir,
            &format!("rollout {words} {plugin} --kubeconfig kubeconfig"),
        )
        .text()
    };
    ask("abort");
    let status = objects::expect_reason(&second, &plugin, "RolledBack")["status"].take();
    assert_eq!(status["conditions"][2]["type"], "Stalled");
    ask("promote --full");
    objects::expect_reason(&second, &plugin, "Running");
    second.expect("widgets", &widget, "/status/version", "2");
}

#[test]
fn a_comment_revives_no_aborted_version_and_a_plain_load_ends_an_old_rollout() {
    let mut t = running(plain("1"));
    t.put_puppet("puppet", plain("2"));
    expect_versions(&t, ["2", "2", "1"]);
    let aborted = rollout(&t, "abort puppet").json(0);
    t.put(
        "puppet.yaml",
        std::fs::read_to_string(t.file("puppet.yaml")).unwrap() + "\n# again\n",
    );
    let after = until(
        || t.status()["rollouts"][0].clone(),
        |now| now["newVersion"] != aborted["newVersion"],
    );
    assert_eq!(after["phase"], "Aborted");

    t.stop();
    t.put_puppet("puppet", json!({"config": plain("3")["config"]}));
    t.start();
    expect_versions(&t, ["3"; 3]);
    t.put_puppet("puppet", plain("4"));
    expect_versions(&t, ["4", "4", "3"]);
}
