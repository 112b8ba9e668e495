//! kopf's state on an object: read when a plugin takes the object over, and written when it gives
//! the object back.

use super::finalizers::{has_finalizer, set_finalizer};
use super::record::Record;
use crate::data::input::{input_of, rewind};
use crate::data::json::merge;
use crate::data::resource::Resource;
use crate::declare::kopf::{KopfTakeover, Storage};
use jiff::Timestamp;
use serde_json::{Value, json};

/// kopf cuts a longer name to 56 characters, and adds a hash.
const LONGEST_NAME: usize = 63;
const CUT_NAME: usize = 56;

impl KopfTakeover {
    /// The object as kopf last finished it; none if kopf never did.
    pub(crate) fn last_handled(&self, resource: &Resource, object: &Value) -> Option<Value> {
        let stored = self.diff_base.iter().find_map(|storage| {
            let text = match storage {
                Storage::Annotation(key) => {
                    &object["metadata"]["annotations"][format!("{key}{}", key_suffix(object))]
                }
                Storage::Field(path) => at(object, path),
            };
            parse(text).filter(Value::is_object)
        })?;
        // kopf stores of status and metadata only the fields that its handlers named. The rest
        // counts as unchanged.
        let mut handled = rewind(object, &input_of(&stored, &[]), &[]);
        if let Some(status) = stored.get("status") {
            merge(&mut handled, &json!({ "status": status }));
        }
        let fields = self.fields_of(resource);
        if !fields.is_empty() {
            handled = rewind(&handled, &input_of(&stored, &fields), &fields);
        }
        Some(handled)
    }

    /// What kopf noted of a handler, if it was stopped in the middle of a change.
    pub(crate) fn progress_of(&self, object: &Value, id: &str) -> Option<Value> {
        self.progress.iter().find_map(|storage| match storage {
            Storage::Annotation(prefix) => {
                let name = annotation_name(object, id);
                let annotations = object["metadata"]["annotations"].as_object()?;
                if name.len() <= LONGEST_NAME {
                    return parse(annotations.get(&format!("{prefix}/{name}"))?);
                }
                let start = format!("{prefix}/{}-", name.get(..CUT_NAME)?);
                let mut alike = annotations
                    .iter()
                    .filter(|(key, _)| key.starts_with(&start));
                // Only the hash could tell two apart.
                parse(alike.next().filter(|_| alike.next().is_none())?.1)
            }
            Storage::Field(path) => at(object, path).get(id).cloned(),
        })
    }

    /// An operator may keep annotations of its own under kopf's prefix; those stay. So does the
    /// `kopf-managed` marker, which keeps them out of the essence as it did under kopf.
    fn state_keys(&self, object: &Value) -> Vec<String> {
        let is_under = |storages: &[Storage], start: &dyn Fn(&str) -> bool| {
            storages
                .iter()
                .any(|storage| matches!(storage, Storage::Annotation(own) if start(own)))
        };
        let is_state = |key: &str, value: &Value| {
            let (prefix, name) = key.split_once('/').unwrap_or_default();
            let is_progress = || {
                name.starts_with("touch-dummy")
                    || parse(value).is_some_and(|progress| {
                        progress.get("started").is_some() && progress.get("retries").is_some()
                    })
            };
            is_under(&self.diff_base, &|own| {
                key.strip_suffix(key_suffix(object)) == Some(own)
            }) || (is_under(&self.progress, &|own| own == prefix) && is_progress())
        };
        let annotations = object["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        annotations
            .filter(|(key, value)| key.ends_with(key_suffix(object)) && is_state(key, value))
            .map(|(key, _)| key.clone())
            .collect()
    }

    pub(crate) fn has_annotations(&self, object: &Value) -> bool {
        !self.state_keys(object).is_empty()
    }

    /// State in status stays, since it harms nothing and would cost another write.
    pub(crate) fn erase_annotations(&self, object: &mut Value) {
        for key in self.state_keys(object) {
            merge(object, &json!({"metadata": {"annotations": {key: null}}}));
        }
    }

    /// Writes what kopf needs in order to go on from the record. `has_own_finalizer` says whether
    /// the plugin's is on the object.
    pub(crate) fn write_state(
        &self,
        resource: &Resource,
        record: &Record,
        object: &mut Value,
        has_own_finalizer: bool,
    ) {
        if has_own_finalizer && !has_finalizer(object, &self.finalizer) {
            set_finalizer(object, &self.finalizer, true);
        }
        if record
            .entries
            .values()
            .any(|entry| entry.is_being_created())
        {
            return self.write_progress(record, object);
        }
        let handled = record.rewind(object);
        let mut essence = input_of(&handled, &[]);
        for field in self.fields_of(resource) {
            merge(&mut essence, &input_of(&handled, &[field]));
        }
        // Whoever may list annotations may not always read a Secret. kopf then sees an update.
        if object["kind"] == "Secret" && object["apiVersion"] == "v1" {
            merge(&mut essence, &json!({"data": null}));
        }
        for storage in &self.diff_base {
            let path = match storage {
                Storage::Annotation(key) => annotation_path(format!("{key}{}", key_suffix(object))),
                Storage::Field(path) => path.clone(),
            };
            put(object, &path, format!("{essence}\n").into());
        }
    }

    /// Notes the `create` handlers that have finished, so that kopf skips them.
    fn write_progress(&self, record: &Record, object: &mut Value) {
        let time = Timestamp::UNIX_EPOCH.to_string();
        let done = json!({"started": time, "stopped": time, "purpose": "create", "retries": 1, "success": true, "failure": false});
        let finished = record
            .entries
            .iter()
            .filter(|(_, entry)| entry.created && entry.round > 0);
        for id in finished.map(|(id, _)| id.handler()) {
            let name = annotation_name(object, id);
            match self.progress.first() {
                Some(Storage::Annotation(prefix)) if name.len() <= LONGEST_NAME => {
                    put(
                        object,
                        &annotation_path(format!("{prefix}/{name}")),
                        done.to_string().into(),
                    );
                }
                Some(Storage::Field(path)) => put(object, path, json!({ id: done })),
                _ => {}
            }
        }
    }
}

/// A Deployment copies its annotations to its ReplicaSets, so kopf gives their own a suffix.
fn key_suffix(object: &Value) -> &'static str {
    let mut owners = object["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten();
    if object["kind"] == "ReplicaSet" && owners.any(|owner| owner["kind"] == "Deployment") {
        "-ofDRS"
    } else {
        ""
    }
}

fn annotation_name(object: &Value, id: &str) -> String {
    id.replace('/', ".").replace(['<', '>'], "_") + key_suffix(object)
}

fn annotation_path(key: String) -> Vec<String> {
    vec!["metadata".into(), "annotations".into(), key]
}

fn parse(text: &Value) -> Option<Value> {
    serde_json::from_str(text.as_str()?).ok()
}

fn at<'a>(object: &'a Value, path: &[String]) -> &'a Value {
    path.iter().fold(object, |value, key| &value[key])
}

fn put(object: &mut Value, path: &[String], value: Value) {
    merge(
        object,
        &path.iter().rfold(value, |value, key| json!({ key: value })),
    );
}
