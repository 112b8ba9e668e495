//! The way to one repository of a registry: its manifests, blobs and signatures.

use super::advice::FailureKind;
use super::artifact::{LARGEST_DOCUMENT, LARGEST_WASM, digest_of, wasm_layer};
use super::direct::Direct;
use super::signatures::{Provenance, Signature};
use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use futures::TryStreamExt;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

pub(super) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// Accepted so that an image is found, and can be said to be no plugin.
const DOCKER_KINDS: &str = "application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Each costs a request or two.
const MOST_SEARCHED: usize = 1000;

/// Kept beside the one that is accepted, in case the host's keys change.
const MOST_KEPT: usize = 32;

pub(crate) type Pulled = (Arc<[u8]>, Provenance);

/// The way to one repository.
pub(super) struct Session {
    pub(super) client: Client,
    pub(super) direct: Direct,
    pub(super) auth: RegistryAuth,
    pub(super) reference: Reference,
}

impl Session {
    pub(super) async fn digest(&self) -> Result<String> {
        if let Some(digest) = self.reference.digest() {
            return Ok(digest.into());
        }
        timeout(
            REQUEST_TIMEOUT,
            self.direct.digest(
                &self.reference,
                &self.auth,
                &[MANIFEST, INDEX, DOCKER_KINDS].join(", "),
            ),
        )
        .await
        .context("the registry does not answer")?
    }

    /// Null for one that is absent or unusable. A failure must not pass for the lack of a
    /// signature.
    async fn manifest_if_any(&self, reference: &Reference, kind: &str) -> Result<Value> {
        match self.manifest(reference, kind).await {
            Err(error)
                if !matches!(
                    FailureKind::of(&error),
                    FailureKind::Absent | FailureKind::Other
                ) =>
            {
                Err(error)
            }
            found => Ok(found.map(|(_, manifest)| manifest).unwrap_or_default()),
        }
    }

    async fn manifest(&self, reference: &Reference, kind: &str) -> Result<(String, Value)> {
        let bytes = self.direct.manifest(reference, &self.auth, kind).await?;
        ensure!(
            reference
                .digest()
                .is_none_or(|digest| digest == digest_of(&bytes)),
            "its manifest does not have the digest that names it"
        );
        Ok((
            String::from_utf8(bytes.clone())?,
            serde_json::from_slice(&bytes).context("its manifest is not JSON")?,
        ))
    }

    pub(super) async fn blob(&self, descriptor: &Value, limit: u64) -> Result<Vec<u8>> {
        let size = descriptor["size"].as_u64().filter(|size| *size <= limit);
        let size = size.with_context(|| format!("a layer is larger than {} MiB", limit >> 20))?;
        let digest = descriptor["digest"].as_str().filter(|digest| {
            digest
                .strip_prefix("sha256:")
                .is_some_and(|hex| hex::decode(hex).is_ok())
        });
        let digest = digest.context("a layer has no SHA-256 digest")?;
        let mut chunks = self
            .client
            .pull_blob_stream(&self.reference, digest)
            .await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
            ensure!(
                bytes.len() as u64 <= size,
                "a layer is larger than its manifest says"
            );
        }
        ensure!(
            digest_of(&bytes) == digest,
            "a layer does not have the digest that its manifest names"
        );
        Ok(bytes)
    }

    pub(super) async fn download(&self, digest: &str) -> Result<Pulled> {
        let (text, manifest) = self
            .manifest(&self.reference.clone_with_digest(digest.into()), MANIFEST)
            .await?;
        let layer = wasm_layer(&manifest).context(
            "it is no plugin, since it has not one layer of type application/wasm; make it with \
             `kopje push`",
        )?;
        Ok((
            self.blob(layer, LARGEST_WASM).await?.into(),
            Provenance {
                manifest: Some(text),
                ..Provenance::default()
            },
        ))
    }

    /// Searches until one is accepted. cosign 3 attaches a bundle as a referrer, and cosign 2 keeps
    /// its signatures under a tag.
    pub(super) async fn signatures(
        &self,
        digest: &str,
        is_accepted: impl Fn(&Signature) -> bool,
    ) -> Result<Vec<Signature>> {
        let registry = self.reference.registry();
        let repository = self.reference.repository();
        let tag = |end: &str| {
            Reference::with_tag(
                registry.into(),
                repository.into(),
                digest.replace(':', "-") + end,
            )
        };
        let referrers = async {
            match self
                .direct
                .referrers(&self.reference, &self.auth, digest)
                .await?
            {
                Some(all) => Ok(all),
                None => self
                    .manifest_if_any(&tag(""), INDEX)
                    .await
                    .map(|index| index["manifests"].as_array().cloned().unwrap_or_default()),
            }
        };
        // What cannot be read matters only if the rest has no signature.
        let (mut referrers, mut failure) = referrers
            .await
            .map_or_else(|error| (Vec::new(), Some(error)), |all| (all, None));
        // Under the tag, some tools give every referrer the type of an empty config, so no type
        // rules one out.
        referrers.sort_by_key(|entry| {
            !entry["artifactType"]
                .as_str()
                .is_some_and(|kind| kind.contains("sigstore") || kind.contains("cosign"))
        });
        if referrers.len() > MOST_SEARCHED {
            failure.get_or_insert_with(|| {
                anyhow::anyhow!("it has more than {MOST_SEARCHED} referrers; delete some")
            });
        }
        let digests = referrers
            .iter()
            .take(MOST_SEARCHED)
            .filter_map(|entry| entry["digest"].as_str());
        let holders: Vec<_> = [tag(".sig")]
            .into_iter()
            .chain(digests.map(|digest| self.reference.clone_with_digest(digest.into())))
            .collect();
        let mut kept = Vec::new();
        for holder in holders {
            match self.signatures_in(&holder).await {
                Ok(found) => {
                    let accepted = found
                        .iter()
                        .find(|signature| is_accepted(signature))
                        .cloned();
                    kept.extend(
                        found
                            .into_iter()
                            .filter(|found| Some(found) != accepted.as_ref()),
                    );
                    kept.truncate(MOST_KEPT);
                    if accepted.is_some() {
                        return Ok(accepted.into_iter().chain(kept).collect());
                    }
                }
                // Going on would only add to the load that it complains of.
                Err(error)
                    if matches!(
                        FailureKind::of(&error),
                        FailureKind::Temporary | FailureKind::Unreachable
                    ) =>
                {
                    return Err(error);
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(kept), Err)
    }

    async fn signatures_in(&self, holder: &Reference) -> Result<Vec<Signature>> {
        let manifest = self.manifest_if_any(holder, MANIFEST).await?;
        let mut signatures = Vec::new();
        for layer in manifest["layers"]
            .as_array()
            .into_iter()
            .flatten()
            .take(MOST_SEARCHED)
        {
            let is_bundle = layer["mediaType"]
                .as_str()
                .is_some_and(|kind| kind.starts_with("application/vnd.dev.sigstore.bundle"));
            let signature = layer["annotations"]["dev.cosignproject.cosign/signature"].as_str();
            // A large attestation is no reason to miss the signature beside it.
            if (!is_bundle && signature.is_none())
                || layer["size"].as_u64() > Some(LARGEST_DOCUMENT / 16)
            {
                continue;
            }
            let content = self.blob(layer, LARGEST_DOCUMENT).await?;
            signatures.extend(match signature {
                Some(signature) => {
                    let payload = base64::engine::general_purpose::STANDARD.encode(content);
                    vec![Signature::Payload {
                        payload,
                        signature: signature.into(),
                    }]
                }
                None => Signature::of_bundle(&serde_json::from_slice(&content).unwrap_or_default()),
            });
        }
        Ok(signatures)
    }
}
