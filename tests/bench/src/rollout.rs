//! A version that always fails, in a first step of 5%: how far it gets, and how soon all is right again.

use crate::Bench;
use crate::report::{Report, median_of};
use anyhow::Result;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const OBJECTS: usize = 2000;
const SETTINGS: &str = "rollout: {steps: [{percent: 5, for: 10m}]}";
const QUIET: Duration = Duration::from_secs(5);

fn round(bench: &Bench) -> Result<[f64; 2]> {
    let mut widgets = bench.widgets();
    widgets.grow_to(OBJECTS)?;
    let mut observer = widgets.observe()?;
    let host = bench.start_kopje(
        &[
            bench.echo("echo")?,
            vec![("echo.yaml".into(), SETTINGS.into())],
        ]
        .concat(),
    )?;
    observer.await_handled(OBJECTS)?;
    let began = Instant::now();
    host.replace(
        "echo.wasm",
        &crate::contender::distinct(&bench.echo("echo-broken")?[0].1),
    )?;
    host.await_lines("is rolled back", 1)?;
    let (mut touched, mut ended) = (BTreeSet::new(), began);
    while let Some((name, version, at)) = observer.next_version(QUIET) {
        touched.extend((version == "broken").then_some(name));
        ended = at;
    }
    widgets.check("1")?;
    // Or the next round would begin with this one's record.
    drop(host);
    bench.api.send(
        "DELETE",
        "/api/v1/namespaces/default/configmaps/kopje-footprint-echo",
        None,
    )?;
    widgets.clear()?;
    Ok([
        touched.len() as f64 * 100.0 / OBJECTS as f64,
        (ended - began).as_secs_f64(),
    ])
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let [touched, seconds] = median_of(bench.options.rounds, |_| round(bench))?;
    report.section("A broken version in a step of 5%");
    report.at_most("Of 2,000 objects, it touches", touched, "%", 7.0);
    report.at_most(
        "From the new file until all are right again",
        seconds,
        " s",
        10.0,
    );
    Ok(())
}
