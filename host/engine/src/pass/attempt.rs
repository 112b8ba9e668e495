//! Runs one task: its call, and then its children.

use super::calls::{may_call, run_call};
use super::children::sync::sync_children;
use super::context::Pass;
use crate::data::digest::Digest;
use crate::declare::handler::Cause;
use crate::plan::attempt::{begin_attempt, end_attempt};
use crate::plan::begun::note_for;
use crate::plan::inputs::attempt_input;
use crate::plan::task::Task;
use crate::stored::record::Entry;
use crate::work::output::Output;

/// The task's entry with an attempt pending, if its call may be made now.
pub(super) fn begin(pass: &mut Pass<'_>, task: &Task, input: Digest) -> Option<Entry> {
    let now = pass.now();
    begin_attempt(&mut pass.plan, task, input, now)
        .filter(|_| may_call(pass, &task.handler, task.cause))
}

/// Attempts the task with the object as it is now. Returns whether that finished the change.
pub(super) async fn attempt(pass: &mut Pass<'_>, task: &Task) -> bool {
    let input = pass.plan.draft.digest(&task.handler);
    attempt_with(pass, task, input).await.is_some()
}

/// Returns the call's output if it finished the change that `input` stands for.
pub(super) async fn attempt_with(
    pass: &mut Pass<'_>,
    task: &Task,
    input: Digest,
) -> Option<Output> {
    let entry = begin(pass, task, input)?;
    call_attempt(pass, task, entry, input).await
}

/// The same, for an attempt that has begun.
pub(super) async fn call_attempt(
    pass: &mut Pass<'_>,
    task: &Task,
    entry: Entry,
    input: Digest,
) -> Option<Output> {
    note_begun(pass, task).await;
    if task.cause == Cause::Reconcile {
        pass.client.state.forget_readings(&pass.job.key, task.id());
    }
    let seen = pass.plan.draft.patched().clone();
    let call_input = attempt_input(&pass.plan, task, &entry);
    let (call, mut output) = run_call(pass, &task.handler, task.cause, call_input).await;

    if call.keeps_children() {
        if output.failure.is_none() {
            let is_repair = entry
                .finished
                .as_ref()
                .is_some_and(|finished| finished.digest == input);
            sync_children(pass, task, &mut output, is_repair).await;
        }
        call.count(&output);
    }
    let now = pass.now();
    if !end_attempt(&mut pass.plan, task, entry, seen, &mut output, now) {
        return None;
    }
    call.report_final(&output);
    Some(output)
}

/// Notes the call in the footprint, if a crash could otherwise hide that it was made.
async fn note_begun(pass: &mut Pass<'_>, task: &Task) {
    let note = note_for(&pass.plan, task);
    if let Some(edit) = note.and_then(|note| pass.client.state.begin_call(&pass.job.key.uid, note))
        && let Err(error) = pass.client.gate.edit_footprint(edit).await
        && !error.is_outage
    {
        pass.plan.reporter.warn_once(&format!(
            "a crash during this call could go unnoticed, since {error}"
        ));
    }
}
