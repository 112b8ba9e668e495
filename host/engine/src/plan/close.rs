//! What a pass that has run to its end hands back to the state.

use super::begun::notes_still_due;
use super::pass_plan::{Plan, UNWATCHED_RECHECK};
use super::subscriptions::owned_subscriptions;
use crate::declare::handler::Cause;
use crate::declare::subscription::SubscriptionId;
use crate::stored::record::{OwnedSubscriptions, Unusable};
use crate::work::job::Finish;
use crate::work::key::Presence;
use jiff::Timestamp;
use std::time::Duration;

pub(crate) fn close(mut plan: Plan<'_>, now: Timestamp) -> Finish {
    let job = plan.job;
    let is_settled = !plan.record.has_changes();
    let is_unreadable = matches!(&plan.record.unusable, Some(why) if *why != Unusable::Foreign);
    let has_state = plan.record.was_written()
        || !is_settled
        || is_unreadable
        || !plan.draft.unsent().is_empty();
    let keep = has_state && job.presence != Presence::Gone;
    if keep && matches!(job.presence, Presence::Unwatched { .. }) {
        // No watch will tell of its deletion, and a drain may be waiting for that.
        plan.wake_after(
            if plan.is_missing {
                Duration::ZERO
            } else {
                UNWATCHED_RECHECK
            },
            now,
        );
    }

    let entries: Vec<SubscriptionId> = plan.record.next.entries.keys().cloned().collect();
    let unmatched = entries
        .iter()
        .filter(|id| !plan.matches.contains(id) && !plan.matches.is_elsewhere(id))
        .cloned()
        .collect();
    let mut subscriptions = owned_subscriptions(&plan);
    subscriptions.retain(|_, one| !plan.matches.is_elsewhere(&one.by));

    let (mut finish, record) = plan.into_parts();
    finish.keep = keep;
    if is_settled {
        finish.begun = Some(notes_still_due(job, &record.next));
        finish.unmatched = Some(unmatched);
        finish.subscriptions = Some(subscriptions);
    }
    finish.progress.entries = entries;
    finish.progress.note_failures(&record.next.entries, now);
    finish.progress.remembered = record.close(finish.object.deleting);
    finish
}

/// A standby puts the saved subscriptions into effect for the sake of their watches, and remembers
/// no record.
pub(crate) fn close_on_standby(plan: Plan<'_>) -> Finish {
    let is_source = plan.job.presence == Presence::Watched && !plan.is_ending();
    let (finish, record) = plan.into_parts();
    let mut subscriptions = if is_source {
        record.next.subscriptions
    } else {
        OwnedSubscriptions::new()
    };
    subscriptions
        .values_mut()
        .for_each(|one| one.draining.clear());
    Finish {
        subscriptions: Some(subscriptions),
        keep: false,
        ..finish
    }
}

/// A pass that is paused writes nothing, and leaves all that is owed for a later one.
pub(crate) fn close_paused(mut plan: Plan<'_>, now: Timestamp) -> Finish {
    let job = plan.job;
    if matches!(job.presence, Presence::Unwatched { .. }) {
        plan.wake_after(UNWATCHED_RECHECK, now);
    }
    let is_gone = job.presence == Presence::Gone;
    let awaits_delete = job
        .matched
        .iter()
        .any(|route| route.subscription.triggers(Cause::Delete));
    let (mut finish, record) = plan.into_parts();
    finish.keep = !is_gone || awaits_delete;
    // After a restart, what it has subscribed to goes on as it would have without one.
    if job.progress.is_none() {
        finish.progress.entries = record.next.entries.keys().cloned().collect();
        finish.progress.note_failures(&record.next.entries, now);
        finish.subscriptions = Some(record.next.subscriptions);
    }
    if is_gone {
        finish.subscriptions = Some(OwnedSubscriptions::new());
    }
    finish
}
