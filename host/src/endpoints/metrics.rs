//! The page `/metrics`. What describes a state is read anew for each page, so no series outlives
//! its subject.

use super::view::HostView;
use crate::rollout_record::Phase;
use crate::status::{ShownRollout, StatusFields};
use crate::telemetry::recorder::Recorder;
use kopje_engine::status::Overview;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const WATCH_STATES: [&str; 6] = [
    "syncing",
    "watching",
    "retrying",
    "stalled",
    "waiting",
    "forbidden",
];

#[derive(Default)]
struct Page(BTreeMap<String, MetricFamily>);

impl Page {
    /// A counter if the name ends in `_total`, and else a gauge.
    fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        let mut family = MetricFamily::default();
        let mut metric = Metric::default();
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            family.set_field_type(MetricType::COUNTER);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            family.set_field_type(MetricType::GAUGE);
        }
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_metric(vec![metric]);
        self.join(family);
    }

    fn join(&mut self, mut family: MetricFamily) {
        match self.0.get_mut(family.name()) {
            _ if family.get_metric().is_empty() => {}
            Some(known) if known.get_field_type() == family.get_field_type() => {
                known.mut_metric().append(family.mut_metric())
            }
            // The names of two plugins and of their own metrics have come to the same.
            Some(_) => {}
            None => drop(self.0.insert(family.name().into(), family)),
        }
    }

    fn add_engine(
        &mut self,
        Overview {
            plugins,
            watches,
            caches,
        }: &Overview,
    ) {
        for plugin in plugins {
            let of_plugin = [("plugin", &*plugin.name)];
            let of_name = [("name", &*plugin.name)];
            self.add(
                "kopje_plugin_info",
                "The loaded plugins.",
                &[of_plugin[0], ("version", &plugin.version)],
                1.0,
            );
            self.add_leadership(&plugin.name, plugin.role != "standby");
            self.add(
                "workqueue_depth",
                "Objects in the queue.",
                &of_name,
                plugin.queued as f64,
            );
            for (name, help, value) in [
                (
                    "kopje_objects",
                    "Objects that a plugin follows.",
                    plugin.objects,
                ),
                (
                    "kopje_running_objects",
                    "Objects that are being worked on.",
                    plugin.running,
                ),
                (
                    "kopje_failing_objects",
                    "Objects on which a handler or a write has failed and is still due.",
                    plugin.failing,
                ),
                (
                    "kopje_orphaned_entries",
                    "Entries of handlers that the plugin's version lacks.",
                    plugin.orphaned_entries,
                ),
                (
                    "kopje_plugin_paused",
                    "Whether the plugin is paused.",
                    plugin.paused.into(),
                ),
                ("kopje_daemons", "Daemons that are running.", plugin.daemons),
                (
                    "kopje_collapsed_events_total",
                    "Watch events that gave way to a newer one.",
                    plugin.collapsed_events as usize,
                ),
            ] {
                self.add(name, help, &of_plugin, value as f64);
            }
            for (state, count) in &plugin.subscription_states {
                self.add(
                    "kopje_subscriptions",
                    "Subscriptions, by state.",
                    &[of_plugin[0], ("state", state)],
                    *count as f64,
                );
            }
        }
        for cache in caches {
            let resource = ("resource", &*cache.resource);
            self.add(
                "kopje_cache_objects",
                "Objects in the cache.",
                &[resource],
                cache.objects as f64,
            );
            self.add(
                "kopje_cache_bytes",
                "The size of their JSON.",
                &[resource],
                cache.bytes as f64,
            );
            for state in WATCH_STATES {
                let count = watches
                    .iter()
                    .filter(|watch| watch.resource == cache.resource && watch.state == state)
                    .count();
                self.add(
                    "kopje_watches",
                    "Watches, by state.",
                    &[resource, ("state", state)],
                    count as f64,
                );
            }
        }
    }

    fn add_leadership(&mut self, plugin: &str, is_acting: bool) {
        let help = "Whether this replica acts for the plugin.";
        self.add(
            "leader_election_master_status",
            help,
            &[("name", plugin)],
            f64::from(is_acting),
        );
    }

    /// A plugin that does not load has no leader here, which an alert can only see in a series that
    /// exists.
    fn add_unloaded(&mut self, host: &HostView, loaded: &Overview) {
        let failing = host
            .idle_files()
            .into_iter()
            .filter(|file| host.status.lock().errors.contains_key(&file.stem));
        let names: BTreeSet<String> = failing
            .map(|file| {
                file.elsewhere
                    .unwrap_or(file.stem)
                    .replace(char::is_control, " ")
            })
            .collect();
        for name in names
            .iter()
            .filter(|name| loaded.plugins.iter().all(|plugin| plugin.name != **name))
        {
            self.add_leadership(name, false);
        }
    }

    fn add_directory(&mut self, host: &HostView) {
        let status = host.status.lock();
        self.add(
            "kopje_load_failures_total",
            "Files that were refused.",
            &[],
            status.load_failures as f64,
        );
        for error in status.errors.values() {
            self.add(
                "kopje_load_errors",
                "The files that do not load now.",
                &[("file", &error.file.replace(char::is_control, " "))],
                1.0,
            );
        }
        if let Some(is_failing) = status.is_registration_failing {
            let help = "Whether the webhook configurations cannot be written.";
            self.add(
                "kopje_webhook_registration_failing",
                help,
                &[],
                is_failing.into(),
            );
        }
        for (code, count) in &status.reviews {
            let help = "Answers of the webhook server. A denial is a 200.";
            self.add(
                "kopje_webhook_requests_total",
                help,
                &[("code", &code.to_string())],
                *count as f64,
            );
        }
        for (plugin, count) in &status.orphans {
            self.add(
                "kopje_orphaned_finalizers",
                "Objects that hold the finalizer of a plugin that is not loaded.",
                &[("plugin", plugin)],
                *count as f64,
            );
        }
        self.add_rollouts(&status);
        for active in status.active.values() {
            let candidate = &active.candidate;
            let labels = [("plugin", candidate.version.title())];
            self.add(
                "kopje_swaps_total",
                "Swaps since the plugin was loaded.",
                &labels,
                active.swaps as f64,
            );
            self.add(
                "kopje_plugin_memory_bytes",
                "The memory of a plugin's instances.",
                &labels,
                candidate.program.memory() as f64,
            );
            candidate
                .recorder
                .iter()
                .flat_map(|recorder| recorder.families())
                .for_each(|family| self.join(family));
        }
    }

    fn add_rollouts(&mut self, host: &StatusFields) {
        for (
            stem,
            ShownRollout {
                title,
                status,
                recorder,
                ..
            },
        ) in &host.rollouts
        {
            let plugin = ("plugin", &**title);
            let labels = [
                plugin,
                ("version", &status.new_version),
                ("phase", &format!("{:?}", status.phase)),
            ];
            self.add(
                "kopje_rollout_phase",
                "The phase of a plugin's latest rollout.",
                &labels,
                1.0,
            );
            let step = status
                .step
                .filter(|_| status.phase != Phase::Aborted)
                .unwrap_or(0);
            self.add(
                "kopje_rollout_step",
                "The step of a rollout, or 0 outside any.",
                &[plugin],
                step as f64,
            );
            for reason in ["Failures", "Trap", "Loop", "Requested"] {
                let count = host
                    .rollbacks
                    .get(&(stem.clone(), reason.into()))
                    .copied()
                    .unwrap_or(0);
                self.add(
                    "kopje_rollbacks_total",
                    "Rollouts that this replica has aborted.",
                    &[plugin, ("reason", reason)],
                    count as f64,
                );
            }
            let is_active = |recorder: &&Arc<Recorder>| {
                let mut of_active = host
                    .active
                    .values()
                    .filter_map(|active| active.candidate.recorder.as_ref());
                of_active.any(|other| Arc::ptr_eq(other, recorder))
            };
            for recorder in recorder.iter().filter(|recorder| !is_active(recorder)) {
                recorder
                    .calls_of_version()
                    .into_iter()
                    .for_each(|family| self.join(family));
            }
        }
    }

    fn add_process(&mut self) {
        self.add(
            "kopje_build_info",
            "The host's version.",
            &[("version", env!("CARGO_PKG_VERSION"))],
            1.0,
        );
        let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        self.add(
            "process_cpu_seconds_total",
            "User and system time.",
            &[],
            cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9,
        );
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        if let Some(kibibytes) = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        }) {
            self.add(
                "process_resident_memory_bytes",
                "Resident memory.",
                &[],
                kibibytes * 1024.0,
            );
        }
    }
}

pub(super) fn render(host: &HostView) -> String {
    let mut page = Page::default();
    let client = &host.io.client;
    let overview = host.engine.overview(false);
    page.add_engine(&overview);
    page.add_unloaded(host, &overview);
    page.add_directory(host);
    page.add_process();
    let server = client
        .server()
        .parse::<http::Uri>()
        .ok()
        .and_then(|url| Some(url.authority()?.as_str().rsplit('@').next()?.to_owned()));
    for ((method, status), count) in client.request_counts() {
        let code = if status == 0 {
            "<error>".into()
        } else {
            status.to_string()
        };
        let labels = [
            ("code", &*code),
            ("host", server.as_deref().unwrap_or_default()),
            ("method", method.as_str()),
        ];
        page.add(
            "rest_client_requests_total",
            "HTTP requests to the API server.",
            &labels,
            count as f64,
        );
    }
    TextEncoder::new()
        .encode_to_string(&Vec::from_iter(page.0.into_values()))
        .unwrap_or_default()
}
