//! Builds the benchmark with all its contenders, and runs it.

use crate::shell::{cargo, command, run, step, target};
use crate::{build, tools};
use anyhow::Result;

pub(crate) fn bench(arguments: &[String]) -> Result<()> {
    tools::python()?;
    tools::peers()?;
    build::plugins()?;
    build::scripted_echo(&build::release_host()?)?;
    step("Building the benchmark and the native controllers");
    run(&mut cargo("build --locked --release --package kopje-bench"))?;
    step("Measuring; leave the machine alone meanwhile");
    run(command(target().join("release/kopje-bench")).args(arguments))
}
