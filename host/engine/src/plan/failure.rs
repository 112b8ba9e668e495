//! A failed attempt: when the next one is due, and who is told.

use super::pass_plan::Plan;
use super::task::Task;
use crate::data::digest::Digest;
use crate::declare::handler::{Cause, Handler};
use crate::declare::retry::{Failed, Severity};
use crate::log::{Level, Report};
use crate::stored::record::{Entry, Pending};
use crate::time::later;
use crate::work::child::ChildProblem;
use crate::work::job::Job;
use crate::work::key::Presence;
use crate::work::outcome::FailedCall;
use crate::work::output::Failure;
use jiff::Timestamp;
use std::time::Duration;

/// Nothing else keeps a deleted object's retries from piling up in memory.
const MOST_ATTEMPTS_WHEN_GONE: u32 = 8;
const LONGEST_RECORDED_ERROR: usize = 256;
/// After this many failed attempts in a row, the handler counts as stalled.
const KEEPS_FAILING: u32 = 3;
/// An Event is kept for an hour, which is a little more than this many attempts at the longest
/// backoff.
const ATTEMPTS_PER_EVENT: u32 = 8;
/// Short, since the next attempt is held back for as long as the outage lasts.
const AFTER_OUTAGE: Duration = Duration::from_secs(1);
/// Timers and daemons go on during an outage.
const IN_OUTAGE: Duration = Duration::from_secs(10);

/// Notes a failed attempt in its entry. `duration` is that of the call, if the call itself failed.
pub(super) fn fail_attempt(
    plan: &mut Plan<'_>,
    task: &Task,
    mut entry: Entry,
    failure: &Failure,
    duration: Option<Duration>,
    now: Timestamp,
) {
    let Some(pending) = &mut entry.pending else {
        return;
    };
    if failure.is_outage {
        plan.outcome.was_held_back = true;
        pending.next = Some(wait_for_api(plan, task, failure, now));
        return plan.set_entry(&task.key, Some(entry));
    }
    for (_, run) in plan
        .progress
        .runs
        .iter_mut()
        .filter(|(id, _)| id == task.id())
    {
        run.has_failed = true;
    }
    pending.attempts = pending.attempts.saturating_add(1);
    let next = next_attempt(plan.job, &task.handler, pending, failure.severity, now);
    let public = public_message(plan, task, failure);
    pending.next = next.ok();
    pending.error = plan
        .reporter
        .redactor
        .clean(&public, LONGEST_RECORDED_ERROR);

    let whole = (public.len() > LONGEST_RECORDED_ERROR)
        .then(|| plan.reporter.redactor.clean(&public, usize::MAX));
    plan.progress.note_error(task.id(), pending.started, whole);
    let is_postponed = matches!(failure.severity, Severity::Postponed(_));
    if is_postponed {
        plan.outcome.was_held_back = true;
    } else if !task.handler.has(Cause::Index) {
        // A predicate, like a `reconcile`, is asked again by each version.
        let cause = if task.cause == Cause::Predicate {
            Cause::Reconcile
        } else {
            task.cause
        };
        let persists = pending.attempts > 1 || next.is_err();
        plan.outcome.failure = Some(FailedCall {
            cause,
            persists,
            error: pending.error.clone(),
        });
    }
    let (level, outcome, sequel) = match next {
        Ok(next) => (
            if is_postponed {
                Level::Debug
            } else {
                Level::Warn
            },
            "retry",
            format!("next in {:.1?}", next.duration_since(now).unsigned_abs()),
        ),
        Err(why) => (
            Level::Error,
            "failed",
            format!("{why}, so it waits for an edit or a new version of the plugin"),
        ),
    };
    let line = plan.reporter.line(
        level,
        format!(
            "{} (attempt {}; {sequel})",
            failure.message, pending.attempts
        ),
    );
    plan.reporter.log(Report {
        handler: Some(task.handler.id.clone()),
        cause: Some(task.cause.name()),
        duration,
        outcome: Some(outcome),
        ..line
    });
    note_stalled(plan, task, pending, failure.severity);
    match next {
        Ok(next) => plan.wake_at(next),
        Err(why) => plan.reporter.post_warning(
            "HandlerFailed",
            &task.handler.id,
            &format!("{} failed, and {why}: {public}", task.cause.name()),
        ),
    }
    // A timer's next tick does not cut short a delay that the handler asked for.
    entry.again = next.ok().filter(|_| {
        task.cause == Cause::Timer
            && (is_postponed || matches!(failure.severity, Severity::Temporary(Some(_))))
    });
    plan.set_entry(&task.key, Some(entry));
}

/// Returns when to try again. The attempt does not count.
fn wait_for_api(plan: &mut Plan<'_>, task: &Task, failure: &Failure, now: Timestamp) -> Timestamp {
    let next = later(
        now,
        if matches!(task.cause, Cause::Timer | Cause::Daemon) {
            IN_OUTAGE
        } else {
            AFTER_OUTAGE
        },
    );
    plan.wake_at(next);
    let message = format!("{} (this attempt does not count)", failure.message);
    plan.reporter.log(Report {
        handler: Some(task.handler.id.clone()),
        ..plan.reporter.line(Level::Debug, message)
    });
    next
}

/// The error says why there is none.
fn next_attempt(
    job: &Job,
    handler: &Handler,
    pending: &Pending,
    severity: Severity,
    now: Timestamp,
) -> Result<Timestamp, &'static str> {
    if job.presence == Presence::Gone && pending.attempts >= MOST_ATTEMPTS_WHEN_GONE {
        return Err("its object is gone");
    }
    let delay = match severity {
        Severity::Temporary(delay) => delay,
        Severity::Postponed(delay) => Some(delay),
        Severity::Permanent | Severity::Ignored => return Err("the error is permanent"),
    };
    let jitter = Digest::of(&[&pending.key.to_string(), &pending.attempts.to_string()]).fraction();
    handler.retry.next(
        &Failed {
            attempts: pending.attempts,
            started: pending.started,
            delay,
            jitter,
        },
        now,
    )
}

/// What the record and Events may say of a failure.
fn public_message(plan: &Plan<'_>, task: &Task, failure: &Failure) -> String {
    // A handler may have worked a Secret's value into a form that no redactor knows.
    if plan.job.is_secret() {
        return "see the host's log".into();
    }
    let mut notes = plan
        .progress
        .children
        .iter()
        .filter(|note| note.by == *task.id());
    let of_child = notes
        .find_map(|note| note.problem.as_ref())
        .filter(|_| failure.is_childs);
    of_child
        .map_or(&*failure.message, ChildProblem::words)
        .to_owned()
}

/// Notes a handler that keeps failing or has given up, for the object's conditions.
fn note_stalled(plan: &mut Plan<'_>, task: &Task, pending: &Pending, severity: Severity) {
    // A handler that names its delay is waiting for something.
    let keeps_failing = severity == Severity::Temporary(None) && pending.attempts >= KEEPS_FAILING;
    let will_retry = pending.next.is_some();
    let note = format!(
        "{} of handler {:?} keeps failing: {}",
        task.cause.name(),
        task.handler.id,
        pending.error
    );
    if keeps_failing
        && will_retry
        && (pending.attempts - KEEPS_FAILING).is_multiple_of(ATTEMPTS_PER_EVENT)
    {
        plan.reporter
            .post_warning("HandlerFailing", &task.handler.id, &note);
    }
    if (keeps_failing || !will_retry) && !task.cause.is_read_only() {
        plan.progress.stalled.retain(|(id, _)| id != task.id());
        plan.progress.stalled.push((task.id().clone(), note));
    }
}
