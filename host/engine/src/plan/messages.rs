//! Takes in what has happened to an object outside its passes.

use super::attempt::end_attempt;
use super::pass_plan::Plan;
use super::subscriptions::{take_saved_subscriptions, take_startup_subscriptions};
use super::task::Task;
use crate::declare::handler::Cause;
use crate::declare::subscription::SubscriptionId;
use crate::log::{Level, Report};
use crate::stored::record::Entry;
use crate::work::inbox::Message;
use crate::work::output::{Edits, Output};
use jiff::Timestamp;
use std::time::Duration;

/// A daemon that ran this long before it failed starts its backoff afresh.
const HEALTHY_RUN: Duration = Duration::from_secs(60);

/// Makes these subscriptions' `reconcile` due, and ends any wait for a retry.
pub(crate) fn force_reconciles(plan: &mut Plan<'_>, ids: &[SubscriptionId], now: Timestamp) {
    for ((id, cause), entry) in &mut plan.progress.memory {
        if *cause == Cause::Reconcile && ids.contains(id) {
            entry.again = Some(now);
            if let Some(pending) = &mut entry.pending {
                pending.next = Some(now);
            }
        }
    }
}

/// On a new request for a retry, ends the waits that no failed attempt holds. Each of those looks
/// for the request itself, since it outlasts a restart.
pub(crate) fn take_retry_request(plan: &mut Plan<'_>, now: Timestamp) {
    let Some(request) = plan.retry_request() else {
        return;
    };
    let progress = &mut plan.progress;
    if progress.retry_request.replace(Box::new(request)).as_deref() == Some(&request) {
        return;
    }
    for ((_, cause), entry) in &mut progress.memory {
        if *cause == Cause::Reconcile && entry.again.is_some() {
            entry.again = Some(now);
        }
    }
    if let Some(failed) = &mut progress.failed_writes {
        failed.retry.until = now;
    }
}

pub(crate) fn take_message(plan: &mut Plan<'_>, message: Message, now: Timestamp) {
    match message {
        Message::WrittenQuietly(write) => {
            write.advance_memory(&plan.job.version, &mut plan.progress)
        }
        Message::RecordRead(text) => take_saved_subscriptions(plan, text.as_deref(), now),
        Message::Started(outputs) => take_startup_subscriptions(plan, outputs, now),
        Message::DaemonEdited(id, edits) => take_daemon_edits(plan, &id, &edits, now),
        // A daemon that was stopped, or was another version's, may start again.
        Message::DaemonEnded {
            id, output, epoch, ..
        } if output.was_stopped || !plan.job.continues(epoch) => {
            take_daemon_edits(plan, &id, &output.edits, now)
        }
        Message::DaemonEnded {
            id, entry, output, ..
        } => take_daemon_end(plan, &id, *entry, *output, now),
    }
}

fn take_daemon_edits(plan: &mut Plan<'_>, id: &SubscriptionId, edits: &Edits, now: Timestamp) {
    if let Some(handler) = plan.job.version.handler(id.handler()) {
        plan.add_edits(
            handler,
            Cause::Daemon,
            edits,
            plan.draft.patched().clone(),
            None,
            now,
        );
    }
}

/// A daemon that returns is done, and one that fails is retried.
fn take_daemon_end(
    plan: &mut Plan<'_>,
    id: &SubscriptionId,
    mut entry: Entry,
    mut output: Output,
    now: Timestamp,
) {
    let Some(handler) = plan.job.version.handler(id.handler()) else {
        return;
    };
    if let Some(pending) = &mut entry.pending
        && output.duration >= HEALTHY_RUN
    {
        pending.attempts = 0;
        pending.started = now;
    }
    plan.outcome.has_trapped |= output.has_trapped;
    plan.reporter.redactor.absorb(&output.redactor);
    let seen = plan.draft.patched().clone();
    if !end_attempt(
        plan,
        &Task::transient(id, handler, Cause::Daemon),
        entry,
        seen,
        &mut output,
        now,
    ) {
        return;
    }
    let (level, outcome, message) = match output.failure {
        Some(ignored) => (Level::Warn, "ignored", ignored.message),
        None => (Level::Info, "ok", "daemon finished".into()),
    };
    plan.reporter.log(Report {
        handler: Some(handler.id.clone()),
        cause: Some(Cause::Daemon.name()),
        duration: Some(output.duration),
        outcome: Some(outcome),
        ..plan.reporter.line(level, message)
    });
}
