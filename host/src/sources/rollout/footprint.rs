//! Reads and writes a rollout's record.

use super::controller::Controller;
use crate::rollout_record::{Phase, RolloutRecord};
use kopje_engine::{FootprintEdit, Role};
use std::time::Duration;
use tokio::time::Instant;

/// How often the footprint is read while a person or another replica may act at any time.
const READ_OFTEN: Duration = Duration::from_secs(1);
/// How often it is read otherwise, and written for mere counts.
const ROUTINE: Duration = Duration::from_secs(5);

impl Controller {
    /// Within its term, the leader's own record is ahead of the footprint's.
    pub(super) async fn read(&mut self, role: &Role) -> Result<(), String> {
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

    pub(super) async fn write(&mut self, role: &Role) {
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
}
