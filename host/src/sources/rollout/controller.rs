//! Makes what runs on this replica match a rollout's record, and on the leader moves the record on.

use super::{decide, old_version};
use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::rollout_record::{KnownVersion, Phase, RolloutRecord, RolloutRequest, RolloutStatus};
use crate::sources::events::Subject;
use crate::sources::running::{running_from, save_last_good_if_started};
use crate::status::ShownRollout;
use crate::supervisor::PluginSupervisor;
use crate::supervisor::services::Services;
use kopje_engine::{FootprintEdit, Role, RolloutOrder};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const SHORTEST_GAP: Duration = Duration::from_millis(20);
const GAP: Duration = Duration::from_millis(200);
/// How often the footprint is read while a person or another replica may act at any time.
const READ_OFTEN: Duration = Duration::from_secs(1);
/// How often it is read otherwise, and written for mere counts.
const ROUTINE: Duration = Duration::from_secs(5);
/// How often the old version's Secrets are read.
const OLD_RECHECK: Duration = Duration::from_secs(15);

pub(super) struct Controller {
    supervisor: Arc<PluginSupervisor>,
    stem: String,
    subject: Subject,
    new: Candidate,
    bundle: Bundle,
    wanted: KnownVersion,
    /// What ran here when the new version came, and what ran before a restart.
    before: [Option<KnownVersion>; 2],
    /// Versions in memory, of which one may be the old one.
    loaded: Vec<Candidate>,
    old_checked: Option<Instant>,
    record: RolloutRecord,
    /// The footprint's, with the role in which it was last read.
    stored: Option<(RolloutRecord, Role)>,
    request: Option<RolloutRequest>,
    read_at: Instant,
    written_at: Instant,
    has_started_canary: bool,
    /// What the engine was last told: for which term, and how many steps.
    ordered: Option<(Role, Option<usize>)>,
    /// The build that is kept as the last good one.
    kept: Option<String>,
    /// The time of the state that was last logged.
    announced: Option<jiff::Timestamp>,
}

impl Controller {
    pub(super) async fn new(
        supervisor: Arc<PluginSupervisor>,
        stem: &str,
        subject: Subject,
        new: Candidate,
        bundle: Bundle,
        earlier: Option<&Self>,
    ) -> Self {
        let services = supervisor.services();
        let running = running_from(services, new.version.name(), stem).map(|(running, _)| running);
        let before = match &running {
            Some(running) => [Some(old_version::describe(running)), None],
            None => [None, old_version::describe_kept(services, stem).await],
        };
        let loaded = running
            .into_iter()
            .chain(
                earlier
                    .into_iter()
                    .flat_map(|earlier| earlier.loaded.clone()),
            )
            .collect();
        Self {
            stem: stem.into(),
            subject,
            wanted: old_version::describe(&new),
            new,
            bundle,
            before,
            loaded,
            old_checked: None,
            record: RolloutRecord::default(),
            stored: None,
            request: None,
            read_at: Instant::now(),
            written_at: Instant::now(),
            has_started_canary: false,
            ordered: None,
            kept: None,
            announced: None,
            supervisor,
        }
    }

    fn services(&self) -> &Services {
        self.supervisor.services()
    }

    fn name(&self) -> &str {
        self.new.version.name()
    }

    pub(super) fn new_version(&self) -> &Candidate {
        &self.new
    }

    fn running(&self) -> Option<(Candidate, Role)> {
        running_from(self.services(), self.name(), &self.stem)
    }

    fn runs(&self, candidate: &Candidate) -> bool {
        self.running()
            .is_some_and(|(running, _)| Arc::ptr_eq(&running.version, &candidate.version))
    }

    fn is_stored(&self) -> bool {
        self.stored
            .as_ref()
            .is_some_and(|(stored, _)| *stored == self.record)
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_stored() && self.record.status().is_none_or(RolloutStatus::is_over)
    }

    /// Returns itself if `stop` is cancelled first, and cancels that when it ends.
    pub(super) async fn run(mut self, stop: CancellationToken) -> Option<Self> {
        let _ended = stop.drop_guard_ref();
        let mut changes = self.services().status.changes();
        // A later version that failed to start may have changed both.
        (self.ordered, self.kept) = (None, None);
        while !self.is_done() {
            changes.mark_unchanged();
            // A tenant that has lost a right is stopped, and only a new load may start it again.
            if self.running().is_none() || self.reconcile().await.is_err() {
                self.withdraw().await;
                return None;
            }
            let next = async {
                sleep(SHORTEST_GAP).await;
                _ = tokio::time::timeout(GAP, changes.changed()).await;
            };
            if stop.run_until_cancelled(next).await.is_none() {
                return Some(self);
            }
        }
        None
    }

    /// After an error, leaves all objects to the active version.
    pub(super) async fn withdraw(&self) {
        if self
            .services()
            .status
            .lock()
            .active
            .get(self.name())
            .is_none_or(|active| active.stem == self.stem)
        {
            self.supervisor.end_canary(self.name()).await;
            self.services().engine.order_rollout(self.name(), None);
        }
    }

    /// For a later version. If this one has become the old one, nobody could promote it any more.
    pub(super) fn give_way(&self) {
        if self.record.status().is_some_and(RolloutStatus::is_trusted) && self.runs(&self.new) {
            self.new.version.release_deletions();
        }
    }

    pub(super) async fn reconcile(&mut self) -> Result<(), LoadFailure> {
        let unloaded = self
            .services()
            .election
            .as_ref()
            .map_or(Role::Sole, |_| Role::Standby);
        let role = self.running().map_or(unloaded, |(_, role)| role);
        if let Err(why) = self.read(&role).await {
            match &self.stored {
                None => return Err(LoadFailure::new(LoadFailureKind::Temporary, why)),
                Some((_, read_as)) if !read_as.is_same_term(&role) => return Ok(()),
                Some(_) => {}
            }
        }
        if role.may_write() {
            self.decide();
        }
        let converged = self.converge(&role).await;
        // A step counts only once it runs. An abort counts in any case.
        if converged.is_ok()
            || self
                .record
                .status()
                .is_some_and(|status| status.phase == Phase::Aborted)
        {
            self.write(&role).await;
            self.show(&role);
        }
        converged
    }

    /// Within its term, the leader's own record is ahead of the footprint's.
    async fn read(&mut self, role: &Role) -> Result<(), String> {
        let is_same_term = self
            .stored
            .as_ref()
            .is_some_and(|(_, read_as)| read_as.is_same_term(role));
        let is_lively = self
            .record
            .status()
            .is_some_and(|status| matches!(status.phase, Phase::Progressing | Phase::Held));
        if is_same_term && self.read_at.elapsed() < if is_lively { READ_OFTEN } else { ROUTINE } {
            return Ok(());
        }
        self.read_at = Instant::now();
        let footprint = self.services().io.footprints.read(self.name()).await?;
        self.request = footprint
            .rollout_request
            .and_then(|text| serde_json::from_str(&text).ok());
        if is_same_term && role.may_write() {
            return Ok(());
        }
        let stored = footprint.rollouts.get(&self.services().context.scope);
        let stored: RolloutRecord = serde_json::from_str(stored.map_or("{}", String::as_str))
            .map_err(|error| {
                format!(
                    "the rollout in {} is damaged ({error}); remove that key",
                    self.services().io.footprints.describe(self.name())
                )
            })?;
        let strategy = &self.new.strategy;
        let before = self.before.each_ref().map(Option::as_ref);
        self.record = stored.clone().wanting(
            &self.wanted,
            before,
            strategy.steps.len(),
            strategy.max_deletions.is_some(),
        );
        if self.record == stored {
            self.announced = stored.status().map(|status| status.since);
        }
        self.stored = Some((stored, role.clone()));
        Ok(())
    }

    fn decide(&mut self) {
        let services = self.supervisor.services();
        let local = services
            .status
            .lock()
            .rollout_requests
            .get(&self.stem)
            .copied();
        let runs_new = self.runs(&self.new);
        let Some(status) = self
            .record
            .rollout
            .as_mut()
            .map(|rollout| &mut rollout.status)
        else {
            return;
        };
        let Candidate {
            version, strategy, ..
        } = &self.new;
        version.label().clone_into(&mut status.new_version);
        if let Some(request) = [local, self.request]
            .into_iter()
            .flatten()
            .find(|request| status.accepts(*request))
        {
            if status.phase == Phase::Aborted {
                version.release_deletions();
            }
            decide::take_request(status, strategy, request.action);
        } else {
            let report = decide::needs_report(status)
                .then(|| services.engine.rollout_report(version.name()))
                .flatten();
            // After the report, which counts an object whose deletion is held as one it has come to.
            decide::take_deletions(status, strategy, &version.deletions());
            if let Some(report) =
                report.filter(|report| runs_new || (self.has_started_canary && report.has_canary))
            {
                decide::take_report(status, strategy, &report);
            }
        }
        self.record.follow_status(&self.wanted);
    }

    async fn converge(&mut self, role: &Role) -> Result<(), LoadFailure> {
        let supervisor = self.supervisor.clone();
        let engine = &supervisor.services().engine;
        let status = self
            .record
            .status()
            .cloned()
            .filter(|status| !status.is_over());
        let phase = status.as_ref().map(|status| status.phase);
        let active = match &status {
            Some(status) if status.needs_old() => self.old().await,
            _ => Ok(self.new.clone()),
        };
        self.guard(status.as_ref());
        let switched = async { self.switch_to(active.as_ref().map_err(Clone::clone)?).await }.await;
        if switched.is_err() && phase == Some(Phase::Aborted) && self.runs(&self.new) {
            supervisor.suspend(self.name(), &self.stem).await;
        }
        switched?;
        let active = active?;
        let step = status
            .as_ref()
            .and_then(|status| status.step)
            .filter(|_| phase != Some(Phase::Aborted));
        if step.is_some() {
            self.new.version.check_beside(&active.version).map_err(|why| {
                LoadFailure::permanent(format!("it cannot be rolled out in steps, since {why}; remove rollout from its settings for this change"))
            })?;
            if role.may_write() && !(self.has_started_canary && engine.has_canary(self.name())) {
                supervisor.begin_canary(&self.new).await?;
                (self.has_started_canary, self.ordered) = (true, None);
            }
        } else if engine.has_canary(self.name()) {
            supervisor.end_canary(self.name()).await;
        }
        let is_live = phase.is_some_and(|phase| phase != Phase::Aborted);
        self.order(role, is_live.then(|| step.unwrap_or(0)));
        self.keep_copies().await;
        Ok(())
    }

    async fn old(&mut self) -> Result<Candidate, LoadFailure> {
        let services = self.supervisor.services();
        let known = self
            .record
            .rollout
            .as_ref()
            .map(|rollout| rollout.old.clone())
            .unwrap_or_default();
        let is_checked = self
            .old_checked
            .is_some_and(|at| at.elapsed() < OLD_RECHECK);
        if let Some(old) = self
            .loaded
            .iter()
            .find(|one| is_checked && one.build == known.build)
        {
            return Ok(old.clone());
        }
        let old = old_version::load(services, &self.stem, &known, &self.loaded).await?;
        if let Some(rollout) = self.record.rollout.as_mut().filter(|_| {
            self.stored
                .as_ref()
                .is_none_or(|(stored, _)| stored.rollout.is_none())
        }) {
            old.version
                .label()
                .clone_into(&mut rollout.status.old_version);
        }
        (self.loaded, self.old_checked) = (vec![old.clone()], Some(Instant::now()));
        Ok(old)
    }

    /// An aborted version keeps its guard, for the calls that are still running.
    fn guard(&mut self, status: Option<&RolloutStatus>) {
        let known = self
            .record
            .rollout
            .as_ref()
            .map(|rollout| &rollout.old.build);
        self.loaded.retain(|one| Some(&one.build) == known);
        match (status, self.new.strategy.max_deletions) {
            (Some(status), _) if status.phase == Phase::Aborted => {}
            (Some(status), Some(limit)) if status.guarded => {
                let sent = if status.phase == Phase::Held {
                    limit
                } else {
                    status.deletions
                };
                self.new.version.guard_deletions(
                    limit,
                    sent,
                    self.loaded.first().map(|old| &*old.version),
                );
            }
            _ => {
                if !self.new.version.deletions().held.is_empty() {
                    self.ordered = None;
                }
                self.new.version.release_deletions();
            }
        }
    }

    async fn switch_to(&mut self, candidate: &Candidate) -> Result<(), LoadFailure> {
        if self.runs(candidate) {
            return Ok(());
        }
        let is_taken = self
            .services()
            .status
            .lock()
            .active
            .contains_key(self.name());
        if !is_taken && self.record.rollout.is_some() {
            // The old version must not take the canary's objects before that has started.
            self.services()
                .engine
                .order_rollout(self.name(), Some(RolloutOrder::wait()));
            self.ordered = None;
        }
        self.supervisor.run(&self.stem, candidate.clone()).await
    }

    /// With no number of steps, the plugin has no rollout that a new leader must read first.
    fn order(&mut self, role: &Role, steps: Option<usize>) {
        if self
            .ordered
            .as_ref()
            .is_some_and(|(term, ordered)| term.is_same_term(role) && *ordered == steps)
        {
            return;
        }
        let order = steps.map(|steps| RolloutOrder {
            role: role.clone(),
            shares: self
                .new
                .strategy
                .steps
                .iter()
                .take(steps)
                .map(|step| step.share.clone())
                .collect(),
        });
        self.services().engine.order_rollout(self.name(), order);
        self.ordered = Some((role.clone(), steps));
    }

    /// The last good version runs unguarded if the file breaks.
    async fn keep_copies(&mut self) {
        let services = self.supervisor.services();
        let name = self.new.version.name();
        let old = self.record.rollout.as_ref().map(|rollout| &rollout.old);
        let is_new_good = self.record.status().is_none_or(RolloutStatus::is_trusted);
        let good = old
            .filter(|_| !is_new_good)
            .map_or(&self.new.build, |old| &old.build);
        if self.kept.as_ref() == Some(good) {
            return;
        }
        if let Some(old) =
            old.filter(|_| self.record.status().is_some_and(|status| !status.is_over()))
            && let Some(bundle) = old_version::kept(services, &self.stem, old).await
        {
            let copies = if is_new_good {
                &services.last_good.previous()
            } else {
                &services.last_good
            };
            copies.keep(&self.stem, name, bundle).await;
        }
        if !is_new_good || save_last_good_if_started(services, name, &self.stem, &self.bundle).await
        {
            self.kept = Some(good.clone());
        }
    }

    async fn write(&mut self, role: &Role) {
        let Some((stored, _)) = self
            .stored
            .as_ref()
            .filter(|_| role.may_write() && !self.is_stored())
        else {
            return;
        };
        let state = |record: &RolloutRecord| {
            record.status().map(|status| {
                (
                    status.since,
                    status.guarded,
                    status.settled,
                    status.deletions,
                )
            })
        };
        if self.record.rollout.is_some()
            && state(stored) == state(&self.record)
            && self.written_at.elapsed() < ROUTINE
        {
            return;
        }
        let text = (self.record != RolloutRecord::default())
            .then(|| serde_json::json!(self.record).to_string());
        let edit = FootprintEdit::Rollout(self.services().context.scope.clone(), text);
        match self
            .services()
            .io
            .footprints
            .edit(self.name(), &edit, role.clone())
            .await
        {
            Ok(()) => self.stored = Some((self.record.clone(), role.clone())),
            Err(why) if self.written_at.elapsed() >= ROUTINE => {
                tracing::warn!(plugin = %self.new.version.title(), "a restart would set its rollout back, since {why}");
            }
            Err(_) => return,
        }
        self.written_at = Instant::now();
    }

    /// A standby shows only what the leader has stored.
    fn show(&mut self, role: &Role) {
        let status = self
            .record
            .status()
            .filter(|_| role.may_write() || self.is_stored())
            .cloned();
        if status
            .as_ref()
            .is_some_and(|status| status.phase == Phase::Complete)
        {
            self.before = [Some(self.wanted.clone()), None];
        }
        let host = &self.supervisor.services().status;
        let version = &self.new.version;
        if let Some(status) = status
            .as_ref()
            .filter(|status| role.may_write() && self.announced != Some(status.since))
        {
            self.announced = Some(status.since);
            self.announce(status);
        }
        let recorder = self.new.recorder.clone();
        if host
            .lock()
            .rollouts
            .get(&self.stem)
            .map(|shown| &shown.status)
            == status.as_ref()
        {
            if let Some(shown) = host.lock().rollouts.get_mut(&self.stem) {
                shown.recorder = recorder;
            }
            return;
        }
        let shown = status.map(|status| ShownRollout {
            name: version.name().into(),
            title: version.title().into(),
            status,
            recorder,
        });
        host.update(|host| {
            host.rollouts.remove(&self.stem);
            host.rollouts
                .extend(shown.map(|shown| (self.stem.clone(), shown)));
        });
    }

    fn announce(&self, status: &RolloutStatus) {
        let title = self.new.version.title();
        let (reason, summary) = match (status.phase, status.step) {
            (Phase::Aborted, _) => ("RolledBack", status.summary()),
            (Phase::Held, _) => ("RolloutHeld", status.summary()),
            (_, Some(step)) => (
                "RolloutStep",
                format!(
                    "version {} begins step {step} of {} beside {}",
                    status.new_version, status.steps, status.old_version
                ),
            ),
            (_, None) => ("RolloutComplete", status.summary()),
        };
        let is_warning = matches!(status.phase, Phase::Aborted | Phase::Held);
        if is_warning {
            tracing::warn!(plugin = %title, "{summary}");
        } else {
            tracing::info!(plugin = %title, "{summary}");
        }
        if status.phase == Phase::Aborted {
            *self
                .services()
                .status
                .lock()
                .rollbacks
                .entry((self.stem.clone(), status.reason.clone()))
                .or_default() += 1;
        }
        self.subject.post(
            self.services(),
            self.name(),
            ("rollout", reason),
            is_warning,
            &format!("{title}: {summary}"),
        );
    }
}
