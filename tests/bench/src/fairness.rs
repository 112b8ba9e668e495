//! What a busy plugin does to a quiet one's latency.

use crate::Bench;
use crate::contender::{Contender, PluginFile};
use crate::objects::Objects;
use crate::report::{Report, median_of, quantile};
use anyhow::{Result, ensure};
use serde_json::json;
use std::time::Duration;

const BACKLOG: usize = 10_000;
const SPINNERS: usize = 32;

/// The quiet plugin's median latency, once the other has logged this.
fn beside(
    bench: &Bench,
    widgets: &Objects,
    other: Vec<PluginFile>,
    sign: &str,
) -> Result<(f64, Contender)> {
    let host = bench.start_kopje(&[bench.echo("echo")?, other].concat())?;
    host.await_lines(sign, 1)?;
    let latencies = widgets
        .observe()?
        .edit_many(80, Duration::from_millis(50))?;
    widgets
        .check("1")
        .map(|()| (quantile(latencies, 0.5), host))
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut widgets = bench.widgets();
    let mut spun = bench.new_kind("spinner")?;
    let mut piled = bench.new_kind("pile")?;
    let spin = json!({"handlers": {"id": "spin", "on": "reconcile", "resource": "spinners", "backoff": 10, "do": [["spin"]]}});
    let spinning = bench.plugin("spinning", "fixtures/puppet.wasm", spin)?;
    bench.compile(
        &[
            bench.echo("echo")?,
            spinning.clone(),
            bench.mirror("piles", "1", false)?,
        ]
        .concat(),
    )?;
    widgets
        .grow_to(10)
        .and(spun.grow_to(SPINNERS))
        .and(piled.grow_to(BACKLOG))?;
    let [alone, spin, backlog] = median_of(bench.options.rounds, |round| {
        let alone = beside(bench, &widgets, Vec::new(), "handled")?.0;
        let spin = beside(bench, &widgets, spinning.clone(), "call {")?.0;
        let (backlog, host) = beside(
            bench,
            &widgets,
            bench.mirror("piles", &round.to_string(), false)?,
            "handled plugin=piles",
        )?;
        ensure!(
            host.lines("handled plugin=piles")?.len() < BACKLOG,
            "the backlog was over before the measurement"
        );
        Ok([alone, spin / alone, backlog / alone])
    })?;
    report.section("Fairness");
    report.figure("A quiet plugin's median latency, alone", alone, " ms");
    report.at_most("Beside a plugin that spins in 16 calls", spin, "×", 3.0);
    report.at_most(
        "Beside a plugin with a backlog of 10,000",
        backlog,
        "×",
        1.5,
    );
    widgets.clear()
}
