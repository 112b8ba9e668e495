//! The credentials for a repository, from Docker's `config.json` or from a pull Secret in its
//! place.

use anyhow::{Context, Result};
use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde_json::{Map, Value, json};
use std::path::PathBuf;
use wildmatch::WildMatch;

/// Helpers keep the login to Docker Hub under this.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// A pull Secret names no program to run, whatever it holds.
pub(super) fn credentials_in(
    pull_secrets: &[Map<String, Value>],
    reference: &Reference,
) -> Result<RegistryAuth> {
    let Some(entry) = pull_secrets
        .iter()
        .find_map(|config| entry_for(config, reference))
    else {
        return Ok(RegistryAuth::Anonymous);
    };
    let server = reference.registry();
    login(&json!({"auths": {server: entry}}), server)
        .context("its entry in imagePullSecrets is damaged; make the Secret again")
}

pub(super) fn credentials(reference: &Reference) -> Result<RegistryAuth> {
    let Some(file) = config_file() else {
        return Ok(RegistryAuth::Anonymous);
    };
    let config = std::fs::read(&file)
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Map<String, Value>>(&bytes).ok());
    let config = config.with_context(|| {
        format!(
            "{} cannot be read as Docker's settings; mend or remove it",
            file.display()
        )
    })?;
    let server = if reference.registry() == "docker.io" {
        DOCKER_HUB
    } else {
        reference.registry()
    };
    let helper = config
        .get("credHelpers")
        .and_then(|all| all.get(server).or(all.get(reference.registry())));
    // The library knows entries by registry alone, so it is shown just the one that applies.
    let narrowed = json!({
        "auths": entry_for(&config, reference).map(|entry| json!({server: entry})),
        "credHelpers": helper.map(|helper| json!({server: helper})),
        "credsStore": config.get("credsStore"),
    });
    login(&narrowed, server)
        .with_context(|| format!("its entry in {} is damaged; log in again", file.display()))
}

/// None if the entry is damaged.
fn login(config: &Value, server: &str) -> Option<RegistryAuth> {
    match get_credential_from_reader(config.to_string().as_bytes(), server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Some(RegistryAuth::Basic(user, password))
        }
        // The registries that hand these out take them as the password of this user.
        Ok(DockerCredential::IdentityToken(token)) => Some(RegistryAuth::Basic(
            "00000000-0000-0000-0000-000000000000".into(),
            token,
        )),
        Err(
            CredentialRetrievalError::CredentialDecodingError
            | CredentialRetrievalError::ConfigReadError,
        ) => None,
        // A helper fails for a registry that it does not know, which may well be public.
        Err(_) => Some(RegistryAuth::Anonymous),
    }
}

/// As the kubelet chooses: the longest path wins, and then a name over a pattern. `auth` beats a
/// name and password.
fn entry_for(config: &Map<String, Value>, reference: &Reference) -> Option<Map<String, Value>> {
    // A Secret of the older type has the entries with nothing around them.
    let entries = config
        .get("auths")
        .and_then(Value::as_object)
        .unwrap_or(config);
    let matching = entries
        .iter()
        .filter_map(|(key, entry)| Some((closeness(key, reference)?, entry.as_object()?)));
    let mut entry = matching.max_by_key(|(closeness, _)| *closeness)?.1.clone();
    entry.retain(|_, value| *value != "");
    if entry.contains_key("auth") {
        entry.retain(|key, _| key != "username" && key != "password");
    }
    Some(entry)
}

/// None if the key is not for this repository. A `*` stands for part of one label of the host's
/// name.
fn closeness(key: &str, reference: &Reference) -> Option<(usize, bool)> {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = ["v1/", "v2/"]
        .iter()
        .find_map(|version| format!("{path}/").strip_prefix(version).map(String::from))
        .unwrap_or(path.into());
    let path = path.trim_end_matches('/');
    let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") {
        "docker.io"
    } else {
        host
    };
    let [pattern, registry] =
        [host, reference.registry()].map(|name| Vec::from_iter(name.split(['.', ':'])));
    let is_host = pattern.len() == registry.len()
        && host.contains(':') == reference.registry().contains(':')
        && pattern
            .iter()
            .zip(&registry)
            .all(|(pattern, label)| WildMatch::new_case_insensitive(pattern).matches(label));
    (is_host && reference.repository().starts_with(path))
        .then_some((path.len(), !host.contains('*')))
}

fn config_file() -> Option<PathBuf> {
    let dir = std::env::var_os("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::home_dir()?.join(".docker")));
    dir.map(|dir| dir.join("config.json"))
        .filter(|file| file.exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_chosen_as_the_kubelet_chooses() {
        let keys = [
            "*.example.com",
            "eu.example.com",
            "eu.example.com/team",
            "https://eu.example.com:5000/v2/",
            DOCKER_HUB,
        ];
        let config: Map<String, Value> = keys
            .iter()
            .map(|key| (key.to_string(), json!({"auth": key})))
            .collect();
        for (reference, key) in [
            ("us.example.com/team/echo", Some("*.example.com")),
            ("eu.example.com/other/echo", Some("eu.example.com")),
            ("eu.example.com/team/echo", Some("eu.example.com/team")),
            (
                "eu.example.com:5000/team/echo",
                Some("https://eu.example.com:5000/v2/"),
            ),
            ("docker.io/team/echo", Some(DOCKER_HUB)),
            ("us.example.com:5000/echo", None),
            ("a.us.example.com/echo", None),
            ("example.com/echo", None),
        ] {
            let entry = entry_for(&config, &reference.parse().unwrap());
            assert_eq!(
                entry.as_ref().and_then(|entry| entry["auth"].as_str()),
                key,
                "{reference}"
            );
        }
    }
}
