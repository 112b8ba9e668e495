//! Builds `handlers.py` or a kopf operator, with the scripts in `assets/tools/python` and the tools that they need.

use super::language::Language;
use super::layout::{Package, Project};
use super::tools::{installed, require, run, run_for_notes};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) fn build(project: &Project, package: &Package, sdk: &Path) -> Result<PathBuf> {
    ensure!(
        project.operator.is_some() || project.dir.join("handlers.py").exists(),
        "{} has no handlers.py, which is where a Python plugin begins",
        project.dir.display()
    );
    let tools = installed(Language::Python, install)?;
    let request = json!({
        "root": project.dir,
        "scratch": project.scratch(),
        "sdk": sdk,
        "name": package.plugin_name(),
        "version": package.version(),
        "dependencies": package.dependencies.as_array(),
        "operator": project.operator,
    });
    let mut command = Command::new(tools.join("venv/bin/python"));
    command.arg(tools.join("build.py")).arg(request.to_string());
    run_for_notes("Building with componentize-py", &mut command)?;
    Ok(project.scratch().join("plugin.wasm"))
}

fn install(dir: &Path) -> Result<()> {
    let python = require("python3", "install Python 3.10 or later")?;
    run(
        "Making a Python environment for the build tools",
        Command::new(python)
            // Isolated, since a file such as operator.py in the working directory would hide a standard module.
            .args(["-I", "-m", "venv"])
            .arg(dir.join("venv")),
    )
    .context("Python lacks its venv module; on Debian, install python3-venv")?;
    run(
        "Installing componentize-py",
        Command::new(dir.join("venv/bin/python"))
            .args([
                "-I",
                "-m",
                "pip",
                "install",
                "--quiet",
                "--disable-pip-version-check",
                "--requirement",
            ])
            .arg(dir.join("requirements.txt")),
    )
}
