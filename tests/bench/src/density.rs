//! A hundred operators, each with its own kind: in one host, and as native processes. Then a
//! thousand in one host.

use crate::Bench;
use crate::contender::{Contender, distinct};
use crate::objects::Objects;
use crate::report::{Report, median_of};
use anyhow::Result;
use kopje_control_plane::wait_for;
use serde_json::json;
use std::thread::sleep;
use std::time::Duration;

const OPERATORS: usize = 100;
const MANY: usize = 1000;
const OBJECTS: usize = 10;
const IDLE_TIME: Duration = Duration::from_secs(20);

/// Their memory once they have written every object.
pub(crate) fn memory(kinds: &[Objects], version: &str, contenders: &[Contender]) -> Result<f64> {
    kinds
        .iter()
        .try_for_each(|kind| wait_for("every status", || Ok(kind.check(version).ok())))?;
    sleep(Duration::from_secs(1));
    contenders.iter().map(Contender::proportional).sum()
}

/// That, and then their share of a core in percent.
fn settle(kinds: &[Objects], version: &str, contenders: &[Contender]) -> Result<[f64; 2]> {
    let memory = memory(kinds, version, contenders)?;
    let total_cpu = || {
        contenders
            .iter()
            .map(Contender::cpu_millis)
            .sum::<Result<f64>>()
    };
    let cpu = total_cpu()?;
    sleep(IDLE_TIME);
    Ok([
        memory,
        (total_cpu()? - cpu) / IDLE_TIME.as_secs_f64() / 10.0,
    ])
}

pub(crate) fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut kinds = (0..OPERATORS)
        .map(|n| bench.new_kind(&format!("kind{n}x")))
        .collect::<Result<Vec<_>>>()?;
    let mut files = Vec::new();
    for kind in &kinds {
        let mut plugin = bench.mirror(&kind.plural, "kopje", false)?;
        plugin[1].1 = distinct(&plugin[1].1);
        files.extend(plugin);
    }
    bench.compile(&files)?;
    kinds
        .iter_mut()
        .try_for_each(|kind| kind.grow_to(OBJECTS))?;
    let [memory, idle, native_memory, native_idle] = median_of(bench.options.rounds, |_| {
        let [memory, idle] = settle(&kinds, "kopje", &[bench.start_kopje(&files)?])?;
        let natives = kinds
            .iter()
            .map(|kind| bench.start_peer("release/plain", &[&kind.plural, &kind.kind]));
        let [native_memory, native_idle] =
            settle(&kinds, "1", &natives.collect::<Result<Vec<_>>>()?)?;
        Ok([memory, idle, native_memory, native_idle])
    })?;
    report.section("Density");
    report.at_most("100 plugins, PSS", memory, " MiB", 96.0);
    report.figure(
        "100 plain kube-rs processes of one binary, PSS",
        native_memory,
        " MiB",
    );
    report.at_most("That host when idle, of a core", idle, "%", 0.5);
    report.figure("Those processes when idle, of a core", native_idle, "%");
    thousand(bench, report, &kinds)
}

/// Ten share each kind, since a thousand CRDs would mostly measure the API server. Each has
/// one object of its own.
fn thousand(bench: &Bench, report: &mut Report, kinds: &[Objects]) -> Result<()> {
    let mut files = Vec::new();
    for n in 0..MANY {
        let resource = format!("{}.examples.kopje.dev", kinds[n % OPERATORS].plural);
        let config =
            json!({"resource": resource, "version": "many", "name": format!("o{}", n / OPERATORS)});
        let mut plugin = bench.plugin(&format!("p{n}"), "fixtures/mirror.wasm", config)?;
        plugin[1].1 = distinct(&plugin[1].1);
        files.extend(plugin);
    }
    bench.compile(&files)?;
    let [memory, idle] = median_of(bench.options.rounds, |_| {
        let host = bench.compile(&files)?;
        host.await_lines("handled", MANY)?;
        settle(kinds, "many", &[host])
    })?;
    report.at_most("1,000 plugins, PSS", memory, " MiB", 512.0);
    report.at_most("That host when idle, of a core", idle, "%", 1.0);
    Ok(())
}
