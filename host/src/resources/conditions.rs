//! What has become of a `Plugin` object, as the conditions that `kubectl wait`, Flux and Argo CD read.

use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::rollout_record::{Phase, RolloutStatus};
use crate::status::ActivePlugin;
use jiff::Timestamp;
use kopje_engine::status::PluginOverview;
use serde_json::{Value, json};

const LONGEST_MESSAGE: usize = 16 * 1024;

pub(super) struct Verdict {
    pub(super) is_ready: bool,
    /// Whether the host goes on trying. If it does not and is not ready, it has stalled.
    pub(super) is_progressing: bool,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Verdict {
    fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            is_ready: false,
            is_progressing: true,
            reason,
            message: message.into(),
        }
    }

    fn ready(reason: &'static str, message: String) -> Self {
        Self {
            is_ready: true,
            is_progressing: false,
            reason,
            message,
        }
    }

    /// Whether it is likely to be over before anyone has read it.
    pub(super) fn is_passing(&self) -> bool {
        matches!(self.reason, "Loading" | "Starting")
    }

    /// `attempt` is how loading the present spec has ended, and `running` the version that serves.
    pub(super) fn of(
        attempt: Option<Option<&LoadFailure>>,
        running: Option<(&ActivePlugin, &PluginOverview)>,
        yaml: &str,
    ) -> Self {
        match (attempt, running) {
            (Some(Some(failure)), Some((active, _)))
                if failure.kind == LoadFailureKind::Outage
                    && active.candidate.has_settings(yaml) =>
            {
                Self {
                    is_ready: true,
                    ..Self::waiting("SourceUnreachable", &failure.message)
                }
            }
            (Some(Some(failure)), _) => {
                let serving = running
                    .map(|(_, overview)| format!("; version {} keeps serving", overview.version));
                Self {
                    is_progressing: matches!(
                        failure.kind,
                        LoadFailureKind::Temporary | LoadFailureKind::Outage
                    ),
                    ..Self::waiting(
                        "LoadFailed",
                        failure.message.clone() + &serving.unwrap_or_default(),
                    )
                }
            }
            (Some(None), Some((active, overview))) => Self::of_loaded(active, overview),
            _ => Self::waiting("Loading", "It is being pulled, compiled and started"),
        }
    }

    fn of_loaded(active: &ActivePlugin, overview: &PluginOverview) -> Self {
        if let Some(error) = &active.start_error {
            return Self::waiting("StartupFailed", error);
        }
        if !active.role.may_write() {
            return Self::waiting("Starting", "It waits for a replica to lead it");
        }
        let mut message = format!("Version {} is running", overview.version);
        if let Some(hindrance) = &overview.hindrance {
            let resources = hindrance.resources.join(", ");
            let detail = hindrance.detail.as_deref().unwrap_or_default();
            match &*hindrance.state {
                "syncing" => {
                    return Self::waiting("Starting", format!("It is listing {resources}"));
                }
                // A plugin may well be meant for resources that only some clusters have.
                "waiting" => message += &format!(", and waits for {detail} to be served"),
                _ => {
                    return Self::waiting(
                        "WatchFailed",
                        format!("It cannot watch {resources}: {detail}"),
                    );
                }
            }
        }
        match active.webhooks.as_deref() {
            None | Some("registered" | "waiting for their resources to be served") => {}
            Some(state)
                if state == "pending"
                    || state.starts_with("waiting")
                    || state.starts_with("left") =>
            {
                return Self::waiting("Starting", format!("Its webhooks are {state}"));
            }
            Some(error) => return Self::waiting("WebhooksFailed", error),
        }
        if overview.paused {
            return Self::ready("Paused", format!("Version {} is paused", overview.version));
        }
        Self::ready("Running", message)
    }

    /// A spec that has loaded is not ready before it has all objects.
    pub(super) fn with_rollout(self, rollout: Option<&RolloutStatus>) -> Self {
        let Some(rollout) = rollout.filter(|_| self.is_ready) else {
            return self;
        };
        let reason = match rollout.phase {
            Phase::Complete => return self,
            Phase::Progressing => "RollingOut",
            Phase::Held => "RolloutHeld",
            Phase::Aborted => "RolledBack",
        };
        let message = match rollout.step.filter(|_| rollout.phase == Phase::Progressing) {
            // Without the counts, which are written less often.
            Some(step) => format!(
                "Version {} is at step {step} of {}",
                rollout.new_version, rollout.steps
            ),
            None => rollout.summary().replacen('v', "V", 1),
        };
        Self {
            is_progressing: rollout.phase != Phase::Aborted,
            ..Self::waiting(reason, message)
        }
    }

    /// A condition keeps the time that it has in `before`, unless its status has changed.
    pub(super) fn conditions(&self, generation: i64, before: &Value) -> Value {
        let stalled = (!self.is_ready && !self.is_progressing).then_some(("Stalled", true));
        let all = [
            ("Ready", self.is_ready),
            ("Progressing", self.is_progressing),
        ]
        .into_iter()
        .chain(stalled);
        let condition = |(kind, holds)| {
            let status = if holds { "True" } else { "False" };
            let mut earlier = before.as_array().into_iter().flatten();
            let time = earlier
                .find(|one| one["type"] == kind && one["status"] == status)
                .map(|one| one["lastTransitionTime"].clone());
            json!({
                "type": kind,
                "status": status,
                "observedGeneration": generation,
                "lastTransitionTime": time.unwrap_or_else(|| format!("{:.0}", Timestamp::now()).into()),
                "reason": self.reason,
                "message": &self.message[..self.message.floor_char_boundary(LONGEST_MESSAGE)],
            })
        };
        all.map(condition).collect()
    }
}
