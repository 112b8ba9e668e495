//! The steps of a pass, in their order.

use super::children::release::release_children;
use super::commit::commit;
use super::context::Pass;
use super::filters::apply_late_filters;
use super::kopf::run_kopf_handlers;
use super::leave::end_unmatched_entries;
use super::triggers::{Daemons, deliver_events, order_daemons, run_due, run_indexes, run_timers};
use super::verify::{confirm_object, has_set_ready, recover_record};
use crate::call::guest::Guest;
use crate::client::Client;
use crate::data::object::Object;
use crate::declare::handler::Cause;
use crate::plan::bookkeeping::lacks_finalizer;
use crate::plan::close::{close, close_on_standby, close_paused};
use crate::plan::conditions::{correct_status, find_problem};
use crate::plan::entries::open_entries;
use crate::plan::failover::skip_if_deleted_before_failover;
use crate::plan::guard;
use crate::plan::kopf::repeat_start;
use crate::plan::messages::{force_reconciles, take_message, take_retry_request};
use crate::plan::pass_plan::{Plan, READ_RETRY};
use crate::plan::reporter::Reporter;
use crate::plan::subscriptions::review_subscriptions;
use crate::stored::record::OwnedSubscriptions;
use crate::time::later;
use crate::work::inbox::{Inbox, Message};
use crate::work::job::{Finish, Job};
use crate::work::key::Presence;
use crate::work::progress::{Progress, is_backed_up};
use std::sync::Arc;

pub(crate) async fn run_pass(
    client: &Client,
    guest: &dyn Guest,
    indexer: (&Client, &dyn Guest),
    job: &Job,
    inbox: Inbox,
) -> Finish {
    let Inbox {
        mut events,
        messages,
        force_reconcile,
        causes,
    } = inbox;
    let mut progress = job.progress.as_deref().cloned().unwrap_or_default();
    if job.progress.is_some() && !job.continues(progress.epoch) && job.version.has_kopf_handlers() {
        repeat_start(job, &mut progress, &mut events);
    }
    let plan = match open(client, job, progress).await {
        Ok(plan) => plan,
        Err(finish) => return *finish,
    };
    let mut pass = Pass {
        client,
        guest,
        indexer,
        job,
        plan,
        causes,
        wrote: false,
        awaits_writes: false,
    };

    if job.is_paused {
        return Finish {
            events,
            ..run_paused(pass).await
        };
    }
    take_retry_request(&mut pass.plan, client.gate.now());
    force_reconciles(&mut pass.plan, &force_reconcile, client.gate.now());
    for message in messages {
        if matches!(message, Message::RecordRead(_)) {
            client.state.note_record_read(job.load);
        }
        take_message(&mut pass.plan, message, client.gate.now());
    }
    apply_late_filters(&mut pass).await;
    run_indexes(&mut pass).await;
    if job.version.role.is_standby() {
        return close_on_standby(pass.plan);
    }

    if let Err(newer) = open_record(&mut pass).await {
        // With nothing remembered of the record, the next pass checks it again.
        let finish = pass.plan.abandon();
        return Finish {
            object: newer.unwrap_or(finish.object),
            events,
            wanted_daemons: job.daemons.clone(),
            ..finish
        };
    }
    guard::note_start(&pass.plan);
    deliver_events(&mut pass, &mut events).await;
    let daemons = run_handlers(&mut pass).await;

    if pass.awaits_writes && !is_backed_up(pass.plan.draft.unsent()) {
        pass.plan.wake_at(client.gate.now());
    }
    let outcome = &mut pass.plan.outcome;
    outcome.has_called |= !daemons.to_start.is_empty();
    outcome.is_complete = !outcome.was_held_back;
    Finish {
        events,
        wanted_daemons: daemons.wanted,
        daemon_orders: daemons.to_start,
        causes: pass.causes,
        wrote: pass.wrote,
        ..close(pass.plan, client.gate.now())
    }
}

/// Keeps the object's rows in the indexes, which webhooks and other objects' handlers read.
async fn run_paused(mut pass: Pass<'_>) -> Finish {
    let mut routes = pass.job.matched.iter();
    if routes.any(|route| route.subscription.triggers(Cause::Index)) {
        apply_late_filters(&mut pass).await;
        run_indexes(&mut pass).await;
    }
    close_paused(pass.plan, pass.client.gate.now())
}

/// Gets the object's current state. The error is what a pass that cannot run hands back.
async fn open<'a>(
    client: &'a Client,
    job: &'a Job,
    mut progress: Progress,
) -> Result<Plan<'a>, Box<Finish>> {
    progress.enter(job.epoch, job.promoted);
    progress.awaits_read = true;
    let current = match job.presence {
        Presence::Unwatched { .. } if job.has_watched_view => Ok(None),
        Presence::Unwatched { is_recent: false } => {
            client.refresh(job.view(), &job.object.key).await
        }
        _ => Ok(Some(job.object.clone())),
    };

    let mut finish = Finish::new(job, progress, job.object.clone());
    let warning = match current {
        Ok(Some(object)) if object.uid == job.key.uid => match object.to_value() {
            Ok(tree) => return Ok(Plan::new(job, object, tree, finish.progress, &client.gate)),
            Err(why) => {
                finish.object = object;
                Some(format!("no handler can run: {why}"))
            }
        },
        // It is gone, or is followed in another view.
        Ok(_) => {
            finish.keep = false;
            finish.subscriptions = Some(OwnedSubscriptions::new());
            None
        }
        Err(error) => {
            finish.wake_at = Some(later(client.gate.now(), READ_RETRY));
            (!error.is_outage).then(|| {
                format!("cleaning up its record is blocked, and is being retried: {error}")
            })
        }
    };
    if let Some(warning) = warning {
        let mut reporter = Reporter::new(job, &client.gate, finish.progress.warnings);
        reporter.warn_once(&warning);
        finish.progress.warnings = reporter.into_warnings();
    }
    Err(Box::new(finish))
}

/// Brings the record into line with what matches. It fails if the record or the object may be out
/// of date, with the newer object if one was read.
async fn open_record(pass: &mut Pass<'_>) -> Result<(), Option<Arc<Object>>> {
    skip_if_deleted_before_failover(&mut pass.plan);
    if !recover_record(pass).await {
        return Err(None);
    }
    open_entries(&mut pass.plan);
    confirm_object(pass).await?;
    pass.plan.progress.awaits_read = false;

    let Pass { client, job, .. } = *pass;
    let object = pass.plan.draft.object().clone();
    review_subscriptions(
        &mut pass.plan,
        |id| client.state.unmatched_reason(id, job.view(), &object),
        client.gate.now(),
    );
    Ok(())
}

async fn run_handlers(pass: &mut Pass<'_>) -> Daemons {
    // Nothing that needs cleaning up may start before the finalizer is on. The write wakes the next
    // pass.
    if lacks_finalizer(&pass.plan) {
        commit(pass).await;
        // An object that refuses the record still gets the handlers that need none.
        if !pass
            .plan
            .progress
            .failed_writes
            .as_ref()
            .is_some_and(|failed| failed.is_refusal)
        {
            pass.plan.outcome.was_held_back = true;
            return Daemons::unchanged(pass.job);
        }
        let daemons = run_level_triggers(pass).await;
        set_conditions_and_commit(pass).await;
        return daemons;
    }

    run_kopf_handlers(pass).await;
    if !pass.plan.is_ending() {
        run_due(pass, Cause::Resume).await;
        run_due(pass, Cause::Create).await;
        run_due(pass, Cause::Update).await;
    }
    run_due(pass, Cause::Delete).await;
    end_unmatched_entries(pass).await;
    let daemons = if pass.plan.is_ending() {
        release_children(pass).await;
        Daemons::default()
    } else {
        run_level_triggers(pass).await
    };
    set_conditions_and_commit(pass).await;
    daemons
}

/// The triggers that follow the object's present state, and keep nothing in its record.
async fn run_level_triggers(pass: &mut Pass<'_>) -> Daemons {
    run_due(pass, Cause::Reconcile).await;
    run_timers(pass).await;
    order_daemons(pass)
}

async fn set_conditions_and_commit(pass: &mut Pass<'_>) {
    guard::note_patches(&pass.plan);
    let problem = find_problem(&mut pass.plan);
    if problem.is_some() && !pass.plan.progress.sets_ready {
        pass.plan.progress.sets_ready = has_set_ready(pass).await;
    }
    correct_status(&mut pass.plan, problem, pass.client.gate.now());
    commit(pass).await;
}
