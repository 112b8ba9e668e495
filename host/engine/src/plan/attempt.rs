//! One attempt at one change: whether its time has come, and what its outcome does to the entry.

use super::begun::was_any_cut_off;
use super::failure::fail_attempt;
use super::pass_plan::Plan;
use super::subscriptions::take_subscriptions;
use super::task::Task;
use crate::data::digest::Digest;
use crate::data::input::{input_digest, input_of};
use crate::declare::handler::{Cause, Handler};
use crate::declare::retry::Severity;
use crate::declare::subscription::SubscriptionId;
use crate::stored::record::{Entry, Input, Pending, Steps};
use crate::time::later;
use crate::work::outcome::FailedCall;
use crate::work::output::Output;
use crate::work::progress::{Run, RunReason, Undo};
use jiff::Timestamp;
use serde_json::{Map, Value};
use std::sync::Arc;

/// The entry with its attempt pending. None while it waits for a retry, or has failed for good.
pub(crate) fn begin_attempt(
    plan: &mut Plan<'_>,
    task: &Task,
    input: Digest,
    now: Timestamp,
) -> Option<Entry> {
    let version = &plan.job.version;
    let mut entry = plan.entry(&task.key).cloned().unwrap_or_default();
    // Cleaning up is one change however the object is edited meanwhile.
    let outlasts_edits = matches!(task.cause, Cause::Delete | Cause::Leave);
    // Under kopf's rules so is any change, and its delay and count go on.
    let goes_on = task.handler.is_kopfs() && !task.cause.is_read_only();
    let is_same_change = |pending: &Pending| {
        pending.cause == task.cause.name() && (pending.input == input || outlasts_edits || goes_on)
    };
    if let Some(pending) = entry
        .pending
        .as_mut()
        .filter(|pending| goes_on && pending.input != input)
    {
        pending.input = input;
        // No later update would bring the edit to the steps that have finished.
        if task.cause == Cause::Update {
            pending.steps.clear();
        }
    }
    let retry = plan.retry_request();
    let pending = match entry.pending.take() {
        Some(pending)
            if is_same_change(&pending)
                && (pending.input != input
                    || *pending.version != *version.label
                    || (retry.is_some() && retry != pending.retry)) =>
        {
            Pending {
                input,
                version: version.label.to_string(),
                attempts: 0,
                started: now,
                retry,
                ..*pending
            }
        }
        Some(pending) if is_same_change(&pending) => {
            let next = pending.next?;
            if next > now {
                plan.wake_at(next);
                return None;
            }
            *pending
        }
        superseded => {
            entry.round = entry.round.wrapping_add(superseded.is_some().into());
            // An entry in memory cannot count on its rounds, which start again with the process.
            let seed = if entry.seed.is_empty() {
                format!("{}{}{now}", version.name, task.id())
            } else {
                entry.seed.clone()
            };
            let change = if outlasts_edits {
                String::new()
            } else {
                input.to_string()
            };
            Pending {
                cause: task.cause.name().into(),
                key: Digest::of(&[
                    &plan.job.key.uid,
                    &seed,
                    &entry.round.to_string(),
                    task.cause.name(),
                    &change,
                ]),
                input,
                version: version.label.to_string(),
                attempts: 0,
                started: now,
                next: None,
                error: String::new(),
                retry,
                steps: Steps::new(),
                unknown: Map::new(),
            }
        }
    };
    Some(Entry {
        pending: Some(Box::new(pending)),
        again: None,
        ..entry
    })
}

/// Takes a call's output into the entry, the draft and the subscriptions. `seen` is the object as
/// the call saw it. Returns whether the change is finished.
pub(crate) fn end_attempt(
    plan: &mut Plan<'_>,
    task: &Task,
    mut entry: Entry,
    seen: Arc<Value>,
    output: &mut Output,
    now: Timestamp,
) -> bool {
    let handler = &task.handler;
    note_run(plan, task, &entry, output, now);
    if let Some(pending) = &mut entry.pending {
        pending.steps = std::mem::take(&mut output.steps);
    }
    let mut undo = Undo {
        key: task.key.clone(),
        entry: entry.clone(),
        subscriptions: None,
    };
    if output.failure.is_none() {
        match take_subscriptions(plan, task.id(), task.cause, output, now) {
            Ok(before) => undo.subscriptions = before,
            Err(why) => output.failure = Some(plan.reporter.host_failure(why)),
        }
    }

    // The entry moves to the input as the handler left it, so that its own patch does not wake it.
    let left = plan.add_edits(handler, task.cause, &output.edits, seen, Some(undo), now);
    let input = if Arc::ptr_eq(&left, plan.draft.patched()) {
        plan.draft.digest(handler)
    } else {
        input_digest(&plan.job.key.uid, &left, &handler.fields)
    };
    if let Some(failure) = output
        .failure
        .as_ref()
        .filter(|failure| failure.severity != Severity::Ignored)
    {
        if let Some(pending) = &mut entry.pending
            && !task.cause.is_read_only()
        {
            pending.input = input;
        }
        fail_attempt(plan, task, entry, failure, Some(output.duration), now);
        return false;
    }

    if !task.cause.is_read_only() {
        plan.progress.stalled.retain(|(id, _)| id != task.id());
        plan.succeeded = Some(handler.clone());
    }
    let attempted = entry
        .pending
        .take()
        .map(|pending| pending.input)
        .unwrap_or_default();
    entry.round = entry.round.wrapping_add(1);
    entry.again = output.again.map(|delay| later(now, delay));
    entry.created |= matches!(task.cause, Cause::Create | Cause::Resume | Cause::Daemon);
    match task.cause {
        Cause::Create | Cause::Update if handler.has(Cause::Update) => {
            plan.set_finished(&mut entry, handler, input_of(&left, &handler.fields))
        }
        Cause::Reconcile => {
            entry.finished = Some(Input {
                digest: input,
                ..Input::default()
            })
        }
        Cause::Index | Cause::Predicate => {
            entry.finished = Some(Input {
                digest: attempted,
                ..Input::default()
            });
            entry.created = output.accepted;
        }
        Cause::Delete => {
            entry = Entry {
                deleted: true,
                finalizer: false,
                finished: None,
                ..entry
            }
        }
        _ => {}
    }
    if was_any_cut_off(plan.job, &entry) {
        plan.wake_at(now);
    }
    plan.set_entry(&task.key, (task.cause != Cause::Leave).then_some(entry));
    true
}

/// Takes in the output of an `event` call, which has no entry and is never retried.
pub(crate) fn end_event_call(
    plan: &mut Plan<'_>,
    id: &SubscriptionId,
    handler: &Arc<Handler>,
    seen: Arc<Value>,
    output: &mut Output,
    now: Timestamp,
) {
    if output.failure.is_none()
        && let Err(why) = take_subscriptions(plan, id, Cause::Event, output, now)
    {
        output.failure = Some(plan.reporter.host_failure(why));
    }
    if output
        .failure
        .as_ref()
        .is_some_and(|failure| !failure.is_outage && failure.severity != Severity::Ignored)
    {
        let error = format!("see the log of its event handler {:?}", handler.id);
        plan.outcome.failure.get_or_insert(FailedCall {
            cause: Cause::Event,
            persists: true,
            error,
        });
    }
    plan.progress.note_run(
        id,
        Run {
            cause: Cause::Event,
            reason: RunReason::Changed,
            was_skipped: handler.is_kopfs() && !output.accepted,
            has_failed: output.failure.is_some(),
            at: now,
        },
    );
    plan.add_edits(handler, Cause::Event, &output.edits, seen, None, now);
}

fn note_run(plan: &mut Plan<'_>, task: &Task, entry: &Entry, output: &Output, now: Timestamp) {
    let reason = match (&entry.pending, &entry.finished) {
        _ if task.cause == Cause::Predicate => return,
        (Some(pending), _) if pending.attempts > 0 => RunReason::Retry,
        (Some(pending), Some(finished)) if finished.digest == pending.input => RunReason::Woken,
        (_, Some(_)) => RunReason::Changed,
        (_, None) => RunReason::First,
    };
    plan.progress.note_run(
        task.id(),
        Run {
            cause: task.cause,
            reason,
            has_failed: output.failure.is_some(),
            was_skipped: task.handler.is_kopfs() && !output.accepted,
            at: now,
        },
    );
}
