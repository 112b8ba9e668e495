//! What a pass writes: status first, then the other patches together with the record.
//!
//! The record never says that a handler has finished before that handler's patch has landed.

use super::bookkeeping::{lacks_finalizer, needs_repair, write_bookkeeping};
use super::failure::fail_attempt;
use super::pass_plan::Plan;
use super::subscriptions::set_subscriptions;
use super::task::Task;
use crate::api::error::ApiError;
use crate::data::input::{input_of, is_same_input};
use crate::data::json::merge_patch;
use crate::data::object::Object;
use crate::declare::handler::Handler;
use crate::declare::retry::Severity;
use crate::log::{Level, Report};
use crate::stored::record::Record;
use crate::time::{Backoff, later};
use crate::work::output::Failure;
use crate::work::patch::Part;
use crate::work::progress::{EntryKey, FailedWrites, RetryState, Unsent};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const WRITE_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(100),
    longest: Duration::from_secs(15),
};

/// One request's worth.
pub(crate) struct Write {
    /// A merge patch. None if it turns out to change nothing.
    pub(crate) patch: Option<Value>,
    pub(crate) part: Part,
    /// The positions of the unsent patches that are in it.
    pub(crate) authors: Vec<usize>,
    /// Whether it sees to the record and the finalizer.
    pub(crate) has_bookkeeping: bool,
    pub(crate) record: Option<Record>,
}

impl Write {
    /// None if all is written. With `one_by_one` each patch goes alone, and with `repair` the
    /// record is written although it has no changes.
    pub(crate) fn next(plan: &Plan<'_>, one_by_one: bool, repair: bool) -> Option<Self> {
        let unsent = plan.draft.unsent();
        let having = |part| (0..unsent.len()).filter(move |&n| unsent[n].patch.has(part));
        let part = match plan.job.view().resource.has_status {
            true if having(Part::Status).next().is_some() => Part::Status,
            true => Part::Main,
            false => Part::Both,
        };
        let authors: Vec<usize> = having(part)
            .take(if one_by_one { 1 } else { usize::MAX })
            .collect();
        let has_bookkeeping = part != Part::Status
            && (!one_by_one || authors.is_empty())
            && (repair || plan.record.has_changes());
        if authors.is_empty() && !has_bookkeeping {
            return None;
        }

        let status =
            (part == Part::Status).then(|| json!({"status": plan.draft.stored()["status"]}));
        let before = status.as_ref().unwrap_or(plan.draft.stored());
        let mut target = before.clone();
        for &position in &authors {
            unsent[position].patch.apply(part, &mut target);
        }
        let record = if has_bookkeeping {
            write_bookkeeping(plan, &mut target)
        } else {
            None
        };
        Some(Self {
            patch: merge_patch(before, &target),
            part,
            authors,
            has_bookkeeping,
            record,
        })
    }

    /// Whether it only takes the plugin's own record off an object that nothing matches.
    pub(crate) fn is_only_cleanup(&self, plan: &Plan<'_>) -> bool {
        self.authors.is_empty() && plan.matches.is_empty()
    }

    /// Whether it only says what the pass has done, and so leaves no handler anything to go on from.
    pub(crate) fn is_result(&self, plan: &Plan<'_>) -> bool {
        self.part == Part::Status
            || (self.authors.is_empty()
                && self
                    .record
                    .as_ref()
                    .is_some_and(|record| !record.is_empty() && record.subscriptions.is_empty())
                && !lacks_finalizer(plan)
                && !plan.is_ending()
                && !plan.job.version.has_kopf_handlers())
    }

    /// Notes the write as done, with the object that it returned. If it `is_exact`, having landed
    /// on just the version that was read, whatever differs from the prediction is the server's
    /// doing with these patches, and must not wake their authors either.
    pub(crate) fn settle(
        self,
        plan: &mut Plan<'_>,
        object: Arc<Object>,
        is_exact: bool,
        now: Timestamp,
    ) -> Result<(), ApiError> {
        plan.draft.mark_sent(&self.authors, self.part);
        if let Some(record) = self.record {
            plan.record.mark_written(record);
        }
        let predicted = plan.draft.patched().clone();
        plan.take_object(object)?;
        let is_essence_altered = !is_same_input(&predicted, plan.draft.patched(), &[]);
        // A mutating webhook may have changed the patch, or dropped the record.
        if is_essence_altered || (self.has_bookkeeping && needs_repair(plan)) {
            plan.wake_at(now);
        }
        for position in self.authors.into_iter().filter(|_| is_exact) {
            let Unsent {
                handler,
                undo: Some(undo),
                ..
            } = &plan.draft.unsent()[position]
            else {
                continue;
            };
            let is_altered = if handler.fields.is_empty() {
                is_essence_altered
            } else {
                !is_same_input(&predicted, plan.draft.patched(), &handler.fields)
            };
            if is_altered {
                let handler = handler.clone();
                let key = undo.key.clone();
                move_to_stored_input(plan, &key, &handler, &predicted);
            }
        }
        Ok(())
    }
}

/// Moves an entry from the input that was predicted to the one that the API server made of it.
fn move_to_stored_input(plan: &mut Plan<'_>, key: &EntryKey, handler: &Handler, predicted: &Value) {
    let Some(mut entry) = plan.entry(key).cloned() else {
        return;
    };
    let actual = plan.draft.input(handler);
    let from = plan.draft.digest_of(&input_of(predicted, &handler.fields));
    let to = plan.draft.digest_of(&actual);
    if let Some(finished) = &mut entry.finished
        && finished.digest == from
    {
        finished.digest = to;
    }
    if let Some(pending) = &mut entry.pending
        && pending.input == from
    {
        pending.input = to;
    }
    plan.record.next.inputs.insert(to, actual);
    plan.set_entry(key, Some(entry));
}

/// A handler whose patch would overwrite an edit that it has not seen runs again instead.
pub(crate) fn yield_to_newer_edits(plan: &mut Plan<'_>, now: Timestamp) {
    let mut object = plan.draft.stored().clone();
    let mut position = 0;
    while let Some(unsent) = plan.draft.unsent().get(position) {
        if let Some(field) = unsent.patch.overwritten_field(&object) {
            let why = format!("its patch was dropped, since {field} changed while it ran");
            refuse_patch(plan, position, Some(Duration::ZERO), &why, now);
            continue;
        }
        position += 1;
        if position < plan.draft.unsent().len() {
            unsent.patch.apply(Part::Main, Arc::make_mut(&mut object));
        }
    }
}

/// Drops an unsent patch, and fails the attempt that made it.
pub(crate) fn refuse_patch(
    plan: &mut Plan<'_>,
    position: usize,
    delay: Option<Duration>,
    why: &str,
    now: Timestamp,
) {
    let failure = Failure {
        severity: Severity::Temporary(delay),
        ..plan.reporter.host_failure(why)
    };
    let Unsent {
        handler,
        cause,
        undo,
        ..
    } = plan.change_unsent(|unsent| {
        let refused = unsent.remove(position);
        // The handler's later calls built on this one.
        if let Some(undo) = &refused.undo {
            let later_calls = unsent.split_off(position).into_iter();
            unsent.extend(later_calls.filter(|other| {
                other
                    .undo
                    .as_ref()
                    .is_none_or(|other| other.key != undo.key)
            }));
        }
        refused
    });
    let Some(undo) = undo else {
        let line = plan.reporter.line(Level::Error, failure.message);
        return plan.reporter.log(Report {
            handler: Some(handler.id.clone()),
            cause: Some(cause.name()),
            ..line
        });
    };
    if let Some(subscriptions) = undo.subscriptions {
        set_subscriptions(plan, subscriptions);
    }
    fail_attempt(
        plan,
        &Task {
            key: undo.key,
            handler,
            cause,
        },
        undo.entry,
        &failure,
        None,
        now,
    );
    // This pass has set the object's conditions already.
    plan.wake_at(now);
}

/// For an object that is gone: its patches are dropped, and its record counts as written.
pub(crate) fn discard_writes(plan: &mut Plan<'_>) {
    plan.draft.drop_all();
    let record = plan.record.write_into(&mut Value::Null, false);
    plan.record.mark_written(record);
}

/// Whether the backoff after a failed commit is over. If not, the object is woken when it is.
pub(crate) fn may_commit(plan: &mut Plan<'_>, now: Timestamp) -> bool {
    let until = plan
        .progress
        .failed_writes
        .as_ref()
        .map(|failed| failed.retry.until);
    let Some(until) = until.filter(|until| *until > now) else {
        return true;
    };
    plan.wake_at(until);
    false
}

pub(crate) fn note_committed(plan: &mut Plan<'_>) {
    plan.draft.drop_all();
    plan.progress.failed_writes = None;
}

/// What could not be written stays in memory, and is sent again without running any handler.
pub(crate) fn note_failed_commit(plan: &mut Plan<'_>, error: &ApiError, now: Timestamp) {
    plan.draft.drop_sent();
    let earlier = plan.progress.failed_writes.take();
    let count = earlier
        .as_ref()
        .map_or(1, |earlier| earlier.retry.count.saturating_add(1));
    let jitter = plan.draft.digest_of(&count.into()).fraction();
    let until = later(
        now,
        WRITE_BACKOFF
            .delay(count, jitter)
            .max(error.retry_after.unwrap_or_default()),
    );
    plan.wake_at(until);
    // Or each try at a repair in an outage would slow the one after it.
    plan.progress.repairs.take_if(|_| error.is_outage);

    let is_refusal = !error.is_transient() && !matches!(error.code, 404 | 409);
    let shown = plan
        .reporter
        .public_words(&plan.job.view().resource, error, 256);
    if is_refusal && earlier.is_none_or(|earlier| !earlier.is_refusal) {
        plan.reporter.post_warning(
            "WriteRefused",
            "write",
            &format!("the plugin's record cannot be written: {shown}"),
        );
    }
    if !error.is_outage && count.is_power_of_two() && (error.code != 409 || count > 1) {
        plan.reporter
            .warn(&format!("a write failed, and is being retried: {error}"));
    }
    plan.progress.failed_writes = Some(Box::new(FailedWrites {
        retry: RetryState { count, until },
        error: shown,
        is_refusal,
    }));
}
