//! `/metrics`, and the alerts and the dashboard that read it.

use crate::support::*;
use std::collections::BTreeSet;
use std::fs;

const PUPPET: &str = r#"plugin="puppet""#;

fn config() -> Value {
    let measures =
        ["made_total", "level", "size"].map(|name| json!(["measure", name, "$/object/spec/label"]));
    let work = json!([["if", "$/name", "trap", [["panic", "oh"]], measures], ["patch", {"status": {"done": true}}]]);
    json!({
        "metrics": {"made_total": "counter", "level": "gauge", "size": "histogram"},
        "handlers": {"id": "work", "on": ["create", "delete"], "resource": "things", "backoff": 3_600_000, "do": work},
    })
}

/// The words that look like names of the host's metrics.
fn names_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let prefixes = ["kopje_", "workqueue_", "leader_", "rest_", "process_"];
    words
        .filter(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
        .map(Into::into)
        .collect()
}

#[test]
fn metrics_count_the_work_pass_promtool_outlast_a_swap_and_go_with_their_plugin() {
    let mut t = Test::observed();
    t.flags.extend(
        [
            "--leader-elect",
            "--webhook-port=127.0.0.1:0",
            "--webhook-url=https://127.0.0.1",
        ]
        .map(Into::into),
    );
    t.load(config());
    t.start();
    t.create(
        "things",
        "a",
        spec(json!({"label": "x\"} 1\nforged_total{a=\"b"})),
    );
    t.create("things", "trap", spec(json!({})));
    t.expect("things", "a", "/status/done", true);
    until_eq(|| t.metric("kopje_failing_objects", &[PUPPET]), Some(1.0));
    t.put("junk.wasm", "not a component");
    until_eq(
        || t.metric("kopje_load_errors", &[r#"file="junk.wasm""#]),
        Some(1.0),
    );

    let calls = |result: &str| {
        t.metric(
            "kopje_calls_total",
            &[PUPPET, r#"handler="work""#, &format!("{result:?}")],
        )
    };
    assert_eq!(["ok", "trap"].map(calls), [Some(1.0); 2]);
    for (name, value) in [
        ("kopje_traps_total", 1.0),
        ("kopje_call_duration_seconds_count", 2.0),
        ("kopje_objects", 2.0),
        ("kopje_swaps_total", 0.0),
        ("plugin_puppet_made_total", 2.0),
        ("plugin_puppet_level", 2.0),
        ("plugin_puppet_size_count", 1.0),
    ] {
        assert_eq!(t.metric(name, &[PUPPET]), Some(value), "{name}");
    }
    assert_eq!(
        t.metric(
            "kopje_cache_objects",
            &[r#"resource="things.test.kopje.dev""#]
        ),
        Some(2.0)
    );
    assert_eq!(t.metric("forged_total", &[]), None);
    t.settle();
    assert_eq!(
        t.metric("kopje_requests_total", &[r#"verb="patch""#]),
        Some(t.proxy.requests("PATCH", "things").len() as f64)
    );
    t.await_line("served with a new certificate");
    web_client()
        .post(format!(
            "https://{}/convert/other",
            t.address("webhook-port")
        ))
        .send("{}")
        .unwrap();
    assert_eq!(
        t.metric("kopje_webhook_requests_total", &[r#"code="400""#]),
        Some(1.0)
    );
    until_eq(
        || t.metric("kopje_webhook_registration_failing", &[]),
        Some(0.0),
    );
    let loaded = t.metrics();
    tool("promtool", "check metrics").exits(0, &loaded);

    t.swap_again("puppet");
    until(
        || t.metric("kopje_swaps_total", &[]),
        |swaps| *swaps != Some(0.0),
    );
    assert_eq!(
        ["kopje_swaps_total", "plugin_puppet_made_total"].map(|name| t.metric(name, &[])),
        [Some(1.0), Some(2.0)]
    );

    t.unload("puppet");
    let naming = || {
        t.metrics()
            .lines()
            .filter(|line| line.contains("puppet"))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    until_eq(naming, [r#"kopje_orphaned_finalizers{plugin="puppet"} 2"#]);
    until_eq(|| t.metric("kopje_cache_objects", &[]), None);

    for version in ["1", "2"] {
        t.load_puppet(
            "guarded",
            json!({"maxDeletions": 1, "config": {"version": version}}),
        );
    }
    let loaded = loaded + &until(|| t.metrics(), |text| text.contains("kopje_rollout_phase"));

    // What is shipped and documented reads only what is served, and the manual has all of that.
    let served = names_in(&(loaded.clone() + &t.metrics()));
    for file in [
        "deploy/chart/files/alerts.yaml",
        "deploy/chart/files/dashboard.json",
    ] {
        let read = names_in(&fs::read_to_string(root().join(file)).unwrap());
        assert!(
            read.len() > 5 && read.is_subset(&served),
            "{file}: {:?}",
            read.difference(&served)
        );
    }
    let manual = names_in(&fs::read_to_string(root().join("docs/operations.md")).unwrap());
    let families = names_in(
        &loaded
            .lines()
            .filter(|line| line.starts_with("# TYPE"))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    assert!(
        families.is_subset(&manual),
        "{:?}",
        families.difference(&manual)
    );
}

#[test]
fn promtool_accepts_the_alerts_and_every_query_of_the_dashboard() {
    let files = root().join("deploy/chart/files");
    let dashboard: Value =
        serde_json::from_slice(&fs::read(files.join("dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let query = |target: &Value| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "1m")
            .replace("$plugin", ".*")
    };
    let rules: Vec<Value> = targets
        .enumerate()
        .map(|(n, target)| json!({"record": format!("r{n}"), "expr": query(target)}))
        .collect();
    assert!(rules.len() > 10);

    let queries = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &queries,
        json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string(),
    )
    .unwrap();
    tool("promtool", "check rules")
        .arg(files.join("alerts.yaml"))
        .arg(queries.path())
        .says(0, "SUCCESS");
}
