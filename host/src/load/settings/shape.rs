//! The keys of a plugin's YAML. Their comments are the descriptions in `docs/plugin.schema.json`.

use super::references::Template;
use super::rollout::Rollout;
use super::scalars;
use super::scalars::{
    Absolute, Account, Artifact, Count, Flag, Group, Host, Name, Namespace, Number, Plural, Size,
    SmallSize, Time, Verb,
};
use crate::yaml;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{Span, Spanned};
use std::collections::BTreeMap;

/// The settings of a kopje plugin: NAME.yaml, beside NAME.wasm.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Settings {
    /// Replaces the name that the plugin declares.
    #[serde(default, deserialize_with = "present")]
    pub(super) name: Option<Name>,
    /// Where the component is pulled from, in place of a NAME.wasm.
    #[serde(default, deserialize_with = "present")]
    pub(super) source: Option<Artifact>,
    /// How often the source's tag is looked at again. By default 1m.
    pub(super) refresh: Option<Time>,
    /// Secrets with the source's login. By default the host's own is used, except for a Plugin.
    pub(super) image_pull_secrets: Option<Vec<SecretName>>,
    /// With true, its handlers wait. What is owed meanwhile runs when this is removed.
    pub(super) paused: Option<Flag>,
    #[serde(default, deserialize_with = "present")]
    pub(super) rollout: Option<Rollout>,
    /// A new version that is about to delete more objects than this is held for `kopje rollout promote`.
    #[serde(default, deserialize_with = "present")]
    pub(super) max_deletions: Option<Number>,
    /// What the plugin reads as its config. Any value in it may be {valueFrom: ...}.
    #[cfg_attr(test, schemars(with = "Option<BTreeMap<String, serde_json::Value>>"))]
    pub(super) config: Option<BTreeMap<String, Template>>,
    /// The plugin's only rights; or `declared`, for those that it declares itself.
    #[serde(default, deserialize_with = "present")]
    pub(super) grants: Option<Grants>,
    /// The account that the plugin's requests and watches impersonate; or `none`.
    #[serde(default, deserialize_with = "present")]
    pub(super) service_account: Option<Account>,
    /// The servers that it may connect to.
    pub(super) allowed_hosts: Option<Vec<Host>>,
    /// Its environment variables.
    pub(super) env: Option<BTreeMap<String, VariableValue>>,
    /// The folders that it can see.
    pub(super) folders: Option<Vec<Folder>>,
    /// Whether its instance is kept, with its globals and connections. By default as it declares.
    pub(super) resident: Option<Flag>,
    /// How much of the host it may take.
    pub(super) limits: Option<Limits>,
    pub(super) on_unload: Option<OnUnload>,
    pub(super) on_restore: Option<OnRestore>,
    #[serde(default, deserialize_with = "present")]
    pub(super) take_over: Option<TakeOver>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct SecretName {
    /// Of a Secret of type kubernetes.io/dockerconfigjson, in the Plugin's namespace or the host's.
    pub(super) name: String,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "lowercase"))]
pub(super) enum Grants {
    Declared,
    #[cfg_attr(test, schemars(untagged))]
    List(Vec<Grant>),
}

/// Like a rule of a Role.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Grant {
    /// Without a version, or "" for the core group.
    pub(super) api_groups: Vec<Group>,
    /// Plurals, such as pods or deployments/scale.
    pub(super) resources: Vec<Plural>,
    /// RBAC's verbs, and validate, mutate or convert for webhooks.
    pub(super) verbs: Vec<Verb>,
    /// If left out: all, and cluster-scoped objects too.
    #[serde(default, deserialize_with = "present")]
    pub(super) namespaces: Option<Vec<Namespace>>,
}

pub(super) struct VariableValue {
    pub(super) template: Template,
    /// Where it stands in the YAML.
    span: Span,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Folder {
    /// Where it is on the host.
    pub(super) path: Absolute,
    /// Where the plugin finds it. By default the same.
    pub(super) mount_path: Option<Absolute>,
    /// By default false.
    pub(super) writable: Option<Flag>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Limits {
    /// Of one call.
    pub(super) memory: Option<Size>,
    /// Of all calls and daemons together.
    pub(super) total_memory: Option<Size>,
    /// Of one call, or between two waits of a daemon.
    pub(super) cpu_time: Option<Time>,
    /// Of one call, its requests included.
    pub(super) wall_time: Option<Time>,
    /// For compiling the component.
    pub(super) compile_time: Option<Time>,
    /// How many objects are worked on at once.
    pub(super) concurrent_calls: Option<Count>,
    /// How many daemons run at once.
    pub(super) daemons: Option<Count>,
    /// To the API server.
    pub(super) requests_per_second: Option<Count>,
    /// HTTP requests and new connections, to its allowed hosts.
    pub(super) http_requests_per_second: Option<Count>,
    /// How many connections it has open at once.
    pub(super) connections: Option<Count>,
    /// How many instances of a resident plugin run blocking handlers side by side.
    pub(super) instances: Option<Count>,
    /// Of all that is in its writable folders. By default there is no limit.
    pub(super) folder_size: Option<Size>,
    /// Made at load or at run time.
    pub(super) subscriptions: Option<Count>,
    /// The distinct streams that its subscriptions need.
    pub(super) watches: Option<Count>,
    /// In the store and the memos, and as much again in the indexes.
    pub(super) store_memory: Option<Size>,
    /// Of its own log lines, and as much again of the host's lines about it.
    pub(super) log_per_second: Option<SmallSize>,
}

/// What becomes of the plugin's records and finalizers when its file is removed.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(super) enum OnUnload {
    Keep,
    Release,
}

/// What becomes of an object that comes back from a backup with the plugin's record and a new UID.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(super) enum OnRestore {
    Create,
    Resume,
}

/// Counts the objects that another framework has handled as handled.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct TakeOver {
    /// The framework.
    pub(super) from: Framework,
    /// Of its annotations, if not the usual one.
    pub(super) prefix: Option<String>,
    /// Its finalizer, if not the usual one.
    pub(super) finalizer: Option<String>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(super) enum Framework {
    Kopf,
}

/// A key with nothing after it does not count as left out, which could widen the rights.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

impl<'de> Deserialize<'de> for Grants {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct ListOrWord;

        impl<'de> Visitor<'de> for ListOrWord {
            type Value = Grants;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a list of grants, each after a `-`; [] for none; or `declared`")
            }

            fn visit_str<E: Error>(self, word: &str) -> Result<Grants, E> {
                let unknown = || E::unknown_variant(word, &["declared"]);
                (word == "declared")
                    .then_some(Grants::Declared)
                    .ok_or_else(unknown)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Grants, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(Grants::List)
            }
        }

        input.deserialize_any(ListOrWord)
    }
}

impl<'de> Deserialize<'de> for VariableValue {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::<Template>::deserialize(input)?;
        match value {
            Template::Scalar(Value::Null) => Err(D::Error::custom("put this value in quotes")),
            Template::List(_) | Template::Map(_) => Err(D::Error::custom(
                "a variable's value is text, or {valueFrom: ...}",
            )),
            template => Ok(Self {
                template,
                span: defined.span(),
            }),
        }
    }
}

impl Settings {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        use serde_saphyr::Error::{SerdeUnknownField, SerdeUnknownVariant};
        let suggest = |error: &serde_saphyr::Error| match error {
            SerdeUnknownField {
                field: written,
                expected,
                ..
            }
            | SerdeUnknownVariant {
                variant: written,
                expected,
                ..
            } => Some(format!("{error}{}", scalars::suggestion(written, expected))),
            _ => None,
        };
        let mut settings: Self = yaml::read(text, suggest)?.unwrap_or_default();
        // A variable is text, however much it looks like a number.
        for VariableValue { template, span } in
            settings.env.iter_mut().flat_map(BTreeMap::values_mut)
        {
            if let Template::Scalar(value @ (Value::Number(_) | Value::Bool(_))) = template {
                let typed: String = text
                    .chars()
                    .skip(span.offset() as usize)
                    .take(span.len() as usize)
                    .collect();
                // Under a tag such as `!!float`, it may be in quotes or a block.
                *value = typed.trim().trim_matches(['"', '\'']).into();
            }
        }
        Ok(settings)
    }
}

/// The same settings, with each variable's value as it was typed.
pub(crate) fn as_json(yaml: &str) -> Result<serde_json::Map<String, Value>, String> {
    let mut settings: serde_json::Map<String, Value> =
        yaml::read(yaml, |_| None)?.unwrap_or_default();
    for (name, variable) in Settings::parse(yaml)?.env.into_iter().flatten() {
        if let Template::Scalar(text) = variable.template {
            settings["env"][name] = text;
        }
    }
    Ok(settings)
}

/// The same settings with another config.
pub(crate) fn with_config(yaml: &str, config: &Value) -> Result<String, String> {
    let mut settings = as_json(yaml)?;
    settings.insert("config".into(), config.clone());
    Ok(Value::from(settings).to_string())
}

impl From<Grant> for kopje_engine::Grant {
    fn from(grant: Grant) -> Self {
        Self {
            api_groups: grant.api_groups.into_iter().map(|group| group.0).collect(),
            resources: grant.resources.into_iter().map(|plural| plural.0).collect(),
            verbs: grant.verbs.into_iter().map(|verb| verb.0).collect(),
            namespaces: grant
                .namespaces
                .map(|all| all.into_iter().map(|name| name.0).collect()),
        }
    }
}
