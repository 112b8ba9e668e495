//! Finds the functions that a host runs, for the linker to put side by side.
//!
//! The kernel maps a program 64 KiB at a time. A host runs a sixth of its code, but unordered that
//! is spread over two thirds of it. What an idle host runs comes first, and then what handling
//! objects adds. A list that is out of date costs only memory.

use crate::build::{self, HOT_FUNCTIONS};
use crate::shell::{command, root, run, step, target};
use anyhow::{Result, ensure};
use kopje_control_plane::{Binaries, ControlPlane, Process, read_manifests, wait_for};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

const WIDGETS: &str = "/apis/examples.kopje.dev/v1/namespaces/default/widgets";
/// Enough for a list of several pages, and for a backlog.
const OBJECTS: usize = 1200;
/// Enough for what an idle host does each second.
const IDLE_TIME: Duration = Duration::from_secs(3);

pub(crate) fn order() -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "this needs Linux on x86-64; the list that it makes serves other processors too"
    );
    build::plugins()?;
    let kopje = build::release_host()?;
    step("Tracing a host that runs echo");
    let crds = read_manifests(&root().join("plugins/echo/crds.yaml"))?;
    let plane = ControlPlane::start(&Binaries::find_or_install()?, &crds)?;
    let functions = functions(&kopje)?;
    let addresses: Vec<String> = functions.keys().map(|at| format!("{at:x}")).collect();
    fs::write(plane.dir().join("addresses"), addresses.join("\n"))?;
    run(command("cc")
        .args(["-O1", "-shared", "-fPIC", "xtask/src/trace.c", "-o"])
        .arg(plane.dir().join("trace.so")))?;
    fs::create_dir(plane.dir().join("plugins"))?;
    fs::write(plane.dir().join("plugins/echo.yaml"), "config: {a: b}")?;
    fs::copy(
        target().join("plugins/echo.wasm"),
        plane.dir().join("plugins/echo.wasm"),
    )?;
    let trace = |objects| -> Result<BTreeSet<&str>> {
        let hits = run_host(&plane, &kopje, objects)?;
        Ok(hits.iter().map(|at| &*functions[at]).collect())
    };
    // Only the first run compiles the plugin.
    let idle = &trace(0)? | &trace(0)?;
    let busy = trace(OBJECTS)?;

    let names: Vec<&str> = idle.iter().chain(busy.difference(&idle)).copied().collect();
    step(&format!("Writing {} names to {HOT_FUNCTIONS}", names.len()));
    Ok(fs::write(
        root().join(HOT_FUNCTIONS),
        names.join("\n") + "\n",
    )?)
}

/// The mangled names, by address.
fn functions(program: &Path) -> Result<BTreeMap<u64, String>> {
    let symbols = String::from_utf8(command("nm").arg(program).output()?.stdout)?;
    let function = |line: &str| {
        let [address, "t" | "T", name] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        // A suffix may follow, which tells namesakes apart.
        let (name, _) = name.strip_prefix("_ZN")?.rsplit_once('E')?;
        Some((u64::from_str_radix(address, 16).ok()?, name.into()))
    };
    Ok(symbols.lines().filter_map(function).collect())
}

/// Has it list some Widgets, and then see as many more made. Returns the addresses of the functions
/// that ran.
fn run_host(plane: &ControlPlane, kopje: &Path, objects: usize) -> Result<Vec<u64>> {
    let (dir, api) = (plane.dir(), plane.api()?);
    let create = |prefix: &str| {
        (0..objects).try_for_each(|n| {
            let widget = json!({"apiVersion": "examples.kopje.dev/v1", "kind": "Widget", "metadata": {"name": format!("{prefix}-{n}")}, "spec": {"n": n}});
            api.send("POST", WIDGETS, Some(&widget))?.ok().map(drop)
        })
    };
    create("listed")?;
    fs::write(dir.join("hits"), "")?;
    // Through `env`, so that the shell that `Process` starts it from is not traced.
    let env = Path::new("/usr/bin/env");
    let mut host = Process::start_with(env, &dir.join("kopje.log"), |command| {
        command.env_clear().current_dir(dir);
        command.env("KUBECONFIG", plane.kubeconfig());
        command.args(["LD_PRELOAD=./trace.so", "ADDRESSES=addresses", "HITS=hits"]);
        command.arg(kopje);
        command.args(["run", "--plugins", "plugins", "--state-dir", "state"]);
    })?;
    wait_for("the plugin to load", || {
        host.check()?;
        let log = fs::read_to_string(dir.join("kopje.log"))?;
        Ok(log.contains("loaded").then_some(()))
    })?;
    create("watched")?;
    wait_for("every Widget's status", || {
        host.check()?;
        let widgets = api.send("GET", WIDGETS, None)?.ok()?;
        let mut all = widgets["items"].as_array().into_iter().flatten();
        Ok(all.all(|widget| widget["status"].is_object()).then_some(()))
    })?;
    std::thread::sleep(IDLE_TIME);
    drop(host);
    fs::remove_file(dir.join("kopje.log"))?;
    let hits = fs::read(dir.join("hits"))?;
    let hits = hits.as_chunks().0.iter().copied();
    Ok(hits.map(u64::from_ne_bytes).collect())
}
