//! `cargo xtask`: builds, demonstrates and tests kopje, and installs what those need.

mod shell;

mod build;
mod layers;
mod package;
mod tools;

mod bench;
mod demo;
mod image;
mod lint;
mod order;
mod soak;

mod check;

use anyhow::Result;
use clap::Parser;
use std::process::ExitCode;

/// Builds, demonstrates and tests kopje.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build target/release/kopje, and the example plugins into target/plugins
    Build {
        /// Build only the plugins that are in Rust
        #[arg(long)]
        plugins: bool,
    },
    /// Load, swap and unload a plugin on a throwaway control plane
    Demo {
        /// Stay up afterwards, to try things by hand
        #[arg(long)]
        keep: bool,
    },
    /// Measure kopje beside kopf and native controllers
    #[command(disable_help_flag = true)]
    Bench {
        /// Sections and flags; see `cargo xtask bench --help`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run two replicas under random edits, faults and swaps, and check every promise
    Soak(soak::Options),
    /// Install kopje from cargo package's output and from git, outside the checkout, and try new,
    /// build and dev
    Package {
        /// The languages to try
        #[arg(default_values = ["rust", "python", "typescript"])]
        languages: Vec<String>,
    },
    /// List anew the functions that a release build keeps side by side, to save memory
    Order,
    /// Build the container image
    Image(image::Options),
    /// Run every check and test
    Test {
        /// Run only the tests whose names contain one of these, and no other check. Those of the
        /// SDKs and the authoring commands need a filter that starts with `authoring`
        filters: Vec<String>,
    },
}

fn main() -> ExitCode {
    run(Task::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Build { plugins: true } => build::plugins(),
        Task::Build { plugins: false } => build::plugins()
            .and_then(|()| build::release_host())
            .and_then(|kopje| build::python_example(&kopje)),
        Task::Demo { keep } => {
            let binaries = kopje_control_plane::Binaries::find_or_install()?;
            build::plugins()?;
            let kopje = build::debug_host()?;
            if keep {
                build::python_example(&kopje)?;
            }
            demo::run(&binaries, &kopje, keep)
        }
        Task::Bench { arguments } => bench::bench(&arguments),
        Task::Soak(options) => soak::soak(options),
        Task::Package { languages } => package::check(&languages),
        Task::Order => order::order(),
        Task::Image(options) => image::image(options),
        Task::Test { filters } => check::run_all(&filters),
    }
}
