//! Shows a rollout in the host's status, the log and Events.

use super::controller::Controller;
use crate::rollout_record::{Phase, RolloutStatus};
use crate::status::ShownRollout;
use kopje_engine::Role;

impl Controller {
    /// A standby shows only what the leader has stored.
    pub(super) fn show(&mut self, role: &Role) {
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
