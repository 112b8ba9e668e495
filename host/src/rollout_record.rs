//! Where a plugin's rollout stands, as its footprint has it, and the moves from there.
//!
//! ```text
//! Progressing -> Complete        Progressing, Complete <-> Held        any -> Aborted
//! ```
//!
//! `Complete` says that the new version has all objects. Its deletions may still be guarded.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// On a `Plugin` object, it carries a [`RolloutRequest`].
pub(crate) const REQUEST_ANNOTATION: &str = "kopje.dev/rollout";
const MOST_ABORTED: usize = 16;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RolloutRecord {
    /// The last version that had all objects.
    pub(crate) stable: Option<KnownVersion>,
    pub(crate) rollout: Option<StoredRollout>,
    /// Newest first.
    aborted: Vec<AbortedBuild>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownVersion {
    pub(crate) label: String,
    pub(crate) build: String,
    /// Of its code and settings, without those about rollouts.
    pub(crate) content: String,
    /// For one that was pulled: its reference with the digest, and its settings.
    pub(crate) origin: Option<String>,
    pub(crate) yaml: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredRollout {
    pub(crate) old: KnownVersion,
    /// Of the new version, so that neither a comment nor other steps make it another.
    pub(crate) content: String,
    pub(crate) status: RolloutStatus,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct AbortedBuild {
    content: String,
    reason: String,
    message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) enum Phase {
    #[default]
    Progressing,
    Held,
    Aborted,
    Complete,
}

/// The latest rollout.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RolloutStatus {
    /// Progressing, Held, Aborted or Complete.
    pub(crate) phase: Phase,
    pub(crate) old_version: String,
    pub(crate) new_version: String,
    /// Counted from 1. Left out after the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) step: Option<usize>,
    pub(crate) steps: usize,
    #[cfg_attr(test, schemars(with = "String"))]
    pub(crate) started: Timestamp,
    /// When its phase or step last changed.
    #[cfg_attr(test, schemars(with = "String"))]
    pub(crate) since: Timestamp,
    /// How many objects the steps so far give to the new version.
    pub(crate) objects: usize,
    /// On how many of those it has succeeded.
    pub(crate) succeeded: usize,
    /// Whether it has come to every object since the last step.
    pub(crate) settled: bool,
    /// Whether maxDeletions still applies.
    pub(crate) guarded: bool,
    /// How many deletions have counted towards that.
    pub(crate) deletions: usize,
    /// Why it was aborted: Failures, Trap, Loop or Requested.
    pub(crate) reason: String,
    /// What it waits for, or why it was held or aborted.
    pub(crate) message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Action {
    Promote,
    PromoteFully,
    Abort,
}

/// It names the state that the person saw, so it takes effect once, however long it is kept.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RolloutRequest {
    pub(crate) action: Action,
    pub(crate) since: Timestamp,
}

impl RolloutStatus {
    /// Whether nothing is left to decide.
    pub(crate) fn is_over(&self) -> bool {
        self.phase == Phase::Complete && !self.guarded
    }

    /// Whether the new version may run with no guard, as the last good one or as the next one's old.
    pub(crate) fn is_trusted(&self) -> bool {
        self.phase == Phase::Complete && (self.settled || !self.guarded)
    }

    /// For settings that have changed in nothing but `rollout` and `maxDeletions`.
    fn adapt(&mut self, steps: usize, is_guarded: bool) {
        self.steps = steps;
        self.guarded &= is_guarded;
        let is_released = self.phase == Phase::Held && !self.guarded;
        if is_released || (self.phase == Phase::Progressing && self.step > Some(steps)) {
            self.go_to(self.step);
        }
        self.step.take_if(|step| *step > steps);
    }

    /// Whether the old version is the active one.
    pub(crate) fn needs_old(&self) -> bool {
        self.phase == Phase::Aborted || self.step.is_some()
    }

    pub(crate) fn accepts(&self, request: RolloutRequest) -> bool {
        !self.is_over()
            && match request.action {
                // A step that has ended meanwhile is no reason to go on.
                Action::Abort => {
                    self.phase != Phase::Aborted
                        && (self.started..=self.since).contains(&request.since)
                }
                Action::Promote | Action::PromoteFully => request.since == self.since,
            }
    }

    /// Each state has a later time than the one before, whatever the replicas' clocks say.
    pub(crate) fn enter(&mut self, phase: Phase, message: String) {
        self.since = Timestamp::now().max(self.since + std::time::Duration::from_millis(1));
        (self.phase, self.message) = (phase, message);
    }

    /// Past the last step, the new version gets all objects.
    pub(crate) fn go_to(&mut self, step: Option<usize>) {
        self.step = step.filter(|step| *step <= self.steps);
        self.reason.clear();
        self.enter(
            self.step.map_or(Phase::Complete, |_| Phase::Progressing),
            String::new(),
        );
    }

    pub(crate) fn abort(&mut self, reason: &str, message: String) {
        (self.reason, self.guarded) = (reason.into(), false);
        self.enter(Phase::Aborted, message);
    }

    /// `is_guarded` if the settings have a `maxDeletions`.
    pub(crate) fn restart(&mut self, is_guarded: bool) {
        (self.guarded, self.deletions, self.objects, self.succeeded) = (is_guarded, 0, 0, 0);
        self.settled = false;
        self.go_to(Some(1));
        self.started = self.since;
    }

    pub(crate) fn summary(&self) -> String {
        let Self {
            old_version: old,
            new_version: new,
            steps,
            objects,
            succeeded,
            message,
            ..
        } = self;
        match (self.phase, self.step) {
            (Phase::Aborted, _) => {
                format!("version {new} is rolled back to {old}, since {message}")
            }
            (Phase::Held, _) => format!("version {new} is held, since {message}"),
            (_, Some(step)) => format!(
                "version {new} is at step {step} of {steps} beside {old}, and has succeeded on {succeeded} of its {objects} objects{}{message}",
                if message.is_empty() { "" } else { "; " }
            ),
            _ if self.guarded => {
                format!("version {new} has replaced {old}, and maxDeletions still applies")
            }
            _ => format!("version {new} has replaced {old}"),
        }
    }
}

impl RolloutRecord {
    pub(crate) fn status(&self) -> Option<&RolloutStatus> {
        self.rollout.as_ref().map(|rollout| &rollout.status)
    }

    /// What it comes to once `new` is the wanted version. `running` ran here when that came, and
    /// `kept` before a restart.
    pub(crate) fn wanting(
        mut self,
        new: &KnownVersion,
        [running, kept]: [Option<&KnownVersion>; 2],
        steps: usize,
        is_guarded: bool,
    ) -> Self {
        let (latest, stable) = (self.rollout.take(), self.stable.take());
        if steps == 0 && !is_guarded {
            return self;
        }
        let old = match (latest, stable) {
            (Some(mut same), _) if same.content == new.content => {
                same.status.adapt(steps, is_guarded);
                self.rollout = Some(same);
                self.follow_status(new);
                return self;
            }
            (Some(latest), _) if !latest.status.is_trusted() => Some(latest.old),
            (Some(latest), _) if latest.status.guarded && latest.old.content == new.content => None,
            (_, Some(stable)) if stable.content == new.content => None,
            (_, stable) => running.cloned().or(stable).or(kept.cloned()),
        };
        let Some(old) = old.filter(|old| old.content != new.content) else {
            self.stable = Some(new.clone());
            return self;
        };
        let mut status = RolloutStatus {
            old_version: old.label.clone(),
            new_version: new.label.clone(),
            steps,
            ..RolloutStatus::default()
        };
        status.restart(is_guarded);
        if let Some(earlier) = self
            .aborted
            .iter()
            .find(|earlier| earlier.content == new.content)
        {
            status.abort(&earlier.reason, earlier.message.clone());
        }
        self.rollout = Some(StoredRollout {
            old,
            content: new.content.clone(),
            status,
        });
        self.follow_status(new);
        self
    }

    /// Brings the rest into line with the rollout's status.
    pub(crate) fn follow_status(&mut self, new: &KnownVersion) {
        let Some(StoredRollout {
            old,
            content,
            status,
        }) = &self.rollout
        else {
            return;
        };
        self.stable = Some(if status.is_trusted() { new } else { old }.clone());
        self.aborted.retain(|earlier| earlier.content != *content);
        if status.phase == Phase::Aborted {
            let (reason, message) = (status.reason.clone(), status.message.clone());
            self.aborted.insert(
                0,
                AbortedBuild {
                    content: content.clone(),
                    reason,
                    message,
                },
            );
            self.aborted.truncate(MOST_ABORTED);
        }
    }
}
