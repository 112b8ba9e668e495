//! `kopje manifests`.

use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::load::context::LoadContext;
use crate::load::settings::resolve::Resolved;
use crate::load::settings::shape::as_json;
use crate::oci::location::Location;
use crate::oci::signatures::Provenance;
use crate::options::{RegistryOptions, TrustOptions, dns_label};
use crate::plugin_object::GROUP;
use crate::tooling::installation::Installation;
use crate::tooling::known_resources::{CrdOptions, catalog_with};
use crate::tooling::local::Target;
use crate::tooling::terminal::{Output, Progress};
use crate::yaml::decode_text;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The plugin, as oci://REGISTRY/NAME:TAG, as a YAML with its source, or as a .wasm
    #[arg(value_name = "REFERENCE-OR-FILE")]
    plugin: String,
    /// Where the .wasm has been pushed
    #[arg(long, value_name = "REFERENCE")]
    source: Option<Location>,
    /// A plugin's YAML, which becomes the spec [default: the one beside the .wasm]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The objects' name [default: the plugin's]
    #[arg(long, value_parser = dns_label)]
    name: Option<String>,
    /// The objects' namespace [default: none, so that kubectl chooses]
    #[arg(long, short, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
    /// Print a ClusterPlugin, with rights in all namespaces
    #[arg(long, requires = "namespace")]
    cluster: bool,
    /// Leave the CRDs out, for someone who may not install them
    #[arg(long)]
    skip_crds: bool,
    #[command(flatten)]
    crds: CrdOptions,
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    output: Output,
}

struct Fetched {
    bundle: Bundle,
    /// By digest. None for a file that has not been pushed.
    source: Option<String>,
    crds: Vec<Value>,
}

pub(super) async fn manifests(mut options: Options) -> Result<()> {
    let trust = TrustOptions {
        require_grants: false,
        registry: std::mem::take(&mut options.registry),
    };
    let context = Target::new(Path::new("."))?.context(&trust)?;
    let mut spec = options.read_spec()?;
    let named = spec
        .remove("name")
        .and_then(|name| name.as_str().map(String::from));
    let written = spec
        .remove("source")
        .and_then(|source| source.as_str()?.parse().ok());
    spec.remove("refresh");
    let account = spec
        .get("serviceAccount")
        .and_then(Value::as_str)
        .and_then(|account| account.split_once('/'));
    if let Some((namespace, _)) = account {
        ensure!(
            namespace == *options.namespace.get_or_insert_with(|| namespace.into()),
            "its serviceAccount is in {namespace}; give that as --namespace, or name only the account"
        );
    }
    ensure!(
        options.cluster
            || !(spec.contains_key("folders")
                || json!(spec).to_string().contains(r#""valueFrom":{"env":"#)),
        "a Plugin has no folders, and none of the host's variables; remove those from its settings, or give --cluster"
    );
    let Fetched {
        bundle,
        source,
        mut crds,
    } = options.fetch(&context, written).await?;
    if crds.is_empty() || options.crds.is_given() {
        // A project's crds.yaml says nothing of another's artifact.
        let default = if options.file().is_some() {
            "crds.yaml"
        } else {
            ""
        };
        crds = options.crds.read(default.into())?;
    }
    ensure!(
        crds.iter()
            .all(|crd| crd["kind"] == "CustomResourceDefinition" && crd["spec"]["group"] != GROUP),
        "what came with it as its CRDs holds other objects, or kopje's own CRDs; push it again, or give --crds"
    );

    let bundle = Bundle::new(
        bundle.wasm,
        Some(json!(spec).to_string()),
        bundle.provenance,
    );
    let load = async {
        let settings = Resolved::of(&context, "plugin", bundle.yaml.as_deref()).await?;
        Candidate::prepare(&context, &bundle, settings, "plugin").await
    };
    let candidate = load
        .await
        .map_err(|failure| anyhow!("{} does not load: {}", options.plugin, failure.message))?;
    let installation = Installation {
        name: options
            .name
            .or(named)
            .unwrap_or_else(|| candidate.version.name().into()),
        namespace: options.namespace,
        is_cluster_wide: options.cluster,
        catalog: catalog_with(&crds, [&*candidate.version]),
        candidate,
    };
    let mut objects = if options.skip_crds { Vec::new() } else { crds };
    objects.extend(installation.objects(spec, source)?);
    options.output.show_objects(&objects);
    Ok(())
}

impl Options {
    fn file(&self) -> Option<&Path> {
        let is_file = [".wasm", ".yaml", ".yml"]
            .iter()
            .any(|extension| self.plugin.ends_with(extension));
        (is_file && !self.plugin.starts_with("oci://")).then(|| Path::new(&self.plugin))
    }

    fn read_spec(&self) -> Result<Map<String, Value>> {
        let mut beside = self
            .file()
            .into_iter()
            .flat_map(|file| ["yaml", "yml"].map(|extension| file.with_extension(extension)));
        let Some(file) = self
            .settings
            .clone()
            .or_else(|| beside.find(|file| file.exists()))
        else {
            return Ok(Map::new());
        };
        let read = || {
            let text = decode_text(std::fs::read(&file)?).context("it is not text in UTF-8")?;
            as_json(&text).map_err(|why| anyhow!(why))
        };
        read().with_context(|| format!("{} cannot be used", file.display()))
    }

    /// `written` is the source in its settings.
    async fn fetch(&self, context: &LoadContext, written: Option<Location>) -> Result<Fetched> {
        let (location, wasm) =
            match self.file() {
                None => (
                    Some(self.plugin.parse().map_err(|why| {
                        anyhow!("{}: {why}, or name a .wasm or .yaml", self.plugin)
                    })?),
                    None,
                ),
                Some(file) => (
                    self.source.clone().or(written),
                    std::fs::read(file.with_extension("wasm")).ok(),
                ),
            };
        let Some(location) = location else {
            let Some(wasm) = wasm else {
                bail!(
                    "{} cannot be read, or has neither a source nor a .wasm beside it",
                    self.plugin
                );
            };
            eprintln!(
                "warning: the Plugin is left out, since a host cannot pull a file; run `kopje push`, and give that reference as --source"
            );
            return Ok(Fetched {
                bundle: Bundle::new(wasm.into(), None, Provenance::default()),
                source: None,
                crds: Vec::new(),
            });
        };
        let _progress = Progress::show(&format!("Pulling {location}"));
        let pulled = context
            .registries
            .pull(&location, &context.keys, None)
            .await?;
        ensure!(
            wasm.is_none_or(|wasm| *wasm == *pulled.0),
            "{location} is not the same component as {}; push that first",
            self.plugin
        );
        let crds = context.registries.crds(&location, &pulled).await?;
        let source = pulled.1.digest().map(|digest| location.pinned_to(&digest));
        Ok(Fetched {
            bundle: Bundle::new(pulled.0, None, pulled.1),
            source,
            crds,
        })
    }
}
