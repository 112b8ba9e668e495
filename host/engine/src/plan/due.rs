//! Which handlers have a change to handle.
//!
//! A pass asks for one subscription at a time, since each handler sees the patches of those before
//! it.

use super::begun::was_cut_off;
use super::kopf::is_being_created;
use super::pass_plan::Plan;
use super::task::Task;
use crate::data::digest::Digest;
use crate::data::input::{input_of, rewind};
use crate::declare::handler::{Cause, Handler};
use crate::declare::subscription::SubscriptionId;
use crate::stored::record::{Entry, Input};
use jiff::Timestamp;
use std::sync::Arc;

/// The task of a matching subscription with this trigger, if it has one.
pub(crate) fn due_task(
    plan: &mut Plan<'_>,
    trigger: Cause,
    id: &SubscriptionId,
    handler: &Arc<Handler>,
    now: Timestamp,
) -> Option<Task> {
    let is_durable = matches!(trigger, Cause::Create | Cause::Update)
        || (trigger == Cause::Delete && handler.is_durable());
    let task = if is_durable {
        Task::durable(id, handler, trigger)
    } else {
        Task::transient(id, handler, trigger)
    };
    let is_due = match trigger {
        Cause::Resume => is_resume_due(plan, &task),
        Cause::Create => plan.entry(&task.key).is_some_and(|entry| !entry.created),
        Cause::Update => is_update_due(plan, &task),
        // It waits until the object's daemons have stopped.
        Cause::Delete => {
            plan.is_ending()
                && plan.job.daemons.is_empty()
                && plan
                    .entry(&task.key)
                    .map_or(!(is_durable && handler.is_kopfs()), |entry| !entry.deleted)
        }
        Cause::Reconcile => is_reconcile_due(plan, &task, now),
        _ => false,
    };
    is_due.then_some(task)
}

/// Whether the time has come at which a finished task is to run again. If it is still to come, the
/// object is woken then.
pub(crate) fn is_due_again(plan: &mut Plan<'_>, task: &Task, now: Timestamp) -> bool {
    let Some(again) = plan.entry(&task.key).and_then(|entry| entry.again) else {
        return false;
    };
    if again > now {
        plan.wake_at(again);
    }
    again <= now
}

/// The input that an index has yet to see, if there is one.
pub(crate) fn due_index_input(plan: &Plan<'_>, task: &Task) -> Option<Digest> {
    // With no fields named, an index follows the whole object, status included.
    let input = if task.handler.fields.is_empty() {
        Digest::of(&[plan.draft.object().resource_version()])
    } else {
        plan.draft.digest(&task.handler)
    };
    (!plan
        .entry(&task.key)
        .is_some_and(|entry| has_finished(entry, input)))
    .then_some(input)
}

fn has_finished(entry: &Entry, input: Digest) -> bool {
    entry.pending.is_none()
        && entry
            .finished
            .as_ref()
            .is_some_and(|finished| finished.digest == input)
}

fn is_resume_due(plan: &mut Plan<'_>, task: &Task) -> bool {
    if !plan.progress.inherited || plan.entry(&task.key).is_some_and(|entry| entry.created) {
        return false;
    }
    // There is nothing to resume of what the same handler has yet to create.
    if task.handler.has(Cause::Create)
        && plan
            .record
            .next
            .entries
            .get(task.id())
            .is_some_and(|entry| !entry.created)
    {
        plan.set_entry(
            &task.key,
            Some(Entry {
                created: true,
                ..Entry::default()
            }),
        );
        return false;
    }
    true
}

fn is_reconcile_due(plan: &mut Plan<'_>, task: &Task, now: Timestamp) -> bool {
    let input = plan.draft.digest(&task.handler);
    let is_finished = plan
        .entry(&task.key)
        .is_some_and(|entry| has_finished(entry, input));
    !is_finished || is_due_again(plan, task, now)
}

/// A change that the handler does not want counts as handled.
fn is_update_due(plan: &mut Plan<'_>, task: &Task) -> bool {
    let handler = &task.handler;
    let entry = plan
        .entry(&task.key)
        .filter(|entry| entry.created || !handler.has(Cause::Create));
    let Some(mut entry) = entry.cloned() else {
        return false;
    };
    if handler.is_kopfs() && is_being_created(plan) {
        return false;
    }
    rebase(plan, &mut entry, handler);

    let digest = plan.draft.digest(handler);
    let finished = entry.finished.as_ref().map(|finished| finished.digest);
    let old = finished.and_then(|digest| plan.record.next.inputs.get(&digest));
    let is_unchanged = finished == Some(digest);
    // An update that has failed or was cut off may be half done, so it stays due even if the edit
    // is reverted.
    let mut is_due = entry.pending.is_some() || was_cut_off(plan.job, &entry, Cause::Update);
    if !is_due && (!is_unchanged || old.is_none()) {
        let new = plan.draft.input(handler);
        is_due = !is_unchanged && handler.wants_update(old, &new);
        if !is_due {
            plan.set_finished(&mut entry, handler, new);
        }
    }
    plan.set_entry(&task.key, Some(entry));
    is_due
}

/// Expresses what the entry last finished in the handler's present fields and API version,
/// without losing a change that it has yet to handle.
fn rebase(plan: &mut Plan<'_>, entry: &mut Entry, handler: &Handler) {
    let Some(finished) = entry
        .finished
        .clone()
        .filter(|finished| finished.api_version == plan.job.view().shape())
    else {
        return plan.set_finished(entry, handler, plan.draft.input(handler));
    };
    if finished.fields == handler.field_names() {
        return;
    }
    let object = plan.draft.patched();
    let fields = finished.field_paths();
    let present = input_of(object, &fields);
    let old = if plan.draft.digest_of(&present) == finished.digest {
        Some(&present)
    } else {
        plan.record.next.inputs.get(&finished.digest)
    };
    match old.map(|old| input_of(&rewind(object, old, &fields), &handler.fields)) {
        Some(old) => plan.set_finished(entry, handler, old),
        None => {
            entry.finished = Some(Input {
                fields: handler.field_names(),
                ..finished
            })
        }
    }
}
