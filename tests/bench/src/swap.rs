//! The time from renaming a file to the first call on the new version, under a stream of edits.

use crate::Bench;
use crate::contender::{Contender, distinct};
use crate::objects::Observer;
use crate::report::{Report, median_of};
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Few enough edits that they take little from the compiler.
const PAUSE: Duration = Duration::from_millis(100);

/// Milliseconds to the end of that call, and the longest that an edit waited meanwhile.
fn swap(
    host: &Contender,
    observer: &mut Observer<'_>,
    wasm: &[u8],
    version: u8,
) -> Result<(f64, f64)> {
    let handled = format!("handled plugin=echo version={version}+");
    let before = host.lines(&handled)?.len();
    let renamed = host.replace("echo.wasm", wasm)?;
    let mut slowest = 0.0_f64;
    loop {
        slowest = slowest.max(observer.edit_many(1, PAUSE)?[0]);
        if let Some(line) = host.lines(&handled)?.get(before) {
            let called: Timestamp = line
                .split(' ')
                .next()
                .context("a line starts with its time")?
                .parse()?;
            observer.edit_many(2, PAUSE)?;
            return Ok((called.duration_since(renamed).as_millis_f64(), slowest));
        }
    }
}

fn compile_alone(bench: &Bench, wasm: &[u8]) -> Result<f64> {
    let began = Instant::now();
    let mut command = Command::new(bench.target.join("release/kopje"));
    let mut compiler = command
        .arg("compile")
        .arg(bench.plane.dir())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;
    compiler
        .stdin
        .take()
        .context("its input is a pipe")?
        .write_all(wasm)?;
    anyhow::ensure!(compiler.wait()?.success(), "the compiler failed");
    Ok(began.elapsed().as_secs_f64() * 1e3)
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let first = bench.echo("echo")?;
    let second = bench.echo("echo-v2")?.remove(0).1;
    let host = bench.compile(&first)?;
    let mut widgets = bench.widgets();
    let mut observer = widgets.grow_to(10).and_then(|()| widgets.observe())?;
    observer.edit_many(10, Duration::ZERO)?;
    let [cached, fresh, compiling, beyond, slowest] = median_of(3 * bench.options.rounds, |_| {
        let compiling = compile_alone(bench, &second)?;
        let (fresh, slowest) = swap(&host, &mut observer, &distinct(&second), 2)?;
        widgets.check("2")?;
        let (cached, _) = swap(&host, &mut observer, &first[0].1, 1)?;
        widgets
            .check("1")
            .map(|()| [cached, fresh, compiling, fresh - compiling, slowest])
    })?;
    report.section("Swap");
    report.at_most(
        "From rename to first call, with a cached build",
        cached,
        " ms",
        15.0,
    );
    report.figure("The same with a new build", fresh, " ms");
    report.figure("Compiling alone", compiling, " ms");
    report.at_most("A new build, beyond compiling", beyond, " ms", 150.0);
    report.figure("The slowest edit while it compiled", slowest, " ms");
    drop(host);
    widgets.clear()
}
