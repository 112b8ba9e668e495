//! A plugin's bytes and settings, copied from their source so that no later write can change them.

use super::error::{LoadFailure, LoadFailureKind};
use crate::blocking::blocking;
use crate::oci::signatures::{Keys, Provenance};
use sha2::{Digest, Sha256};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Bundle {
    pub(crate) wasm: Arc<[u8]>,
    pub(crate) yaml: Option<String>,
    pub(crate) provenance: Provenance,
    /// Tells this code and these settings from all others.
    pub(crate) build: String,
    /// The digest of the code alone.
    pub(crate) code: [u8; 32],
    /// Why its tag could not be pulled now, if this is what was pulled before.
    pub(crate) outage: Option<LoadFailure>,
}

/// Pausing makes no other version. A YAML in flow style, which has no such line, is swapped too.
pub(super) fn without_pause(yaml: &str) -> String {
    yaml.split_inclusive('\n')
        .filter(|line| !line.starts_with("paused:"))
        .collect()
}

impl Bundle {
    pub(crate) fn new(wasm: Arc<[u8]>, yaml: Option<String>, provenance: Provenance) -> Self {
        let code = Sha256::digest(kopje_sandbox::without_trailer(&wasm));
        let settings = yaml
            .as_ref()
            .map(|text| format!(":{}", without_pause(text)))
            .unwrap_or_default();
        let build = hex::encode(
            &Sha256::new()
                .chain_update(code)
                .chain_update(settings)
                .finalize()[..],
        );
        Self {
            wasm,
            yaml,
            provenance,
            build,
            code: code.into(),
            outage: None,
        }
    }

    /// For one that was pulled: its reference, with the digest that it had.
    pub(crate) fn origin(&self) -> Option<String> {
        let reference = self.provenance.reference.as_ref()?;
        Some(format!(
            "{}@{}",
            reference.split('@').next()?,
            self.provenance.digest()?
        ))
    }

    /// Checks its signature, if the host has keys. `stem` is its file's name without the extension.
    pub(crate) async fn verify(&self, keys: &Keys, stem: &str) -> Result<(), LoadFailure> {
        let keys = keys.clone();
        let wasm = self.wasm.clone();
        let provenance = self.provenance.clone();
        if keys.is_empty() || blocking(move || keys.accept(&wasm, &provenance)).await {
            return Ok(());
        }
        let refusal = "is not signed with the host's --public-key; sign it with";
        Err(match self.origin() {
            // The signature may be on its way to the registry.
            Some(origin) => LoadFailure::new(
                LoadFailureKind::Temporary,
                format!("{origin} {refusal} `cosign sign --key KEY`"),
            ),
            None => LoadFailure::new(
                LoadFailureKind::Permanent,
                format!("it {refusal} `cosign sign-blob --key KEY --bundle {stem}.wasm.sig`"),
            ),
        })
    }
}
