//! The footprint: every resource and namespace in which a plugin may have records.
//!
//! It is a flat map of strings, so that a ConfigMap and a file hold it alike, and so that adding a
//! place is a patch that cannot conflict.

use crate::data::digest::Digest;
use crate::data::resource::Resource;
use crate::declare::kopf::KopfTakeover;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// What a plugin's name follows in the name of its footprint's ConfigMap.
pub const FOOTPRINT_PREFIX: &str = "kopje-footprint-";

/// A resource and a namespace, written `deployments.apps/shop`. Without a namespace, the whole
/// cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Place {
    pub(crate) resource: String,
    pub(crate) namespace: String,
}

impl Place {
    pub(crate) fn new(resource: &Resource, namespace: &str) -> Self {
        Self {
            resource: resource.to_string(),
            namespace: if resource.namespaced { namespace } else { "" }.into(),
        }
    }
}

impl From<String> for Place {
    fn from(text: String) -> Self {
        let (resource, namespace) = text.split_once('/').unwrap_or((&text, ""));
        Self {
            resource: resource.into(),
            namespace: namespace.into(),
        }
    }
}

impl From<Place> for String {
    fn from(place: Place) -> Self {
        place.to_string()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource)?;
        if self.namespace.is_empty() {
            Ok(())
        } else {
            write!(f, "/{}", self.namespace)
        }
    }
}

/// A plugin's footprint.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// Where it may have records.
    pub places: BTreeSet<Place>,
    /// The record of the plugin itself, which holds the subscriptions that have no source object.
    pub(crate) record: Option<String>,
    /// The same, from hosts that could not read `record` and so did not replace it.
    pub(crate) side_record: Option<String>,
    /// The calls that have begun and may not have ended, with their objects' UIDs.
    pub(crate) calls: BTreeMap<Digest, String>,
    /// By the scope of a host, what the plugin's YAML last restricted it to.
    pub restrictions: BTreeMap<String, String>,
    /// By the scope of a host, where its rollout stands.
    pub rollouts: BTreeMap<String, String>,
    /// What a person last asked of a rollout.
    pub rollout_request: Option<String>,
    /// For a kopf operator, where kopf would look for its state.
    pub kopf: Option<KopfTakeover>,
    /// Whether the host may not read its ConfigMap, so that there may be more.
    pub is_partial: bool,
}

impl Footprint {
    /// Written only into a new one, or a host that is still running would undo a later one's
    /// migration.
    pub const FORMAT: &str = "1";

    /// Reads the stored map.
    pub fn read(data: &BTreeMap<String, String>) -> Result<Self, String> {
        if let Some(format) = data.get("format").filter(|format| *format != Self::FORMAT) {
            return Err(format!(
                "it has format {format:?}, which needs a newer kopje"
            ));
        }
        let under = |prefix: &'static str| {
            data.iter().filter_map(move |(key, value)| {
                Some((key.strip_prefix(prefix)?.to_owned(), value.clone()))
            })
        };
        Ok(Self {
            places: under("place-").map(|(_, place)| place.into()).collect(),
            record: data.get("record").cloned(),
            side_record: data.get("side-record").cloned(),
            calls: under("call-")
                .filter_map(|(key, uid)| Some((key.try_into().ok()?, uid)))
                .collect(),
            restrictions: under("restrictions-").collect(),
            rollouts: under("rollout-").collect(),
            rollout_request: data.get("request").cloned(),
            kopf: data
                .get("kopf")
                .and_then(|text| serde_json::from_str(text).ok()),
            is_partial: false,
        })
    }
}

/// One change to a footprint.
#[derive(Clone, Debug)]
pub enum FootprintEdit {
    /// A record is about to be written here.
    Add(Place),
    /// No record is left here.
    Remove(Place),
    /// Replaces the plugin's own record, which has taken in any side record.
    Record(Option<String>),
    /// Replaces the side record.
    SideRecord(Option<String>),
    /// By their digests, notes the calls that begin on the objects with these UIDs, and forgets
    /// those with none.
    Calls(BTreeMap<String, Option<String>>),
    /// Replaces what the hosts of one scope restrict the plugin to.
    Restrictions(String, Option<String>),
    /// Replaces where the rollout stands for the hosts of one scope.
    Rollout(String, Option<String>),
    /// Replaces what a person has asked of it.
    RolloutRequest(String),
    /// Replaces where kopf would look for its state.
    Kopf(KopfTakeover),
}

impl FootprintEdit {
    /// Whether the key is that of a call which has begun.
    pub fn is_note_of_call(key: &str) -> bool {
        key.starts_with("call-")
    }

    /// The keys to set, and those to remove.
    pub fn changes(&self) -> BTreeMap<String, Option<String>> {
        // A ConfigMap's keys allow neither the length nor the slash of a place.
        let key = |place: &Place| format!("place-{}", Digest::of(&[&place.to_string()]));
        match self {
            Self::Add(place) => [(key(place), Some(place.to_string()))].into(),
            Self::Remove(place) => [(key(place), None)].into(),
            Self::Record(text) => [
                ("record".into(), text.clone()),
                ("side-record".into(), None),
            ]
            .into(),
            Self::SideRecord(text) => [("side-record".into(), text.clone())].into(),
            Self::Calls(all) => all
                .iter()
                .map(|(digest, uid)| (format!("call-{digest}"), uid.clone()))
                .collect(),
            Self::Restrictions(scope, text) => {
                [(format!("restrictions-{scope}"), text.clone())].into()
            }
            Self::Rollout(scope, text) => [(format!("rollout-{scope}"), text.clone())].into(),
            Self::RolloutRequest(text) => [("request".into(), Some(text.clone()))].into(),
            Self::Kopf(state) => [("kopf".into(), serde_json::to_string(state).ok())].into(),
        }
    }
}
