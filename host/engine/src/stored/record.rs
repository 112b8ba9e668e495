//! The record: what one plugin keeps on one object, in the annotation `kopje.dev/<plugin>`.

use super::footprint::Place;
use crate::data::digest::Digest;
use crate::data::input::{input_digest, rewind};
use crate::data::object::Reference;
use crate::data::path::FieldPath;
use crate::declare::declaration::SubscriptionSpec;
use crate::declare::subscription::SubscriptionId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) format: u64,
    pub(crate) uid: String,
    pub(crate) seq: u64,
    /// The object's `NAMESPACE/NAME`, which tells a restored object from a copy. Only a plugin
    /// that asks needs it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) entries: BTreeMap<SubscriptionId, Entry>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) subscriptions: OwnedSubscriptions,
    /// Where this object has children that no owner reference can reach.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) children: BTreeSet<Place>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) inputs: BTreeMap<Digest, Value>,
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

/// How far one subscription has come with the object. Triggers that are not durable keep one of
/// these too, in memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    /// With `round`, gives each change its own idempotency key.
    pub(crate) seed: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) round: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<Box<Reference>>,
    /// Whether its handler follows kopf's rules.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) kopf: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) created: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) deleted: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) finalizer: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) finished: Option<Input>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pending: Option<Box<Pending>>,
    /// When a `reconcile` asked to run again.
    #[serde(skip)]
    pub(crate) again: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

/// The input that a handler last finished.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Input {
    pub(crate) digest: Digest,
    pub(crate) api_version: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fields: Vec<String>,
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

impl Entry {
    /// Whether its handler has a `create` to finish. Only a handler that follows kopf's rules is
    /// known to have one before an attempt has failed.
    pub(crate) fn is_being_created(&self) -> bool {
        let has_failed = self
            .pending
            .as_ref()
            .is_some_and(|pending| pending.cause == "create");
        has_failed || (self.kopf && !self.created && !self.finalizer && !self.deleted)
    }
}

impl Record {
    /// The object without the changes that its `update` handlers have yet to finish.
    pub(crate) fn rewind(&self, object: &Value) -> Value {
        let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
        let finished = self
            .entries
            .values()
            .filter_map(|entry| entry.finished.as_ref());
        finished.fold(object.clone(), |rewound, finished| {
            let fields = finished.field_paths();
            match self.inputs.get(&finished.digest) {
                Some(old) if input_digest(uid, object, &fields) != finished.digest => {
                    rewind(&rewound, old, &fields)
                }
                _ => rewound,
            }
        })
    }
}

impl Input {
    pub(crate) fn field_paths(&self) -> Vec<FieldPath> {
        self.fields
            .iter()
            .filter_map(|text| FieldPath::parse(text).ok())
            .collect()
    }
}

/// A change that has been attempted and not finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub(crate) cause: String,
    pub(crate) key: Digest,
    pub(crate) input: Digest,
    /// The plugin version that failed; any other tries at once.
    pub(crate) version: String,
    pub(crate) attempts: u32,
    pub(crate) started: Timestamp,
    /// None after a permanent failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) next: Option<Timestamp>,
    #[serde(default)]
    pub(crate) error: String,
    /// A digest of the request for a retry that the object had at the last attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry: Option<Digest>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) steps: Steps,
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

pub(crate) type Steps = BTreeMap<String, Value>;
pub(crate) type OwnedSubscriptions = BTreeMap<String, OwnedSubscription>;

/// A run-time subscription as its source holds it, under a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OwnedSubscription {
    /// None once it has ended and only drains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) spec: Option<SubscriptionSpec>,
    /// The source's own subscription, in whose call it was made.
    pub(crate) by: SubscriptionId,
    /// Whether it ends when a `reconcile` or `startup` no longer declares it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) declared: bool,
    /// Whether it may have entries on other objects.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) durable: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) draining: Vec<Drain>,
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

/// An earlier scope of a subscription, in which objects may still have its entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub(crate) handler: String,
    pub(crate) resources: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) namespaces: Vec<String>,
    pub(crate) since: Timestamp,
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// Why an annotation is not this object's record.
#[derive(Debug, PartialEq)]
pub(crate) enum Unusable {
    Damaged,
    /// Copied from another object.
    Foreign,
    Newer(u64),
}

impl Record {
    pub(crate) fn empty(uid: &str) -> Self {
        Self {
            format: FORMAT,
            uid: uid.into(),
            ..Self::default()
        }
    }

    pub(crate) fn parse(text: &str, uid: &str) -> Result<Self, Unusable> {
        let value: Value = serde_json::from_str(text).map_err(|_| Unusable::Damaged)?;
        if let Some(format) = value["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(Unusable::Newer(format));
        }
        match Self::deserialize(value) {
            Ok(record) if record.format != FORMAT || record.seq > u64::MAX / 2 => {
                Err(Unusable::Damaged)
            }
            Ok(record) if record.uid != uid => Err(Unusable::Foreign),
            Ok(record) => Ok(record),
            Err(_) => Err(Unusable::Damaged),
        }
    }

    /// The record of another object, whichever that was.
    pub(crate) fn parse_foreign(text: &str) -> Option<Self> {
        Self::parse(
            text,
            serde_json::from_str::<Value>(text).ok()?["uid"].as_str()?,
        )
        .ok()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
            && self.subscriptions.is_empty()
            && self.children.is_empty()
            && self.unknown.is_empty()
    }

    pub(crate) fn needs_finalizer(&self) -> bool {
        self.entries.values().any(|entry| entry.finalizer)
            || self
                .subscriptions
                .values()
                .any(|held| (held.durable && held.spec.is_some()) || !held.draining.is_empty())
            || !self.children.is_empty()
    }

    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        self.entries == other.entries
            && self.subscriptions == other.subscriptions
            && self.children == other.children
            && (self.name == other.name || self.is_empty())
    }

    pub(crate) fn to_text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn unknown_keys_survive_a_rewrite() {
        let finished = json!({"digest": Digest::default(), "apiVersion": "v1", "essence": 2});
        let entry = json!({"seed": "s", "extra": true, "finished": finished});
        let stored =
            json!({"format": 1, "uid": "u", "seq": 3, "later": [1], "entries": {"h": entry}});
        let record = Record::parse(&stored.to_string(), "u").unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&record.to_text()).unwrap(),
            stored
        );
    }

    #[test]
    fn damaged_foreign_and_newer_records_are_told_apart() {
        for text in [
            "",
            "{",
            "[]",
            "{}",
            r#"{"format":1,"uid":"u","seq":1,"entries":5}"#,
        ] {
            assert_eq!(Record::parse(text, "u"), Err(Unusable::Damaged), "{text}");
        }
        assert_eq!(
            Record::parse(r#"{"format":1,"uid":"other","seq":1}"#, "u"),
            Err(Unusable::Foreign)
        );
        assert_eq!(
            Record::parse(r#"{"format":2,"entries":"reshaped"}"#, "u"),
            Err(Unusable::Newer(2))
        );
    }

    #[test]
    fn stored_digests_never_change() {
        let digest = Digest::of_value(
            "uid",
            &json!({"spec": {"a": [1, 1.5, "x", true, null], "absent": null}}),
        );
        assert_eq!(digest.to_string(), "21e5ae678936f4d50597dd0a367c5059");
    }
}
