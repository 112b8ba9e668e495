//! What has become of the plugin directory, as plain values for the endpoints and the webhooks.
//!
//! Its lock is never held for long, whatever a load or an unload waits for.

use crate::election::replica::Election;
use crate::load::candidate::Candidate;
use crate::load::error::LoadFailure;
use crate::plugin_object::tenant_of;
use crate::rollout_record::{RolloutRequest, RolloutStatus};
use crate::telemetry::recorder::Recorder;
use jiff::Timestamp;
use kopje_engine::Role;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct HostStatus {
    fields: Mutex<StatusFields>,
    /// Told of each load, swap, unload and change of role.
    changes: watch::Sender<()>,
    /// How many files are between being read and being loaded or refused.
    loading: watch::Sender<usize>,
}

#[derive(Default)]
pub(crate) struct StatusFields {
    /// By the plugin's name.
    pub(crate) active: BTreeMap<String, ActivePlugin>,
    /// The files in the directory by their stem, which is the name without its extension, with
    /// whether there is a component.
    pub(crate) files: BTreeMap<String, bool>,
    /// By stem.
    pub(crate) errors: BTreeMap<String, LoadErrorStatus>,
    /// By stem, how the last attempt to load an object ended.
    pub(crate) attempts: BTreeMap<String, ObjectAttempt>,
    /// By stem, what the YAML says now, whether or not it has loaded.
    pub(crate) paused: BTreeMap<String, bool>,
    /// By stem.
    pub(crate) rollouts: BTreeMap<String, ShownRollout>,
    /// By stem, what a person has last asked of its rollout through this replica.
    pub(crate) rollout_requests: BTreeMap<String, RolloutRequest>,
    /// By stem and reason, the rollouts that this replica has aborted.
    pub(crate) rollbacks: BTreeMap<(String, String), u64>,
    /// Whether there may be objects that the host has not been able to list.
    pub(crate) lacks_objects: bool,
    /// By stem, what loads although it is probably not what was meant.
    pub(crate) warnings: BTreeMap<String, Vec<LoadWarning>>,
    /// The files that were there at the start, and have neither loaded nor failed yet.
    pub(crate) untried: BTreeSet<String>,
    /// The YAMLs with no component.
    pub(crate) lone_settings: BTreeSet<String>,
    /// The plugins with webhooks that were removed on purpose.
    pub(crate) unloaded: BTreeSet<String>,
    /// How many objects hold the finalizer of a plugin that is not loaded.
    pub(crate) orphans: BTreeMap<String, usize>,
    pub(crate) load_failures: u64,
    /// Whether the files that were there at the start have each loaded or failed.
    pub(crate) has_started: bool,
    /// Whether webhooks are served, and there is no certificate for that yet.
    pub(crate) lacks_certificate: bool,
    /// None if webhooks are not served.
    pub(crate) is_registration_failing: Option<bool>,
    /// The webhook server's answers, by HTTP status.
    pub(crate) reviews: BTreeMap<u16, u64>,
}

pub(crate) struct ActivePlugin {
    pub(crate) stem: String,
    pub(crate) candidate: Candidate,
    pub(crate) role: Role,
    pub(crate) since: Timestamp,
    pub(crate) swaps: u64,
    /// For a plugin with webhooks: `registered`, or what stands in the way of that.
    pub(crate) webhooks: Option<String>,
    /// Why it last failed to start as the leader.
    pub(crate) start_error: Option<String>,
}

pub(crate) struct ShownRollout {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) status: RolloutStatus,
    /// The new version's, while that is not the active one.
    pub(crate) recorder: Option<Arc<Recorder>>,
}

pub(crate) struct ObjectAttempt {
    /// The spec that was tried.
    pub(crate) yaml: Arc<str>,
    pub(crate) failure: Option<LoadFailure>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoadErrorStatus {
    pub(crate) file: String,
    pub(crate) at: Timestamp,
    pub(crate) error: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadWarning {
    pub(crate) file: String,
    pub(crate) warning: String,
}

/// A file that runs no plugin here.
pub(crate) struct IdleFile {
    pub(crate) stem: String,
    /// The plugin that another live replica has from it.
    pub(crate) elsewhere: Option<String>,
}

/// Counts as one file that is loading, for as long as it lives.
pub(crate) struct Loading(watch::Sender<usize>);

impl Drop for Loading {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl HostStatus {
    pub(crate) fn lock(&self) -> MutexGuard<'_, StatusFields> {
        self.fields.lock()
    }

    /// Makes a change that others wait for.
    pub(crate) fn update(&self, change: impl FnOnce(&mut StatusFields)) {
        change(&mut self.lock());
        self.changes.send_replace(());
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn begin_loading(&self) -> Loading {
        self.loading.send_modify(|count| *count += 1);
        Loading(self.loading.clone())
    }

    pub(crate) fn is_loading(&self) -> bool {
        *self.loading.borrow() > 0
    }

    /// Resolves when no file is loading.
    pub(crate) async fn loads_settled(&self) {
        _ = self.loading.subscribe().wait_for(|count| *count == 0).await;
    }

    pub(crate) fn set_active(&self, stem: &str, candidate: &Candidate, role: Role) {
        let name = candidate.version.name();
        self.update(|status| {
            let (since, swaps) = match status.active.remove(name) {
                Some(old) if Arc::ptr_eq(&old.candidate.version, &candidate.version) => {
                    (old.since, old.swaps)
                }
                old => (Timestamp::now(), old.map_or(0, |old| old.swaps + 1)),
            };
            let webhooks = candidate.version.has_webhooks().then(|| "pending".into());
            status.active.insert(
                name.into(),
                ActivePlugin {
                    stem: stem.into(),
                    candidate: candidate.clone(),
                    role,
                    since,
                    swaps,
                    webhooks,
                    start_error: None,
                },
            );
            status.unloaded.remove(name);
            status.orphans.remove(name);
        });
    }

    pub(crate) fn set_unloaded(&self, name: &str) {
        self.update(|status| {
            if status
                .active
                .remove(name)
                .is_some_and(|old| old.candidate.version.has_webhooks())
            {
                status.unloaded.insert(name.into());
            }
        });
    }

    pub(crate) fn set_orphans(&self, name: &str, count: usize) {
        let mut status = self.lock();
        status.orphans.remove(name);
        if count > 0 && !status.active.contains_key(name) {
            status.orphans.insert(name.into(), count);
        }
    }

    /// A file that is still loading counts only if it has been since the start. A tenant's
    /// mistake is not the host's, so no `Plugin` does.
    pub(crate) fn idle_files(&self, election: Option<&Election>) -> Vec<IdleFile> {
        let status = self.lock();
        let is_idle = |stem: &&String| {
            (status.errors.contains_key(*stem)
                || status.untried.contains(*stem)
                || status.lone_settings.contains(*stem))
                && tenant_of(stem).is_none()
                && status.active.values().all(|active| active.stem != **stem)
        };
        let elsewhere = |stem: &str| {
            election?
                .plugin_of_file(stem)
                .filter(|name| !status.active.contains_key(name))
        };
        status
            .files
            .keys()
            .filter(is_idle)
            .map(|stem| IdleFile {
                stem: stem.clone(),
                elsewhere: elsewhere(stem),
            })
            .collect()
    }
}
