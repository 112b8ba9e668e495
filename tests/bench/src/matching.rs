//! Pod events through the engine on one core, from the bytes of a watch to the queue.

use crate::Bench;
use crate::nowhere::Nowhere;
use crate::report::{Report, median_of};
use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use kopje_engine::{
    Catalog, Declaration, Effect, Engine, HandlerSpec, PluginSettings, Resource, Role, Settings,
    SubscriptionSpec, Version, WatchEvent, WatchLine,
};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Instant;

const PODS: usize = 5000;
const EVENTS: usize = 100_000;

/// A running pod as the API server sends it, with `NUMBER` and `REVISION` where its copies differ.
fn template(bench: &Bench) -> Result<String> {
    let container = json!({"name": "main", "image": "registry.example.com/shop/web:1.4.2", "ports": [{"containerPort": 8080}], "env": [{"name": "MODE", "value": "live"}], "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}});
    let labels = json!({"app": "app-NUMBER", "tier": "web", "pod-template-hash": "6d4cf56db6"});
    let pod = json!({"metadata": {"name": "template", "labels": labels}, "spec": {"containers": [container]}});
    let path = "/api/v1/namespaces/default/pods";
    bench.api.send("POST", path, Some(&pod))?.ok()?;
    let conditions: Value = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True"}))
        .into();
    let status =
        json!({"status": {"phase": "Running", "podIP": "10.0.0.1", "conditions": conditions}});
    let mut pod = bench
        .api
        .send("PATCH", &format!("{path}/template/status"), Some(&status))?
        .ok()?;
    for (key, value) in [
        ("name", "pod-NUMBER"),
        ("uid", "NUMBER0000-0000-4000-8000-000000000000"),
        ("resourceVersion", "REVISION"),
    ] {
        pod["metadata"][key] = value.into();
    }
    Ok(format!("{{\"type\":\"MODIFIED\",\"object\":{pod}}}\n"))
}

/// Events a second. Each of the first thousand subscriptions selects five pods, and the others
/// none.
fn rate(lines: &[String], subscriptions: usize) -> Result<f64> {
    let engine = Engine::new(Settings::default(), Arc::new(Nowhere));
    let pods = Resource {
        watchable: true,
        ..Arc::unwrap_or_clone(Resource::built_in("", "pods", "Pod"))
    };
    engine.set_catalog(Catalog(vec![Arc::new(pods)]));
    let handler = HandlerSpec {
        id: "h".into(),
        triggers: vec!["reconcile".into()],
        resources: vec!["pods".into()],
        ..HandlerSpec::default()
    };
    let subscription = |n: usize| {
        let apps: Vec<String> = (0..5).map(|pod| format!("app-{}", n * 5 + pod)).collect();
        let labels = vec![format!("tier=web,app in ({})", apps.join(",")).into()];
        (
            n.to_string(),
            SubscriptionSpec {
                handler: "h".into(),
                labels,
                ..SubscriptionSpec::default()
            },
        )
    };
    let declaration = Declaration {
        name: "p".into(),
        handlers: vec![handler],
        subscriptions: (0..subscriptions).map(subscription).collect(),
        ..Declaration::default()
    };
    let version = Version::check(
        &declaration,
        PluginSettings::default(),
        "build",
        Arc::new(Nowhere),
    )?;
    engine.activate(
        engine
            .start(&version, Role::Sole)
            .now_or_never()
            .context("it has no startup")??,
    );
    let Some(Effect::OpenWatch(id, key)) = engine.poll().0.into_iter().next() else {
        bail!("no watch was opened")
    };
    [WatchEvent::ListStarted, WatchEvent::ListFinished]
        .into_iter()
        .for_each(|event| _ = engine.observe(id, event));

    let began = Instant::now();
    for line in lines {
        let Some(WatchLine::Changed(pod)) = WatchLine::parse(line, &key.view) else {
            bail!("a line is malformed")
        };
        engine.observe(id, WatchEvent::Changed(pod));
    }
    let elapsed = began.elapsed();
    ensure!(
        engine.overview(false).plugins[0].objects == PODS,
        "not every pod was matched"
    );
    Ok(lines.len() as f64 / elapsed.as_secs_f64())
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let template = template(bench)?;
    let line = |n: usize| {
        template
            .replace("NUMBER", &(n % PODS).to_string())
            .replace("REVISION", &(n + 1).to_string())
    };
    let lines: Vec<String> = (0..EVENTS).map(line).collect();
    let [thousand, ratio] = median_of(bench.options.rounds, |_| {
        let thousand = rate(&lines, 1000)?;
        Ok([thousand, thousand / rate(&lines, 10_000)?])
    })?;
    report.section("Matching");
    report.figure("The size of a pod event", lines[0].len() as f64, " bytes");
    report.at_least(
        "Events a second, against 1,000 subscriptions",
        thousand,
        "",
        100_000.0,
    );
    report.at_most("The cost with 10,000, to that", ratio, "×", 2.0);
    Ok(())
}
