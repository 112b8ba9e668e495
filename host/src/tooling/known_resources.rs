//! What a cluster serves, as far as that can be known without one.

use anyhow::Result;
use kopje_control_plane::read_manifests;
use kopje_engine::{Catalog, Resource, Version};
use serde_json::Value;
use std::path::PathBuf;
use std::sync::Arc;

/// One line for each, as `parse` reads it. A test keeps it equal to a real API server's discovery.
const BUILT_IN: &str = include_str!("../../assets/resources.txt");

#[derive(clap::Args)]
pub(crate) struct CrdOptions {
    /// A file of CRDs, for their names, scope and status; repeatable [default: crds.yaml, if there
    /// is one]
    #[arg(long, value_name = "FILE")]
    crds: Vec<PathBuf>,
}

impl CrdOptions {
    pub(crate) fn read(&self, default: PathBuf) -> Result<Vec<Value>> {
        let default = [default]
            .into_iter()
            .filter(|path| self.crds.is_empty() && path.exists());
        let files = self
            .crds
            .iter()
            .cloned()
            .chain(default)
            .map(|file| read_manifests(&file));
        let mut documents = files.collect::<Result<Vec<_>>>()?.concat();
        documents.retain(|document| document["kind"] == "CustomResourceDefinition");
        Ok(documents)
    }

    pub(crate) fn catalog<'a>(
        &self,
        versions: impl IntoIterator<Item = &'a Version>,
    ) -> Result<Catalog> {
        Ok(catalog_with(&self.read("crds.yaml".into())?, versions))
    }

    pub(crate) fn is_given(&self) -> bool {
        !self.crds.is_empty()
    }
}

pub(crate) fn catalog_with<'a>(
    crds: &[Value],
    versions: impl IntoIterator<Item = &'a Version>,
) -> Catalog {
    let resources = BUILT_IN
        .lines()
        .filter_map(parse)
        .chain(crds.iter().flat_map(of_crd));
    let mut catalog = Catalog(resources.map(Arc::new).collect());
    assume_the_rest(&mut catalog, versions);
    catalog
}

/// Takes each `PLURAL[.VERSION].GROUP` that is unknown for a namespaced resource with a status
/// subresource.
pub(crate) fn assume_the_rest<'a>(
    catalog: &mut Catalog,
    versions: impl IntoIterator<Item = &'a Version>,
) {
    for name in versions
        .into_iter()
        .flat_map(|version| version.resource_names())
    {
        let Some((plural, rest)) = name
            .split_once('.')
            .filter(|_| catalog.find(&name) == Ok(None))
        else {
            continue;
        };
        let is_version = |text: &str| {
            text.strip_prefix('v')
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let (version, group) = rest
            .split_once('.')
            .filter(|(version, _)| is_version(version))
            .unwrap_or(("v1", rest));
        if kopje_engine::is_dns_label(plural) && group.contains('.') {
            let assumed = Arc::unwrap_or_clone(Resource::built_in(group, plural, plural));
            catalog.0.push(Arc::new(Resource {
                version: version.into(),
                watchable: true,
                has_status: true,
                ..assumed
            }));
        }
    }
}

fn parse(line: &str) -> Option<Resource> {
    let [group, version, plural, kind, traits, aliases, categories] =
        line.split('|').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let list = |text: &str| text.split_terminator(',').map(Into::into).collect();
    Some(Resource {
        version: version.into(),
        aliases: list(aliases),
        categories: list(categories),
        namespaced: traits.contains('n'),
        watchable: traits.contains('w'),
        has_status: traits.contains('s'),
        ..Arc::unwrap_or_clone(Resource::built_in(group, plural, kind))
    })
}

fn of_crd(crd: &Value) -> Vec<Resource> {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = |value: &Value| {
        value
            .as_array()
            .into_iter()
            .flatten()
            .map(text)
            .collect::<Vec<_>>()
    };
    let versions = spec["versions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|version| version["served"] == true);
    let resources = versions.map(|version| Resource {
        group: text(&spec["group"]),
        version: text(&version["name"]),
        plural: text(&names["plural"]),
        kind: text(&names["kind"]),
        aliases: [list(&names["shortNames"]), vec![text(&names["singular"])]].concat(),
        categories: list(&names["categories"]),
        namespaced: spec["scope"] != "Cluster",
        watchable: true,
        has_status: version["subresources"]["status"].is_object(),
        ..Resource::default()
    });
    resources.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use kopje_control_plane::{Binaries, ControlPlane};

    fn line(resource: &Arc<Resource>) -> String {
        let traits = [
            (resource.namespaced, "n"),
            (resource.watchable, "w"),
            (resource.has_status, "s"),
        ];
        let traits: String = traits
            .iter()
            .filter(|(has, _)| *has)
            .map(|(_, letter)| *letter)
            .collect();
        let aliases = resource.aliases.join(",");
        let categories = resource.categories.join(",");
        [
            &resource.group,
            &resource.version,
            &resource.plural,
            &resource.kind,
            &traits,
            &aliases,
            &categories,
        ]
        .map(String::as_str)
        .join("|")
            + "\n"
    }

    #[tokio::test]
    async fn the_built_in_resources_are_those_of_a_real_api_server() {
        let plane = ControlPlane::start(&Binaries::find_or_install().unwrap(), &[]).unwrap();
        let client = kopje_cluster::Client::connect(Some(&plane.kubeconfig()), None)
            .await
            .unwrap();
        let mut served = kopje_cluster::Discovery::new(client)
            .read()
            .await
            .unwrap()
            .0;
        served.sort_by(|a, b| a.group.cmp(&b.group));
        if std::env::var_os("KOPJE_KUBERNETES_VERSION").is_some() {
            // The list is the default version's. Another serves other resources too, and must agree
            // on those that both have.
            let known: Vec<Resource> = BUILT_IN.lines().filter_map(parse).collect();
            let name = |resource: &Resource| (resource.api_version(), resource.plural.clone());
            let shape = |resource: &Resource| {
                (
                    resource.kind.clone(),
                    resource.namespaced,
                    resource.watchable,
                    resource.has_status,
                )
            };
            let pairs: Vec<_> = served
                .iter()
                .filter_map(|served| {
                    Some((
                        served,
                        known.iter().find(|known| name(known) == name(served))?,
                    ))
                })
                .collect();
            assert!(
                pairs.len() > known.len() * 3 / 4,
                "only {} are in both",
                pairs.len()
            );
            for (served, known) in pairs {
                assert_eq!(shape(served), shape(known));
            }
            return;
        }
        let served: String = served.iter().map(line).collect();
        if std::env::var_os("KOPJE_UPDATE").is_some() {
            return std::fs::write(
                concat!(env!("CARGO_MANIFEST_DIR"), "/assets/resources.txt"),
                served,
            )
            .unwrap();
        }
        assert_eq!(
            BUILT_IN
                .lines()
                .filter_map(parse)
                .map(|known| line(&Arc::new(known)))
                .collect::<String>(),
            served,
            "run it with KOPJE_UPDATE=1"
        );
    }
}
