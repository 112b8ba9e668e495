//! Formats, linters and type checkers, for every language in the repository.

use crate::shell::{cargo, command, run, step, succeeds, target};
use crate::{layers, tools};
use anyhow::Result;

const PYTHON_SOURCES: [&str; 8] = [
    "guest-sdk/python/kopf",
    "plugins/echo/python/handlers.py",
    "plugins/ledger/python/handlers.py",
    "plugins/pod-policy/python/handlers.py",
    "plugins/postgres-users/handlers.py",
    "plugins/web-app/python/handlers.py",
    "host/assets/templates/python/handlers.py",
    "host/assets/tools/python",
];

pub(crate) fn rust() -> Result<()> {
    step("Checking Rust");
    layers::check()?;
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !succeeds(cargo(subcommand).arg("--version")) {
            run(command("rustup").args(["component", "add", component]))?;
        }
    }
    run(&mut cargo("fmt --all --check"))?;
    run(command("rustfmt").args([
        "--check",
        "--edition=2024",
        "--config-path=/dev/null",
        "host/assets/templates/rust/src/lib.rs",
    ]))?;
    run(&mut cargo(
        "clippy --locked --workspace --all-targets -- --deny warnings",
    ))?;
    // As a program that embeds the host builds it.
    run(&mut cargo(
        "clippy --locked --package kopje --lib --no-default-features -- --deny warnings",
    ))?;
    // Part of the SDK exists only for its own target.
    run(&mut cargo(
        "clippy --locked --package kopje-sdk --profile plugin --target wasm32-wasip2 -- --deny \
         warnings",
    ))
}

pub(crate) fn python() -> Result<()> {
    step("Checking Python");
    let bin = tools::python()?.join("bin");
    let bindings = target().join("python/bindings");
    run(command(bin.join("ruff")).args(["check", "--no-cache", "."]))?;
    run(command(bin.join("ruff")).args(["format", "--check", "--no-cache", "."]))?;
    _ = std::fs::remove_dir_all(&bindings);
    run(command(bin.join("componentize-py"))
        .args(["--wit-path", "wit", "--world", "plugin", "bindings"])
        .arg(&bindings))?;
    // One at a time, since their modules have one name.
    for source in PYTHON_SOURCES {
        let mut mypy = command(bin.join("mypy"));
        mypy.env("MYPYPATH", &bindings)
            .args([
                "--strict",
                "--python-version=3.14",
                "--follow-imports=silent",
                "--cache-dir",
            ])
            .arg(target().join("python/mypy"));
        run(mypy.arg("guest-sdk/python/kopje").arg(source))?;
    }
    Ok(())
}

/// It needs the types that building the TypeScript examples generates.
pub(crate) fn typescript() -> Result<()> {
    step("Checking TypeScript");
    let dir = tools::node()?;
    run(command(dir.join("node_modules/.bin/tsc")).args(["--project", "xtask/lint"]))?;
    run(command(dir.join("node_modules/.bin/eslint"))
        .args(["--max-warnings=0", "--config"])
        .arg(dir.join("eslint.config.mjs"))
        .arg("."))
}

pub(crate) fn workflows() -> Result<()> {
    run(command(target().join("tools/actionlint")).args([
        ".github/workflows/test.yaml",
        ".github/workflows/release.yaml",
    ]))
}
