//! Metrics and traces. A host that is asked for neither records nothing.

mod exporter;
mod own_metrics;

mod instruments;
mod traces;

pub(crate) mod recorder;

use crate::blocking::blocking;
use anyhow::Result;
use instruments::Instruments;
use kopje_engine::{MetricSpec, Version};
use parking_lot::Mutex;
use recorder::Recorder;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use traces::Tracing;

#[derive(Default)]
pub(crate) struct Telemetry {
    /// By plugin, so that counts outlast a swap. None if metrics are off.
    instruments: Option<Mutex<BTreeMap<String, Weak<Instruments>>>>,
    tracing: Option<Tracing>,
}

impl Telemetry {
    pub(crate) fn new(has_metrics: bool) -> Result<Self> {
        Ok(Self {
            instruments: has_metrics.then(Mutex::default),
            tracing: Tracing::from_environment()?,
        })
    }

    /// The calls of a version that `may_share` its plugin with another are counted under its label.
    pub(crate) fn recorder(
        &self,
        version: &Version,
        metrics: &[MetricSpec],
        may_share: bool,
    ) -> Option<Arc<Recorder>> {
        let plugin = version.title();
        let instruments = self.instruments.as_ref().map(|all| {
            let mut all = all.lock();
            all.retain(|_, instruments| instruments.strong_count() > 0);
            let instruments = all
                .get(plugin)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Arc::new(Instruments::new(plugin, version.name())));
            all.insert(plugin.into(), Arc::downgrade(&instruments));
            instruments
        });
        let own = instruments
            .iter()
            .flat_map(|instruments| metrics.iter().filter_map(|spec| instruments.own(spec)))
            .collect();
        let tracing = self
            .tracing
            .as_ref()
            .map(|tracing| tracing.of(plugin, version.label()));
        (instruments.is_some() || tracing.is_some()).then(|| {
            Arc::new(Recorder {
                own_calls: may_share.then(|| instruments::calls(plugin, Some(version.label()))),
                instruments,
                own,
                tracing,
            })
        })
    }

    pub(crate) async fn flush(&self) {
        if let Some(tracing) = self.tracing.clone() {
            blocking(move || tracing.shut_down()).await;
        }
    }
}
