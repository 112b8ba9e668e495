//! The single values of a plugin's YAML. Each is read from its text, so quotes make no difference,
//! and checked while it is read, so that an error has its line.

use crate::oci::location::Location;
use kopje_engine::is_dns_label;
use kopje_sandbox::AllowedHost;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use std::path::PathBuf;
use std::time::Duration;

macro_rules! scalars {
    ($($name:ident($type:ty) = $parse:expr, $schema:tt;)*) => {$(
        #[derive(Clone, PartialEq)]
        pub(super) struct $name(pub(super) $type);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_str(Text($parse)).map(Self)
            }
        }

        #[cfg(test)]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    )*};
}

struct Text<T>(fn(&str) -> Result<T, String>);

impl<T> serde::de::Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

const VERBS: [&str; 11] = [
    "get", "list", "watch", "create", "update", "patch", "delete", "*", "validate", "mutate",
    "convert",
];

#[cfg(test)]
const SIZE: &str = "^[0-9.]+ *([kKmMgGtTpPeE][iI]?)?[bB]?$";

scalars! {
    Size(usize) = |text| size(text, "1Mi"), {"type": ["string", "integer"], "pattern": SIZE, "examples": ["128Mi"]};
    SmallSize(usize) = |text| size(text, "1Ki"), {"type": ["string", "integer"], "pattern": SIZE, "examples": ["256Ki"]};
    Time(Duration) = time, {"type": "string", "pattern": "^ *([0-9.]+ *[a-zA-Zµ]+ *)+$", "examples": ["30s", "500ms"]};
    Count(usize) = count, {"type": ["integer", "string"], "minimum": 1, "pattern": "^[0-9]+$"};
    Wait(Duration) = wait, {"type": "string", "pattern": "^ *([0-9.]+ *[a-zA-Zµ]+ *)+$", "examples": ["10m", "2d"]};
    Number(usize) = number, {"type": "integer", "minimum": 0};
    Percent(u8) = percent, {"type": "integer", "minimum": 1, "maximum": 100};
    Flag(bool) = flag, {"enum": [true, false, "true", "false"]};
    Name(String) = name, {"type": "string", "pattern": "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"};
    Namespace(String) = namespace, {"type": "string", "pattern": "^(\\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$"};
    Group(String) = group, {"type": "string", "examples": ["", "apps", "*"]};
    Plural(String) = plural, {"type": "string", "examples": ["pods", "deployments/scale", "*"]};
    Verb(String) = verb, {"enum": VERBS};
    Account(Option<(Option<String>, String)>) = account, {"type": "string", "examples": ["operator", "shop/operator"]};
    Host(AllowedHost) = str::parse, {"type": "string", "examples": ["api.example.com", "*.example.com", "http://billing.shop:8080", "tcp://db.shop:5432", "*"]};
    Artifact(Location) = oci_location, {"type": "string", "pattern": "^oci://", "examples": ["oci://registry.example.com/team/echo:1"]};
    Absolute(PathBuf) = absolute, {"type": "string", "pattern": "^/"};
    Variable(String) = variable, {"type": "string", "pattern": "^[^=]+$"};
}

fn refuse<T>(value: Option<T>, text: &str, wanted: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("{text:?} is not {wanted}"))
}

fn size(text: &str, least: &str) -> Result<usize, String> {
    let bytes = |text: &str| {
        text.parse::<bytesize::ByteSize>()
            .ok()
            .and_then(|size| usize::try_from(size.as_u64()).ok())
    };
    refuse(
        bytes(text).filter(|size| Some(*size) >= bytes(least)),
        text,
        &format!("a size of {least} or more, such as 128Mi"),
    )
}

fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero() && time.as_secs() <= 24 * 3600);
    refuse(
        time,
        text,
        "a time of up to 24h with its unit, such as 30s or 500ms",
    )
}

fn count(text: &str) -> Result<usize, String> {
    refuse(
        text.trim().parse().ok().filter(|count| *count > 0),
        text,
        "a whole number of 1 or more",
    )
}

fn wait(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text)
        .ok()
        .filter(|time| time.as_secs() <= 30 * 24 * 3600);
    refuse(time, text, "a time of up to 30d with its unit, such as 10m")
}

fn number(text: &str) -> Result<usize, String> {
    refuse(
        text.trim().parse().ok(),
        text,
        "a whole number of 0 or more",
    )
}

fn percent(text: &str) -> Result<u8, String> {
    refuse(
        text.trim()
            .parse()
            .ok()
            .filter(|percent| (1..=100).contains(percent)),
        text,
        "a whole number from 1 to 100",
    )
}

fn flag(text: &str) -> Result<bool, String> {
    refuse(
        text.to_ascii_lowercase().parse().ok(),
        text,
        "true or false",
    )
}

fn name(text: &str) -> Result<String, String> {
    refuse(
        is_dns_label(text).then(|| text.into()),
        text,
        "a name of at most 63 lower-case letters, digits and `-`",
    )
}

fn namespace(text: &str) -> Result<String, String> {
    if text == "*" {
        Ok(text.into())
    } else {
        name(text)
    }
}

fn is_dotted_name(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

fn group(text: &str) -> Result<String, String> {
    let is_valid =
        matches!(text, "" | "*") || (is_dotted_name(text) && !matches!(text, "v1" | "core"));
    refuse(
        is_valid.then(|| text.into()),
        text,
        "an API group without its version, such as apps, or \"\" for the core group",
    )
}

fn plural(text: &str) -> Result<String, String> {
    let (plural, subresource) = text
        .split_once('/')
        .map_or((text, None), |(plural, sub)| (plural, Some(sub)));
    let is_valid = (plural == "*" || is_dns_label(plural)) && subresource.is_none_or(is_dns_label);
    refuse(
        is_valid.then(|| text.into()),
        text,
        "a plural in lower case without its group, such as pods or deployments/scale",
    )
}

fn verb(text: &str) -> Result<String, String> {
    let wanted = format!(
        "one of the verbs {}{}",
        VERBS.join(", "),
        suggestion(text, &VERBS)
    );
    refuse(VERBS.contains(&text).then(|| text.into()), text, &wanted)
}

fn account(text: &str) -> Result<Option<(Option<String>, String)>, String> {
    let (namespace, name) = text
        .split_once('/')
        .map_or((None, text), |(namespace, name)| (Some(namespace), name));
    let is_valid = namespace.is_none_or(is_dns_label) && is_dotted_name(name);
    refuse(
        is_valid.then(|| (text != "none").then(|| (namespace.map(Into::into), name.into()))),
        text,
        "a ServiceAccount as NAME or NAMESPACE/NAME",
    )
}

fn oci_location(text: &str) -> Result<Location, String> {
    refuse(
        text.starts_with("oci://")
            .then(|| text.parse().ok())
            .flatten(),
        text,
        "oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:DIGEST",
    )
}

fn absolute(text: &str) -> Result<PathBuf, String> {
    refuse(
        text.starts_with('/').then(|| text.into()),
        text,
        "a path that starts with `/`",
    )
}

fn variable(text: &str) -> Result<String, String> {
    refuse(
        (!text.is_empty() && !text.contains(['=', '\0'])).then(|| text.into()),
        text,
        "a variable's name",
    )
}

/// Empty if nothing is close.
pub(super) fn suggestion(written: &str, known: &[&str]) -> String {
    let similarity = |word: &str| {
        strsim::jaro_winkler(&written.to_ascii_lowercase(), &word.to_ascii_lowercase())
    };
    let closest = known
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    closest
        .filter(|word| similarity(word) > 0.8)
        .map(|word| format!("; did you mean `{word}`?"))
        .unwrap_or_default()
}
