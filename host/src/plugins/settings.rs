//! A plugin's YAML.

use kopje_engine::{Grant, KopfTakeover, PluginSettings};
use kopje_sandbox::Limits;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Settings {
    name: Option<String>,
    config: Option<Map<String, Value>>,
    #[serde(deserialize_with = "present")]
    grants: Option<Vec<Grant>>,
    limits: LimitSettings,
    pub(super) on_unload: OnUnload,
    #[serde(deserialize_with = "present")]
    take_over: Option<KopfTakeover>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct LimitSettings {
    #[serde(deserialize_with = "size")]
    memory: Option<usize>,
    #[serde(deserialize_with = "duration")]
    cpu_time: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    wall_time: Option<Duration>,
}

/// What becomes of a plugin's records and finalizers when its file is removed.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum OnUnload {
    #[default]
    Keep,
    Release,
}

/// A key with nothing after it does not count as left out, which for `grants` would widen the rights.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

fn size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    let text = String::deserialize(input)?;
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    let bytes = bytes.filter(|bytes| *bytes >= 1 << 20);
    bytes.map(Some).ok_or_else(|| D::Error::custom(format!("{text:?} is not a size of 1Mi or more, such as 128Mi")))
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(input)?;
    let duration = humantime::parse_duration(&text).ok().filter(|duration| !duration.is_zero());
    duration.map(Some).ok_or_else(|| D::Error::custom(format!("{text:?} is not a time such as 30s or 500ms")))
}

impl Settings {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        // A snippet could show a password from the config. `no` and `on` are strings, as in YAML 1.2.
        let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
        let settings = serde_saphyr::from_str_with_options::<Option<Self>>(text, options);
        settings.map(Option::unwrap_or_default).map_err(|error| error.to_string())
    }

    pub(super) fn config(&self) -> String {
        Value::from(self.config.clone().unwrap_or_default()).to_string()
    }

    pub(super) fn limits(&self) -> Limits {
        let (default, LimitSettings { memory, cpu_time, wall_time }) = (Limits::default(), &self.limits);
        Limits {
            memory: memory.unwrap_or(default.memory),
            cpu: cpu_time.unwrap_or(default.cpu),
            wall: wall_time.unwrap_or(default.wall),
        }
    }

    pub(super) fn for_engine(&self) -> PluginSettings {
        PluginSettings { name: self.name.clone(), grants: self.grants.clone(), kopf: self.take_over.clone() }
    }
}
