//! What a kopf operator's settings mean to the host: where kopf kept its state, and which objects
//! it was to see.

use crate::data::object::MARK_PREFIX;
use crate::data::path::FieldPath;
use crate::data::resource::Resource;
use crate::data::resource_name::ResourceName;
use crate::data::selector::Selector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Where a kopf operator kept its state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KopfTakeover {
    pub(crate) finalizer: String,
    /// Of the last handled configuration. The first that has one counts.
    pub(crate) diff_base: Vec<Storage>,
    /// Of its handlers' progress.
    pub(crate) progress: Vec<Storage>,
    /// The fields that its handlers named, each after its resource. kopf adds them to that
    /// configuration.
    #[serde(default)]
    pub(crate) fields: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Storage {
    /// A whole key for the last handled configuration, and a prefix for progress.
    Annotation(String),
    Field(Vec<String>),
}

impl KopfTakeover {
    /// For state in annotations. What is not given is as kopf has it by default.
    pub fn new(prefix: Option<String>, finalizer: Option<String>) -> Self {
        let prefix = prefix.unwrap_or_else(|| "kopf.zalando.org".into());
        Self {
            finalizer: finalizer.unwrap_or_else(|| "kopf.zalando.org/KopfFinalizerMarker".into()),
            diff_base: vec![Storage::Annotation(format!(
                "{prefix}/last-handled-configuration"
            ))],
            progress: vec![Storage::Annotation(prefix)],
            fields: Vec::new(),
        }
    }

    /// The host removes what it takes over, which must not be another plugin's.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_kopjes = |key: &str| key.split('/').next() == MARK_PREFIX.strip_suffix('/');
        let names_kopjes = |storage: &Storage| match storage {
            Storage::Annotation(key) => is_kopjes(key),
            Storage::Field(path) => path.first().is_none_or(|key| key == "metadata"),
        };
        if is_kopjes(&self.finalizer)
            || self
                .diff_base
                .iter()
                .chain(&self.progress)
                .any(names_kopjes)
        {
            return Err(format!(
                "kopf's state and finalizer cannot be under {MARK_PREFIX}, or in a field of metadata; name those that kopf used"
            ));
        }
        Ok(())
    }

    pub(crate) fn fields_of(&self, resource: &Resource) -> Vec<FieldPath> {
        let is_its = |name: &str| ResourceName::parse(name).is_ok_and(|name| name.covers(resource));
        let own = self.fields.iter().filter(|(name, _)| is_its(name));
        own.filter_map(|(_, path)| FieldPath::parse(path).ok())
            .collect()
    }
}

/// What `startup` has said.
pub(crate) struct KopfSettings {
    pub(crate) state: KopfTakeover,
    selectors: Vec<(ResourceName, Selector, Vec<FieldTerm>)>,
}

/// One term of a field selector.
struct FieldTerm {
    path: FieldPath,
    value: String,
    is_negated: bool,
}

impl KopfSettings {
    pub(crate) fn parse(json: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Given {
            state: KopfTakeover,
            /// A resource, a label selector and a field selector.
            selectors: Vec<(String, String, String)>,
        }
        let given: Given = serde_json::from_str(json).map_err(|error| error.to_string())?;
        given.state.check()?;
        let selectors = given.selectors.into_iter().map(|(name, labels, fields)| {
            let terms = fields.split(',').filter(|term| !term.trim().is_empty());
            Ok((
                ResourceName::parse(&name)?,
                Selector::all_of(&[labels.into()])?,
                terms.map(FieldTerm::parse).collect::<Result<_, String>>()?,
            ))
        });
        Ok(Self {
            state: given.state,
            selectors: selectors.collect::<Result<_, String>>()?,
        })
    }

    /// Whether the API server would have shown the object to kopf's watch.
    pub(crate) fn selects(&self, resource: &Resource, object: &Value) -> bool {
        let label = |key: &str| object["metadata"]["labels"][key].as_str();
        self.selectors
            .iter()
            .filter(|(name, ..)| name.covers(resource))
            .all(|(_, labels, fields)| {
                labels.matches(label) && fields.iter().all(|term| term.accepts(object))
            })
    }

    pub(crate) fn has_selectors(&self) -> bool {
        !self.selectors.is_empty()
    }
}

impl FieldTerm {
    fn parse(text: &str) -> Result<Self, String> {
        let (path, value) = text
            .split_once('=')
            .ok_or_else(|| format!("{text:?} is not a field selector such as spec.nodeName=a"))?;
        Ok(Self {
            path: FieldPath::parse(path.trim_end_matches('!').trim())?,
            value: value.trim_start_matches('=').trim().into(),
            is_negated: path.ends_with('!'),
        })
    }

    fn accepts(&self, object: &Value) -> bool {
        let is_equal = match self.path.get(object) {
            // The API server leaves out a field that has its zero value.
            Value::Null => ["", "false", "0"].contains(&&*self.value),
            Value::String(text) => *text == self.value,
            other => self.value.parse().is_ok_and(|value: Value| value == *other),
        };
        is_equal != self.is_negated
    }
}
