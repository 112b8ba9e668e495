//! Builds the benchmark with all its contenders, and runs it.

use crate::shell::{cargo, command, run, step, target};
use crate::{build, tools};
use anyhow::Result;

pub(crate) fn bench(arguments: &[String]) -> Result<()> {
    tools::python()?;
    tools::peers()?;
    build::plugins()?;
    step(
        "Building kopje, the benchmark and the native controllers; the first time takes a quarter \
         of an hour",
    );
    run(&mut cargo(
        "build --locked --release --package kopje --package kopje-bench",
    ))?;
    build::scripted_echo(&target().join("release/kopje"))?;
    step("Measuring; leave the machine alone meanwhile");
    run(command(target().join("release/kopje-bench")).args(arguments))
}
