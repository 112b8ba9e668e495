//! Paths to fields: `spec.size`, or `metadata.labels["app.kubernetes.io/name"]`.

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::fmt;

const MAX_KEYS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FieldPath(Vec<String>);

impl FieldPath {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let invalid = |why: &str| {
            format!(
                "field path {text:?} {why}; write it like spec.size or \
                 metadata.labels[\"app.example/name\"]"
            )
        };
        let mut keys = Vec::new();
        let mut rest = text.strip_prefix('.').unwrap_or(text);
        loop {
            if let Some(quoted) = rest.strip_prefix('[') {
                let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
                let Some(Ok(key)) = strings.next() else {
                    return Err(invalid(
                        "has no quoted key in its brackets (list items need a CEL filter)",
                    ));
                };
                rest = quoted[strings.byte_offset()..]
                    .strip_prefix(']')
                    .ok_or_else(|| invalid("lacks a `]`"))?;
                keys.push(key);
            } else {
                let (key, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                if !is_plain(key) {
                    return Err(invalid("has a key that is empty or needs quotes"));
                }
                keys.push(key.to_owned());
                rest = after;
            }
            match rest.as_bytes().first() {
                _ if keys.len() > MAX_KEYS => return Err(invalid("is more than 64 keys deep")),
                None => return Ok(Self(keys)),
                Some(b'.') => rest = &rest[1..],
                Some(b'[') => {}
                Some(_) => return Err(invalid("lacks a `.` after `]`")),
            }
        }
    }

    pub(crate) fn keys(&self) -> &[String] {
        &self.0
    }

    /// Whether one path leads to or into the other.
    pub(crate) fn overlaps(a: &[String], b: &[String]) -> bool {
        a.starts_with(b) || b.starts_with(a)
    }

    pub(crate) fn get<'a>(&self, document: &'a Value) -> &'a Value {
        self.0.iter().fold(document, |value, key| &value[key])
    }

    /// Copies this field, if it is present, making the maps that lead to it.
    pub(crate) fn copy(&self, from: &Value, to: &mut Value) {
        let value = self.get(from);
        if value.is_null() {
            return;
        }
        let mut place = to;
        for key in &self.0 {
            if !place.is_object() {
                *place = Value::Object(Map::new());
            }
            place = &mut place[key];
        }
        *place = value.clone();
    }
}

/// Reads one field without building a tree of the whole document.
pub(crate) fn get_in_text(
    mut json: &str,
    keys: impl IntoIterator<Item = impl AsRef<str>>,
) -> Value {
    for key in keys {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        let Some(member) = members.get(key.as_ref()) else {
            return Value::Null;
        };
        json = member.get();
    }
    serde_json::from_str(json).unwrap_or_default()
}

/// Reads fields of one document: the first few from its text, and any more from a tree that is
/// built once.
pub(crate) struct FieldReader<'a> {
    json: &'a str,
    readings: Cell<usize>,
    tree: OnceCell<Value>,
}

impl<'a> FieldReader<'a> {
    pub(crate) fn new(json: &'a str) -> Self {
        Self {
            json,
            readings: Cell::new(0),
            tree: OnceCell::new(),
        }
    }

    pub(crate) fn get(&self, path: &FieldPath) -> Cow<'_, Value> {
        if self.readings.replace(self.readings.get() + 1) < 3 {
            return Cow::Owned(get_in_text(self.json, path.keys()));
        }
        Cow::Borrowed(
            path.get(
                self.tree
                    .get_or_init(|| serde_json::from_str(self.json).unwrap_or_default()),
            ),
        )
    }
}

fn is_plain(key: &str) -> bool {
    !key.is_empty()
        && key
            .chars()
            .all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '$' | '/'))
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, key) in self.0.iter().enumerate() {
            match (is_plain(key), position) {
                (true, 0) => f.write_str(key)?,
                (true, _) => write!(f, ".{key}")?,
                (false, _) => write!(f, "[{}]", Value::from(key.as_str()))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_keys_keep_their_dots() {
        let path = FieldPath::parse(r#".metadata.labels["a.b/c"].x"#).unwrap();
        assert_eq!(path.keys(), ["metadata", "labels", "a.b/c", "x"]);
        assert_eq!(FieldPath::parse(&path.to_string()).unwrap(), path);
    }

    #[test]
    fn malformed_paths_are_refused_with_an_example() {
        for text in ["", "a..b", "a.", "a[0]", "a[\"b\"", "a[\"b\"]c", "a b"] {
            assert!(
                FieldPath::parse(text).unwrap_err().contains("spec.size"),
                "{text}"
            );
        }
    }
}
