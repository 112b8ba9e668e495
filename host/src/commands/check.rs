//! `kopje check`.

use crate::load::candidate::Candidate;
use crate::logging;
use crate::options::{TrustOptions, namespace_patterns};
use crate::sources::offline::Examined;
use crate::tooling::known_resources::CrdOptions;
use crate::tooling::local::Target;
use crate::tooling::terminal::Output;
use crate::tooling::verdict::Verdict;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The plugin directory
    dir: PathBuf,
    /// As for `run`; repeatable
    #[arg(long, short, value_name = "NS", value_parser = namespace_patterns)]
    namespace: Vec<String>,
    #[command(flatten)]
    trust: TrustOptions,
    #[command(flatten)]
    crds: CrdOptions,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Finding {
    file: String,
    plugin: Option<String>,
    version: Option<String>,
    /// Why it would be refused.
    error: Option<String>,
    warnings: Vec<String>,
}

pub(super) async fn check(
    Options {
        dir,
        namespace,
        trust,
        crds,
        output,
    }: Options,
) -> Result<Verdict> {
    let target = Target::new(&dir)?;
    let examined = target.examine(&target.context(&trust)?).await?;
    let catalog = crds.catalog(
        examined
            .iter()
            .filter_map(|examined| Some(&*examined.result.as_ref().ok()?.version)),
    )?;
    let host = kopje_engine::Settings::scoped_to(&namespace);
    let mut holders = BTreeMap::new();

    let mut find = |Examined {
                        file,
                        stem,
                        result,
                        warnings,
                    }| {
        let mut warnings: Vec<String> = warnings
            .iter()
            .map(|warning| format!("{}: {}", warning.file, warning.warning))
            .collect();
        let version = match result {
            Ok(Candidate { version, .. }) => version,
            Err(error) => {
                return Finding {
                    file,
                    plugin: None,
                    version: None,
                    error: Some(error),
                    warnings,
                };
            }
        };
        let name = version.name().to_owned();
        let holder = holders.entry(name.clone()).or_insert_with(|| file.clone());
        let clash = (*holder != file).then(|| {
            format!(
                "{holder} is the plugin {name:?} already; remove either, or set another name in \
                 {stem}.yaml"
            )
        });
        let error = clash.or_else(|| version.check_against(&catalog, &host).err());
        let unknown = version
            .rules(&catalog, &host)
            .err()
            .map(|why| format!("{why}, so it is not checked; give its CRD in --crds"));
        if error.is_none() {
            warnings.extend(unknown.into_iter().chain(version.unmet_needs(&catalog)));
        }
        Finding {
            file,
            plugin: Some(name),
            version: Some(version.label().into()),
            error,
            warnings,
        }
    };
    let findings: Vec<Finding> = examined.into_iter().map(&mut find).collect();
    output.show(&serde_json::json!({ "plugins": findings }), |_| {
        findings.iter().map(as_text).collect()
    });
    Ok(Verdict::of(
        findings.iter().any(|finding| finding.error.is_some()),
    ))
}

fn as_text(
    Finding {
        file,
        plugin,
        version,
        error,
        warnings,
    }: &Finding,
) -> String {
    let line = |text: String| logging::on_one_line(&format!("{file}: {text}")) + "\n";
    let loads = || {
        format!(
            "loads as {} {}",
            plugin.as_deref().unwrap_or_default(),
            version.as_deref().unwrap_or_default()
        )
    };
    let verdict = error
        .as_ref()
        .map_or_else(loads, |error| format!("refused: {error}"));
    [verdict]
        .into_iter()
        .chain(warnings.iter().map(|warning| format!("warning: {warning}")))
        .map(line)
        .collect()
}
