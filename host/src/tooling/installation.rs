//! The objects that install one plugin: its account, the least roles, and the `Plugin`.

use super::roles::{Rules, bound, events};
use crate::load::candidate::Candidate;
use crate::plugin_object::OwnResource;
use anyhow::{Result, anyhow, bail, ensure};
use kopje_engine::{Catalog, Grant, Settings};
use serde_json::{Map, Value, json};

/// Stands for the namespace that kubectl will choose. No real one has this name.
const UNNAMED: &str = "OWN";

pub(crate) struct Installation {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) is_cluster_wide: bool,
    pub(crate) candidate: Candidate,
    pub(crate) catalog: Catalog,
}

impl Installation {
    fn own_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(UNNAMED)
    }

    /// With no source, all but the `Plugin`.
    pub(crate) fn objects(
        &self,
        mut spec: Map<String, Value>,
        source: Option<String>,
    ) -> Result<Vec<Value>> {
        let named = spec
            .get("serviceAccount")
            .and_then(Value::as_str)
            .filter(|name| *name != "none");
        let account = named
            .and_then(|name| name.rsplit('/').next())
            .unwrap_or(&self.name)
            .to_owned();
        let namespace = self.own_namespace();
        let metadata = |name: &str| json!({"name": name, "namespace": namespace});
        let mut objects = vec![
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(&account)}),
        ];

        for (place, rules) in self.rules()?.by_namespace() {
            let is_own = place.as_deref() == Some(namespace);
            ensure!(
                is_own || self.namespace.is_some(),
                "it needs rights outside its namespace, so those must name that; give --namespace"
            );
            if !is_own && !self.is_cluster_wide {
                let place = place.as_deref().map_or("the whole cluster".into(), |name| {
                    format!("namespace {name}")
                });
                eprintln!(
                    "warning: it asks for rights in {place}; read them before you apply them"
                );
            }
            let name = if is_own {
                format!("kopje:{}", self.name)
            } else {
                format!("kopje:{namespace}:{}", self.name)
            };
            objects.extend(bound(
                &(namespace.into(), account.clone()),
                &name,
                (place, rules),
            ));
        }
        if self.candidate.version.has_kopf_handlers() && !spec.contains_key("grants") {
            eprintln!(
                "warning: a kopf operator declares no requests; add the rules that it had, or list them as grants in --settings"
            );
        }

        if let Some(source) = source {
            let resource = OwnResource::Plugins.view(!self.is_cluster_wide).resource;
            let (metadata, account) = match self.is_cluster_wide {
                true => (json!({"name": self.name}), format!("{namespace}/{account}")),
                false => (metadata(&self.name), account),
            };
            spec.retain(|key, value| {
                !(value.is_null() || (key == "grants" && value == "declared"))
            });
            spec.extend([
                ("source".into(), source.into()),
                ("serviceAccount".into(), account.into()),
            ]);
            objects.push(json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata, "spec": spec}));
        }
        for object in objects.iter_mut().filter(|_| self.namespace.is_none()) {
            for pointer in ["/metadata", "/subjects/0"] {
                object
                    .pointer_mut(pointer)
                    .and_then(Value::as_object_mut)
                    .map(|part| part.remove("namespace"));
            }
        }
        Ok(objects)
    }

    fn rules(&self) -> Result<Rules> {
        let Candidate {
            version,
            secrets,
            pull_secrets,
            ..
        } = &self.candidate;
        let own = Some(self.own_namespace()).filter(|_| !self.is_cluster_wide);
        let scope = Settings {
            namespaces: own.into_iter().map(Into::into).collect(),
            ..Settings::default()
        };
        let mut grants = version
            .rules(&self.catalog, &scope)
            .map_err(|why| anyhow!("{why}; give its CRD in --crds"))?;
        let Some(own) = own else {
            let events = events(&grants, &scope);
            return Ok(grants.into_iter().chain(events).collect());
        };

        // A grant that names no namespace is for wherever the plugin works.
        for grant in grants
            .iter_mut()
            .filter(|grant| grant.namespaces.is_none() && self.is_namespaced(grant))
        {
            grant.namespaces = Some(vec![own.into()]);
        }
        grants.extend(events(&grants, &scope));
        for review in version.reviews(&self.catalog) {
            match review.verbs() {
                Ok(verbs) => grants.push(Grant::new(
                    &review.resource.group,
                    &review.plural(),
                    verbs,
                    Some(own),
                )),
                Err(why) => bail!(
                    "a Plugin may not {} {}, since {why}; give --cluster",
                    review.trigger,
                    review.plural()
                ),
            }
        }
        if version.has_kopf_handlers() {
            grants.push(Grant::new("", "events", &["create"], Some(own)));
        }
        let mut rules = Rules::from_iter(grants);
        for name in secrets.iter().map(|(_, name)| name).chain(pull_secrets) {
            rules.add(&Grant::new("", "secrets", &["get"], Some(own)), Some(name));
        }
        Ok(rules)
    }

    fn is_namespaced(&self, grant: &Grant) -> bool {
        let names = |plural: &str| {
            grant
                .resources
                .iter()
                .any(|name| name.split('/').next() == Some(plural))
        };
        let mut named = self.catalog.0.iter().filter(|resource| {
            grant.api_groups.contains(&resource.group) && names(&resource.plural)
        });
        named.all(|resource| resource.namespaced)
    }
}
