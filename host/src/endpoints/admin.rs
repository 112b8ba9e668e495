//! What `kopje status`, `why` and `rollout` talk to. It never shows an object's content or a
//! plugin's config.

use super::view::HostView;
use crate::http_server::{Request, Response, json, text};
use crate::plugin_object::tenant_of;
use crate::rollout_record::{RolloutRequest, RolloutStatus};
use crate::status::{LoadErrorStatus, LoadWarning};
use http::{Method, StatusCode};
use jiff::Timestamp;
use kopje_engine::status::{CacheOverview, Overview, PluginOverview, WatchOverview};
use kopje_engine::{FootprintEdit, Role};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Status {
    pub(crate) version: String,
    pub(crate) directory: String,
    pub(crate) plugins: Vec<PluginStatus>,
    pub(crate) rollouts: Vec<PluginRollout>,
    pub(crate) load_errors: Vec<LoadErrorStatus>,
    pub(crate) load_warnings: Vec<LoadWarning>,
    pub(crate) watches: Vec<WatchOverview>,
    pub(crate) caches: Vec<CacheOverview>,
    pub(crate) orphaned_finalizers: BTreeMap<String, usize>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct PluginStatus {
    #[serde(flatten)]
    pub(crate) overview: PluginOverview,
    /// Where these figures are from.
    pub(crate) replica: String,
    pub(crate) origin: String,
    pub(crate) loaded_at: Timestamp,
    pub(crate) swaps: u64,
    pub(crate) memory_bytes: usize,
    pub(crate) webhooks: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PluginRollout {
    pub(crate) plugin: String,
    #[serde(flatten)]
    pub(crate) status: RolloutStatus,
}

/// Who can connect.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Socket,
    Loopback,
    Network,
}

pub(super) async fn answer(host: Arc<HostView>, request: Request, reach: Reach) -> Response {
    let host = &*host;
    // A web page can have its own name lead to loopback, and would then be allowed to read the
    // answer.
    let authority = request
        .headers()
        .get(http::header::HOST)
        .and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    let is_name = |host: &str| {
        host != "localhost"
            && host
                .trim_matches(['[', ']'])
                .parse::<std::net::IpAddr>()
                .is_err()
    };
    if reach == Reach::Loopback && authority.is_some_and(|host| is_name(host.host())) {
        return text(StatusCode::FORBIDDEN, "ask for localhost or an IP address");
    }
    let query: BTreeMap<_, _> =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
    let parameter = |name: &str| query.get(name).map_or("", |value| value.as_ref());
    // No web page can send a PUT to another origin unasked.
    if (request.method(), request.uri().path()) == (&Method::PUT, "/rollout") {
        if reach == Reach::Network {
            return text(
                StatusCode::FORBIDDEN,
                "anyone on the network can reach this port, so it only reads; use the host's socket, or a kubeconfig",
            );
        }
        return ask_rollout(host, parameter("plugin"), parameter("request")).await;
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return text(
            StatusCode::METHOD_NOT_ALLOWED,
            "this path only reads; use GET",
        );
    }
    match request.uri().path() {
        "/status" => json(
            StatusCode::OK,
            &status(host, query.get("namespace").map(AsRef::as_ref)),
        ),
        "/why" => match host.engine.explain(
            parameter("resource"),
            parameter("namespace"),
            parameter("name"),
            None,
        ) {
            Ok(explanation) => json(StatusCode::OK, &explanation),
            Err(why) => text(StatusCode::BAD_REQUEST, &why),
        },
        _ => text(StatusCode::NOT_FOUND, "this port serves /status and /why"),
    }
}

/// Another replica may lead the plugin, so the request goes into the footprint too.
async fn ask_rollout(host: &HostView, plugin: &str, request: &str) -> Response {
    let found = host
        .status
        .lock()
        .rollouts
        .iter()
        .find(|(_, shown)| shown.title == plugin)
        .map(|(stem, shown)| (stem.clone(), shown.name.clone()));
    let (Some((stem, name)), Ok(asked)) = (found, serde_json::from_str::<RolloutRequest>(request))
    else {
        return text(
            StatusCode::BAD_REQUEST,
            "that is no request for a rollout of this host",
        );
    };
    host.status
        .update(|status| _ = status.rollout_requests.insert(stem, asked));
    if host.election.is_some() {
        let edit = FootprintEdit::RolloutRequest(serde_json::json!(asked).to_string());
        if let Err(why) = host.io.footprints.edit(&name, &edit, Role::Sole).await {
            return text(StatusCode::SERVICE_UNAVAILABLE, &why);
        }
    }
    json(StatusCode::OK, &asked)
}

/// A `tenant` is shown only the plugins of its namespace.
pub(crate) fn status(host: &HostView, tenant: Option<&str>) -> Status {
    let Overview {
        plugins: overviews,
        watches,
        caches,
    } = tenant.map_or_else(
        || host.engine.overview(true),
        |tenant| host.engine.overview_for(tenant),
    );
    let is_shown = |file: &str| tenant.is_none() || tenant == tenant_of(file);
    let status = host.status.lock();
    let of_plugin = |overview: PluginOverview| {
        let active = status
            .active
            .get(&overview.id)
            .filter(|active| active.candidate.version.label() == overview.version)?;
        Some(PluginStatus {
            overview,
            replica: host.identity.clone(),
            origin: active
                .candidate
                .origin
                .clone()
                .unwrap_or_else(|| format!("{}.wasm", active.stem)),
            loaded_at: active.since,
            swaps: active.swaps,
            memory_bytes: active.candidate.program.memory(),
            webhooks: active.webhooks.clone(),
        })
    };
    Status {
        version: env!("CARGO_PKG_VERSION").into(),
        directory: tenant.map_or_else(|| host.plugin_dir.display().to_string(), |_| String::new()),
        plugins: overviews.into_iter().filter_map(of_plugin).collect(),
        rollouts: status
            .rollouts
            .iter()
            .filter(|(stem, _)| is_shown(stem))
            .map(|(_, shown)| PluginRollout {
                plugin: shown.title.clone(),
                status: shown.status.clone(),
            })
            .collect(),
        load_errors: status
            .errors
            .values()
            .filter(|error| is_shown(&error.file))
            .cloned()
            .collect(),
        load_warnings: status
            .warnings
            .values()
            .flatten()
            .filter(|warning| is_shown(&warning.file))
            .cloned()
            .collect(),
        watches,
        caches,
        orphaned_finalizers: tenant.map_or_else(|| status.orphans.clone(), |_| BTreeMap::new()),
    }
}
