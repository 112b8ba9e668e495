//! What `kopje status` and `kopje why` read. It never shows an object's content or a plugin's
//! config.

use super::view::HostView;
use crate::http_server::{Request, Response, json, text};
use crate::plugin_object::tenant_of;
use crate::status::{LoadErrorStatus, LoadWarning};
use http::StatusCode;
use jiff::Timestamp;
use kopje_engine::status::{CacheOverview, Overview, PluginOverview, WatchOverview};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Status {
    pub(crate) version: String,
    pub(crate) directory: String,
    pub(crate) plugins: Vec<PluginStatus>,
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

pub(super) fn answer(host: &HostView, request: &Request, is_loopback: bool) -> Response {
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
    if is_loopback && authority.is_some_and(|host| is_name(host.host())) {
        return text(StatusCode::FORBIDDEN, "ask for localhost or an IP address");
    }
    let query: BTreeMap<_, _> =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
    let parameter = |name: &str| query.get(name).map_or("", |value| value.as_ref());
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
