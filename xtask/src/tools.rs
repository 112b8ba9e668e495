//! Installs the programs that the checks and tests need, below `target`.

use crate::shell::{command, root, run, step, target};
use anyhow::{Context, Result};
use kopje_control_plane::find_program;
use std::fs;
use std::path::{Path, PathBuf};

/// kopf writes the objects that the takeover is tested on, and is the benchmark's peer.
const PYTHON_PACKAGES: [&str; 8] = [
    "aiosmtpd==1.4.6",
    "pytest==9.2.0",
    "kopf==1.45.2",
    "kubernetes==36.0.3",
    "pykube-ng==23.6.0",
    "ruff==0.17.8",
    "mypy==2.5.0",
    "componentize-py==0.25.1",
];
const NODE_PACKAGES: [&str; 4] = [
    "eslint@10.17.0",
    "@eslint/js@10.0.1",
    "typescript-eslint@8.77.0",
    "typescript@6.0.3",
];
const CONDA_PACKAGES: [&str; 7] = [
    "postgresql=18.6",
    "redis-server=8.8.0",
    "rclone=1.73.3",
    "kubernetes-helm=4.2.0",
    "cosign=3.0.4",
    "oras=1.2.3",
    "actionlint=1.7.12",
];
const CONDA_PROGRAMS: [&str; 10] = [
    "actionlint",
    "cosign",
    "helm",
    "initdb",
    "oras",
    "postgres",
    "psql",
    "rclone",
    "redis-cli",
    "redis-server",
];
/// Each with the program that is wanted of it.
const DEBIAN_PACKAGES: [(&str, &str); 2] = [
    ("docker-registry", "docker-registry"),
    ("prometheus", "promtool"),
];

/// Makes the folder anew, unless it has these packages.
fn provide(
    folder: &str,
    packages: &[&str],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let dir = target().join(folder);
    let list = packages.join(" ");
    if !fs::read_to_string(dir.join("installed")).is_ok_and(|installed| installed == list) {
        step(&format!("Installing {list}"));
        _ = fs::remove_dir_all(&dir);
        install(&dir)?;
        fs::write(dir.join("installed"), list)?;
    }
    Ok(dir)
}

pub(crate) fn python() -> Result<PathBuf> {
    provide("python", &PYTHON_PACKAGES, |dir| {
        run(command("python3").args(["-m", "venv"]).arg(dir))
            .context("install Python 3.11 or later, with venv")?;
        run(command(dir.join("bin/pip"))
            .args(["install", "--quiet", "--disable-pip-version-check"])
            .args(PYTHON_PACKAGES))
    })
}

pub(crate) fn node() -> Result<PathBuf> {
    let dir = provide("node", &NODE_PACKAGES, |dir| {
        fs::create_dir_all(dir)?;
        run(command("npm")
            .args(["install", "--silent", "--no-audit", "--no-fund", "--prefix"])
            .arg(dir)
            .args(NODE_PACKAGES))
        .context("install Node.js 20.19 or later, with npm")
    })?;
    // Its imports are looked up from where it is.
    fs::copy(
        root().join("xtask/lint/eslint.config.mjs"),
        dir.join("eslint.config.mjs"),
    )?;
    Ok(dir)
}

/// Leaves the servers and clients that the tests use in `target/tools`. Those on PATH are used as they
/// are.
pub(crate) fn peers() -> Result<()> {
    let mut dirs = Vec::new();
    if CONDA_PROGRAMS
        .iter()
        .any(|name| find_program(name).is_none())
    {
        dirs.push(provide("conda", &CONDA_PACKAGES, install_from_conda)?.join("bin"));
    }
    if DEBIAN_PACKAGES
        .iter()
        .any(|(_, program)| find_program(program).is_none())
    {
        dirs.push(
            provide(
                "debian",
                &DEBIAN_PACKAGES.map(|(package, _)| package),
                unpack_from_debian,
            )?
            .join("usr/bin"),
        );
    }
    fs::create_dir_all(target().join("tools"))?;
    for name in CONDA_PROGRAMS
        .into_iter()
        .chain(DEBIAN_PACKAGES.map(|(_, program)| program))
    {
        let program = dirs
            .iter()
            .map(|dir| dir.join(name))
            .find(|path| path.exists())
            .or_else(|| find_program(name));
        let link = target().join("tools").join(name);
        _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(
            program.with_context(|| format!("there is no {name}; put it on PATH"))?,
            link,
        )?;
    }
    Ok(())
}

fn install_from_conda(dir: &Path) -> Result<()> {
    let conda = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(find_program);
    let conda = conda.with_context(|| {
        format!(
            "install micromamba, or put the programs of {} on PATH",
            CONDA_PACKAGES.join(", ")
        )
    })?;
    run(command(conda)
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(dir)
        .args(CONDA_PACKAGES))
}

/// Installing them would need root, and would start their servers.
fn unpack_from_debian(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    // Later releases give promtool a package of its own.
    let is_packaged = |name| {
        command("apt-cache")
            .args(["show", name])
            .output()
            .is_ok_and(|shown| !shown.stdout.is_empty())
    };
    let packages = DEBIAN_PACKAGES.map(|(package, program)| {
        if is_packaged(program) {
            program
        } else {
            package
        }
    });
    run(command("apt-get")
        .current_dir(dir)
        .args(["download", "--quiet"])
        .args(packages))
    .context("run `apt-get update` first, or put docker-registry and promtool on PATH")?;
    for archive in fs::read_dir(dir)?
        .flatten()
        .map(|entry| entry.path())
        .collect::<Vec<_>>()
    {
        run(command("dpkg").arg("--extract").arg(&archive).arg(dir))?;
    }
    Ok(())
}
