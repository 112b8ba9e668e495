//! The form of a plugin as an OCI artifact.

use sha2::{Digest, Sha256};

pub(crate) const LARGEST_WASM: u64 = 256 << 20;

pub(super) const LARGEST_DOCUMENT: u64 = 1 << 20;

pub(super) const LARGEST_CRDS: u64 = 32 << 20;
/// A JSON array.
pub(super) const CRDS_LAYER: &str = "application/vnd.kopje.crds.v1+json";
pub(super) const WASM_LAYER: &str = "application/wasm";

pub(super) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// The one component among a manifest's layers.
pub(super) fn wasm_layer(manifest: &serde_json::Value) -> Option<&serde_json::Value> {
    let mut layers = manifest["layers"]
        .as_array()?
        .iter()
        .filter(|layer| layer["mediaType"] == WASM_LAYER);
    layers.next().filter(|_| layers.next().is_none())
}
