//! The contract's text, the command line and the chart's values.

use super::release::{RELEASES, V1};
use crate::support::*;
use std::fs;

/// Each line of code, after the lines that open the blocks which it is in.
fn declarations(wit: &str) -> Vec<String> {
    let mut open = Vec::new();
    let mut all = Vec::new();
    for line in wit.lines().map(str::trim).filter(|line| {
        !["//", "package", "use", "@"]
            .iter()
            .any(|start| line.starts_with(start))
    }) {
        match line {
            "}" => drop(open.pop()),
            _ if line.ends_with('{') => open.push(line),
            _ => all.push(format!("{} {line}", open.join(" "))),
        }
    }
    all
}

#[test]
fn the_contract_has_every_released_declaration_and_a_witness_imports_every_function() {
    let mut witnesses = String::new();
    for release in RELEASES {
        witnesses += &String::from_utf8_lossy(&release.witness());
        for file in fs::read_dir(release.file("wit"))
            .unwrap()
            .map(Result::unwrap)
        {
            let current = declarations(
                &fs::read_to_string(root().join("wit").join(file.file_name())).unwrap(),
            );
            for declaration in declarations(&fs::read_to_string(file.path()).unwrap()) {
                assert!(current.contains(&declaration), "{declaration}");
                if let Some(import) = method_import(&declaration) {
                    assert!(witnesses.contains(&import), "{declaration}");
                }
            }
        }
    }
}

/// Under which name a component imports it, if it declares a method.
fn method_import(declaration: &str) -> Option<String> {
    let (place, _) = declaration.split_once(": func")?;
    let [.., "resource", resource, "{", method] = place.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(format!(
        "[method]{resource}.{}",
        method.trim_start_matches('%')
    ))
}

#[test]
fn a_plugin_for_a_newer_host_is_refused_with_the_import_that_is_missing() {
    let t = Test::started();
    let mut newer = V1.witness();
    while let Some(at) = newer
        .windows(15)
        .position(|bytes| bytes == b"call.child-name")
    {
        newer[at..at + 15].copy_from_slice(b"call.later-name");
    }
    t.put("newer.wasm", newer);
    assert_has(
        t.await_line("is not loaded")["message"].as_str().unwrap(),
        &["call.later-name", "upgrade kopje"],
    );
    t.put("unwilling.yaml", "config: {refuse: true}");
    t.put("unwilling.wasm", V1.witness());
    t.await_line("the config says to refuse");
}

#[test]
fn every_released_command_has_its_flags_and_variables() {
    for words in RELEASES
        .iter()
        .flat_map(|release| release.promised("command "))
    {
        let help = kopje("/", &format!("{} --help", words[0])).text();
        let known: Vec<&str> = help.split([' ', '\n', ',', '=']).collect();
        words[1..]
            .iter()
            .for_each(|word| assert!(known.contains(&word.as_str()), "{} lacks {word}", words[0]));
    }
}

#[test]
fn the_chart_takes_the_released_values() {
    for release in RELEASES {
        let mut helm = tool(
            "helm",
            "template kopje deploy/chart --set image.repository=kopje --values",
        );
        helm.arg(release.file("values.yaml"))
            .current_dir(root())
            .says(0, "kind: Deployment");
    }
}
