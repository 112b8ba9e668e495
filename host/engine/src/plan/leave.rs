//! What becomes of an entry that no subscription matches any more.

use super::pass_plan::{Plan, READ_RETRY};
use super::task::Task;
use crate::data::object::{Object, Reference};
use crate::declare::handler::{Cause, Handler};
use crate::declare::manifest::Manifest;
use crate::declare::subscription::SubscriptionId;
use crate::stored::record::{OwnedSubscriptions, Unusable};
use crate::stored::record_draft::{RecordDraft, Remembered};
use crate::work::job::UnmatchedReason;
use jiff::Timestamp;
use std::sync::Arc;

/// In the order in which their handlers run. Those of handlers that the version lacks stay.
pub(crate) fn unmatched_entries(plan: &Plan<'_>) -> Vec<(SubscriptionId, Arc<Handler>)> {
    if plan.record.is_frozen() {
        return Vec::new();
    }
    let ids = plan
        .record
        .next
        .entries
        .keys()
        .filter(|id| !plan.matches.contains(id));
    let mut unmatched: Vec<_> = ids
        .filter_map(|id| Some((id.clone(), plan.job.version.handler(id.handler())?.clone())))
        // Under kopf's rules, an object that matches again goes on from where it was.
        .filter(|(id, handler)| {
            !handler.is_kopfs()
                || handler.holds_finalizer()
                || plan.is_ending()
                || plan.filtered_out(id).is_none()
        })
        .collect();
    unmatched.sort_by_key(|(_, handler)| handler.position);
    unmatched
}

/// Whether an entry that is unmatched for this reason ends now.
pub(crate) fn should_end(
    plan: &mut Plan<'_>,
    id: &SubscriptionId,
    reason: UnmatchedReason,
    now: Timestamp,
) -> bool {
    match reason {
        UnmatchedReason::Left => return true,
        // Whatever the subscription turns out to say, an object with an entry gets its `delete`.
        UnmatchedReason::Undecided => return plan.is_ending(),
        UnmatchedReason::Elsewhere => plan.matches.note_elsewhere(id),
        UnmatchedReason::SourcePending => plan.wake_after(READ_RETRY, now),
        UnmatchedReason::SourceUnknown => {}
    }
    false
}

/// An entry ends with `delete` if its object is going, or else with `leave`.
pub(crate) fn ending_task(id: &SubscriptionId, handler: &Arc<Handler>, is_deleted: bool) -> Task {
    Task::durable(
        id,
        handler,
        if is_deleted {
            Cause::Delete
        } else {
            Cause::Leave
        },
    )
}

/// Removes an entry whose last call is done. A finished `delete` stays on record, or the
/// subscription could match again and repeat it.
pub(crate) fn remove_ended(plan: &mut Plan<'_>, task: &Task, reason: UnmatchedReason) {
    let may_match_again = task.id().source().is_none() || reason != UnmatchedReason::Left;
    if !(plan.is_ending() && task.handler.has(Cause::Delete) && may_match_again) {
        plan.set_entry(&task.key, None);
    }
}

/// Whether these subscriptions of a source include the one with this id.
pub(crate) fn includes_subscription(
    owned: &OwnedSubscriptions,
    id: &SubscriptionId,
    version: &Manifest,
) -> bool {
    let spec = owned.get(id.key()).and_then(|one| one.spec.as_ref());
    spec.and_then(|spec| version.handler(&spec.handler))
        .is_some_and(|handler| handler.id == id.handler())
}

/// Whether a live object may still own the subscription, going by its record. `source` is the
/// reference that the entry has.
pub(crate) fn may_still_own(
    live: &Object,
    source: &Reference,
    id: &SubscriptionId,
    version: &Manifest,
) -> bool {
    // An entry that was restored from a backup does not know its source's new UID.
    let is_restored = source.uid.is_empty();
    if live.uid() != source.uid && !is_restored {
        return false;
    }
    let record = RecordDraft::open(
        &version.name,
        live,
        &live.to_value().unwrap_or_default(),
        &Remembered::default(),
    );
    record.is_frozen()
        || (is_restored && record.unusable == Some(Unusable::Foreign))
        || includes_subscription(&record.next.subscriptions, id, version)
}

/// Forgets what is kept in memory for the subscriptions that no longer match, and returns those.
pub(crate) fn forget_unmatched(plan: &mut Plan<'_>) -> Vec<SubscriptionId> {
    let Plan {
        job,
        matches,
        progress,
        ..
    } = plan;
    let is_kept = |id: &SubscriptionId| matches.contains(id) || matches.undecided().contains(id);
    progress.timers.retain(|(id, ..)| is_kept(id));
    // Run-time subscriptions come and go without end.
    progress
        .runs
        .retain(|(id, _)| id.source().is_none() || is_kept(id));
    let ended = progress
        .memory
        .extract_if(.., |((id, cause), _)| match cause {
            Cause::Resume => false,
            Cause::Predicate => job.matched.iter().all(|route| route.subscription.id != *id),
            _ => !is_kept(id),
        });
    ended.map(|((id, _), _)| id).collect()
}
