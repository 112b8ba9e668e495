//! Builds the host and the plugins.

use crate::shell::{cargo, command, root, run, step, target};
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

const FIXTURES: [&str; 2] = ["puppet", "mirror"];
const GUEST_TARGET: &str = "wasm32-wasip2";

pub(crate) fn release_host() -> Result<PathBuf> {
    step("Building kopje; the first time takes several minutes");
    run(&mut cargo("build --locked --release --package kopje"))?;
    Ok(target().join("release/kopje"))
}

pub(crate) fn examples() -> Result<Vec<String>> {
    let names =
        fs::read_dir(root().join("plugins"))?.flatten().filter(|entry| entry.path().join("Cargo.toml").exists());
    let mut names: Vec<String> = names.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// Leaves the examples in `target/plugins`, and the tests' own plugins in `target/fixtures`.
pub(crate) fn plugins() -> Result<()> {
    step("Building the plugins");
    install_guest_target()?;
    let (examples, dir) = (examples()?, target().join("plugins"));
    let build = |features: &str| {
        let packages = examples.iter().map(String::as_str).chain(FIXTURES).flat_map(|name| ["--package", name]);
        run(cargo(&format!("build --locked --profile plugin --target {GUEST_TARGET} {features}")).args(packages))
    };
    let built =
        |name: &str| target().join(GUEST_TARGET).join("plugin").join(format!("{}.wasm", name.replace('-', "_")));
    build("--features echo/v2")?;
    publish(&built("echo"), &dir.join("echo-v2.wasm"))?;
    build("")?;
    for name in &examples {
        publish(&built(name), &dir.join(format!("{name}.wasm")))?;
        let settings = root().join(format!("plugins/{name}/{name}.yaml"));
        if settings.exists() {
            publish(&settings, &dir.join(format!("{name}.yaml")))?;
        }
    }
    FIXTURES.iter().try_for_each(|name| publish(&built(name), &target().join(format!("fixtures/{name}.wasm"))))
}

fn publish(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop).with_context(|| format!("{} cannot be copied to {}", from.display(), to.display()))
}

fn install_guest_target() -> Result<()> {
    let libraries = command("rustc").args(["--print", "target-libdir", "--target", GUEST_TARGET]).output()?;
    if Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir() {
        return Ok(());
    }
    run(command("rustup").args(["target", "add", GUEST_TARGET])).with_context(|| {
        format!("Rust's standard library for {GUEST_TARGET} is missing; install it as you installed Rust")
    })
}
