//! Objects with versions, finalizers and a status subresource, and the history that watches replay.

use kopje_engine::{ApiError, Catalog, Request, Resource, Response, Verb};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) const NAMESPACE: &str = "shop";

pub(crate) fn catalog() -> Catalog {
    let resource = |(plural, kind): (&str, &str)| {
        let (version, plural, kind) = ("v1".into(), plural.into(), kind.into());
        Resource { version, plural, kind, namespaced: true, watchable: true, has_status: true, ..Resource::default() }
    };
    Catalog([("things", "Thing"), ("policies", "Policy")].map(resource).map(Arc::new).into())
}

pub(crate) struct Revision {
    pub(crate) plural: String,
    pub(crate) object: Value,
    pub(crate) is_deletion: bool,
    /// Whether the host that sent it had crashed by then.
    pub(crate) is_late: bool,
}

#[derive(Default)]
pub(crate) struct Server {
    objects: BTreeMap<(String, String), Value>,
    /// A resource version is a position here, counted from 1.
    pub(crate) history: Vec<Revision>,
}

fn merge(document: &mut Value, patch: &Value) {
    let Some(members) = patch.as_object() else { return *document = patch.clone() };
    let mut merged = document.as_object().cloned().unwrap_or_default();
    for (key, value) in members {
        if value.is_null() {
            merged.remove(key);
        } else {
            merge(merged.entry(key).or_insert(Value::Null), value);
        }
    }
    *document = merged.into();
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn has_finalizers(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|list| !list.is_empty())
}

impl Server {
    pub(crate) fn get(&self, plural: &str, name: &str) -> Option<&Value> {
        self.objects.get(&(plural.into(), name.into()))
    }

    pub(crate) fn list(&self, plural: &str) -> Vec<Value> {
        self.objects.iter().filter(|(key, _)| key.0 == plural).map(|(_, object)| object.clone()).collect()
    }

    fn commit(&mut self, plural: &str, mut object: Value, is_deletion: bool) -> Value {
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        let key = (plural.into(), object["metadata"]["name"].as_str().unwrap().into());
        if is_deletion {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key, object.clone());
        }
        self.history.push(Revision { plural: plural.into(), object: object.clone(), is_deletion, is_late: false });
        object
    }

    /// Creates the object, or else patches it.
    pub(crate) fn put(&mut self, plural: &str, name: &str, content: &Value) {
        let uid = format!("{name}-{}", self.history.len() + 1);
        let before = self.get(plural, name).cloned();
        let new = json!({"metadata": {"name": name, "namespace": NAMESPACE, "uid": uid}});
        let mut object = before.clone().unwrap_or(new);
        merge(&mut object, content);
        if before.as_ref() != Some(&object) {
            self.commit(plural, object, false);
        }
    }

    pub(crate) fn delete(&mut self, plural: &str, name: &str) {
        match self.get(plural, name).cloned() {
            Some(object) if has_finalizers(&object) => {
                self.put(plural, name, &json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
            }
            Some(object) => drop(self.commit(plural, object, true)),
            None => {}
        }
    }

    pub(crate) fn answer(&mut self, request: &Request) -> Result<Response, ApiError> {
        let plural = &request.view.resource.plural;
        let found = self.get(plural, &request.name).cloned().ok_or_else(|| ApiError::new(404, "NotFound", "absent"));
        let body = match request.verb {
            Verb::List => json!({"metadata": {}, "items": self.list(plural)}),
            Verb::Get => found?,
            Verb::MergePatch => self.patch(request, found?)?,
            other => panic!("the model has no {other:?}"),
        };
        Ok(Response { body: body.to_string(), warnings: Vec::new() })
    }

    fn patch(&mut self, request: &Request, before: Value) -> Result<Value, ApiError> {
        let mut patch: Value = serde_json::from_str(request.body.as_ref().unwrap()).unwrap();
        let guard = &patch["metadata"]["resourceVersion"];
        assert!(guard.is_string(), "a write is not guarded: {patch}");
        if *guard != before["metadata"]["resourceVersion"] {
            return Err(ApiError::new(409, "Conflict", "the object has been modified"));
        }
        patch.as_object_mut().unwrap().retain(|key, _| (key == "status") == request.subresource.is_some());
        let mut after = before.clone();
        merge(&mut after, &patch);
        assert_ne!(after, before, "a write changes nothing: {patch}");
        if is_terminating(&before) && !has_finalizers(&after) {
            // As in Kubernetes, watches see the state from before the write that ends the object.
            self.commit(&request.view.resource.plural, before, true);
            return Ok(after);
        }
        Ok(self.commit(&request.view.resource.plural, after, false))
    }
}
