//! This replica in the election: what it has seen, and the plugins for which it is a candidate.

use super::seen::{Seen, SeenLeases};
use super::term::{Term, TermState};
use super::timing::Timing;
use crate::options::RunOptions;
use kopje_cluster::{Client, LeaseState, Leases};
use kopje_engine::{PLUGIN_LEASE_PREFIX, is_dns_label};
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) struct Election {
    pub(super) leases: Leases,
    pub(super) identity: String,
    pub(super) timing: Timing,
    pub(super) state: Mutex<State>,
    /// Starts the next round early.
    pub(super) prompt: Notify,
    /// Told after each round.
    pub(super) changes: watch::Sender<()>,
    pub(super) resigning: CancellationToken,
    pub(super) tasks: TaskTracker,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) seen: SeenLeases,
    pub(super) candidacies: BTreeMap<String, Candidacy>,
    pub(super) must_list: bool,
    pub(super) has_warned_of_scope: bool,
}

#[derive(Default)]
pub(super) struct Candidacy {
    is_paused: bool,
    /// Without its extension.
    pub(super) file: String,
    pub(super) waiting: Option<oneshot::Sender<Term>>,
    pub(super) term: Option<Arc<TermState>>,
}

pub(super) fn lease_name(plugin: &str) -> String {
    format!("{PLUGIN_LEASE_PREFIX}{plugin}")
}

/// Tells this process from all others, and begins with its pod's name.
pub(crate) fn new_identity() -> String {
    let host = std::env::var("HOSTNAME")
        .ok()
        .filter(|name| is_dns_label(name));
    format!(
        "{}-{:08x}",
        host.as_deref().unwrap_or("host"),
        fastrand::u32(..)
    )
}

impl Election {
    pub(crate) fn new(client: Client, options: &RunOptions) -> Arc<Self> {
        let namespace = options.state.namespace(&client);
        let timing = Timing(options.lease_duration);
        Arc::new(Self {
            leases: Leases::new(client, namespace, options.scope(), timing.term() / 2),
            identity: new_identity(),
            timing,
            state: Mutex::default(),
            prompt: Notify::new(),
            changes: watch::Sender::default(),
            resigning: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.prompt.notify_one();
    }

    pub(crate) fn lease_duration(&self) -> Duration {
        self.timing.0
    }

    /// Offers to lead a plugin, which this replica has from the file of this name.
    pub(crate) fn add_candidate(&self, plugin: &str, stem: &str) {
        self.change(|state| state.candidacies.entry(plugin.into()).or_default().file = stem.into());
    }

    /// Changes whenever what is known of the Leases may have.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Resolves when something about the Leases holds.
    pub(crate) async fn wait_until(&self, holds: impl Fn() -> bool) {
        _ = self.changes().wait_for(|()| holds()).await;
    }

    /// The plugin that another replica, which may be alive, has from the file of this name.
    pub(crate) fn plugin_of_file(&self, stem: &str) -> Option<String> {
        let state = self.state();
        let mut others = state
            .seen
            .replicas()
            .filter(|seen| seen.holder().is_some_and(|holder| holder != self.identity));
        others.find_map(|Seen { lease, .. }| {
            // A replica of the first release names no files.
            let name = lease.files.get(stem).map_or(stem, String::as_str);
            lease
                .note
                .split(',')
                .any(|offered| offered == name)
                .then(|| name.into())
        })
    }

    pub(crate) fn has_read_leases(&self) -> bool {
        self.state().seen.has_listed()
    }

    /// A term that has begun goes on until it is dropped.
    pub(crate) fn withdraw(&self, plugin: &str) {
        self.change(|state| _ = state.candidacies.remove(plugin));
    }

    /// Leaves the plugin to the others until the next `win`.
    pub(crate) fn pause(&self, plugin: &str) {
        self.change(|state| {
            if let Some(candidacy) = state.candidacies.get_mut(plugin) {
                candidacy.is_paused = true;
            }
        });
    }

    /// Waits for a term. None if the candidacy is withdrawn, or a later call has taken this one's
    /// place.
    pub(crate) async fn win(&self, plugin: &str) -> Option<Term> {
        let (waiting, won) = oneshot::channel();
        self.change(|state| {
            if let Some(candidacy) = state.candidacies.get_mut(plugin) {
                candidacy.is_paused = false;
                candidacy.waiting = Some(waiting);
            }
        });
        won.await.ok()
    }

    /// The version that the plugin's leader has started.
    pub(crate) fn leading_version(&self, plugin: &str) -> Option<String> {
        Some(
            self.state()
                .seen
                .get(&lease_name(plugin))?
                .lease
                .note
                .clone(),
        )
    }

    /// For each other replica that may be alive, whether it has the plugin. None before the Leases
    /// have been read.
    pub(crate) fn others_having(&self, plugin: &str) -> Option<Vec<bool>> {
        let state = self.state();
        let others = state
            .seen
            .replicas()
            .filter(|seen| seen.holder().is_some_and(|holder| holder != self.identity));
        let having = others.map(|seen| seen.lease.note.split(',').any(|offered| offered == plugin));
        state.seen.has_listed().then(|| having.collect())
    }

    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    /// The replicas that may be alive, this one too, in order.
    pub(crate) fn replicas(&self) -> BTreeSet<String> {
        let state = self.state();
        let holders = state.seen.replicas().filter_map(Seen::holder);
        holders.chain([&*self.identity]).map(Into::into).collect()
    }

    pub(crate) fn has_leader(&self, plugin: &str) -> bool {
        self.state()
            .seen
            .get(&lease_name(plugin))
            .and_then(Seen::holder)
            .is_some()
    }

    /// For a plugin that is gone. If it has just come back, its leader only has to begin a new term.
    pub(crate) async fn delete_lease(&self, plugin: &str) {
        _ = self.leases.delete(&lease_name(plugin), None).await;
    }

    pub(crate) fn is_elsewhere(&self, plugin: &str) -> bool {
        self.others_having(plugin)
            .is_some_and(|others| others.contains(&true))
    }
}

impl State {
    pub(super) fn offered(&self) -> impl Iterator<Item = &str> {
        self.candidacies
            .iter()
            .filter(|(_, candidacy)| !candidacy.is_paused)
            .map(|(plugin, _)| plugin.as_str())
    }

    pub(super) fn lease(&self, name: String) -> LeaseState {
        self.seen.get(&name).map_or_else(
            || LeaseState {
                name: name.clone(),
                ..LeaseState::default()
            },
            |seen| seen.lease.clone(),
        )
    }
}
