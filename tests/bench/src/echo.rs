//! The echo workload, for each contender in turn in each round.

use crate::contender::{Contender, PluginFile, distinct};
use crate::report::{Report, median_of, medians, quantile, short};
use crate::{Bench, chart};
use anyhow::Result;
use std::thread::sleep;
use std::time::{Duration, Instant};

const BACKLOG: usize = 2000;
const EDITS: usize = 500;
const IDLE_TIME: Duration = Duration::from_secs(3);
/// For writes that come after the status, such as a record.
const AFTERMATH: Duration = Duration::from_secs(1);
const NAMES: [&str; 7] = [
    "kopje",
    "kopje, durable",
    "tuned kube-rs",
    "plain kube-rs",
    "kopje, Python",
    "kopje, TypeScript",
    "kopf",
];
pub(crate) const FIGURES: [&str; 7] = [
    "CPU per object, ms",
    "Time to clear 2,000, s",
    "Peak memory, MiB",
    "Edit to status, median, ms",
    "Edit to status, p99, ms",
    "Writes per change",
    "Idle memory, MiB",
];

fn scripted(language: &str) -> Result<Vec<PluginFile>> {
    let project = crate::root().join("plugins/echo").join(language);
    Ok(vec![(
        "echo.wasm".into(),
        std::fs::read(project.join("dist/echo.wasm"))?,
    )])
}

fn start(bench: &Bench, name: &str) -> Result<Contender> {
    match name {
        "kopje" => bench.start_kopje(&bench.echo("echo")?),
        "kopje, durable" => bench.start_kopje(&bench.mirror("widgets", "1", true)?),
        "tuned kube-rs" => bench.start_peer("release/tuned", &[]),
        "plain kube-rs" => bench.start_peer("release/plain", &["widgets", "Widget"]),
        "kopje, Python" => bench.start_kopje(&scripted("python")?),
        "kopje, TypeScript" => bench.start_kopje(&scripted("typescript")?),
        _ => bench.start_kopf("kopf_echo.py", "widgets"),
    }
}

/// Returns the `FIGURES`.
pub(crate) fn round(bench: &Bench, start: &dyn Fn() -> Result<Contender>) -> Result<[f64; 7]> {
    let idle = start().and_then(|idle| (sleep(IDLE_TIME), idle.resident()).1)?;
    let mut widgets = bench.widgets();
    widgets.grow_to(BACKLOG)?;
    let mut observer = widgets.observe()?;

    let began = Instant::now();
    let contender = start()?;
    observer.await_handled(BACKLOG)?;
    let seconds = began.elapsed().as_secs_f64();
    let mut writes = 0.0;
    while std::mem::replace(&mut writes, (sleep(AFTERMATH), widgets.writes()?).1) != writes {}
    let cpu = contender.cpu_millis()? / BACKLOG as f64;

    let latencies = observer.edit_many(EDITS, Duration::from_millis(2))?;
    sleep(AFTERMATH);
    let writes = (widgets.writes()? - writes) / EDITS as f64 - 1.0;
    let peak = contender.peak()?;
    drop(contender);
    widgets.check("1")?;
    widgets.clear()?;
    Ok([
        cpu,
        seconds,
        peak,
        quantile(latencies.clone(), 0.5),
        quantile(latencies, 0.99),
        writes,
        idle,
    ])
}

/// The time, CPU and memory of a host that starts with a build that it has not seen.
fn compile(bench: &Bench) -> Result<[f64; 3]> {
    let files = [("echo.wasm".into(), distinct(&bench.echo("echo")?[0].1))];
    let began = Instant::now();
    let host = bench.start_kopje(&files)?;
    let mut peak = 0.0_f64;
    while host.lines("loaded")?.is_empty() {
        peak = peak.max(host.peak()?);
        sleep(Duration::from_millis(10));
    }
    Ok([
        began.elapsed().as_secs_f64(),
        host.cpu_millis()? / 1e3,
        peak,
    ])
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    bench.compile(&[bench.echo("echo")?, bench.mirror("widgets", "1", true)?].concat())?;
    for language in ["python", "typescript"] {
        bench.compile(&scripted(language)?)?;
    }
    let names = &NAMES[..NAMES.len() - usize::from(bench.options.no_kopf)];
    let mut rounds = vec![Vec::new(); names.len()];
    for _ in 0..bench.options.rounds {
        for (name, rounds) in names.iter().zip(&mut rounds) {
            rounds.push(round(bench, &|| start(bench, name))?);
            eprintln!("{name}: {:?}", rounds[rounds.len() - 1].map(short));
        }
    }
    let results: Vec<[f64; 7]> = rounds.iter().map(|rounds| medians(rounds)).collect();
    let figure = |n: usize| results.iter().map(move |result| result[n]);
    report.table("Echo", &[&[""], names].concat());
    FIGURES.iter().enumerate().for_each(|(n, what)| {
        report.row([what.to_string()].into_iter().chain(figure(n).map(short)))
    });
    std::fs::write(
        report.dir.join("echo.svg"),
        chart::draw(
            names,
            &[0, 1, 2, 3].map(|n| (FIGURES[n], figure(n).collect())),
        ),
    )?;

    let [kopje, durable, tuned, plain] = [0, 1, 2, 3].map(|n| results[n]);
    report.section("Echo, as ratios");
    report.at_most("CPU, to plain", kopje[0] / plain[0], "×", 0.7);
    report.at_most("CPU, to tuned", kopje[0] / tuned[0], "×", 1.3);
    report.at_most("Peak memory, to tuned", kopje[2] / tuned[2], "×", 1.6);
    report.at_most("Time to clear, to plain", kopje[1] / plain[1], "×", 1.05);
    report.at_most("Peak memory, to plain", kopje[2] / plain[2], "×", 0.35);
    report.at_most("Median latency, to plain", kopje[3] / plain[3], "×", 1.05);
    report.at_most("p99 latency, to plain", kopje[4] / plain[4], "×", 1.2);
    report.at_most("Writes per change", kopje[5], "", 1.0);
    if let Some(kopf) = results.get(6) {
        report.at_most("Idle memory, to kopf", kopje[6] / kopf[6], "×", 0.45);
        report.at_most(
            "CPU of the durable version, to kopf",
            durable[0] / kopf[0],
            "×",
            0.1,
        );
    }

    let [seconds, cpu, peak] = median_of(bench.options.rounds, |_| compile(bench))?;
    report.section("Compiling echo");
    report.figure("From start to loaded", seconds, " s");
    report.figure("CPU, with the compiler's", cpu, " s");
    report.figure("Peak memory, with the compiler's", peak, " MiB");
    Ok(())
}
