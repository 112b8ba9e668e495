//! An object in the cache: its JSON as text, beside the little metadata that matching needs.
//!
//! Its JSON has no managed fields, and `apiVersion` and `kind` are always present.

use super::path::get_in_text;
use super::resource::Resource;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;
use std::sync::Arc;

/// What a plugin's name follows in its record's annotation and in its finalizer.
pub(crate) const MARK_PREFIX: &str = "kopje.dev/";
/// With the value `true`, it keeps every plugin's handlers off the object.
pub const PAUSED: &str = "kopje.dev/paused";
/// A new value has the object's failed and waiting handlers run now.
pub const RETRY_ANNOTATION: &str = "host.kopje.dev/retry";
/// Stand in for an owner reference where Kubernetes allows none.
pub(crate) const OWNER_UID_LABEL: &str = "child.kopje.dev/owner-uid";
pub(crate) const OWNER_ANNOTATION: &str = "child.kopje.dev/owner";

/// `PLUGIN SUBSCRIPTION`: who declared a child, and so who may delete it as surplus or take it
/// back.
pub(crate) const DECLARED_BY: &str = "child.kopje.dev/declared-by";
/// A digest of the declaration, which shows a field that is no longer declared.
pub(crate) const DECLARATION: &str = "child.kopje.dev/declaration";
/// On a child that the host never deletes, unless to replace it.
pub(crate) const KEEP: &str = "child.kopje.dev/keep";

/// What is left of a plugin's name in a key that has more after it.
pub(crate) fn short_plugin_name(plugin: &str) -> &str {
    &plugin[..plugin.floor_char_boundary(42)]
}

pub(crate) type Uid = Arc<str>;

/// The first bytes of a UID, which decide most comparisons without a look at the rest.
pub(crate) fn uid_prefix(uid: &str) -> u64 {
    uid.as_bytes()
        .first_chunk()
        .map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// A Kubernetes object at one resource version.
pub struct Object {
    pub(super) json: Box<str>,
    pub(crate) uid: Uid,
    pub(crate) key: ObjectKey,
    pub(super) resource_version: Box<str>,
    pub(super) labels: Box<[(Box<str>, Box<str>)]>,
    pub(crate) owners: Box<[Reference]>,
    /// The plugins that have a record or a finalizer here.
    pub(super) marks: Box<[Mark]>,
    pub(crate) deleting: bool,
    pub(crate) is_paused: bool,
    /// Of a child: whether it is never deleted for being undeclared, or with its owner.
    pub(crate) is_kept: bool,
    /// Of a child: the annotation, read in advance since each pass of the owner asks for it.
    pub(super) declared_by: Option<Box<str>>,
    /// Of a declared child, the entry of its managed fields that is the host's apply, as JSON.
    pub(super) applied: Option<Box<str>>,
}

pub(super) struct Mark {
    /// As in the annotation's key, which may cut it short.
    pub(super) plugin: Box<str>,
    /// Whether the managed fields say that someone other than a host wrote the record last.
    pub(super) is_overwritten: bool,
}

/// The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ObjectKey {
    pub(crate) namespace: Arc<str>,
    pub(crate) name: Arc<str>,
}

/// Names one incarnation of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    /// The group and version.
    pub api_version: String,
    /// The kind.
    pub kind: String,
    /// Empty for a cluster-scoped object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The UID.
    pub uid: String,
}

/// One page of a list.
pub struct Page<'a> {
    /// The items, not yet read, so that a bad one fails alone.
    pub items: Vec<&'a str>,
    /// Where the list stands.
    pub metadata: PageMetadata,
}

/// Where a list stands.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PageMetadata {
    /// The version from which a watch continues the list.
    #[serde(rename = "resourceVersion")]
    pub resource_version: String,
    /// The token for the next page; empty on the last.
    #[serde(rename = "continue")]
    pub next: String,
}

impl Object {
    /// The object as compact JSON.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// Its namespace; empty if it is cluster-scoped.
    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    /// Its UID, or a stand-in if its API gives it none.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// Its resource version.
    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }

    pub(crate) fn revision(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }

    /// Versions that are not numbers, from some aggregated APIs, count as newer whenever they
    /// differ.
    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        match (self.revision(), other.revision()) {
            (Some(mine), Some(theirs)) => mine > theirs,
            _ => self.resource_version != other.resource_version,
        }
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        let position = self.labels.binary_search_by(|(k, _)| (**k).cmp(key)).ok()?;
        Some(&self.labels[position].1)
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The start of the name of each plugin that has a record or a finalizer here.
    pub(crate) fn marks(&self) -> impl Iterator<Item = &str> {
        self.marks.iter().map(|mark| &*mark.plugin)
    }

    pub(crate) fn is_marked_by(&self, plugin: &str) -> bool {
        self.marks
            .iter()
            .any(|mark| *mark.plugin == *plugin || *mark.plugin == *short_plugin_name(plugin))
    }

    pub(crate) fn has_overwritten_record(&self, plugin: &str) -> bool {
        self.marks
            .iter()
            .any(|mark| mark.is_overwritten && *mark.plugin == *plugin)
    }

    /// The set of fields that the host's apply of a declared child still manages.
    pub(crate) fn applied_fields(&self) -> Option<Value> {
        Some(serde_json::from_str::<Value>(self.applied.as_ref()?).ok()?["fieldsV1"].take())
    }

    /// The plugin and the subscription that declared it as a child.
    pub(crate) fn declared_by(&self) -> Option<(&str, &str)> {
        self.declared_by.as_ref()?.split_once(' ')
    }

    /// Null if it has none of this key.
    pub fn annotation(&self, key: &str) -> Value {
        get_in_text(&self.json, ["metadata", "annotations", key])
    }

    pub(crate) fn is_owned_by(&self, uid: &str) -> bool {
        self.owners.iter().any(|owner| owner.uid == uid)
    }

    pub(crate) fn to_value(&self) -> Result<Value, String> {
        serde_json::from_str(&self.json).map_err(|_| {
            "the object nests more than 127 levels or holds an unreadable value; simplify it".into()
        })
    }

    pub(crate) fn reference(&self, resource: &Resource) -> Reference {
        Reference {
            api_version: resource.api_version(),
            kind: resource.kind.clone(),
            namespace: self.namespace().into(),
            name: self.name().into(),
            uid: self.uid().into(),
        }
    }
}

/// Leaves the content out, which may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}@{}",
            self.namespace(),
            self.name(),
            self.resource_version
        )
    }
}

impl Reference {
    pub(crate) fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey {
            namespace: self.namespace.as_str().into(),
            name: self.name.as_str().into(),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}
