//! Where a plugin's component comes from: a file beside its YAML, or a registry.

use super::file::{read_component, read_yaml};
use super::listing::{File, Files};
use super::registry;
use super::registry::tag_moved;
use crate::blocking::blocking;
use crate::load::bundle::Bundle;
use crate::load::context::LoadContext;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::load::settings::shape::Settings;
use crate::oci::location::Location;
use crate::oci::signatures::Provenance;
use std::future::pending;
use std::time::Duration;

pub(super) struct Source {
    stem: String,
    pub(super) settings: Settings,
    yaml: Option<String>,
    /// For errors.
    yaml_name: String,
    kind: SourceKind,
}

enum SourceKind {
    File {
        wasm: File,
        signature: Option<File>,
    },
    Registry {
        location: Location,
        refresh: Duration,
    },
}

impl Source {
    /// Reads the YAML, which says where the component is.
    pub(super) async fn of(stem: &str, files: &Files) -> Result<Self, LoadFailure> {
        let yaml_name = files.yaml_name(stem);
        let refusal =
            |why: &str| LoadFailure::new(LoadFailureKind::Permanent, why).in_yaml(&yaml_name);
        let yaml_files = files.yaml.clone();
        let yaml = match &files.object {
            Some(object) => Some(object.yaml.to_string()),
            None => blocking(move || read_yaml(&yaml_files)).await?,
        };
        let settings =
            Settings::parse(yaml.as_deref().unwrap_or_default()).map_err(|why| refusal(&why))?;
        let kind = match (&files.wasm, settings.remote()) {
            (Some(wasm), None) => SourceKind::File {
                wasm: wasm.clone(),
                signature: files.signature.clone(),
            },
            (None, Some((location, refresh))) => SourceKind::Registry { location, refresh },
            (Some(_), Some(_)) => {
                return Err(refusal(
                    "it has a source, and there is a .wasm beside it too; remove either",
                ));
            }
            (None, None) => {
                return Err(refusal(
                    "it has no source, and there is no .wasm beside it; restore either, or remove \
                     it",
                ));
            }
        };
        Ok(Self {
            stem: stem.into(),
            settings,
            yaml,
            yaml_name,
            kind,
        })
    }

    /// Whether the files are meant to be a plugin, even if their YAML has a mistake.
    pub(super) async fn is_named_by(files: &Files) -> bool {
        if files.wasm.is_some() || files.object.is_some() {
            return true;
        }
        let first = Vec::from_iter(files.yaml.first().cloned());
        let Ok(Some(text)) = blocking(move || read_yaml(&first)).await else {
            return false;
        };
        match Settings::parse(&text) {
            Ok(settings) => settings.remote().is_some(),
            Err(_) => {
                text.contains("oci://") || text.lines().any(|line| line.starts_with("source"))
            }
        }
    }

    /// Whether a fetch may be slow or fail, so that its result is worth keeping for the next.
    pub(super) fn is_remote(&self) -> bool {
        !matches!(self.kind, SourceKind::File { .. })
    }

    /// `earlier` gives an earlier fetch for the same file, and is awaited only if that can help.
    pub(super) async fn fetch(
        &self,
        context: &LoadContext,
        earlier: impl Future<Output = Option<Bundle>>,
    ) -> Result<Bundle, LoadFailure> {
        let yaml = self.yaml.clone();
        match &self.kind {
            SourceKind::File { wasm, signature } => {
                let (wasm, signature) = (wasm.clone(), signature.clone());
                blocking(move || read_component(&wasm, signature.as_ref(), yaml)).await
            }
            SourceKind::Registry { location, .. } => {
                let registries = self.settings.registries(context, &self.stem).await;
                let pulled =
                    registry::pull(registries, &context.keys, location, yaml, earlier.await).await;
                pulled.map_err(|failure| failure.in_yaml(&self.yaml_name))
            }
        }
    }

    /// Resolves when it has something other than this, although no file in the directory has
    /// changed.
    pub(super) async fn updated(&self, context: &LoadContext, fetched: &Provenance) {
        match (&self.kind, fetched.digest()) {
            (SourceKind::Registry { location, refresh }, Some(digest)) if !location.is_pinned() => {
                let registries = || self.settings.registries(context, &self.stem);
                tag_moved(registries, location, &digest, *refresh).await
            }
            _ => pending().await,
        }
    }
}
