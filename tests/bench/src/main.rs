//! Measures kopje beside its peers, on one throwaway control plane. `docs/performance.md` gives the
//! method.

mod chart;
mod contender;
mod daemons;
mod density;
mod echo;
mod fairness;
mod growth;
mod kopf;
mod matching;
mod nowhere;
mod objects;
mod report;
mod resources;
mod rollout;
mod scale;
mod swap;
mod web_app;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use kopje_control_plane::{Api, Binaries, ControlPlane};
use report::Report;
use std::path::{Path, PathBuf};

/// The host's, since matching is measured in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    Matching,
    Growth,
    Echo,
    WebApp,
    Kopf,
    Swap,
    Rollout,
    Density,
    Resources,
    Daemons,
    Fairness,
    Scale,
}

/// Measures kopje beside kopf and native controllers.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// What to measure [default: all]
    sections: Vec<Section>,
    /// Each figure is the median of this many
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Leave out kopf, which takes longest
    #[arg(long)]
    no_kopf: bool,
}

/// What every section uses.
struct Bench {
    plane: ControlPlane,
    api: Api,
    /// Cargo's.
    target: PathBuf,
    options: Options,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("the crate is two folders down")
}

fn main() -> Result<()> {
    let options = Options::parse();
    // The garbage collector would watch every object too, and take processor time from all.
    let mut binaries = Binaries::find_or_install()?;
    binaries.controller_manager = None;
    let plane = ControlPlane::start(
        &binaries,
        &kopje_control_plane::read_manifests(&root().join("plugins/echo/crds.yaml"))?,
    )?;
    let target =
        root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()));
    let mut bench = Bench {
        api: plane.api()?,
        plane,
        target,
        options,
    };
    let mut report = Report::new(&bench.target.join("bench"))?;
    for section in Section::value_variants() {
        if bench.options.sections.is_empty() || bench.options.sections.contains(section) {
            match section {
                Section::Matching => matching::measure(&bench, &mut report),
                Section::Echo => echo::measure(&bench, &mut report),
                Section::WebApp => web_app::measure(&bench, &mut report),
                Section::Growth => growth::measure(&bench, &mut report),
                Section::Kopf => kopf::measure(&bench, &mut report),
                Section::Swap => swap::measure(&bench, &mut report),
                Section::Rollout => rollout::measure(&bench, &mut report),
                Section::Density => density::measure(&bench, &mut report),
                Section::Resources => resources::measure(&bench, &mut report),
                Section::Daemons => daemons::measure(&bench, &mut report),
                Section::Fairness => fairness::measure(&bench, &mut report),
                Section::Scale => scale::measure(&mut bench, &mut report),
            }?;
        }
    }
    report.finish()
}
