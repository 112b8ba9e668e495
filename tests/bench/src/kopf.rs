//! The very same files under kopje and under kopf.

use crate::contender::{Contender, PluginFile, distinct};
use crate::echo::{FIGURES, round};
use crate::report::{Report, median_of, medians, short};
use crate::{Bench, density, root};
use anyhow::{Result, ensure};
use serde_json::json;
use std::fs;
use std::process::Command;

const OPERATORS: usize = 10;
const OBJECTS: usize = 10;
const CHILDREN: &str = "/api/v1/namespaces/default/configmaps?labelSelector=benchmark";

fn build(bench: &Bench, file: &str) -> Result<Vec<u8>> {
    let out = bench.target.join("bench/kopf");
    let built = Command::new(bench.target.join("release/kopje"))
        .current_dir(root().join("tests/bench/peers"))
        .args(["build", file, "--name", "operator", "--out"])
        .arg(&out)
        .status()?;
    ensure!(built.success(), "{file} does not build");
    Ok(fs::read(out.join("operator.wasm"))?)
}

fn plugin(wasm: Vec<u8>, plural: &str) -> Vec<PluginFile> {
    let grants = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let settings = json!({"name": plural, "env": {"PLURAL": plural}, "grants": grants});
    vec![
        (format!("{plural}.yaml"), settings.to_string().into()),
        (format!("{plural}.wasm"), wasm),
    ]
}

/// The figures under kopje as ratios to those under kopf.
fn compare(bench: &Bench, report: &mut Report, file: &str, wasm: &[u8]) -> Result<[f64; 7]> {
    let files = plugin(wasm.into(), "widgets");
    bench.compile(&files)?;
    let starts: [&dyn Fn() -> Result<Contender>; 2] = [&|| bench.start_kopje(&files), &|| {
        bench.start_kopf(file, "widgets")
    }];
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..bench.options.rounds {
        for (start, rounds) in starts.iter().zip(&mut rounds) {
            rounds.push(round(bench, start)?);
            eprintln!("{file}: {:?}", rounds[rounds.len() - 1].map(short));
            while bench.api.send("DELETE", CHILDREN, None)?.code == 504 {}
        }
    }
    let [kopje, kopf] = rounds.map(|rounds| medians(&rounds));
    report.table(file, &["", "kopje", "kopf"]);
    for (n, what) in FIGURES.iter().enumerate() {
        report.row([what.to_string(), short(kopje[n]), short(kopf[n])]);
    }
    Ok(std::array::from_fn(|n| kopje[n] / kopf[n]))
}

/// The memory of ten distinct builds in one host, and of ten kopf processes.
fn ten_operators(bench: &Bench, wasm: &[u8]) -> Result<[f64; 2]> {
    let mut kinds = (0..OPERATORS)
        .map(|n| bench.new_kind(&format!("own{n}x")))
        .collect::<Result<Vec<_>>>()?;
    let plugins: Vec<_> = kinds
        .iter()
        .map(|kind| plugin(distinct(wasm), &kind.plural))
        .collect();
    plugins
        .iter()
        .try_for_each(|files| bench.compile(files).map(drop))?;
    let mut memory_of = |start: &dyn Fn(&[String]) -> Result<Vec<Contender>>| {
        kinds
            .iter_mut()
            .try_for_each(|kind| kind.grow_to(OBJECTS))?;
        let plurals: Vec<_> = kinds.iter().map(|kind| kind.plural.clone()).collect();
        let memory = density::memory(&kinds, "1", &start(&plurals)?);
        kinds.iter_mut().try_for_each(|kind| kind.clear())?;
        memory
    };
    median_of(bench.options.rounds, |_| {
        Ok([
            memory_of(&|_| Ok(vec![bench.start_kopje(&plugins.concat())?]))?,
            memory_of(&|plurals| {
                plurals
                    .iter()
                    .map(|plural| bench.start_kopf("kopf_echo.py", plural))
                    .collect()
            })?,
        ])
    })
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    if bench.options.no_kopf {
        return Ok(());
    }
    let wasm = build(bench, "kopf_echo.py")?;
    let echo = compare(bench, report, "kopf_echo.py", &wasm)?;
    let child = compare(
        bench,
        report,
        "kopf_child.py",
        &build(bench, "kopf_child.py")?,
    )?;
    let [in_one_host, as_processes] = ten_operators(bench, &wasm)?;
    report.section("kopf's operators, to kopf");
    report.at_most("CPU", echo[0], "×", 0.35);
    report.at_most("Peak memory", echo[2], "×", 0.6);
    report.at_most("Median latency", echo[3], "×", 1.0);
    report.at_most("CPU with a child", child[0], "×", 1.0);
    report.figure("Ten operators in one host, PSS", in_one_host, " MiB");
    report.at_most(
        "That, to ten kopf processes",
        in_one_host / as_processes,
        "×",
        1.0,
    );
    Ok(())
}
