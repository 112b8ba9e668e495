//! One seat for each plugin name: which file holds it, and which version runs in it.
//!
//! A seat stays locked from a version's `startup` to the switch, and for the whole of an unload.

use super::Plugins;
use super::candidate::Candidate;
use super::settings::OnUnload;
use super::source::{Failure, Outlook};
use kopje_engine::StopReason;
use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Mutex;

const COMMIT_POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Seats(std::sync::Mutex<BTreeMap<String, Arc<Mutex<Seat>>>>);

impl Seats {
    fn by_name(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Mutex<Seat>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn of(&self, name: &str) -> Arc<Mutex<Seat>> {
        self.by_name().entry(name.into()).or_default().clone()
    }

    pub(super) fn all(&self) -> Vec<Arc<Mutex<Seat>>> {
        self.by_name().values().cloned().collect()
    }
}

#[derive(Default)]
pub(super) struct Seat {
    /// The file's name, without `.wasm`.
    holder: Option<String>,
    running: Option<Candidate>,
}

impl Seat {
    pub(super) fn reserve(&mut self, stem: &str) {
        self.holder.get_or_insert_with(|| stem.into());
    }

    pub(super) fn is_held_by(&self, stem: &str) -> bool {
        self.holder.as_deref() == Some(stem)
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub(super) fn running_from(&self, stem: &str) -> Option<&Candidate> {
        self.running.as_ref().filter(|_| self.is_held_by(stem))
    }

    /// Starts the candidate and switches to it. A holder whose file is gone gives way.
    pub(super) async fn take(&mut self, plugins: &Plugins, stem: &str, candidate: Candidate) -> Result<(), Failure> {
        let (name, label) = (candidate.version.name(), candidate.version.label());
        let is_present =
            |holder: &&String| plugins.listing.borrow().get(*holder).is_some_and(|files| files.wasm.is_some());
        if let Some(holder) = self.holder.as_ref().filter(|holder| *holder != stem).filter(is_present) {
            let why = format!(
                "{holder}.wasm is the plugin {name:?} already; remove either, or set another name in {stem}.yaml"
            );
            return Err(Failure::new(Outlook::Passing, why));
        }
        let started =
            plugins.engine.start(candidate.version.clone()).await.map_err(|error| {
                Failure::new(if error.permanent { Outlook::Lasting } else { Outlook::Passing }, error)
            })?;
        let file = format_args!("{stem}.wasm");
        match &self.running {
            Some(old) => {
                tracing::info!(plugin = %name, version = %label, %file, "swapped from {}", old.version.label())
            }
            None => tracing::info!(plugin = %name, version = %label, %file, "loaded"),
        }
        let stopped = plugins.engine.activate(started);
        self.holder = Some(stem.into());
        if let Some((old, stopped)) = self.running.replace(candidate).zip(stopped) {
            plugins.departures.spawn(async move {
                old.program.drained().await;
                stopped.clean_up().await;
            });
        }
        Ok(())
    }

    /// Stops the plugin, and returns once its last write is made and its `cleanup` has run.
    pub(super) async fn empty(&mut self, plugins: &Plugins, reason: StopReason) {
        self.holder = None;
        let Some(Candidate { version, program, on_unload, .. }) = self.running.take() else { return };
        let Some(stopped) = plugins.engine.deactivate(version.name(), reason) else { return };
        program.drained().await;
        while plugins.engine.is_working_for(version.name()) {
            tokio::time::sleep(COMMIT_POLL).await;
        }
        stopped.clean_up().await;
        if reason == StopReason::Unload {
            tracing::info!(plugin = %version.name(), version = %version.label(), "unloaded");
            let release = on_unload == OnUnload::Release;
            crate::orphans::settle(&plugins.world, &plugins.engine.catalog(), version.name(), release).await;
        }
    }
}
