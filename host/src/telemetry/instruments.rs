//! What the host counts for one plugin. The series go when this does.

use super::own_metrics::OwnMetric;
use kopje_engine::MetricSpec;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts};
use std::sync::{Arc, Weak};

const SECONDS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0];
const FIXED: &str = "the host's own metrics are valid";

pub(super) struct Instruments {
    plugin: String,
    /// For the names of its own metrics.
    id: String,
    pub(super) calls: IntCounterVec,
    pub(super) call_time: HistogramVec,
    pub(super) traps: IntCounter,
    pub(super) requests: IntCounterVec,
    pub(super) queue_time: Histogram,
    pub(super) work_time: Histogram,
    own: Mutex<Vec<Weak<OwnMetric>>>,
}

pub(super) fn calls(plugin: &str, version: Option<&str>) -> IntCounterVec {
    let mut options = Opts::new("kopje_calls_total", "Calls of handlers, by how they ended.")
        .const_label("plugin", plugin);
    if let Some(version) = version {
        options = options.const_label("version", version);
    }
    IntCounterVec::new(options, &["handler", "cause", "result"]).expect(FIXED)
}

impl Instruments {
    pub(super) fn new(plugin: &str, id: &str) -> Self {
        let of_plugin =
            |name: &str, help: &str| Opts::new(name, help).const_label("plugin", plugin);
        let timing = |options: Opts| HistogramOpts::from(options).buckets(SECONDS.into());
        // As controller-runtime names and labels them.
        let of_queue = |name: &str, help: &str| {
            Histogram::with_opts(timing(Opts::new(name, help).const_label("name", plugin)))
                .expect(FIXED)
        };
        let call_time = timing(of_plugin(
            "kopje_call_duration_seconds",
            "How long calls took, with their requests.",
        ));
        let requests = of_plugin(
            "kopje_requests_total",
            "Requests to the API server for a plugin, apart from its watches.",
        );
        Self {
            plugin: plugin.into(),
            id: id.into(),
            calls: calls(plugin, None),
            call_time: HistogramVec::new(call_time, &["handler"]).expect(FIXED),
            traps: IntCounter::with_opts(of_plugin(
                "kopje_traps_total",
                "Calls that trapped, or passed a limit.",
            ))
            .expect(FIXED),
            requests: IntCounterVec::new(requests, &["verb", "code"]).expect(FIXED),
            queue_time: of_queue(
                "workqueue_queue_duration_seconds",
                "How long objects waited in the queue.",
            ),
            work_time: of_queue(
                "workqueue_work_duration_seconds",
                "How long the work on an object took, with its writes.",
            ),
            own: Mutex::default(),
        }
    }

    /// A version that declares a metric just as the one before goes on from its values.
    pub(super) fn own(&self, spec: &MetricSpec) -> Option<Arc<OwnMetric>> {
        let mut own = self.own.lock();
        own.retain(|metric| metric.strong_count() > 0);
        own.iter()
            .filter_map(Weak::upgrade)
            .find(|metric| metric.spec == *spec)
            .or_else(|| {
                let metric = Arc::new(OwnMetric::new(&self.plugin, &self.id, spec).ok()?);
                own.push(Arc::downgrade(&metric));
                Some(metric)
            })
    }

    pub(super) fn families(&self) -> Vec<MetricFamily> {
        let all: [&dyn Collector; 6] = [
            &self.calls,
            &self.call_time,
            &self.traps,
            &self.requests,
            &self.queue_time,
            &self.work_time,
        ];
        all.iter()
            .flat_map(|collector| collector.collect())
            .collect()
    }
}
