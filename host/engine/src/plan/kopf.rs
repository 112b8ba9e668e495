//! The entries of handlers that follow kopf's rules, and of those that take over from kopf.
//!
//! kopf knows one state for an object, and not one for each handler. The object is being created
//! until all its `create` handlers have finished, and is handled from then on.

use super::pass_plan::Plan;
use crate::data::digest::Digest;
use crate::data::input::is_same_input;
use crate::declare::handler::{Cause, Handler};
use crate::declare::kopf::KopfTakeover;
use crate::stored::finalizers::has_finalizer;
use crate::stored::record::{Entry, Pending};
use crate::work::inbox::Event;
use crate::work::job::Job;
use crate::work::key::Presence;
use crate::work::progress::Progress;
use jiff::Timestamp;
use serde_json::{Map, Value};
use std::collections::VecDeque;

fn kopf_entries<'a>(plan: &'a Plan<'_>) -> impl Iterator<Item = &'a Entry> {
    plan.record.next.entries.values().filter(|entry| entry.kopf)
}

pub(super) fn is_being_created(plan: &Plan<'_>) -> bool {
    kopf_entries(plan).any(Entry::is_being_created)
}

/// Whether no handler has finished any part of the creation, so that all will see the newest state.
pub(super) fn is_untouched(plan: &Plan<'_>) -> bool {
    let has_steps = |pending: &Pending| !pending.steps.is_empty();
    is_being_created(plan)
        && kopf_entries(plan)
            .all(|entry| entry.round == 0 && !entry.pending.as_deref().is_some_and(has_steps))
}

pub(super) fn handled_by_kopf(plan: &Plan<'_>) -> Option<Value> {
    plan.job
        .version
        .takeover()?
        .last_handled(&plan.job.view().resource, plan.draft.stored())
}

/// The object as it was last handled, here or by kopf. None if it has yet to be created.
pub(crate) fn last_handled(plan: &Plan<'_>) -> Option<Value> {
    if is_being_created(plan) {
        None
    } else if kopf_entries(plan).any(|entry| entry.created) {
        Some(plan.record.next.rewind(plan.draft.patched()))
    } else {
        handled_by_kopf(plan)
    }
}

pub(crate) fn may_resume(plan: &Plan<'_>) -> bool {
    let is_done = |id| {
        plan.progress
            .entry(id, Cause::Resume)
            .is_some_and(|entry| entry.created)
    };
    plan.progress.inherited
        && plan
            .matches
            .triggered(Cause::Resume)
            .iter()
            .any(|(id, _)| !is_done(id))
}

/// The operator's own settings are only for its own handlers.
pub(super) fn takeover_for<'a>(job: &'a Job, handler: &Handler) -> Option<&'a KopfTakeover> {
    job.version
        .takeover()
        .filter(|_| handler.is_kopfs() || job.version.kopf.is_some())
}

/// Whether the selectors in the operator's settings let the object through.
pub(crate) fn is_selected(job: &Job, object: &Value) -> bool {
    let settings = job.version.kopf_settings.get();
    job.presence == Presence::Plugin
        || settings.is_none_or(|settings| settings.selects(&job.view().resource, object))
}

/// kopf cleans up only while its finalizer is on, so an object without either is done with.
pub(super) fn is_released(plan: &Plan<'_>) -> bool {
    let kopfs = plan.job.version.takeover().map(|state| &state.finalizer);
    ![&plan.record.keys.usual]
        .into_iter()
        .map(|name| &**name)
        .chain(kopfs.map(String::as_str))
        .any(|name| has_finalizer(plan.draft.stored(), name))
}

/// Goes on from where kopf was stopped in the middle of a change. `handled` is the object as kopf
/// last finished it. Returns whether kopf had finished the handler.
pub(super) fn take_progress(
    plan: &Plan<'_>,
    handler: &Handler,
    handled: Option<&Value>,
    entry: &mut Entry,
) -> bool {
    let object = plan.draft.stored();
    let Some(state) = takeover_for(plan.job, handler) else {
        return false;
    };
    let cause = match handled {
        _ if plan.is_ending() && handler.is_kopfs() => Cause::Delete,
        None => Cause::Create,
        Some(handled) if handler.is_kopfs() && !is_same_input(handled, object, &handler.fields) => {
            Cause::Update
        }
        Some(_) => return false,
    };
    let mut ids = handler
        .kopf_id
        .iter()
        .chain([&handler.id])
        .chain(&handler.formerly);
    let Some(progress) = ids
        .find_map(|id| state.progress_of(object, id))
        .filter(|progress| progress["purpose"] == cause.name() && handler.has(cause))
    else {
        return false;
    };
    let is_over = |progress: &Value| {
        progress["success"] == true || (handler.is_kopfs() && progress["failure"] == true)
    };
    if is_over(&progress) {
        entry.round = u64::from(handler.is_kopfs());
        entry.created = true;
        entry.deleted = cause == Cause::Delete;
        entry.finalizer &= !entry.deleted;
        return true;
    }
    let time = |key: &str| progress[key].as_str()?.parse::<Timestamp>().ok();
    if let Some(started) = time("started").filter(|_| handler.is_kopfs()) {
        let subhandlers = progress["subrefs"].as_array().into_iter().flatten();
        let finished = subhandlers
            .filter_map(Value::as_str)
            .filter(|id| state.progress_of(object, id).as_ref().is_some_and(is_over));
        entry.pending = Some(Box::new(Pending {
            retry: None,
            cause: cause.name().into(),
            key: Digest::of(&[&plan.job.key.uid, &entry.seed, &started.to_string()]),
            input: plan.draft.digest(handler),
            version: plan.job.version.label.to_string(),
            attempts: progress["retries"]
                .as_u64()
                .and_then(|count| count.try_into().ok())
                .unwrap_or(0),
            started,
            next: time("delayed").or(Some(started)),
            error: "it had not finished under kopf".into(),
            steps: finished.map(|id| (id.into(), true.into())).collect(),
            unknown: Map::new(),
        }));
    }
    false
}

/// A new instance has none of the globals that the operator built up, so to the operator it is a
/// restart. Its `resume` handlers run again, and its `event` handlers get the object as listed.
pub(crate) fn repeat_start(job: &Job, progress: &mut Progress, events: &mut VecDeque<Event>) {
    let is_kopfs = |id: &str| {
        job.version
            .handler(id)
            .is_some_and(|handler| handler.is_kopfs())
    };
    progress
        .memory
        .retain(|((id, cause), _)| *cause != Cause::Resume || !is_kopfs(id.handler()));
    progress.inherited |= !progress.entries.is_empty();
    for subscription in job.matched.iter().map(|route| &route.subscription) {
        if subscription.triggers(Cause::Event)
            && is_kopfs(subscription.id.handler())
            && job.presence == Presence::Watched
            && events
                .iter()
                .all(|event| event.subscription.id != subscription.id)
        {
            events.push_back(Event {
                subscription: subscription.clone(),
                kind: "listed",
                object: job.object.clone(),
            });
        }
    }
}
