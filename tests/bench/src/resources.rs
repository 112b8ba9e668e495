//! Many `Plugin` objects: how soon they are ready, and whether an idle host leaves them alone.

use crate::contender::distinct;
use crate::objects::writes;
use crate::report::{Report, median_of};
use crate::{Bench, root};
use anyhow::{Result, ensure};
use kopje_control_plane::{Process, read_manifests, wait_for};
use serde_json::{Value, json};
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

const PLUGINS: usize = 200;
const IDLE_TIME: Duration = Duration::from_secs(20);
const ALL: &str = "/apis/kopje.dev/v1alpha1/plugins";

/// Returns it with its address.
fn start_registry(bench: &Bench) -> Result<(Process, String)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let dir = bench.plane.dir();
    let config = json!({"version": 0.1, "storage": {"inmemory": {}}, "http": {"addr": address}});
    let file = dir.join("registry.yaml");
    fs::write(&file, config.to_string())?;
    let program = bench.target.join("tools/docker-registry");
    let registry = Process::start(
        &program,
        &["serve", &file.to_string_lossy()],
        &dir.join("registry.log"),
    )?;
    wait_for("the registry", || Ok(TcpStream::connect(&address).ok()))?;
    Ok((registry, address))
}

/// Gives a tenant its namespace, account and build, and returns its `Plugin`.
fn prepare_tenant(bench: &Bench, registry: &str, namespace: &str) -> Result<Value> {
    let file = bench.plane.dir().join("echo.wasm");
    fs::write(
        &file,
        distinct(&fs::read(bench.target.join("plugins/echo.wasm"))?),
    )?;
    let source = format!("oci://{registry}/{namespace}:1");
    // This also compiles it, into the hosts' cache.
    let mut push = Command::new(bench.target.join("release/kopje"));
    push.arg("push")
        .arg(&file)
        .arg(&source)
        .env("KOPJE_STATE_DIR", bench.plane.dir().join("state"));
    ensure!(push.output()?.status.success(), "{source} cannot be pushed");
    let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings");
    let binding = json!({
        "metadata": {"name": "echo"},
        "subjects": [{"kind": "ServiceAccount", "name": "echo"}],
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
    });
    for (path, object) in [
        (
            "/api/v1/namespaces".into(),
            json!({"metadata": {"name": namespace}}),
        ),
        (
            format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
            json!({"metadata": {"name": "echo"}}),
        ),
        (rbac, binding),
    ] {
        bench.api.send("POST", &path, Some(&object))?.ok()?;
    }
    let metadata = json!({"name": "echo", "namespace": namespace});
    Ok(
        json!({"apiVersion": "kopje.dev/v1alpha1", "kind": "Plugin", "metadata": metadata, "spec": {"source": source, "serviceAccount": "echo"}}),
    )
}

fn round(bench: &Bench, plugins: &[Value]) -> Result<[f64; 3]> {
    let path = |plugin: &Value| {
        let namespace = plugin["metadata"]["namespace"].as_str().unwrap_or_default();
        format!("/apis/kopje.dev/v1alpha1/namespaces/{namespace}/plugins")
    };
    for plugin in plugins {
        bench.api.send("POST", &path(plugin), Some(plugin))?.ok()?;
    }
    let began = Instant::now();
    let host = bench.start_kopje_with(&[], &["--plugin-resources"])?;
    wait_for("every Plugin to be Ready", || {
        std::thread::sleep(Duration::from_millis(200));
        let list = bench.api.send("GET", ALL, None)?.ok()?;
        let mut items = list["items"].as_array().into_iter().flatten();
        Ok(items
            .all(|plugin| plugin["status"]["conditions"][0]["status"] == "True")
            .then_some(()))
    })?;
    let ready = began.elapsed().as_secs_f64();
    let (before, cpu) = (writes(&bench.api, "plugins")?, host.cpu_millis()?);
    std::thread::sleep(IDLE_TIME);
    let figures = [
        ready,
        writes(&bench.api, "plugins")? - before,
        (host.cpu_millis()? - cpu) / IDLE_TIME.as_secs_f64() / 10.0,
    ];
    drop(host);
    for plugin in plugins {
        bench.api.send("DELETE", &path(plugin), None)?.ok()?;
    }
    Ok(figures)
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    for file in fs::read_dir(root().join("deploy/crds"))? {
        bench.api.install_crd(&read_manifests(&file?.path())?[0])?;
    }
    let (_registry, address) = start_registry(bench)?;
    let plugins = (0..PLUGINS)
        .map(|n| prepare_tenant(bench, &address, &format!("tenant-{n}")))
        .collect::<Result<Vec<_>>>()?;
    let [ready, written, idle] = median_of(bench.options.rounds, |_| round(bench, &plugins))?;
    report.section("200 Plugin objects");
    report.at_most("Until all are Ready", ready, " s", 30.0);
    report.at_most("Writes of their status when idle", written, "", 0.0);
    report.figure("The host when idle, of a core", idle, "%");
    Ok(())
}
