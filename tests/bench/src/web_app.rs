//! A thousand WebApps with three children each, under `web-app` and under a kube-rs controller.

use crate::contender::Contender;
use crate::objects::requests;
use crate::report::{Report, medians, short};
use crate::{Bench, root};
use anyhow::{Result, ensure};
use kopje_control_plane::read_manifests;
use serde_json::{Value, json};
use std::thread::sleep;
use std::time::{Duration, Instant};

const APPS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_secs(2);
/// The root of each one's path, and its plural.
const KINDS: [(&str, &str); 4] = [
    ("apis/examples.kopje.dev/v1", "webapps"),
    ("apis/apps/v1", "deployments"),
    ("api/v1", "services"),
    ("api/v1", "configmaps"),
];
const FIGURES: [&str; 4] = [
    "CPU per WebApp, ms",
    "API requests per WebApp",
    "Time to clear 1,000, s",
    "Peak memory, MiB",
];

fn path((root, plural): (&str, &str)) -> String {
    format!("/{root}/namespaces/apps/{plural}")
}

fn list(bench: &Bench, kind: (&str, &str)) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(
        bench.api.send("GET", &path(kind), None)?.ok()?["items"].take(),
    )?)
}

/// Lists are left out, since the benchmark makes some itself. The contenders make a few each.
fn all_requests(bench: &Bench) -> Result<f64> {
    let plurals = KINDS
        .map(|(_, plural)| plural)
        .into_iter()
        .chain(["events"]);
    plurals
        .map(|plural| {
            requests(
                &bench.api,
                plural,
                &["GET", "POST", "PATCH", "PUT", "APPLY", "DELETE"],
            )
        })
        .sum()
}

fn round(bench: &Bench, start: &dyn Fn() -> Result<Contender>) -> Result<[f64; 4]> {
    for n in 0..APPS {
        let spec = json!({"image": "registry.example.com/web:1", "replicas": 2, "settings": {"MODE": "live", "SHARD": n.to_string()}});
        let app = json!({"apiVersion": "examples.kopje.dev/v1", "kind": "WebApp", "metadata": {"name": format!("a{n}")}, "spec": spec});
        bench.api.send("POST", &path(KINDS[0]), Some(&app))?.ok()?;
    }
    let before = all_requests(bench)?;
    let (began, contender) = (Instant::now(), start()?);
    let (mut sent, mut seconds) = (before, 0.0);
    // Until each has its status, and no request has come for a while.
    loop {
        sleep(PAUSE);
        let now = all_requests(bench)?;
        if now - std::mem::replace(&mut sent, now) > 3.0 {
            seconds = began.elapsed().as_secs_f64();
        } else if list(bench, KINDS[0])?
            .iter()
            .all(|app| app["status"]["observedGeneration"] == 1)
        {
            break;
        }
        ensure!(
            began.elapsed() < PATIENCE,
            "the WebApps do not come to rest"
        );
    }
    let figures = [
        contender.cpu_millis()? / APPS as f64,
        (sent - before) / APPS as f64,
        seconds,
        contender.peak()?,
    ];
    drop(contender);
    for kind in KINDS {
        ensure!(
            list(bench, kind)?.len() == APPS,
            "some {} are missing",
            kind.1
        );
        while bench.api.send("DELETE", &path(kind), None)?.code == 504 {}
    }
    Ok(figures)
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    bench
        .api
        .install_crd(&read_manifests(&root().join("plugins/web-app/crds.yaml"))?[0])?;
    bench
        .api
        .send(
            "POST",
            "/api/v1/namespaces",
            Some(&json!({"metadata": {"name": "apps"}})),
        )?
        .ok()?;
    let files = bench.plugin("web-app", "plugins/web-app.wasm", json!({}))?;
    bench.compile(&files)?;
    let starts: [&dyn Fn() -> Result<Contender>; 2] = [&|| bench.start_kopje(&files), &|| {
        bench.start_peer("release/owner", &[])
    }];
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..bench.options.rounds {
        for (start, rounds) in starts.iter().zip(&mut rounds) {
            rounds.push(round(bench, start)?);
        }
    }
    let [kopje, peer] = rounds.map(|rounds| medians(&rounds));
    report.table("web-app", &["", "kopje", "kube-rs"]);
    for (n, what) in FIGURES.iter().enumerate() {
        report.row([what.to_string(), short(kopje[n]), short(peer[n])]);
    }
    report.section("web-app, to kube-rs");
    report.at_most("CPU", kopje[0] / peer[0], "×", 0.8);
    report.at_most("API requests", kopje[1] / peer[1], "×", 1.0);
    Ok(())
}
