//! Values that the YAML only refers to: `{valueFrom: {secretKeyRef: …}}` and `{valueFrom: {env:
//! …}}`.

use super::scalars::{Flag, Name, Variable};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::collections::BTreeMap;

const KEY: &str = "valueFrom";

/// Any YAML, in which a map whose only key is `valueFrom` is a reference.
pub(super) enum Template {
    Scalar(Value),
    List(Vec<Self>),
    Map(BTreeMap<String, Self>),
    Reference(Reference),
}

/// Where a value comes from: a key of a Secret, or a variable of the host's.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Reference {
    pub(super) secret_key_ref: Option<SecretKey>,
    /// An environment variable of the host's.
    pub(super) env: Option<Variable>,
    /// With false, the value may appear in logs and Events.
    pub(super) secret: Option<Flag>,
}

/// A key of a Secret, which the host reads with its own rights.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct SecretKey {
    pub(super) name: String,
    pub(super) key: String,
    /// By default the host's state namespace. A Plugin has only its own.
    pub(super) namespace: Option<Name>,
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TemplateVisitor)
    }
}

struct TemplateVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Template, E> {
            Ok(Template::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for TemplateVisitor {
    type Value = Template;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E: Error>(self) -> Result<Template, E> {
        Ok(Template::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Template, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Template::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Template, A::Error> {
        let members = std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<BTreeMap<String, Template>, _>>()?;
        // A container's `env` has this key beside `name`, and is no reference of ours.
        let Some(source) = members.get(KEY).filter(|_| members.len() == 1) else {
            return Ok(Template::Map(members));
        };
        let form =
            "write valueFrom: {secretKeyRef: {name: NAME, key: KEY}} or valueFrom: {env: NAME}";
        match Reference::deserialize(source.as_text()) {
            Ok(reference) if reference.env.is_some() != reference.secret_key_ref.is_some() => {
                Ok(Template::Reference(reference))
            }
            Ok(_) => Err(A::Error::custom(form)),
            Err(error) => Err(A::Error::custom(format!("{error}; {form}"))),
        }
    }
}

impl Template {
    /// With every scalar as its text.
    fn as_text(&self) -> Value {
        match self {
            Self::Scalar(value @ (Value::Number(_) | Value::Bool(_))) => value.to_string().into(),
            Self::Scalar(value) => value.clone(),
            Self::Map(members) => members
                .iter()
                .map(|(key, value)| (key.clone(), value.as_text()))
                .collect(),
            Self::List(_) | Self::Reference(_) => Value::Array(Vec::new()),
        }
    }
}
