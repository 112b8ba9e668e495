//! Pushes and pulls components as wasm OCI artifacts, with Docker's credentials.

use super::advice::explain;
use super::artifact::{CRDS_LAYER, LARGEST_CRDS, WASM_LAYER, digest_of};
use super::credentials::{credentials, credentials_in};
use super::direct::{Direct, is_safe_for_tenant};
use super::location::Location;
use super::session::{MANIFEST, Pulled, REQUEST_TIMEOUT, Session};
use super::signatures::{Keys, Signature};
use crate::blocking::blocking;
use crate::tls;
use anyhow::{Result, bail, ensure};
use oci_client::Client;
use oci_client::client::{ClientConfig, ClientProtocol};
use reqwest::redirect::Policy;
use serde_json::{Map, Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

const CONFIG: &str = "application/vnd.wasm.config.v0+json";
const LONGEST_TRANSFER: Duration = Duration::from_secs(600);
const USER_AGENT: &str = concat!("kopje/", env!("CARGO_PKG_VERSION"));

pub(crate) struct Registries {
    plain_http: Vec<String>,
    /// In place of the host's own credentials.
    pull_secrets: Option<Vec<Map<String, Value>>>,
    is_tenants: bool,
}

impl Registries {
    pub(crate) fn new(plain_http: &[String]) -> Self {
        Self {
            plain_http: plain_http.into(),
            pull_secrets: None,
            is_tenants: false,
        }
    }

    /// For a plugin with these pull Secrets, as Docker's settings. A tenant's never gets the host's.
    pub(crate) fn with(&self, pull_secrets: Vec<Map<String, Value>>, is_tenants: bool) -> Self {
        Self {
            plain_http: self.plain_http.clone(),
            pull_secrets: (is_tenants || !pull_secrets.is_empty()).then_some(pull_secrets),
            is_tenants,
        }
    }

    fn explain(&self, location: &Location, done: &str, error: &anyhow::Error) -> anyhow::Error {
        explain(location, done, error, self.pull_secrets.is_some())
    }

    /// Credentials are read each time, since they may have been rotated.
    async fn open(
        &self,
        Location(reference): &Location,
        actions: &str,
        read_timeout: Duration,
    ) -> Result<Session> {
        let registry = reference.registry();
        let host = registry.split(':').next().unwrap_or_default();
        let is_loopback = kopje_cluster::is_loopback(host);
        let is_plain = is_loopback || self.plain_http.iter().any(|plain| plain == registry);
        let config = ClientConfig {
            protocol: if is_plain {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            connect_timeout: Some(REQUEST_TIMEOUT),
            read_timeout: Some(read_timeout),
            // Some registries take no chunks, or keep only the last.
            use_monolithic_push: true,
            user_agent: USER_AGENT,
            // Naming a proxy that is never used is the library's only way to ignore the
            // environment's.
            http_proxy: is_loopback.then(|| format!("http://{registry}")),
            no_proxy: is_loopback.then(|| format!("*,127.0.0.0/8,::1,{host}")),
            ..ClientConfig::default()
        };
        let http = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(REQUEST_TIMEOUT)
            .read_timeout(REQUEST_TIMEOUT);
        let http = if is_loopback { http.no_proxy() } else { http };
        let root: reqwest::Url = format!(
            "{}://{}/v2/",
            if is_plain { "http" } else { "https" },
            reference.resolve_registry()
        )
        .parse()?;
        let (is_tenants, own) = (self.is_tenants, root.clone());
        let http = http.redirect(Policy::custom(move |attempt| {
            if is_tenants && !is_safe_for_tenant(attempt.url(), &own) {
                attempt.error("it redirects to another host that has no TLS")
            } else {
                Policy::default().redirect(attempt)
            }
        }));
        tls::provider();
        let wanted = reference.clone();
        let pull_secrets = self.pull_secrets.clone();
        let (client, http, login) = blocking(move || {
            Ok::<_, anyhow::Error>((
                Client::try_from(config)?,
                http.build()?,
                pull_secrets
                    .map_or_else(|| credentials(&wanted), |all| credentials_in(&all, &wanted))?,
            ))
        })
        .await?;
        let direct = Direct {
            http,
            root,
            is_tenants: self.is_tenants,
        };
        let auth = direct.log_in(reference, login, actions).await?;
        client
            .store_auth_if_needed(reference.resolve_registry(), &auth)
            .await;
        Ok(Session {
            client,
            direct,
            auth,
            reference: reference.clone(),
        })
    }

    /// What the tag stands for now.
    pub(crate) async fn digest(&self, location: &Location) -> Result<String> {
        let digest = async {
            self.open(location, "pull", REQUEST_TIMEOUT)
                .await?
                .digest()
                .await
        };
        digest
            .await
            .map_err(|error| self.explain(location, "reached", &error))
    }

    /// What is unchanged since the `earlier` pull is not downloaded again. Signatures are, until
    /// one is accepted.
    pub(crate) async fn pull(
        &self,
        location: &Location,
        keys: &Keys,
        earlier: Option<&Pulled>,
    ) -> Result<Pulled> {
        let is_accepted =
            |(wasm, provenance): &&Pulled| keys.is_empty() || keys.accept(wasm, provenance);
        if let Some(earlier) = earlier.filter(|_| location.is_pinned()).filter(is_accepted) {
            return Ok(earlier.clone());
        }
        let pull = async {
            let session = self.open(location, "pull", REQUEST_TIMEOUT * 4).await?;
            let digest = session.digest().await?;
            let (wasm, mut provenance) = match earlier
                .filter(|(_, provenance)| provenance.digest().as_ref() == Some(&digest))
            {
                Some(earlier) if is_accepted(&earlier) => return Ok(earlier.clone()),
                Some(earlier) => earlier.clone(),
                None => session.download(&digest).await?,
            };
            provenance.reference = Some(location.to_string());
            if !keys.is_empty() {
                // A token may have run out during the download.
                let session = self.open(location, "pull", REQUEST_TIMEOUT * 4).await?;
                let is_accepted =
                    |signature: &Signature| keys.accept_one(&wasm, &provenance, signature);
                provenance.signatures = session.signatures(&digest, is_accepted).await?;
            }
            Ok((wasm, provenance))
        };
        let pulled = timeout(LONGEST_TRANSFER, pull)
            .await
            .unwrap_or_else(|_| bail!("it takes more than {LONGEST_TRANSFER:?}"));
        pulled.map_err(|error| self.explain(location, "pulled", &error))
    }

    /// The CRDs that came with a pull.
    pub(crate) async fn crds(
        &self,
        location: &Location,
        (_, provenance): &Pulled,
    ) -> Result<Vec<Value>> {
        let manifest: Value = serde_json::from_str(provenance.manifest.as_deref().unwrap_or("{}"))?;
        let mut layers = manifest["layers"].as_array().into_iter().flatten();
        let Some(layer) = layers.find(|layer| layer["mediaType"] == CRDS_LAYER) else {
            return Ok(Vec::new());
        };
        let read = async {
            let session = self.open(location, "pull", REQUEST_TIMEOUT * 4).await?;
            Ok(serde_json::from_slice(
                &session.blob(layer, LARGEST_CRDS).await?,
            )?)
        };
        read.await
            .map_err(|error| self.explain(location, "pulled", &error))
    }

    /// Returns the manifest's digest.
    pub(crate) async fn push(
        &self,
        location: &Location,
        wasm: Arc<[u8]>,
        crds: &[Value],
        created: jiff::Timestamp,
        [imports, exports]: [Vec<String>; 2],
    ) -> Result<String> {
        let config = json!({
            "created": format!("{created:.0}"),
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [digest_of(&wasm)],
            "component": {"imports": imports, "exports": exports},
        });
        let config = config.to_string().into_bytes();
        let descriptor = |kind: &str, bytes: &[u8]| json!({"mediaType": kind, "digest": digest_of(bytes), "size": bytes.len()});
        let mut layer = descriptor(WASM_LAYER, &wasm);
        layer["annotations"] =
            json!({"org.opencontainers.image.title": format!("{}.wasm", location.name())});
        let crds = (!crds.is_empty()).then(|| json!(crds).to_string().into_bytes());
        let mut layers = vec![layer];
        if let Some(crds) = &crds {
            ensure!(
                crds.len() as u64 <= LARGEST_CRDS,
                "the CRDs take more than 32 MiB; ship them apart"
            );
            let mut layer = descriptor(CRDS_LAYER, crds);
            layer["annotations"] = json!({"org.opencontainers.image.title": "crds.json"});
            layers.push(layer);
        }
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": descriptor(CONFIG, &config), "layers": layers}).to_string();
        let push = async {
            // Anew for each step, since a token may run out during an upload.
            let open = || self.open(location, "pull,push", LONGEST_TRANSFER);
            for blob in [wasm.to_vec(), config].into_iter().chain(crds) {
                let Session {
                    client, reference, ..
                } = open().await?;
                let digest = digest_of(&blob);
                client.push_blob(&reference, blob, &digest).await?;
            }
            let Session {
                client, reference, ..
            } = open().await?;
            client
                .push_manifest_raw(
                    &reference,
                    manifest.clone(),
                    http::HeaderValue::from_static(MANIFEST),
                )
                .await?;
            Ok(digest_of(manifest.as_bytes()))
        };
        push.await
            .map_err(|error| self.explain(location, "pushed", &error))
    }
}
