//! Runs the plugins that the sources hand over. `lifecycle` has the states of a version.

pub(crate) mod names;

pub(crate) mod services;

pub(crate) mod restrictions;

pub(crate) mod leftovers;

mod drain;
pub(crate) mod start;

mod lifecycle;

use crate::load::candidate::Candidate;
use crate::load::error::LoadFailure;
use drain::{clean_up, deactivate};
use futures::future::join_all;
use kopje_engine::{RolloutOrder, StopReason};
use lifecycle::State;
use services::Services;
use start::{Found, check, start};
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

    /// Compiles and checks a version. `superseded` cuts that short, so that a slow compilation
    /// cannot hold up its fix.
    pub(crate) async fn check(
        &self,
        stem: &str,
        found: Found,
        superseded: impl Future<Output = ()>,
    ) -> Result<Candidate, LoadFailure> {
        tokio::select! {
            checked = check(&self.services, stem, found) => checked,
            () = superseded => Err(LoadFailure::superseded()),
        }
    }

    /// Starts a version beside the active one, unless this replica stands by. The plugin's objects
    /// then wait for the next [`RolloutOrder`].
    pub(crate) async fn begin_canary(&self, candidate: &Candidate) -> Result<(), LoadFailure> {
        let Services { engine, names, .. } = &*self.services;
        let name = candidate.version.name();
        let entry = names.lock(name).await;
        let role = self.services.role(entry.term.as_ref());
        if role.may_write() {
            let started = start(&self.services, candidate, role).await?;
            engine.order_rollout(name, Some(RolloutOrder::wait()));
            self.tasks.spawn(
                entry
                    .draining
                    .track_future(clean_up(engine.begin_canary(started))),
            );
        }
        Ok(())
    }

    pub(crate) async fn end_canary(&self, name: &str) {
        let entry = self.services.names.lock(name).await;
        let stopped = self.services.engine.end_canary(name);
        self.tasks
            .spawn(entry.draining.track_future(clean_up(stopped)));
    }

    /// Runs the version of this file that last started, if there is one.
    pub(crate) async fn apply_last_good(&self, stem: &str) {
        if let Some(candidate) = self.services.last_good_version(stem).await {
            _ = self.run(stem, candidate).await;
        }
    }

    /// Takes a version as far as being active, and leaves the rest of its life to a task. Any
    /// failure leaves what runs as it was.
    pub(crate) async fn run(&self, stem: &str, candidate: Candidate) -> Result<(), LoadFailure> {
        let mut state = State::Checked(candidate);
        loop {
            match state {
                State::Refused(failure) => return Err(failure),
                State::Standby(_) | State::Leading(..) => break,
                _ => state = state.next(&self.services, stem).await,
            }
        }
        let services = self.services.clone();
        let stem = stem.to_owned();
        self.tasks.spawn(async move {
            while !matches!(state, State::Ended) {
                state = state.next(&services, &stem).await;
            }
        });
        Ok(())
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
