//! A handler's input: the part of an object whose change wakes it.
//!
//! That is the fields it names, or else the essence: everything but status and system metadata.
//! Neither holds the annotations in which kopje, kopf or kubectl keep their own state.

use super::digest::{Digest, Part};
use super::object::MARK_PREFIX;
use super::path::FieldPath;
use serde_json::{Value, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What a handler may name under `metadata` beside the essence.
const OTHER_METADATA: [&str; 6] = [
    "ownerReferences",
    "name",
    "namespace",
    "uid",
    "creationTimestamp",
    "deletionTimestamp",
];

pub(crate) fn input_of(object: &Value, fields: &[FieldPath]) -> Value {
    if fields.is_empty() {
        return essence(object).to_value();
    }
    let metadata = Part::Members(authored_metadata(&object["metadata"], true)).to_value();
    let metadata = json!({ "metadata": metadata });
    let mut input = json!({});
    for field in fields {
        field.copy(
            if field.keys()[0] == "metadata" {
                &metadata
            } else {
                object
            },
            &mut input,
        );
    }
    input
}

/// The digest of the input, without copying the essence.
pub(crate) fn input_digest(salt: &str, object: &Value, fields: &[FieldPath]) -> Digest {
    if fields.is_empty() {
        Digest::of_part(salt, essence(object))
    } else {
        Digest::of_value(salt, &input_of(object, fields))
    }
}

/// Whether two states of an object give the same input.
pub(crate) fn is_same_input(one: &Value, other: &Value, fields: &[FieldPath]) -> bool {
    if fields.is_empty() {
        essence(one) == essence(other)
    } else {
        input_of(one, fields) == input_of(other, fields)
    }
}

fn essence(object: &Value) -> Part<'_> {
    let content = members(object, |key| {
        !matches!(key, "apiVersion" | "kind" | "metadata" | "status")
    });
    let metadata = authored_metadata(&object["metadata"], false);
    Part::Members(
        content
            .chain((!metadata.is_empty()).then_some(("metadata", Part::Members(metadata))))
            .collect(),
    )
}

fn members(map: &Value, is_kept: impl Fn(&str) -> bool) -> impl Iterator<Item = (&str, Part<'_>)> {
    let kept = map
        .as_object()
        .into_iter()
        .flatten()
        .filter(move |(key, _)| is_kept(key));
    kept.map(|(key, value)| (key.as_str(), Part::Whole(value)))
}

/// The object as it was when its input over `fields` was `old`, as far as that input tells.
pub(crate) fn rewind(object: &Value, old: &Value, fields: &[FieldPath]) -> Value {
    let mut rewound = object.clone();
    if let Some(patch) = super::json::merge_patch(&input_of(object, fields), old) {
        restore(&mut rewound, &patch, &input_of(object, fields));
    }
    rewound
}

/// Merges a patch made between two inputs, so that removing a map removes only what the input held
/// of it.
fn restore(object: &mut Value, patch: &Value, input: &Value) {
    fn removal(input: &Value) -> Value {
        match input {
            Value::Object(members) if !members.is_empty() => members
                .iter()
                .map(|(k, v)| (k.clone(), removal(v)))
                .collect(),
            _ => Value::Null,
        }
    }
    for (key, change) in patch.as_object().into_iter().flatten() {
        if change.is_null() && input[key].is_object() && input[key] != object[key] {
            restore(&mut object[key], &removal(&input[key]), &input[key]);
        } else if change.is_object() && object[key].is_object() {
            restore(&mut object[key], change, &input[key]);
        } else {
            super::json::merge(object, &json!({ key: change }));
        }
    }
}

/// Refuses the fields that kopje's own writes change, since a handler on them would never rest.
pub(crate) fn check_watchable(field: &FieldPath) -> Result<(), String> {
    let second = field.keys().get(1).map(String::as_str);
    let is_known = |key| ["labels", "annotations"].contains(&key) || OTHER_METADATA.contains(&key);
    if field.keys()[0] == "metadata" && !second.is_some_and(is_known) {
        return Err(format!(
            "field {field} cannot be watched; under metadata, name labels, annotations, {}",
            OTHER_METADATA.join(", ")
        ));
    }
    Ok(())
}

fn authored_metadata(metadata: &Value, with_others: bool) -> Vec<(&str, Part<'_>)> {
    let all = &metadata["annotations"];
    let keys = all.as_object().into_iter().flat_map(|all| all.keys());
    let kopfs: Vec<&str> = keys
        .filter_map(|key| key.strip_suffix("/kopf-managed"))
        .collect();
    let mut annotations = Vec::with_capacity(all.as_object().map_or(0, |all| all.len()));
    annotations.extend(members(all, |key| !is_bookkeeping(key, &kopfs)));
    let whole = |key: &'static str| {
        let is_empty = metadata[key].is_null()
            || metadata[key]
                .as_object()
                .is_some_and(|members| members.is_empty());
        (!is_empty).then_some((key, Part::Whole(&metadata[key])))
    };
    let annotations =
        (!annotations.is_empty()).then_some(("annotations", Part::Members(annotations)));
    let others = OTHER_METADATA
        .into_iter()
        .filter(|_| with_others)
        .map(whole);
    [whole("labels"), annotations]
        .into_iter()
        .chain(others)
        .flatten()
        .collect()
}

fn is_bookkeeping(key: &str, prefixes_of_kopf: &[&str]) -> bool {
    let Some((prefix, _)) = key.split_once('/') else {
        return false;
    };
    key == LAST_APPLIED
        || key.starts_with(MARK_PREFIX)
        // The second is kept free for what later hosts may note on an object.
        || ["child.kopje.dev", "host.kopje.dev"].contains(&prefix)
        // kopf marks every prefix that it uses, except those that start with its name.
        || prefix.starts_with("kopf.")
        || prefix.ends_with(".kopf.zalando.org")
        || prefixes_of_kopf.contains(&prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object() -> Value {
        json!({
            "apiVersion": "v1", "kind": "Thing", "spec": {"a": 1, "b": 2}, "status": {"phase": "Up"},
            "metadata": {"name": "x", "labels": {}, "annotations": {
                "mine": "1", "kopje.dev/other": "{}", "child.kopje.dev/declaration": "0", LAST_APPLIED: "{}", "kopf.zalando.org/h": "{}",
                "op.example/kopf-managed": "yes", "op.example/h": "{}",
            }},
        })
    }

    fn paths(texts: &[&str]) -> Vec<FieldPath> {
        texts
            .iter()
            .map(|text| FieldPath::parse(text).unwrap())
            .collect()
    }

    #[test]
    fn the_essence_leaves_out_status_and_bookkeeping() {
        assert_eq!(
            input_of(&object(), &[]),
            json!({"spec": {"a": 1, "b": 2}, "metadata": {"annotations": {"mine": "1"}}})
        );
    }

    #[test]
    fn the_shortcuts_agree_with_the_input() {
        let mut relabelled = object();
        relabelled["metadata"]["labels"]["a"] = "b".into();
        for fields in [paths(&[]), paths(&["spec.a"]), paths(&["metadata.labels"])] {
            let inputs = [object(), relabelled.clone()].map(|object| input_of(&object, &fields));
            assert_eq!(
                input_digest("u", &relabelled, &fields),
                Digest::of_value("u", &inputs[1])
            );
            assert_eq!(
                is_same_input(&object(), &relabelled, &fields),
                inputs[0] == inputs[1]
            );
        }
    }

    #[test]
    fn named_fields_keep_their_place() {
        let input = input_of(
            &object(),
            &paths(&[
                "spec.a",
                "spec.absent",
                "status.phase",
                "metadata.annotations",
            ]),
        );
        assert_eq!(
            input,
            json!({"spec": {"a": 1}, "status": {"phase": "Up"}, "metadata": {"annotations": {"mine": "1"}}})
        );
    }

    #[test]
    fn rewinding_touches_only_what_the_input_held() {
        let rewound = rewind(
            &object(),
            &json!({"status": {"phase": "Down"}}),
            &paths(&["spec.a", "status.phase"]),
        );
        assert_eq!(
            (&rewound["spec"], &rewound["status"]),
            (&json!({"b": 2}), &json!({"phase": "Down"}))
        );
    }
}
