//! Looks up the Secrets and variables that a YAML refers to.

use super::references::{Reference, SecretKey, Template};
use crate::load::context::LoadContext;
use crate::load::error::{LoadFailure, LoadFailureKind};
use base64::Engine as _;
use kopje_engine::{Redactor, Request, Resource, Verb, View, is_reserved};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// For every value, where there is no cluster to ask.
const STAND_IN: &str = "stand-in";

/// Looks references up, and notes what must be hidden.
pub(super) struct Resolver<'a> {
    context: &'a LoadContext,
    /// By namespace and name. Each is read once, so that its keys fit together.
    secrets: BTreeMap<(String, String), Value>,
    pub(super) redactor: Redactor,
    /// For a tenant's plugin, its namespace and the account as which all is read.
    tenant: Option<(&'a str, &'a str)>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(context: &'a LoadContext, tenant: Option<(&'a str, &'a str)>) -> Self {
        Self {
            tenant,
            context,
            secrets: BTreeMap::new(),
            redactor: Redactor::default(),
        }
    }

    /// Tells the Secrets that were read from their other versions, and gives nothing away. Empty if
    /// there are none.
    pub(super) fn revisions(&self) -> String {
        self.secrets
            .values()
            .map(|secret| secret["metadata"]["resourceVersion"].to_string())
            .collect()
    }

    pub(super) fn secrets(&self) -> Vec<(String, String)> {
        self.secrets.keys().cloned().collect()
    }

    pub(super) async fn resolve(&mut self, template: &Template) -> Result<Value, LoadFailure> {
        Ok(match template {
            Template::Scalar(value) => value.clone(),
            Template::Reference(reference) => self.look_up(reference).await?.into(),
            Template::Map(members) => self.resolve_map(members).await?,
            Template::List(items) => {
                let mut values = Vec::new();
                for item in items {
                    values.push(Box::pin(self.resolve(item)).await?);
                }
                values.into()
            }
        })
    }

    pub(super) async fn resolve_map(
        &mut self,
        members: &BTreeMap<String, Template>,
    ) -> Result<Value, LoadFailure> {
        let mut values = serde_json::Map::new();
        for (key, member) in members {
            values.insert(key.clone(), Box::pin(self.resolve(member)).await?);
        }
        Ok(values.into())
    }

    async fn look_up(&mut self, reference: &Reference) -> Result<String, LoadFailure> {
        let value = match (&reference.secret_key_ref, &reference.env) {
            (Some(key), _) => self.read_key(key).await?,
            (None, _) if self.tenant.is_some() => {
                let why =
                    "a Plugin cannot refer to the host's variables; put the value into a Secret";
                return Err(LoadFailure::new(LoadFailureKind::Permanent, why));
            }
            (None, _) if self.context.client.is_none() => STAND_IN.into(),
            (None, name) => {
                let name = name.as_ref().map_or("", |name| &name.0);
                let why = || {
                    format!(
                        "it refers to the variable {name:?}, which the host lacks; set it, and \
                         restart the host"
                    )
                };
                std::env::var(name)
                    .map_err(|_| LoadFailure::new(LoadFailureKind::Permanent, why()))?
            }
        };
        if reference
            .secret
            .as_ref()
            .is_none_or(|is_secret| is_secret.0)
        {
            self.redactor.learn_bytes(value.as_bytes());
        }
        Ok(value)
    }

    /// A pull Secret, as Docker's settings.
    pub(super) async fn pull_secret(
        &mut self,
        name: &str,
    ) -> Result<Map<String, Value>, LoadFailure> {
        let key = |key: &str| SecretKey {
            name: name.into(),
            key: key.into(),
            namespace: None,
        };
        let text = match self.read_key(&key(".dockerconfigjson")).await {
            Ok(text) => text,
            Err(failure) => self
                .read_key(&key(".dockercfg"))
                .await
                .map_err(|_| failure)?,
        };
        // The parser's message could quote a password.
        serde_json::from_str(&text).map_err(|_| {
            let why = format!("the pull Secret {name} is not JSON; make it with `kubectl create secret docker-registry`");
            LoadFailure::new(LoadFailureKind::Temporary, why)
        })
    }

    async fn read_key(
        &mut self,
        SecretKey {
            name,
            key,
            namespace,
        }: &SecretKey,
    ) -> Result<String, LoadFailure> {
        let (own_namespace, account) = self.tenant.unzip();
        let namespace = namespace
            .as_ref()
            .map(|name| &*name.0)
            .or(own_namespace)
            .unwrap_or(&self.context.namespace);
        let failure = |kind, why: &str| {
            LoadFailure::new(
                kind,
                format!("it refers to key {key:?} of Secret {namespace}/{name}, {why}"),
            )
        };
        let view = View {
            account: account.map(Into::into),
            ..View::whole(Resource::built_in("", "secrets", "Secret"))
        };
        let is_name = name.split('.').all(|label| {
            label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
                && !label.is_empty()
        });
        if own_namespace
            .is_some_and(|own| own != namespace || is_reserved(&view.resource, name) || !is_name)
        {
            return Err(failure(
                LoadFailureKind::Permanent,
                "which is not one of the Plugin's own namespace; copy the value there",
            ));
        }
        let id = (namespace.to_owned(), name.clone());
        let Some(client) = &self.context.client else {
            self.secrets.insert(id, Value::Null);
            return Ok(STAND_IN.into());
        };
        if !self.secrets.contains_key(&id) {
            let reader = account.unwrap_or("the host");
            let response = client
                .send(&Request::new(Verb::Get, &view, namespace, name))
                .await;
            let response = response.map_err(|error| match error.code {
                403 => failure(
                    LoadFailureKind::Temporary,
                    &format!("which {reader} may not read; grant it get on that Secret"),
                ),
                404 => failure(
                    LoadFailureKind::Temporary,
                    "which does not exist; create it",
                ),
                _ => failure(
                    LoadFailureKind::Outage,
                    &format!("which cannot be read: {error}"),
                ),
            })?;
            self.secrets.insert(
                id.clone(),
                serde_json::from_str(&response.body).unwrap_or_default(),
            );
        }
        let encoded = self.secrets[&id]["data"][key]
            .as_str()
            .ok_or_else(|| failure(LoadFailureKind::Temporary, "which lacks that key; add it"))?;
        let bytes = base64::engine::general_purpose::STANDARD
            .decode(encoded)
            .ok();
        bytes
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(|| {
                failure(
                    LoadFailureKind::Temporary,
                    "whose value is not text in UTF-8",
                )
            })
    }
}
