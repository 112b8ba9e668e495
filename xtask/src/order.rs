//! Finds the functions that a host runs, for the linker to put side by side.
//!
//! The kernel maps a program 64 KiB at a time. A host runs a sixth of its code, but unordered that
//! is spread over two thirds of it. A list that is out of date costs only memory.

use crate::build::{self, HOT_FUNCTIONS};
use crate::shell::{command, root, run, step, target};
use anyhow::{Result, ensure};
use kopje_control_plane::{Binaries, ControlPlane, Process, read_manifests, wait_for};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const WIDGETS: &str = "/apis/examples.kopje.dev/v1/namespaces/default/widgets";
/// Enough for a list to have a second page.
const OBJECTS: usize = 200;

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
    // The first run compiles the plugin, which most starts need not.
    run_host(&plane, &kopje, 0)?;
    fs::remove_file(plane.dir().join("hits"))?;
    run_host(&plane, &kopje, 1)?;

    let hits = fs::read(plane.dir().join("hits"))?;
    let hits = hits.as_chunks().0.iter().map(|at| u64::from_ne_bytes(*at));
    let names: BTreeSet<&str> = hits.map(|at| &*functions[&at]).collect();
    step(&format!("Writing {} names to {HOT_FUNCTIONS}", names.len()));
    let lines: String = names.into_iter().flat_map(|name| [name, "\n"]).collect();
    Ok(fs::write(root().join(HOT_FUNCTIONS), lines)?)
}

/// By address, the mangled names without their hashes, which change with every dependency.
fn functions(program: &Path) -> Result<BTreeMap<u64, String>> {
    let symbols = String::from_utf8(command("nm").arg(program).output()?.stdout)?;
    let function = |line: &str| {
        let [address, "t" | "T", name] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (name, _) = name.strip_prefix("_ZN")?.rsplit_once("17h")?;
        Some((u64::from_str_radix(address, 16).ok()?, name.into()))
    };
    Ok(symbols.lines().filter_map(function).collect())
}

/// Has it list some Widgets, and then see as many more made.
fn run_host(plane: &ControlPlane, kopje: &Path, round: usize) -> Result<()> {
    let (dir, api) = (plane.dir(), plane.api()?);
    let create = |prefix: &str| {
        (0..OBJECTS).try_for_each(|n| {
            let widget = json!({"apiVersion": "examples.kopje.dev/v1", "kind": "Widget", "metadata": {"name": format!("{prefix}{round}-{n}")}, "spec": {"n": n}});
            api.send("POST", WIDGETS, Some(&widget))?.ok().map(drop)
        })
    };
    fs::copy(
        target().join("plugins/echo.wasm"),
        dir.join("plugins/echo.wasm"),
    )?;
    create("listed")?;
    // Through `env`, so that the shell that `Process` starts it from is not traced.
    let env = Path::new("/usr/bin/env");
    let mut host = Process::start_with(env, &dir.join("kopje.log"), |command| {
        command.env_clear().current_dir(dir);
        command.env("KUBECONFIG", plane.kubeconfig());
        command.args(["LD_PRELOAD=./trace.so", "ADDRESSES=addresses", "HITS=hits"]);
        command.arg(kopje);
        command.args(["run", "--plugins", "plugins", "--state-dir", "state"]);
    })?;
    create("watched")?;
    wait_for("every Widget's status", || {
        host.check()?;
        let widgets = api.send("GET", WIDGETS, None)?.ok()?;
        let mut all = widgets["items"].as_array().into_iter().flatten();
        Ok(all.all(|widget| widget["status"].is_object()).then_some(()))
    })?;
    // For what an idle host does each second.
    std::thread::sleep(std::time::Duration::from_secs(3));
    Ok(())
}
