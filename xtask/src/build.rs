//! Builds the host and the plugins.

use crate::shell::{cargo, command, root, run, step, target};
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const FIXTURES: [&str; 3] = ["puppet", "mirror", "tour"];
const SCRIPTED: [&str; 5] = [
    "plugins/echo",
    "plugins/ledger",
    "plugins/pod-policy",
    "plugins/web-app",
    "tests/compat/v1/tour",
];
const PYTHON_EXAMPLE: &str = "plugins/postgres-users";
const LIBRARIES: &str = "tests/libraries";
pub(crate) const HOT_FUNCTIONS: &str = "xtask/hot-functions.txt";
const HASH_DIGITS: usize = 16;
const GUEST_TARGET: &str = "wasm32-wasip2";

pub(crate) fn release_host() -> Result<PathBuf> {
    step("Building kopje for release; the first time takes a quarter of an hour on two cores");
    let mut build = cargo("rustc --locked --release --package kopje --bin kopje --");
    if cfg!(target_os = "linux") {
        build.arg(format!("-Clink-arg=-T{}", linker_script()?.display()));
    }
    run(&mut build)?;
    Ok(target().join("release/kopje"))
}

/// Puts the functions that a host runs side by side. Its name changes with its content, since cargo
/// would not notice that.
fn linker_script() -> Result<PathBuf> {
    let names = fs::read_to_string(root().join(HOT_FUNCTIONS))?;
    // A name ends in a hash, which tells a generic function's instances apart, and changes with the
    // compiler and the dependencies. So all functions of the same names follow, whatever their hash.
    let mut seen = HashSet::new();
    let without_hashes = names
        .lines()
        .filter_map(|name| Some(&name[..name.len().checked_sub(HASH_DIGITS)?]))
        .filter(|name| seen.insert(*name));
    let sections: String = names
        .lines()
        .chain(without_hashes)
        .map(|name| format!("*(.text._ZN{name}* .text.unlikely._ZN{name}*)\n"))
        .collect();
    // The standard library's names are mangled in another way.
    let script = format!(
        "SECTIONS {{ .text.hot : {{\n*(.text._R* .text.unlikely._R*)\n{sections}}} }} INSERT BEFORE .text;\n"
    );
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&script);
    let path = target().join(format!("hot-functions-{hash:016x}.ld"));
    fs::create_dir_all(target())?;
    fs::write(&path, script)?;
    Ok(path)
}

pub(crate) fn debug_host() -> Result<PathBuf> {
    step("Building kopje; the first time takes several minutes");
    run(&mut cargo("build --locked --bin kopje"))?;
    Ok(target().join("debug/kopje"))
}

pub(crate) fn examples() -> Result<Vec<String>> {
    let names = fs::read_dir(root().join("plugins"))?
        .flatten()
        .filter(|entry| entry.path().join("Cargo.toml").exists());
    let mut names: Vec<String> = names
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    Ok(names)
}

/// Leaves the examples in `target/plugins`, and the tests' own plugins in `target/fixtures`.
pub(crate) fn plugins() -> Result<()> {
    step("Building the plugins");
    install_guest_target()?;
    let examples = examples()?;
    let dir = target().join("plugins");
    let build = |features: &str| {
        let packages = examples
            .iter()
            .map(String::as_str)
            .chain(FIXTURES)
            .flat_map(|name| ["--package", name]);
        run(cargo(&format!(
            "build --locked --profile plugin --target {GUEST_TARGET} {features}"
        ))
        .args(packages))
    };
    let built = |name: &str| {
        target()
            .join(GUEST_TARGET)
            .join("plugin")
            .join(format!("{}.wasm", name.replace('-', "_")))
    };
    for variant in ["v2", "broken"] {
        build(&format!("--features echo/{variant}"))?;
        publish(&built("echo"), &dir.join(format!("echo-{variant}.wasm")))?;
    }
    build("")?;
    for name in &examples {
        publish(&built(name), &dir.join(format!("{name}.wasm")))?;
        let settings = root().join(format!("plugins/{name}/plugin.yaml"));
        if settings.exists() {
            publish(&settings, &dir.join(format!("{name}.yaml")))?;
        }
    }
    FIXTURES.iter().try_for_each(|name| {
        publish(
            &built(name),
            &target().join(format!("fixtures/{name}.wasm")),
        )
    })
}

/// Leaves the example that exists only in Python in `target/plugins`.
pub(crate) fn python_example(kopje: &Path) -> Result<()> {
    let dir = root().join(PYTHON_EXAMPLE);
    let built = scripted(kopje, &dir, "python", "postgres-users")?;
    publish(&built, &target().join("plugins/postgres-users.wasm"))?;
    publish(
        &dir.join("plugin.yaml"),
        &target().join("plugins/postgres-users.yaml"),
    )
}

/// Leaves `echo` in Python and in TypeScript in their projects' `dist`.
pub(crate) fn scripted_echo(kopje: &Path) -> Result<()> {
    ["python", "typescript"].iter().try_for_each(|language| {
        scripted(
            kopje,
            &root().join("plugins/echo").join(language),
            language,
            "echo",
        )
        .map(drop)
    })
}

/// Leaves the tests' other projects in Python and TypeScript in
/// `target/fixtures/NAME-LANGUAGE.wasm`.
pub(crate) fn scripted_plugins(kopje: &Path) -> Result<()> {
    step("Building the plugins in Python and TypeScript");
    let build = |project: &str, dir: PathBuf, language: &str| {
        let name = project.rsplit('/').next().unwrap_or_default();
        publish(
            &scripted(kopje, &dir, language, name)?,
            &target().join(format!("fixtures/{name}-{language}.wasm")),
        )
    };
    let build_all = |language: &str| {
        SCRIPTED
            .iter()
            .try_for_each(|project| build(project, root().join(project).join(language), language))
    };
    std::thread::scope(|scope| {
        let python = scope.spawn(|| {
            build_all("python")
                .and_then(|()| python_example(kopje))
                .and_then(|()| kopf_operators(kopje))
        });
        build_all("typescript")
            .and_then(|()| build(LIBRARIES, root().join(LIBRARIES), "python"))
            .and(python.join().expect("a build does not panic"))
    })
}

/// Leaves the tests' kopf operators in `target/fixtures/kopf`.
fn kopf_operators(kopje: &Path) -> Result<()> {
    let out = target().join("fixtures/kopf");
    let dir = root().join("tests/kopf");
    for (name, path) in [("tour", "operator.py"), ("mixed", "mixed")] {
        if is_stale(&out.join(format!("{name}.wasm")), &dir, "python") {
            run(command(kopje)
                .current_dir(&dir)
                .args(["build", path, "--name", name, "--out"])
                .arg(&out))?;
        }
    }
    Ok(())
}

fn is_stale(built: &Path, project: &Path, language: &str) -> bool {
    let inputs = [
        project.into(),
        root().join("wit"),
        root().join("guest-sdk").join(language),
        root().join("host/src/project"),
        root().join("host/assets/tools").join(language),
    ];
    last_saved(built) <= inputs.iter().filter_map(|input| last_saved(input)).max()
}

/// Runs `kopje build` unless the project's component is up to date, and returns that.
fn scripted(kopje: &Path, dir: &Path, language: &str, name: &str) -> Result<PathBuf> {
    let built = dir.join(format!("dist/{name}.wasm"));
    if is_stale(&dir.join(".kopje/plugin.wasm"), dir, language) || !built.exists() {
        run(command(kopje).arg("build").arg(dir))?;
    }
    Ok(built)
}

/// Of a file, or of the source files below a folder.
fn last_saved(path: &Path) -> Option<SystemTime> {
    let Ok(entries) = fs::read_dir(path) else {
        return path.metadata().ok()?.modified().ok();
    };
    let made = [".kopje", "__pycache__", "dist", "node_modules"];
    entries
        .flatten()
        .filter(|entry| !made.iter().any(|name| entry.file_name() == *name))
        .filter_map(|entry| last_saved(&entry.path()))
        .max()
}

fn publish(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to)
        .map(drop)
        .with_context(|| format!("{} cannot be copied to {}", from.display(), to.display()))
}

fn install_guest_target() -> Result<()> {
    let libraries = command("rustc")
        .args(["--print", "target-libdir", "--target", GUEST_TARGET])
        .output()?;
    if Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir() {
        return Ok(());
    }
    run(command("rustup").args(["target", "add", GUEST_TARGET])).with_context(|| {
        format!(
            "Rust's standard library for {GUEST_TARGET} is missing; install it as you installed \
             Rust"
        )
    })
}
