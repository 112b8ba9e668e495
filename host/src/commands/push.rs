//! `kopje push`.

use crate::oci::artifact::LARGEST_WASM;
use crate::oci::location::Location;
use crate::options::{RegistryOptions, TrustOptions};
use crate::tooling::local::Target;
use crate::tooling::terminal::{Output, Progress};
use anyhow::{Context, Result, ensure};
use kopje_control_plane::read_manifests;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The plugin's .wasm. Its YAML is not pushed, since rights are for whoever runs it to give
    file: PathBuf,
    /// Where to, as oci://REGISTRY/NAME:TAG
    reference: Location,
    /// A file of CRDs to go with it, for `kopje manifests`; repeatable
    #[arg(long, value_name = "FILE")]
    crds: Vec<PathBuf>,
    /// Reach this registry without TLS, as those on loopback are
    #[arg(
        long,
        env = "KOPJE_PLAIN_HTTP",
        value_name = "HOST[:PORT]",
        value_delimiter = ','
    )]
    plain_http: Vec<String>,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn push(
    Options {
        file,
        reference,
        crds: crd_files,
        plain_http,
        output,
    }: Options,
) -> Result<()> {
    ensure!(!reference.is_pinned(), "a push needs a tag, not a digest");
    let mut crds = Vec::new();
    for file in &crd_files {
        let documents = read_manifests(file)?;
        let is_crd = |document: &Value| document["kind"] == "CustomResourceDefinition";
        ensure!(
            !documents.is_empty() && documents.iter().all(is_crd),
            "{} must hold CRDs and nothing else",
            file.display()
        );
        crds.extend(documents);
    }
    let trust = TrustOptions {
        require_grants: false,
        registry: RegistryOptions {
            public_key: Vec::new(),
            plain_http,
        },
    };
    let context = Target::file(&file)?.context(&trust)?;
    let metadata = std::fs::metadata(&file)?;
    ensure!(
        metadata.len() <= LARGEST_WASM,
        "{} is larger than 256 MiB, so no host would load it",
        file.display()
    );
    let (wasm, progress): (Arc<[u8]>, _) = (
        std::fs::read(&file)?.into(),
        Progress::show(&format!("Pushing {}", file.display())),
    );
    let interfaces = context
        .sandbox
        .interfaces(wasm.clone())
        .await
        .with_context(|| format!("{} is not pushed", file.display()))?;
    // The file's own time, so that pushing it again gives the same digest and keeps its signatures.
    let digest = context
        .registries
        .push(
            &reference,
            wasm,
            &crds,
            metadata.modified()?.try_into()?,
            interfaces,
        )
        .await?;
    drop(progress);
    output.show(
        &json!({"reference": reference.to_string(), "digest": digest}),
        |_| format!("{reference}@{digest}"),
    );
    Ok(())
}
