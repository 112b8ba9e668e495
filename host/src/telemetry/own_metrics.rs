//! A metric that a plugin has declared.

use kopje_engine::MetricSpec;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts};
use std::collections::HashSet;

const MOST_SERIES: usize = 500;

pub(super) struct OwnMetric {
    pub(super) spec: MetricSpec,
    values: Values,
    series: Mutex<HashSet<Vec<String>>>,
}

enum Values {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

impl OwnMetric {
    pub(super) fn new(plugin: &str, id: &str, spec: &MetricSpec) -> prometheus::Result<Self> {
        let name = format!("plugin_{}_{}", id.replace('-', "_"), spec.name);
        let options =
            Opts::new(name, spec.help.replace(char::is_control, " ")).const_label("plugin", plugin);
        let labels: Vec<&str> = spec.labels.iter().map(String::as_str).collect();
        let values = match spec.kind.as_str() {
            "counter" => Values::Counter(CounterVec::new(options, &labels)?),
            "gauge" => Values::Gauge(GaugeVec::new(options, &labels)?),
            _ => Values::Histogram(HistogramVec::new(
                HistogramOpts::from(options).buckets(spec.buckets.clone()),
                &labels,
            )?),
        };
        Ok(Self {
            spec: spec.clone(),
            values,
            series: Mutex::default(),
        })
    }

    pub(super) fn measure(&self, value: f64, labels: &[String]) -> Result<(), String> {
        if labels.len() != self.spec.labels.len() {
            return Err(format!(
                "it has {} labels, and was given {} values for them",
                self.spec.labels.len(),
                labels.len()
            ));
        }
        if !value.is_finite() || (value < 0.0 && matches!(self.values, Values::Counter(_))) {
            return Err("a value must be finite, and a counter's cannot be negative".into());
        }
        let labels: Vec<String> = labels
            .iter()
            .map(|label| label.replace(char::is_control, " "))
            .collect();
        let mut series = self.series.lock();
        if !series.contains(&labels) {
            if series.len() == MOST_SERIES {
                return Err(format!(
                    "it has {MOST_SERIES} series already; use labels that have few values"
                ));
            }
            series.insert(labels.clone());
        }
        match &self.values {
            Values::Counter(all) => all.with_label_values(&labels).inc_by(value),
            Values::Gauge(all) => all.with_label_values(&labels).set(value),
            Values::Histogram(all) => all.with_label_values(&labels).observe(value),
        }
        Ok(())
    }

    pub(super) fn families(&self) -> Vec<MetricFamily> {
        match &self.values {
            Values::Counter(all) => all.collect(),
            Values::Gauge(all) => all.collect(),
            Values::Histogram(all) => all.collect(),
        }
    }
}
