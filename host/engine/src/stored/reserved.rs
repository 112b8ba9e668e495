//! What no plugin may touch, whatever its rights: the host's own objects, and every plugin's marks.

use super::finalizers::{has_finalizer, set_finalizer};
use super::footprint::FOOTPRINT_PREFIX;
use crate::api::error::ApiError;
use crate::data::json::merge;
use crate::data::object::MARK_PREFIX;
use crate::data::resource::Resource;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// What a plugin's name follows in the name of its Lease.
pub const PLUGIN_LEASE_PREFIX: &str = "kopje-plugin-";
/// What a replica's identity follows in the name of the Lease that shows it to be alive.
pub const REPLICA_LEASE_PREFIX: &str = "kopje-replica-";

/// How the names of the host's webhook configurations, and of the Secret with their certificates,
/// begin.
pub const WEBHOOK_PREFIX: &str = "kopje-webhook-";

/// How the names of the ConfigMaps with a host's plugin directory and keys begin. Whoever writes
/// those has all its rights.
const FILES_PREFIX: &str = "kopje-files-";

/// How the names of the host's own objects of a resource begin.
pub fn reserved_prefixes(resource: &Resource) -> &'static [&'static str] {
    match (resource.group.as_str(), resource.plural.as_str()) {
        ("", "configmaps") => &[FOOTPRINT_PREFIX, FILES_PREFIX],
        ("coordination.k8s.io", "leases") => &[PLUGIN_LEASE_PREFIX, REPLICA_LEASE_PREFIX],
        ("", "secrets") | ("admissionregistration.k8s.io", _) => &[WEBHOOK_PREFIX],
        _ => &[],
    }
}

/// In every namespace, since another host may keep its state in any.
pub fn is_reserved(resource: &Resource, name: &str) -> bool {
    reserved_prefixes(resource)
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

pub(crate) fn refuse_reserved(resource: &Resource, name: &str) -> Result<(), ApiError> {
    if is_reserved(resource, name) {
        return Err(ApiError::forbidden(format!(
            "{resource} with names such as {name:?} are the host's own, and no grant covers them"
        )));
    }
    Ok(())
}

/// The names of the records and finalizers that differ between two states of an object.
pub(crate) fn changed_marks(before: &Value, after: &Value) -> BTreeSet<String> {
    let marks = [before, after].into_iter().flat_map(|object| {
        let annotations = object["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys().map(String::as_str));
        annotations.chain(
            object["metadata"]["finalizers"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str),
        )
    });
    let differs = |mark: &&str| {
        before["metadata"]["annotations"][*mark] != after["metadata"]["annotations"][*mark]
            || has_finalizer(before, mark) != has_finalizer(after, mark)
    };
    marks
        .filter(|mark| mark.starts_with(MARK_PREFIX))
        .filter(differs)
        .map(Into::into)
        .collect()
}

/// Gives `after` the records and finalizers of `before`.
pub(crate) fn keep_marks(before: &Value, after: &mut Value) {
    for mark in changed_marks(before, after) {
        merge(
            after,
            &json!({"metadata": {"annotations": {&mark: before["metadata"]["annotations"][&mark]}}}),
        );
        set_finalizer(after, &mark, has_finalizer(before, &mark));
    }
    // Whoever sets these decides which fields a later apply removes.
    merge(after, &json!({"metadata": {"managedFields": null}}));
}

/// For an object that is created or applied, and may be the copy of a marked one.
pub(crate) fn strip_marks(object: &mut Value) {
    keep_marks(&Value::Null, object);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, value| !value.is_null());
        if let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            annotations.retain(|key, _| !key.starts_with(MARK_PREFIX));
        }
    }
}

/// Undoes whatever a patch did to the object's identity, and to any plugin's record or finalizer.
pub(crate) fn keep_bookkeeping(before: &Value, after: &mut Value) {
    if before["metadata"] == after["metadata"] {
        return;
    }
    for key in [
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "generation",
        "deletionTimestamp",
    ] {
        merge(after, &json!({"metadata": {key: before["metadata"][key]}}));
    }
    keep_marks(before, after);
}
