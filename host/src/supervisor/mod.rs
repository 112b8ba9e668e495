//! Runs the plugins that the sources hand over. `lifecycle` has the states of a version.

pub(crate) mod names;

pub(crate) mod services;

pub(crate) mod restrictions;

pub(crate) mod leftovers;

mod drain;
pub(crate) mod start;

mod lifecycle;

use crate::load::error::LoadFailure;
use drain::deactivate;
use futures::future::join_all;
use kopje_engine::StopReason;
use lifecycle::State;
use services::Services;
use start::Found;
use std::sync::Arc;
use tokio_util::task::TaskTracker;

pub(crate) struct PluginSupervisor {
    services: Arc<Services>,
    /// One for each version that is active or draining.
    tasks: TaskTracker,
}

impl PluginSupervisor {
    pub(crate) fn new(services: Services) -> Self {
        Self {
            services: Arc::new(services),
            tasks: TaskTracker::new(),
        }
    }

    pub(crate) fn services(&self) -> &Services {
        &self.services
    }

    /// Checks and starts a version, switches to it, and returns the plugin's name. Any failure
    /// leaves what runs as it was. `superseded` cuts the check short, so that a slow
    /// compilation cannot hold up its fix.
    pub(crate) async fn apply(
        &self,
        stem: &str,
        found: Found,
        superseded: impl Future<Output = ()>,
    ) -> Result<String, LoadFailure> {
        let checked = tokio::select! {
            state = State::Found(Box::new(found)).next(&self.services, stem) => state,
            () = superseded => State::Refused(LoadFailure::superseded()),
        };
        self.run(stem, checked).await
    }

    /// Runs the version of this file that last started, if there is one.
    pub(crate) async fn apply_last_good(&self, stem: &str) {
        if let Some(candidate) = self.services.last_good_version(stem).await {
            _ = self.run(stem, State::Checked(candidate)).await;
        }
    }

    /// Takes a version as far as being active, and leaves the rest of its life to a task.
    async fn run(&self, stem: &str, mut state: State) -> Result<String, LoadFailure> {
        let name = loop {
            match state {
                State::Refused(failure) => return Err(failure),
                State::Standby(ref active) | State::Leading(ref active, _) => {
                    break active.name().to_owned();
                }
                _ => state = state.next(&self.services, stem).await,
            }
        };
        let services = self.services.clone();
        let stem = stem.to_owned();
        self.tasks.spawn(async move {
            while !matches!(state, State::Ended) {
                state = state.next(&services, &stem).await;
            }
        });
        Ok(name)
    }

    /// Keeps a name for the file that ran it before a restart, since another may declare it too.
    pub(crate) async fn reserve(&self, name: &str, stem: &str) {
        self.services
            .names
            .lock(name)
            .await
            .holder
            .get_or_insert_with(|| stem.into());
    }

    /// Begins to unload a plugin, unless another file has taken its name over.
    pub(crate) async fn remove(&self, name: &str, stem: &str) {
        let entry = self.services.names.lock(name).await;
        if entry.is_held_by(stem) {
            deactivate(&self.services, entry, StopReason::Unload);
        }
    }

    /// Stops a plugin that may no longer run, and leaves its records whatever `onUnload` says.
    pub(crate) async fn suspend(&self, name: &str, stem: &str) {
        let entry = self.services.names.lock(name).await;
        if entry.is_held_by(stem) {
            deactivate(&self.services, entry, StopReason::Swap);
        }
    }

    /// It takes effect at once, so that it works while a new version cannot be loaded.
    pub(crate) fn set_paused(&self, stem: &str, is_paused: bool) {
        let mut status = self.services.status.lock();
        if status.paused.insert(stem.into(), is_paused) == Some(is_paused) {
            return;
        }
        let active = status.active.values().find(|active| active.stem == stem);
        let candidate = active.map(|active| active.candidate.clone());
        drop(status);
        if let Some(candidate) = candidate {
            self.services.apply_pause(stem, &candidate);
        }
    }

    /// Resolves when every call has ended, what it decided is committed, and `cleanup` has run.
    pub(crate) async fn stop(&self) {
        let stop = |name: String| async move {
            deactivate(
                &self.services,
                self.services.names.lock(&name).await,
                StopReason::Shutdown,
            );
        };
        join_all(self.services.names.all().into_iter().map(stop)).await;
        self.tasks.close();
        self.tasks.wait().await;
    }
}
