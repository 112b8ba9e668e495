//! The exchanges with a registry that oci-client cannot be left to: it takes any failure of a token
//! server for a wrong password, reads a manifest of any size, and only the first page of referrers.

use super::artifact::{LARGEST_DOCUMENT, digest_of};
use anyhow::{Context, Result, bail, ensure};
use http::header::{ACCEPT, LINK, WWW_AUTHENTICATE};
use http::{Method, StatusCode};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use reqwest::{RequestBuilder, Response, Url};
use serde_json::Value;
use std::fmt;

const MOST_PAGES: usize = 100;

/// An answer other than success.
#[derive(Debug)]
pub(super) struct Refusal {
    from: &'static str,
    pub(super) status: StatusCode,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} answers {}", self.from, self.status)
    }
}

impl std::error::Error for Refusal {}

pub(super) struct Direct {
    pub(super) http: reqwest::Client,
    /// The registry's `/v2/`.
    pub(super) root: Url,
    /// Whether a tenant has chosen the registry.
    pub(super) is_tenants: bool,
}

fn with_auth(request: RequestBuilder, auth: &RegistryAuth) -> RequestBuilder {
    match auth {
        RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
        RegistryAuth::Bearer(token) => request.bearer_auth(token),
        RegistryAuth::Anonymous => request,
    }
}

async fn read(mut response: Response, from: &'static str, limit: u64) -> Result<Vec<u8>> {
    ensure!(
        response.status().is_success(),
        Refusal {
            from,
            status: response.status()
        }
    );
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() as u64 <= limit,
            "the answer of {from} is larger than {} MiB",
            limit >> 20
        );
    }
    Ok(body)
}

async fn read_json(response: Response, from: &'static str) -> Result<Value> {
    let body = read(response, from, 4 * LARGEST_DOCUMENT).await?;
    // The parser's message could quote a token.
    serde_json::from_slice(&body)
        .ok()
        .with_context(|| format!("{from} does not answer in JSON"))
}

/// Whether a tenant's registry may send the host there. A cloud's metadata service would give the
/// host's token, which the registry is then shown.
pub(super) fn is_safe_for_tenant(url: &Url, root: &Url) -> bool {
    url.scheme() == "https" || url.host() == root.host()
}

fn is_temporary(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS
        || (status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED)
}

impl Direct {
    /// What to show the registry for these actions, such as `pull`: a token if it wants one, or
    /// else the login itself.
    pub(super) async fn log_in(
        &self,
        reference: &Reference,
        login: RegistryAuth,
        actions: &str,
    ) -> Result<RegistryAuth> {
        let greeting = self.http.get(self.root.clone()).send().await?;
        ensure!(
            !is_temporary(greeting.status()),
            Refusal {
                from: "the registry",
                status: greeting.status()
            }
        );
        let headers = greeting
            .headers()
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|header| header.to_str().ok());
        let mut challenges =
            headers.flat_map(|header| http_auth::ChallengeParser::new(header).flatten());
        let Some(challenge) =
            challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(login);
        };
        let parameter = |name| {
            challenge
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        let mut url: Url = parameter("realm")
            .and_then(|realm| realm.parse().ok())
            .context("the registry names no token server")?;
        ensure!(
            !self.is_tenants || is_safe_for_tenant(&url, &self.root),
            "its token server is on another host, and has no TLS"
        );
        url.query_pairs_mut().append_pair(
            "scope",
            &format!("repository:{}:{actions}", reference.repository()),
        );
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)));
        let answer = read_json(
            with_auth(self.http.get(url), &login).send().await?,
            "its token server",
        )
        .await?;
        let token = ["token", "access_token"]
            .iter()
            .find_map(|key| answer[key].as_str().filter(|token| !token.is_empty()));
        let token = token.filter(|token| http::HeaderValue::from_str(token).is_ok());
        Ok(RegistryAuth::Bearer(
            token.context("its token server gives no token")?.into(),
        ))
    }

    fn ask_for_manifest(
        &self,
        method: Method,
        reference: &Reference,
        auth: &RegistryAuth,
        kinds: &str,
    ) -> Result<RequestBuilder> {
        let name = reference.digest().or(reference.tag()).unwrap_or("latest");
        let url = self
            .root
            .join(&format!("./{}/manifests/{name}", reference.repository()))?;
        Ok(with_auth(self.http.request(method, url), auth).header(ACCEPT, kinds))
    }

    /// `kinds` are media types.
    pub(super) async fn manifest(
        &self,
        reference: &Reference,
        auth: &RegistryAuth,
        kinds: &str,
    ) -> Result<Vec<u8>> {
        let request = self.ask_for_manifest(Method::GET, reference, auth, kinds)?;
        read(request.send().await?, "the registry", LARGEST_DOCUMENT).await
    }

    /// Registries count no HEAD against their limits, but not all of them put the digest there.
    pub(super) async fn digest(
        &self,
        reference: &Reference,
        auth: &RegistryAuth,
        kinds: &str,
    ) -> Result<String> {
        let head = self
            .ask_for_manifest(Method::HEAD, reference, auth, kinds)?
            .send()
            .await?;
        let named = head
            .headers()
            .get("docker-content-digest")
            .filter(|_| head.status().is_success());
        match named.and_then(|digest| digest.to_str().ok()) {
            Some(digest)
                if digest
                    .strip_prefix("sha256:")
                    .is_some_and(|hex| hex::decode(hex).is_ok()) =>
            {
                Ok(digest.into())
            }
            _ => Ok(digest_of(&self.manifest(reference, auth, kinds).await?)),
        }
    }

    /// The descriptors of all that refers to a manifest; none if the registry has no API for that,
    /// however it says so.
    pub(super) async fn referrers(
        &self,
        reference: &Reference,
        auth: &RegistryAuth,
        digest: &str,
    ) -> Result<Option<Vec<Value>>> {
        let mut url = self
            .root
            .join(&format!("./{}/referrers/{digest}", reference.repository()))?;
        let mut all = Vec::new();
        for page in 0..MOST_PAGES {
            let response = with_auth(self.http.get(url.clone()), auth).send().await?;
            let links = response
                .headers()
                .get_all(LINK)
                .iter()
                .filter_map(|header| header.to_str().ok())
                .flat_map(|header| header.split('<'));
            let next = links
                .filter_map(|link| link.split_once('>'))
                .find(|(_, about)| about.contains("next"))
                .map(|(target, _)| url.join(target));
            let status = response.status();
            match read_json(response, "the registry").await {
                Ok(mut index) => all.extend(
                    index["manifests"]
                        .as_array_mut()
                        .into_iter()
                        .flat_map(std::mem::take),
                ),
                Err(error)
                    if page == 0 && !is_temporary(status) && !error.is::<reqwest::Error>() =>
                {
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
            let Some(next) = next else {
                return Ok(Some(all));
            };
            url = next?;
            ensure!(
                url.origin() == self.root.origin(),
                "the registry's next page of referrers is on another server"
            );
        }
        bail!("it has more than {MOST_PAGES} pages of referrers; delete some")
    }
}
