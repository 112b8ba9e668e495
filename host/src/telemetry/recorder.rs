//! Takes what the engine tells of one version's work into metrics and traces.

use super::instruments::Instruments;
use super::own_metrics::OwnMetric;
use super::traces::Tracing;
use anyhow::Result;
use jiff::Timestamp;
use kopje_engine::{ApiError, Observer, Span, TraceOrigin};
use prometheus::IntCounterVec;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use std::sync::Arc;
use std::time::Duration;

/// Records the work of one version.
pub(crate) struct Recorder {
    pub(super) instruments: Option<Arc<Instruments>>,
    /// In place of the count that all versions share.
    pub(super) own_calls: Option<IntCounterVec>,
    pub(super) own: Vec<Arc<OwnMetric>>,
    pub(super) tracing: Option<Tracing>,
}

impl Recorder {
    pub(crate) fn families(&self) -> Vec<MetricFamily> {
        let own = self.own.iter().flat_map(|metric| metric.families());
        self.instruments
            .iter()
            .flat_map(|instruments| instruments.families())
            .chain(self.calls_of_version())
            .chain(own)
            .collect()
    }

    /// What no other version of the plugin shows.
    pub(crate) fn calls_of_version(&self) -> Vec<MetricFamily> {
        self.own_calls.iter().flat_map(Collector::collect).collect()
    }
}

impl Observer for Recorder {
    fn pass_began(&self, woken: Timestamp, now: Timestamp) {
        if let Some(all) = &self.instruments {
            all.queue_time
                .observe(now.duration_since(woken).as_secs_f64().max(0.0));
        }
    }

    fn pass_ended(&self, duration: Duration) {
        if let Some(all) = &self.instruments {
            all.work_time.observe(duration.as_secs_f64());
        }
    }

    fn call_ended(
        &self,
        handler: &str,
        cause: &'static str,
        result: &'static str,
        duration: Duration,
    ) {
        if let Some(instruments) = &self.instruments {
            self.own_calls
                .as_ref()
                .unwrap_or(&instruments.calls)
                .with_label_values(&[handler, cause, result])
                .inc();
            instruments
                .call_time
                .with_label_values(&[handler])
                .observe(duration.as_secs_f64());
            instruments.traps.inc_by((result == "trap").into());
        }
    }

    fn request_ended(&self, verb: &'static str, error: Option<&ApiError>) {
        if let Some(instruments) = &self.instruments {
            let code = error.map(|error| error.code.to_string());
            instruments
                .requests
                .with_label_values(&[verb, code.as_deref().unwrap_or("2xx")])
                .inc();
        }
    }

    fn measure(&self, metric: &str, value: f64, labels: &[String]) -> Result<(), String> {
        match self.own.iter().find(|own| own.spec.name == metric) {
            Some(own) => own.measure(value, labels),
            None if self.instruments.is_none() => Ok(()),
            None => Err("the plugin does not declare it".into()),
        }
    }

    fn trace(&self, origin: &dyn Fn() -> TraceOrigin) -> Option<Arc<dyn Span>> {
        Some(self.tracing.as_ref()?.root(origin()))
    }
}
