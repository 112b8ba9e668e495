//! Makes the versions that run here, their guard and their copies on disk match a rollout's record.

use super::controller::Controller;
use super::old_version;
use crate::load::candidate::Candidate;
use crate::load::error::LoadFailure;
use crate::rollout_record::{Phase, RolloutStatus};
use crate::sources::running::save_last_good_if_started;
use kopje_engine::{Role, RolloutOrder};
use std::time::Duration;
use tokio::time::Instant;

/// How often the old version's Secrets are read.
const OLD_RECHECK: Duration = Duration::from_secs(15);

impl Controller {
    pub(super) async fn converge(&mut self, role: &Role) -> Result<(), LoadFailure> {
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
}
