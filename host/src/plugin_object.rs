//! The `Plugin` and `ClusterPlugin` objects: their names, and their specs as a plugin's YAML.
//!
//! Such an object stands where a file would. Its *stem* is `Plugin/NAMESPACE/NAME` or
//! `ClusterPlugin/NAME`, which no file's name can be.

use kopje_engine::{Object, Reference, Resource, View};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) const GROUP: &str = "kopje.dev";
pub(crate) const VERSION: &str = "v1alpha1";
/// With the digest, short enough that no key of a record cuts it.
const SHOWN_CHARACTERS: usize = 19;
const DIGITS: usize = 20;

/// One of kopje's own resources, each of which has a namespaced and a cluster-scoped kind.
#[derive(Clone, Copy)]
pub(crate) enum OwnResource {
    Plugins,
    Queries,
}

impl OwnResource {
    pub(crate) fn view(self, namespaced: bool) -> View {
        let (plural, kind) = match (self, namespaced) {
            (Self::Plugins, true) => ("plugins", "Plugin"),
            (Self::Plugins, false) => ("clusterplugins", "ClusterPlugin"),
            (Self::Queries, true) => ("pluginqueries", "PluginQuery"),
            (Self::Queries, false) => ("clusterpluginqueries", "ClusterPluginQuery"),
        };
        View::whole(Arc::new(Resource {
            version: VERSION.into(),
            namespaced,
            ..Arc::unwrap_or_clone(Resource::built_in(GROUP, plural, kind))
        }))
    }

    pub(crate) fn view_of(self, object: &Object) -> View {
        self.view(!object.namespace().is_empty())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ObjectName<'a> {
    /// None for a `ClusterPlugin`.
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: &'a str,
}

impl<'a> ObjectName<'a> {
    /// None for a file's.
    pub(crate) fn of_stem(stem: &'a str) -> Option<Self> {
        let (_, rest) = stem.split_once('/')?;
        let (namespace, name) = rest
            .split_once('/')
            .map_or((None, rest), |(namespace, name)| (Some(namespace), name));
        Some(Self { namespace, name })
    }

    pub(crate) fn of(object: &'a Object) -> Self {
        Self {
            namespace: Some(object.namespace()).filter(|name| !name.is_empty()),
            name: object.name(),
        }
    }

    pub(crate) fn stem(self) -> String {
        match self.namespace {
            Some(namespace) => format!("Plugin/{namespace}/{}", self.name),
            None => format!("ClusterPlugin/{}", self.name),
        }
    }

    /// The plugin's name in all that is stored for it. A tenant cannot choose that.
    pub(crate) fn id(self) -> String {
        let Some(namespace) = self.namespace else {
            return self.name.into();
        };
        let digest = hex::encode(Sha256::digest(format!("{namespace}/{}", self.name)));
        let start = &self.name[..self.name.floor_char_boundary(SHOWN_CHARACTERS)];
        format!("{start}--{}", &digest[..DIGITS])
    }

    pub(crate) fn reference(self, uid: &str) -> Reference {
        let resource = OwnResource::Plugins.view(self.namespace.is_some()).resource;
        Reference {
            api_version: resource.api_version(),
            kind: resource.kind.clone(),
            namespace: self.namespace.unwrap_or_default().into(),
            name: self.name.into(),
            uid: uid.into(),
        }
    }
}

/// The namespace of a stem's `Plugin`.
pub(crate) fn tenant_of(stem: &str) -> Option<&str> {
    ObjectName::of_stem(stem)?.namespace
}

pub(crate) fn is_object(stem: &str) -> bool {
    ObjectName::of_stem(stem).is_some()
}

/// Whether a plugin's name has the form that is kept for tenants.
pub(crate) fn is_tenants_id(name: &str) -> bool {
    let is_digest =
        |end: &str| end.len() == DIGITS && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once("--")
        .is_some_and(|(_, end)| is_digest(end))
}

/// What messages call the file of a stem with this extension, or its object.
pub(crate) fn file_name(stem: &str, extension: &str) -> String {
    if is_object(stem) {
        stem.into()
    } else {
        format!("{stem}.{extension}")
    }
}

/// What the host reads of such an object.
#[derive(Default)]
pub(crate) struct Content {
    pub(crate) generation: i64,
    /// The spec, with each key on a line of its own.
    pub(crate) yaml: String,
    pub(crate) status: Value,
}

impl Content {
    pub(crate) fn of(object: &Object) -> Self {
        #[derive(Deserialize)]
        struct Parts<'a> {
            metadata: Metadata,
            // Left as text, so that a config which nests too deeply is a load error.
            #[serde(borrow, default)]
            spec: BTreeMap<&'a str, &'a RawValue>,
            #[serde(default)]
            status: Value,
        }
        #[derive(Deserialize)]
        struct Metadata {
            generation: i64,
        }
        let content = |parts: Parts<'_>| Self {
            generation: parts.metadata.generation,
            yaml: parts
                .spec
                .iter()
                .map(|(key, value)| format!("{key}: {}\n", kopje_cluster::as_yaml(value.get())))
                .collect(),
            status: parts.status,
        };
        serde_json::from_str(object.json())
            .map(content)
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_in_a_spec_is_the_same_as_yaml() {
        let spec = serde_json::json!({"config": {"text": "a\u{7f}\u{85}\u{2028}b"}});
        let json = serde_json::json!({"metadata": {"name": "a", "generation": 1}, "spec": spec});
        let object = Object::parse(&json.to_string(), &OwnResource::Plugins.view(false)).unwrap();
        assert_eq!(
            serde_saphyr::from_str::<Value>(&Content::of(&object).yaml).unwrap(),
            spec
        );
    }

    #[test]
    fn a_tenants_id_is_stable_and_unlike_any_other() {
        let id = |stem| ObjectName::of_stem(stem).unwrap().id();
        assert_eq!(id("Plugin/shop/web-app"), "web-app--bebd943da6ddeb5f1096");
        assert_ne!(id("Plugin/a-b/c"), id("Plugin/a/b-c"));
        let long = format!("Plugin/shop/{}", "a-".repeat(31) + "a");
        let long = ObjectName::of_stem(&long).unwrap().id();
        assert!(long.len() < 42 && is_tenants_id(&long) && kopje_engine::is_dns_label(&long));
        assert!(!is_tenants_id(&id("ClusterPlugin/web--app")));
    }
}
