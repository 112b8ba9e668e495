//! Runs the change handlers that follow kopf's rules.
//!
//! kopf runs one handler, writes, and reads the object again before the next. So each handler here
//! finds what the earlier ones did in the cluster, and a crash repeats none of them.

use super::attempt::{begin, call_attempt};
use super::commit::commit;
use super::context::Pass;
use crate::data::input::{input_of, is_same_input};
use crate::declare::handler::Cause;
use crate::plan::due::due_task;
use crate::plan::kopf::{last_handled, may_resume};
use crate::plan::task::Task;
use serde_json::Value;
use std::sync::Arc;

pub(super) async fn run_kopf_handlers(pass: &mut Pass<'_>) {
    if !pass.job.version.has_kopf_handlers() {
        return;
    }
    let before = pass.plan.draft.patched().clone();
    // The last task that its filters let run, with the object as it saw it.
    let mut last = None;
    if pass.plan.is_ending() {
        return run_in_order(pass, &[Cause::Resume, Cause::Delete], &mut last).await;
    }
    run_in_order(pass, &[Cause::Create], &mut last).await;
    // A `resume` sees a missed update even if it comes after the handlers of that.
    if may_resume(&pass.plan) {
        pass.plan.last_handled = last_handled(&pass.plan);
    }
    run_in_order(pass, &[Cause::Resume, Cause::Update], &mut last).await;
    pass.plan.last_handled = None;
    if let Some((task, seen)) = last {
        leave_own_patch_unhandled(pass, &task, &seen);
        let updates = pass.plan.matches.triggered(Cause::Update);
        let after = pass.plan.draft.patched();
        if updates
            .iter()
            .any(|(_, handler)| !is_same_input(&before, after, &handler.fields))
        {
            let now = pass.now();
            pass.plan.wake_at(now);
        }
    }
}

/// In the order of declaration, whatever the trigger.
async fn run_in_order(
    pass: &mut Pass<'_>,
    triggers: &[Cause],
    last: &mut Option<(Task, Arc<Value>)>,
) {
    let mut turns = Vec::new();
    for &trigger in triggers {
        let matched = pass.plan.matches.triggered(trigger).into_iter();
        let kopfs = matched.filter(|(_, handler)| handler.is_kopfs());
        turns.extend(kopfs.map(|(id, handler)| (trigger, id, handler)));
    }
    turns.sort_by_key(|(_, _, handler)| handler.position);

    let mut is_written = last.is_none();
    for (trigger, id, handler) in turns {
        let now = pass.now();
        let Some(task) = due_task(&mut pass.plan, trigger, &id, &handler, now) else {
            continue;
        };
        if !is_written || !pass.plan.draft.unsent().is_empty() {
            commit(pass).await;
            is_written = true;
        }
        // kopf gives up a creation or an update as soon as the object is being deleted.
        if pass.plan.is_ending() && matches!(trigger, Cause::Create | Cause::Update) {
            return;
        }
        let input = pass.plan.draft.digest(&handler);
        let Some(entry) = begin(pass, &task, input) else {
            continue;
        };
        let seen = pass.plan.draft.patched().clone();
        let output = call_attempt(pass, &task, entry, input).await;
        if output.is_none_or(|output| output.accepted) {
            is_written = false;
            *last = Some((task, seen));
        }
    }
}

/// kopf notes an object as handled as the last handler saw it, so that one's patch is an update.
fn leave_own_patch_unhandled(pass: &mut Pass<'_>, task: &Task, seen: &Value) {
    let handler = &task.handler;
    let entry = pass.plan.entry(&task.key);
    if let Some(mut entry) = entry
        .filter(|entry| entry.pending.is_none() && entry.finished.is_some())
        .cloned()
        && !is_same_input(seen, pass.plan.draft.patched(), &handler.fields)
    {
        pass.plan
            .set_finished(&mut entry, handler, input_of(seen, &handler.fields));
        pass.plan.set_entry(&task.key, Some(entry));
    }
}
