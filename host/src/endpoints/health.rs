//! `/healthz` and `/readyz`, which are about the host as a whole, and the pages below them about
//! watches and plugins.

use super::view::HostView;
use crate::http_server::{Request, Response, json, text};
use crate::plugin_object::is_tenants_id;
use http::StatusCode;
use kopje_engine::Probe;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

/// The driver polls at least every ten seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// However many ask.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

type Findings = BTreeMap<String, BTreeMap<String, Probe>>;

pub(super) struct Health {
    host: Arc<HostView>,
    stopping: CancellationToken,
    probed: Mutex<Option<(Instant, Findings)>>,
}

impl Health {
    pub(super) fn new(host: Arc<HostView>, stopping: CancellationToken) -> Self {
        Self {
            host,
            stopping,
            probed: Mutex::default(),
        }
    }

    pub(super) async fn answer(self: Arc<Self>, request: Request) -> Response {
        let verdict = |trouble: Option<String>| {
            trouble.map_or_else(
                || text(StatusCode::OK, "ok"),
                |why| text(StatusCode::SERVICE_UNAVAILABLE, &why),
            )
        };
        match request.uri().path().split('/').collect::<Vec<_>>()[1..] {
            ["healthz"] => verdict(
                self.host
                    .io
                    .silence()
                    .filter(|time| *time > LONGEST_SILENCE)
                    .map(|_| "the engine has hung".into()),
            ),
            ["readyz"] => verdict(
                self.why_not_ready()
                    .map(Into::into)
                    .or_else(|| self.missing_plugin()),
            ),
            ["healthz", "watches"] => verdict(self.stalls()),
            ["healthz", "plugins"] => report(&self.probe().await),
            ["healthz", "plugins", name] => match self.probe().await.remove_entry(name) {
                Some(findings) => report(&Findings::from([findings])),
                None => text(StatusCode::NOT_FOUND, "no plugin of that name is loaded"),
            },
            _ => text(
                StatusCode::NOT_FOUND,
                "this port serves /healthz, /readyz, /healthz/watches and /healthz/plugins",
            ),
        }
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        let status = self.host.status.lock();
        let reasons = [
            (self.stopping.is_cancelled(), "the host is stopping"),
            (
                self.host.io.silence().is_none(),
                "the API server has not answered yet",
            ),
            (!status.has_started, "the plugins are loading"),
            (
                status.lacks_certificate,
                "there is no certificate for webhooks yet",
            ),
        ];
        reasons
            .into_iter()
            .find(|(holds, _)| *holds)
            .map(|(_, reason)| reason)
    }

    /// A rollout must not replace the last replica that has a plugin with one that cannot load it.
    /// A plugin whose file is gone does not count, or no rollout could remove one.
    fn missing_plugin(&self) -> Option<String> {
        let election = self.host.election.as_ref()?;
        let idle = self.host.idle_files();
        if !idle.is_empty() && !election.has_read_leases() {
            return Some(
                "a plugin is not loaded, and the other replicas' Leases have not been read yet"
                    .into(),
            );
        }
        let plugin = idle.into_iter().find_map(|file| file.elsewhere)?;
        Some(format!(
            "another replica has the plugin {plugin}, which this one cannot load; `kopje status` \
             says why"
        ))
    }

    fn stalls(&self) -> Option<String> {
        let watches = self
            .host
            .engine
            .overview(false)
            .watches
            .into_iter()
            .filter(|watch| watch.state == "stalled");
        let lines: Vec<String> = watches
            .map(|watch| {
                format!(
                    "stalled: {} {}",
                    watch.resource,
                    watch.namespace.unwrap_or_default()
                )
                .trim_end()
                .into()
            })
            .collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    async fn probe(&self) -> Findings {
        let mut probed = self.probed.lock().await;
        if let Some((_, findings)) = probed
            .as_ref()
            .filter(|(at, _)| at.elapsed() < PROBE_INTERVAL)
        {
            return findings.clone();
        }
        // A tenant must not be able to fail the host's checks.
        let names: Vec<String> = self
            .host
            .status
            .lock()
            .active
            .keys()
            .filter(|name| !is_tenants_id(name))
            .cloned()
            .collect();
        let probes = names.into_iter().map(|name| async move {
            let overdue = Probe {
                ok: false,
                result: None,
                error: Some(format!("they take more than {PROBE_DEADLINE:?}")),
            };
            let found = timeout(PROBE_DEADLINE, self.host.engine.probe(&name)).await;
            Some((
                name,
                found.unwrap_or_else(|_| Some([("*".into(), overdue)].into()))?,
            ))
        });
        let findings: Findings = futures::future::join_all(probes)
            .await
            .into_iter()
            .flatten()
            .collect();
        probed.insert((Instant::now(), findings)).1.clone()
    }
}

fn report(findings: &Findings) -> Response {
    let is_well = findings
        .values()
        .flat_map(BTreeMap::values)
        .all(|probe| probe.ok);
    json(
        if is_well {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        findings,
    )
}
