//! The leader's decisions: when a step ends, and when a version is held or rolled back.

use crate::load::settings::rollout::{Step, Strategy};
use crate::rollout_record::{Action, Phase, RolloutStatus};
use jiff::Timestamp;
use kopje_engine::{Deletions, RolloutReport};
use std::time::Duration;

/// How long the guard lasts at least once the new version has all objects, since a wrong version may
/// delete only in a later call.
const GUARDED_FOR: Duration = Duration::from_secs(600);

pub(super) fn take_request(status: &mut RolloutStatus, strategy: &Strategy, action: Action) {
    match (action, status.phase) {
        (Action::Abort, _) => return status.abort("Requested", "someone asked for that".into()),
        (_, Phase::Aborted) => status.restart(strategy.max_deletions.is_some()),
        (_, Phase::Progressing) => status.go_to(status.step.map(|step| step + 1)),
        (_, Phase::Held | Phase::Complete) => {
            status.guarded = false;
            status.go_to(status.step);
        }
    }
    if action == Action::PromoteFully {
        status.go_to(None);
    }
}

pub(super) fn take_deletions(
    status: &mut RolloutStatus,
    strategy: &Strategy,
    deletions: &Deletions,
) {
    let Some(limit) = strategy
        .max_deletions
        .filter(|_| status.guarded && status.phase != Phase::Held)
    else {
        return;
    };
    status.deletions = status.deletions.max(deletions.sent);
    if !deletions.held.is_empty() {
        let message = format!(
            "it is about to delete more than the {limit} objects of maxDeletions, such as {}; `kopje rollout promote` lets it, and `kopje rollout abort` goes back",
            deletions.held.join(", ")
        );
        status.enter(Phase::Held, message);
    }
}

/// Whether a report could change anything. Each looks through all objects.
pub(super) fn needs_report(status: &RolloutStatus) -> bool {
    match status.phase {
        Phase::Progressing | Phase::Held => status.step.is_some(),
        Phase::Complete => status.guarded && (!status.settled || has_lasted(status, GUARDED_FOR)),
        Phase::Aborted => false,
    }
}

pub(super) fn take_report(status: &mut RolloutStatus, strategy: &Strategy, report: &RolloutReport) {
    if let Some(rollback) = &report.rollback {
        return status.abort(rollback.reason, rollback.message.clone());
    }
    let Some(number) = status.step else {
        if status.phase == Phase::Held {
            return;
        }
        status.settled |= !report.is_suspended && report.undecided == 0;
        status.guarded = !status.settled || report.is_suspended || !has_lasted(status, GUARDED_FOR);
        return;
    };
    (status.objects, status.succeeded) = (report.objects, report.succeeded);
    if status.phase == Phase::Progressing {
        match strategy
            .steps
            .get(number - 1)
            .and_then(|step| hindrance(status, step, report))
        {
            Some(message) => status.message = message,
            None => status.go_to(Some(number + 1)),
        }
    }
}

fn has_lasted(status: &RolloutStatus, duration: Duration) -> bool {
    Timestamp::now() >= status.since + duration
}

/// What keeps a step from ending.
fn hindrance(status: &RolloutStatus, step: &Step, report: &RolloutReport) -> Option<String> {
    Some(match step.duration {
        None => "the step waits for `kopje rollout promote`".into(),
        Some(duration) if !has_lasted(status, duration) => {
            format!("the step lasts until {:.0}", status.since + duration)
        }
        _ if report.is_suspended => {
            "the step waits while the plugin is paused or listing, or the API server is down".into()
        }
        _ if report.undecided > 0 => {
            "the step waits for objects that are still being handled".into()
        }
        _ if report.succeeded < step.min_objects => format!(
            "the step waits for evidence, which is success on {} (minObjects), or for `kopje rollout promote`",
            step.min_objects
        ),
        _ => return None,
    })
}
