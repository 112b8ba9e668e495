//! Every check and test, the same here as in CI.

use crate::shell::{cargo, command, run, step, succeeds, target};
use crate::{build, demo};
use anyhow::{Context, Result};
use kopje_control_plane::Binaries;

/// kopf writes the objects that the takeover is tested on and is the benchmark's peer. ruff lints its operators.
const PYTHON_PACKAGES: [&str; 2] = ["kopf==1.45.2", "ruff"];

pub(crate) fn run_all(filters: &[String]) -> Result<()> {
    let binaries = Binaries::find_or_install()?;
    install_python_tools()?;
    if filters.is_empty() {
        lint()?;
    }
    build::plugins()?;
    step("Testing");
    run(&mut cargo("build --locked --all-targets"))?;
    // End-to-end tests mostly wait, so more of them run at once than there are cores.
    let threads = std::thread::available_parallelism().map_or(4, |cores| (2 * cores.get()).min(8));
    run(cargo(&format!("test --locked --no-fail-fast -- --test-threads {threads}")).args(filters))?;
    if filters.is_empty() {
        demo::run(&binaries, &target().join("debug/kopje"), false)?;
    }
    step("Everything has passed");
    Ok(())
}

fn lint() -> Result<()> {
    step("Checking format and lints");
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !succeeds(cargo(subcommand).arg("--version")) {
            run(command("rustup").args(["component", "add", component]))?;
        }
    }
    run(&mut cargo("fmt --all --check"))?;
    run(command(target().join("python/bin/ruff")).args(["check", "--no-cache", "tests"]))?;
    run(&mut cargo("clippy --locked --workspace --all-targets -- --deny warnings"))
}

pub(crate) fn install_python_tools() -> Result<()> {
    let dir = target().join("python");
    if ["kopf", "ruff"].iter().all(|tool| succeeds(command(dir.join("bin").join(tool)).arg("--version"))) {
        return Ok(());
    }
    step("Installing kopf and ruff");
    run(command("python3").args(["-m", "venv", "--clear"]).arg(&dir))
        .context("the takeover from kopf is tested on the real kopf; install Python 3.10 or later, with venv")?;
    run(command(dir.join("bin/pip")).args(["install", "--quiet", "--disable-pip-version-check"]).args(PYTHON_PACKAGES))
}
