//! The host's HTTP endpoints for health, metrics and `kopje status`.

pub(crate) mod socket;
pub(crate) mod view;

pub(crate) mod admin;
mod health;
mod metrics;

use crate::address::Address;
use crate::http_server::{Request, Response, endpoint, read_only, reply, text};
use crate::options::RunOptions;
use crate::state_dir::StateDir;
use admin::Reach;
use anyhow::Result;
use http::StatusCode;
use socket::Socket;
use std::sync::Arc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use view::HostView;

pub(crate) async fn start(
    options: &RunOptions,
    state: &StateDir,
    host: &Arc<HostView>,
    stopping: &CancellationToken,
    parts: &mut JoinSet<String>,
) -> Result<()> {
    if let Some(listener) = Address::bind(
        options.health_probe_bind_address.as_ref(),
        "health-probe-bind-address",
        false,
    )
    .await?
    {
        let health = Arc::new(health::Health::new(host.clone(), stopping.clone()));
        parts.spawn(read_only(listener, move |request| {
            health.clone().answer(request)
        }));
    }
    if let Some(listener) = Address::bind(
        options.metrics_bind_address.as_ref(),
        "metrics-bind-address",
        false,
    )
    .await?
    {
        let host = host.clone();
        parts.spawn(read_only(listener, move |request| {
            std::future::ready(metrics_page(&host, &request))
        }));
    }
    let answer =
        |host: Arc<HostView>, reach| move |request| admin::answer(host.clone(), request, reach);
    if let Some(listener) = Address::bind(
        options.admin_bind_address.as_ref(),
        "admin-bind-address",
        true,
    )
    .await?
    {
        let is_loopback = listener.local_addr()?.ip().is_loopback();
        let reach = if is_loopback {
            Reach::Loopback
        } else {
            Reach::Network
        };
        parts.spawn(endpoint(listener, answer(host.clone(), reach)));
    }
    match Socket::bind(&state.admin()) {
        Ok(socket) => drop(parts.spawn(endpoint(socket, answer(host.clone(), Reach::Socket)))),
        Err(error) => {
            let dir = state.admin();
            tracing::warn!(
                "`kopje status` has no socket in {}: {error}; give a short, writable --state-dir, \
                 or use --admin-bind-address",
                dir.display()
            );
        }
    }
    Ok(())
}

fn metrics_page(host: &HostView, request: &Request) -> Response {
    match request.uri().path() {
        "/metrics" => reply(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            metrics::render(host),
        ),
        _ => text(StatusCode::NOT_FOUND, "this port serves /metrics"),
    }
}
