//! Where a command reads a plugin's rollout, and leaves a request for it.

use super::admin_client::AdminOptions;
use crate::endpoints::admin::{PluginRollout, Status};
use crate::plugin_object::OwnResource;
use crate::rollout_record::{REQUEST_ANNOTATION, RolloutRecord, RolloutRequest};
use anyhow::{Context, Result, bail, ensure};
use kopje_cluster::Client;
use kopje_engine::{
    FOOTPRINT_PREFIX, Footprint, FootprintEdit, Request, Resource, Verb, View, is_dns_label,
};
use serde_json::{Value, json};

pub(crate) struct Target<'a> {
    plugin: String,
    way: Way<'a>,
}

enum Way<'a> {
    Host(&'a AdminOptions),
    /// With the request that reads it. Whoever may patch a `Plugin` may move its rollout.
    Object(Client, Request),
    /// For a plugin from a file.
    Footprint(Client, Request),
}

impl<'a> Target<'a> {
    pub(crate) async fn find(
        admin: &'a AdminOptions,
        client: Option<Client>,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Self> {
        ensure!(
            namespace.into_iter().chain([name]).all(is_dns_label),
            "{name:?} is not a plugin's name; `kopje status` lists them"
        );
        let Some(client) = client else {
            let Status {
                plugins, rollouts, ..
            } = admin.get("/status").await?;
            let titles = plugins
                .iter()
                .map(|one| &one.overview.name)
                .chain(rollouts.iter().map(|one| &one.plugin));
            let titles: Vec<&String> = titles.collect();
            let wanted = namespace
                .map(|namespace| format!("{namespace}/{name}"))
                .into_iter()
                .chain([name.into()])
                .find(|title| titles.contains(&title));
            let plugin = wanted.with_context(|| {
                format!("the host has no plugin {name:?}; `kopje status` lists them")
            })?;
            return Ok(Self {
                plugin,
                way: Way::Host(admin),
            });
        };
        let own = namespace.unwrap_or(client.default_namespace()).to_owned();
        let config_maps = View::whole(Resource::built_in("", "configmaps", "ConfigMap"));
        let places = [
            (
                format!("{own}/{name}"),
                Request::new(Verb::Get, &OwnResource::Plugins.view(true), &own, name),
            ),
            (
                name.into(),
                Request::new(Verb::Get, &OwnResource::Plugins.view(false), "", name),
            ),
            (
                name.into(),
                Request::new(
                    Verb::Get,
                    &config_maps,
                    &own,
                    &format!("{FOOTPRINT_PREFIX}{name}"),
                ),
            ),
        ];
        for (plugin, request) in places {
            match client.send(&request).await {
                Ok(_) if request.view == config_maps => {
                    return Ok(Self {
                        plugin,
                        way: Way::Footprint(client, request),
                    });
                }
                Ok(_) => {
                    return Ok(Self {
                        plugin,
                        way: Way::Object(client, request),
                    });
                }
                Err(error) if matches!(error.code, 403 | 404) => {}
                Err(error) => return Err(error.into()),
            }
        }
        bail!(
            "you can see no Plugin {own}/{name}, no such ClusterPlugin, and no footprint of it in {own}; check the name and --namespace"
        )
    }

    /// None if the plugin has no rollout.
    pub(crate) async fn read(&self) -> Result<Option<PluginRollout>> {
        let get = async |client: &Client, request| -> Result<Value> {
            Ok(serde_json::from_str(&client.send(request).await?.body)?)
        };
        let status = match &self.way {
            Way::Host(admin) => {
                let Status { rollouts, .. } = admin.get("/status").await?;
                return Ok(rollouts.into_iter().find(|one| one.plugin == self.plugin));
            }
            Way::Object(client, request) => {
                serde_json::from_value(get(client, request).await?["status"]["rollout"].clone())?
            }
            Way::Footprint(client, request) => {
                let data = serde_json::from_value(get(client, request).await?["data"].clone())?;
                let Footprint { rollouts, .. } =
                    Footprint::read(&data).map_err(anyhow::Error::msg)?;
                let records = rollouts
                    .values()
                    .filter_map(|text| serde_json::from_str::<RolloutRecord>(text).ok());
                let mut all: Vec<_> = records
                    .filter_map(|record| record.status().cloned())
                    .collect();
                ensure!(
                    all.len() < 2,
                    "hosts for different namespaces each have a rollout of {}; run this beside one of them",
                    self.plugin
                );
                all.pop()
            }
        };
        Ok(status.map(|status| PluginRollout {
            plugin: self.plugin.clone(),
            status,
        }))
    }

    pub(crate) async fn send(&self, request: RolloutRequest) -> Result<()> {
        let text = json!(request).to_string();
        let (client, read, patch) = match &self.way {
            Way::Host(admin) => {
                let query = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("plugin", &self.plugin), ("request", &text)])
                    .finish();
                return admin
                    .send::<Value>(http::Method::PUT, &format!("/rollout?{query}"))
                    .await
                    .map(drop);
            }
            Way::Object(client, read) => (
                client,
                read,
                json!({"metadata": {"annotations": {REQUEST_ANNOTATION: text}}}),
            ),
            Way::Footprint(client, read) => (
                client,
                read,
                json!({"data": FootprintEdit::RolloutRequest(text).changes()}),
            ),
        };
        let patch = Request {
            verb: Verb::MergePatch,
            body: Some(patch.to_string()),
            ..read.clone()
        };
        client
            .send(&patch.with("fieldManager", "kopje-rollout"))
            .await?;
        Ok(())
    }
}
