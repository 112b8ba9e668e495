//! Reads objects from the API server's JSON, in one pass and without building a tree, so that an
//! object of any depth can be cached.

use super::digest::Digest;
use super::object::{
    DECLARATION, DECLARED_BY, KEEP, MARK_PREFIX, Mark, OWNER_ANNOTATION, OWNER_UID_LABEL, Object,
    ObjectKey, PAUSED, Page, Reference,
};
use super::resource::View;
use super::scan::Scanner;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Why an object could not be read. It never quotes the object.
#[derive(Debug, thiserror::Error)]
#[error("the object's {0} is missing or malformed")]
pub struct Undecodable(&'static str);

/// A line of a watch that holds an object.
pub enum WatchLine {
    /// It was added or modified.
    Changed(Object),
    /// It was deleted, or has left the watch's selector.
    Deleted(Object),
}

impl WatchLine {
    /// None for any other line, and for an object that cannot be read.
    pub fn parse(line: &str, view: &View) -> Option<Self> {
        let mut kind = "";
        let mut object = Parts::default();
        Scanner::document(line, |scanner, key| match key {
            "\"object\"" => scanner.map(|scanner, key| object.take(scanner, key)),
            "\"type\"" => scanner.value().map(|text| kind = text.trim_matches('"')),
            _ => scanner.value().map(drop),
        })?;
        match kind {
            "ADDED" | "MODIFIED" => object.assemble(Some(view)).ok().map(Self::Changed),
            "DELETED" => object.assemble(Some(view)).ok().map(Self::Deleted),
            _ => None,
        }
    }
}

impl Object {
    /// Reads an object as the API server sent it.
    pub fn parse(json: &str, view: &View) -> Result<Self, Undecodable> {
        Parts::of(json)?.assemble(Some(view))
    }

    pub(crate) fn from_value(value: &Value) -> Result<Self, Undecodable> {
        Parts::of(&value.to_string())?.assemble(None)
    }

    /// An object that a webhook is shown. One that is being created may have no name or UID yet.
    pub(crate) fn under_review(
        value: &Value,
        namespace: &str,
        name: &str,
    ) -> Result<Self, Undecodable> {
        let mut identity = json!({"metadata": {"namespace": namespace, "name": name, "uid": ""}});
        super::json::merge(
            &mut identity,
            &json!({"metadata": value["metadata"].as_object().cloned().unwrap_or_default()}),
        );
        Ok(Self {
            json: value.to_string().into(),
            ..Self::from_value(&identity)?
        })
    }
}

impl<'a> Page<'a> {
    pub(crate) fn parse(json: &'a str) -> Option<Self> {
        let mut items = Vec::new();
        let mut metadata = None;
        Scanner::document(json, |scanner, key| match key {
            "\"items\"" => scanner.items().map(|all| items = all),
            "\"metadata\"" => scanner
                .value()
                .map(|text| metadata = serde_json::from_str(text).ok()),
            _ => scanner.value().map(drop),
        })?;
        Some(Self {
            items,
            metadata: metadata?,
        })
    }
}

/// A map's members as the text of each key, with its quotes, and of each value.
#[derive(Default)]
struct Parts<'a> {
    members: Vec<(&'a str, &'a str)>,
    /// Those of `metadata`, less the managed fields.
    metadata: Vec<(&'a str, &'a str)>,
    managed_fields: &'a str,
}

impl<'a> Parts<'a> {
    fn of(json: &'a str) -> Result<Self, Undecodable> {
        let mut parts = Self::default();
        Scanner::document(json, |scanner, key| parts.take(scanner, key))
            .map(|()| parts)
            .ok_or(Undecodable("JSON"))
    }

    fn take(&mut self, scanner: &mut Scanner<'a>, key: &'a str) -> Option<()> {
        if key != "\"metadata\"" {
            return scanner.value().map(|value| self.members.push((key, value)));
        }
        self.metadata.reserve(12);
        scanner.map(|scanner, key| {
            let value = scanner.value()?;
            match key {
                "\"managedFields\"" => self.managed_fields = value,
                _ => self.metadata.push((key, value)),
            }
            Some(())
        })
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        let is_key = |quoted: &str| quoted.len() == key.len() + 2 && quoted[1..].starts_with(key);
        self.metadata
            .iter()
            .find(|(quoted, _)| is_key(quoted))
            .map(|(_, value)| *value)
    }

    fn get<T: Deserialize<'a>>(&self, key: &'static str) -> Result<Option<T>, Undecodable> {
        self.text(key).map_or(Ok(None), |text| {
            serde_json::from_str(text).map_err(|_| Undecodable(key))
        })
    }

    /// With a view, the object takes its type and form from that.
    fn assemble(mut self, view: Option<&View>) -> Result<Object, Undecodable> {
        let key = ObjectKey {
            namespace: self.get("namespace")?.unwrap_or_default(),
            name: self.get("name")?.ok_or(Undecodable("name"))?,
        };
        let labels: BTreeMap<Box<str>, Box<str>> = self.get("labels")?.unwrap_or_default();
        let mut owners: Vec<Reference> = self.get("ownerReferences")?.unwrap_or_default();
        owners
            .iter_mut()
            .for_each(|owner| owner.namespace = key.namespace.to_string());
        let mut marks: Vec<String> = self.get("finalizers")?.unwrap_or_default();
        let mut applied = None;
        let mut is_paused = false;
        let (mut is_kept, mut declared_by) = (false, None);
        // Annotations can be large, and few objects have any of ours.
        if self
            .text("annotations")
            .is_some_and(|text| text.contains("kopje.dev"))
        {
            let mut annotations: BTreeMap<String, &RawValue> =
                self.get("annotations")?.unwrap_or_default();
            // Only a record, which is JSON, makes it the mark of a plugin named `paused`.
            if let Some(value) = annotations
                .get(PAUSED)
                .filter(|value| !value.get().starts_with("\"{"))
            {
                is_paused = value.get().eq_ignore_ascii_case("\"true\"");
                annotations.remove(PAUSED);
            }
            let text = |key| serde_json::from_str::<Box<str>>(annotations.get(key)?.get()).ok();
            is_kept = text(KEEP).as_deref() == Some("true");
            declared_by = text(DECLARED_BY);
            let distant = text(OWNER_ANNOTATION);
            let distant = distant.and_then(|text| serde_json::from_str::<Reference>(&text).ok());
            owners.extend(distant.filter(|owner| {
                labels
                    .get(OWNER_UID_LABEL)
                    .is_some_and(|uid| **uid == owner.uid)
            }));
            if annotations.contains_key(DECLARATION) {
                let is_apply = |entry: &&str| {
                    entry.contains(DECLARATION)
                        && entry.contains("\"operation\":\"Apply\"")
                        && entry.contains("\"manager\":\"kopje/")
                };
                applied = Scanner::list(self.managed_fields)
                    .into_iter()
                    .flatten()
                    .find(is_apply)
                    .map(Into::into);
            }
            marks.extend(annotations.into_keys());
        }
        let plugins = marks
            .iter()
            .filter_map(|mark| mark.strip_prefix(MARK_PREFIX)?.split('.').next());
        let mut plugins: Vec<&str> = plugins.collect();
        plugins.dedup();
        let mark = |plugin: &str| Mark {
            plugin: plugin.into(),
            is_overwritten: self.is_overwritten(plugin),
        };
        let marks: Vec<Mark> = plugins.into_iter().map(mark).collect();
        // Some APIs make their objects up for each request, as that of pod metrics does.
        let kind = || view.map_or("", |view| &view.resource.kind);
        let stand_in = || {
            Digest::of(&[kind(), &key.namespace, &key.name])
                .to_string()
                .into()
        };
        Ok(Object {
            uid: self.get("uid")?.unwrap_or_else(stand_in),
            key,
            resource_version: self.get("resourceVersion")?.unwrap_or_default(),
            labels: labels.into_iter().collect(),
            owners: owners.into(),
            marks: marks.into(),
            deleting: self.get::<IgnoredAny>("deletionTimestamp")?.is_some(),
            is_paused,
            is_kept,
            declared_by,
            applied,
            json: self.join(view),
        })
    }

    /// Whether the record has managers, none of them a host. `before-first-apply` stands for
    /// unknown ones.
    fn is_overwritten(&self, plugin: &str) -> bool {
        let field = format!("\"f:{MARK_PREFIX}{plugin}\"");
        let entries = Scanner::list(self.managed_fields).into_iter().flatten();
        let mut managers = entries.filter(|entry| entry.contains(&field)).peekable();
        let is_host = |entry: &str| {
            entry.contains("\"manager\":\"kopje") || entry.contains("\"before-first-apply\"")
        };
        managers.peek().is_some() && !managers.any(is_host)
    }

    /// In one allocation of just the right size, since the cache keeps it.
    fn join(&mut self, view: Option<&View>) -> Box<str> {
        let mut pieces = Vec::with_capacity(8 + 4 * (self.members.len() + self.metadata.len()));
        pieces.push("{");
        if let Some(View {
            resource,
            metadata_only,
            ..
        }) = view
        {
            self.members.retain(|(key, _)| {
                !metadata_only && !matches!(*key, "\"apiVersion\"" | "\"kind\"")
            });
            let slash = if resource.group.is_empty() { "" } else { "/" };
            pieces.extend([
                "\"apiVersion\":\"",
                &resource.group,
                slash,
                &resource.version,
                "\",\"kind\":\"",
                &resource.kind,
                "\",",
            ]);
        }
        pieces.push("\"metadata\":");
        for (position, (key, value)) in self.metadata.iter().enumerate() {
            pieces.extend([if position == 0 { "{" } else { "," }, key, ":", value]);
        }
        pieces.push("}");
        pieces.extend(
            self.members
                .iter()
                .flat_map(|(key, value)| [",", key, ":", value])
                .chain(["}"]),
        );
        pieces.concat().into()
    }
}
