//! `kopje status` for all the hosts of a cluster.

use crate::endpoints::admin::{PluginRollout, PluginStatus, Status};
use crate::plugin_object::{Content, ObjectName, OwnResource};
use crate::resources::query::Question;
use crate::status::LoadErrorStatus;
use crate::tooling::admin_client::AdminOptions;
use crate::tooling::cluster_query::Asked;
use anyhow::Result;
use kopje_cluster::Client;
use kopje_engine::status::PluginOverview;
use kopje_engine::{Object, Request, Verb};
use serde_json::Value;

pub(super) async fn of_cluster(
    admin: &AdminOptions,
    client: &Client,
    namespace: Option<&str>,
) -> Result<Status> {
    let own = namespace.unwrap_or(client.default_namespace());
    let asked = match namespace {
        Some(namespace) => Asked::create_in(client, namespace, &Question::default()).await,
        None => Asked::create(client, own, Question::default()).await,
    };
    match asked {
        Ok(asked) => Ok(asked
            .answers(admin)
            .await?
            .into_iter()
            .reduce(merged)
            .unwrap_or_default()),
        Err(error) => {
            let summary = of_objects(client, namespace, own)
                .await
                .filter(|_| matches!(error.code, 403 | 404));
            let summary = summary.ok_or_else(|| admin.refusal(&error))?;
            eprintln!(
                "This is what the Plugin objects say. Details take the right to create pluginqueries.kopje.dev."
            );
            Ok(summary)
        }
    }
}

/// A standby's figures give way to a leader's.
fn merged(mut all: Status, other: Status) -> Status {
    for plugin in other.plugins {
        let is_same = |known: &PluginStatus| known.overview.id == plugin.overview.id;
        if plugin.overview.role != "standby" {
            all.plugins
                .retain(|known| !is_same(known) || known.overview.role != "standby");
        } else if all.plugins.iter().any(is_same) {
            continue;
        }
        all.plugins.push(plugin);
    }
    all.plugins
        .sort_by(|a, b| a.overview.name.cmp(&b.overview.name));
    add_new(&mut all.load_errors, other.load_errors, |a, b| {
        (&a.file, &a.error) == (&b.file, &b.error)
    });
    all.rollouts.extend(other.rollouts);
    all.rollouts
        .sort_by_key(|one| (one.plugin.clone(), std::cmp::Reverse(one.status.since)));
    all.rollouts.dedup_by(|a, b| a.plugin == b.plugin);
    add_new(&mut all.load_warnings, other.load_warnings, PartialEq::eq);
    add_new(&mut all.watches, other.watches, |a, b| {
        (&a.resource, &a.namespace, &a.state) == (&b.resource, &b.namespace, &b.state)
    });
    add_new(&mut all.caches, other.caches, |a, b| {
        a.resource == b.resource
    });
    all.orphaned_finalizers.extend(other.orphaned_finalizers);
    all
}

fn add_new<T>(all: &mut Vec<T>, mut more: Vec<T>, is_same: impl Fn(&T, &T) -> bool) {
    more.retain(|one| !all.iter().any(|known| is_same(known, one)));
    all.append(&mut more);
}

/// None if the user may list none of them.
async fn of_objects(client: &Client, chosen: Option<&str>, own: &str) -> Option<Status> {
    let list = async |namespaced: bool, namespace: &str| {
        let view = OwnResource::Plugins.view(namespaced);
        let response = client
            .send(&Request::new(Verb::List, &view, namespace, ""))
            .await
            .ok()?;
        let items = response.page().ok()?.items;
        Some(Vec::from_iter(
            items
                .iter()
                .filter_map(|item| Object::parse(item, &view).ok()),
        ))
    };
    let (of_cluster, everywhere) = match chosen {
        Some(_) => (None, None),
        None => (list(false, "").await, list(true, "").await),
    };
    let of_namespaces = match everywhere {
        None => list(true, own).await,
        all => all,
    };
    of_cluster.as_ref().or(of_namespaces.as_ref())?;
    let mut status = Status::default();
    for object in of_cluster.into_iter().chain(of_namespaces).flatten() {
        add_object(&mut status, &object);
    }
    Some(status)
}

fn add_object(all: &mut Status, object: &Object) {
    let status = Content::of(object).status;
    let name = ObjectName::of(object);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let count = |key: &str| status[key].as_u64().unwrap_or_default() as usize;
    let ready = &status["conditions"][0];
    let since = text(&ready["lastTransitionTime"])
        .parse()
        .unwrap_or_default();
    let title = name.namespace.map_or(text(&status["id"]), |namespace| {
        format!("{namespace}/{}", name.name)
    });
    if let Ok(status) = serde_json::from_value(status["rollout"].clone()) {
        all.rollouts.push(PluginRollout {
            plugin: title.clone(),
            status,
        });
    }
    if ready["status"] == "False" && !text(&ready["reason"]).starts_with("Roll") {
        all.load_errors.push(LoadErrorStatus {
            file: name.stem(),
            at: since,
            error: text(&ready["message"]),
        });
    }
    if status["version"].is_string() {
        let overview = PluginOverview {
            name: title,
            id: text(&status["id"]),
            version: text(&status["version"]),
            role: "leader".into(),
            paused: ready["reason"] == "Paused",
            objects: count("objects"),
            failing: count("failingObjects"),
            ..PluginOverview::default()
        };
        all.plugins.push(PluginStatus {
            overview,
            replica: text(&status["leader"]),
            origin: text(&status["digest"]),
            loaded_at: since,
            ..PluginStatus::default()
        });
    }
}
