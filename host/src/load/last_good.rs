//! The last version of each file that loaded, so that a broken file does not stop it after a
//! restart.
//!
//! A copy is one file: a line of JSON, and then the component.

use super::bundle::Bundle;
use crate::blocking::blocking;
use crate::oci::signatures::Provenance;
use crate::plugin_object::is_object;
use crate::state_dir::{replace_file, stems};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
const EXTENSION: &str = ".plugin";

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    format: u32,
    pub(crate) name: String,
    pub(crate) build: String,
    pub(crate) yaml: Option<String>,
    #[serde(default)]
    pub(crate) provenance: Provenance,
}

pub(crate) struct LastGood(PathBuf);

impl LastGood {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// Where the version before the last good one is kept, for a rollback.
    pub(crate) fn previous(&self) -> Self {
        Self(self.0.join("previous"))
    }

    fn path(&self, stem: &str) -> PathBuf {
        // No plugin's file is hidden, and no object's name has an underscore.
        let name = if is_object(stem) {
            format!(".{}", stem.replace('/', "_"))
        } else {
            stem.into()
        };
        self.0.join(name + EXTENSION)
    }

    /// What is kept of the files that are present. The copies of all others are removed.
    pub(crate) async fn prune(
        &self,
        is_present: impl Fn(&str) -> bool + Send + 'static,
    ) -> BTreeMap<String, Header> {
        let this = Self(self.0.clone());
        blocking(move || {
            let (kept, gone): (Vec<_>, Vec<_>) = stems(&this.0, EXTENSION)
                .into_iter()
                .map(|name| {
                    name.strip_prefix('.')
                        .map_or_else(|| name.clone(), |object| object.replace('_', "/"))
                })
                .partition(|stem| is_present(stem));
            gone.iter()
                .for_each(|stem| _ = std::fs::remove_file(this.path(stem)));
            kept.into_iter()
                .filter_map(|stem| open(&this.path(&stem)).map(|(header, _)| (stem, header)))
                .collect()
        })
        .await
    }

    pub(crate) async fn read(&self, stem: &str) -> Option<Bundle> {
        let path = self.path(stem);
        blocking(move || {
            let (header, mut rest) = open(&path)?;
            let mut wasm = Vec::new();
            rest.read_to_end(&mut wasm).ok()?;
            Some(Bundle::new(wasm.into(), header.yaml, header.provenance))
                .filter(|bundle| bundle.build == header.build)
        })
        .await
    }

    pub(crate) async fn keep(&self, stem: &str, name: &str, bundle: Bundle) {
        let header = Header {
            format: FORMAT,
            name: name.into(),
            build: bundle.build,
            yaml: bundle.yaml,
            provenance: bundle.provenance,
        };
        let path = self.path(stem);
        let write = move || {
            let is_kept = open(&path).is_some_and(|(kept, _)| {
                (&kept.build, &kept.provenance, &kept.yaml)
                    == (&header.build, &header.provenance, &header.yaml)
            });
            if is_kept {
                Ok(())
            } else {
                replace_file(&path, &[&serde_json::to_vec(&header)?, b"\n", &bundle.wasm])
            }
        };
        if let Err(error) = blocking(write).await {
            let dir = self.0.display();
            tracing::warn!(plugin = %name, "its last good version cannot be kept in {dir}: {error}; give the host a writable --state-dir");
        }
    }

    pub(crate) async fn forget(&self, stem: &str) {
        let path = self.path(stem);
        _ = blocking(|| std::fs::remove_file(path)).await;
    }
}

fn open(path: &Path) -> Option<(Header, impl Read + use<>)> {
    let mut file = BufReader::new(std::fs::File::open(path).ok()?);
    let mut line = String::new();
    file.read_line(&mut line).ok()?;
    serde_json::from_str::<Header>(&line)
        .ok()
        .filter(|header| header.format == FORMAT)
        .map(|header| (header, file))
}
