//! What each kind of call in a pass is given.

use super::kopf::last_handled;
use super::pass_plan::Plan;
use super::task::Task;
use crate::declare::handler::Cause;
use crate::declare::subscription::SubscriptionId;
use crate::stored::record::Entry;
use crate::work::call_input::CallInput;
use crate::work::inbox::Event;
use crate::work::key::Presence;
use crate::work::progress::EntryKey;

/// `entry` has the pending attempt, if the call has one.
pub(crate) fn call_input(plan: &Plan<'_>, id: &SubscriptionId, entry: Option<&Entry>) -> CallInput {
    let job = plan.job;
    let object = plan.draft.patched_object();
    let route = job
        .matched
        .iter()
        .find(|route| route.subscription.id == *id);
    let source = route.and_then(|route| route.subscription.source.clone());
    CallInput {
        key: job.key.clone(),
        subscription: id.clone(),
        params: route.and_then(|route| route.subscription.spec.params.clone()),
        source: source.or_else(|| entry?.source.as_deref().cloned()),
        parent: route.and_then(|route| route.parent_of(&object)),
        pending: entry.and_then(|entry| entry.pending.clone()),
        priority: job.priority,
        redactor: plan.reporter.redactor.clone(),
        object: (job.presence != Presence::Plugin).then_some(object),
        ..CallInput::default()
    }
}

pub(crate) fn attempt_input(plan: &Plan<'_>, task: &Task, entry: &Entry) -> CallInput {
    let mut input = call_input(plan, task.id(), Some(entry));
    if matches!(task.key, EntryKey::Record(_)) {
        input.old = entry
            .finished
            .as_ref()
            .and_then(|finished| plan.record.next.inputs.get(&finished.digest))
            .cloned();
        input.new = matches!(task.cause, Cause::Create | Cause::Update)
            .then(|| plan.draft.input(&task.handler));
        if let Some(old) = &input.old
            && plan.job.is_secret()
        {
            input.redactor.learn(old);
        }
    }
    let is_told_state = matches!(task.cause, Cause::Resume | Cause::Delete)
        || (task.cause == Cause::Predicate && task.handler.is_durable());
    if task.handler.is_kopfs() && is_told_state {
        input.old = plan.last_handled.clone().or_else(|| last_handled(plan));
        if let Some(old) = input.old.as_ref().filter(|_| plan.job.is_secret()) {
            input.redactor.learn(old);
        }
    }
    input.children = plan
        .progress
        .children
        .iter()
        .filter(|note| note.by == *task.id())
        .cloned()
        .collect();
    input
}

pub(crate) fn event_input(plan: &mut Plan<'_>, event: &Event) -> CallInput {
    if plan.job.is_secret() {
        plan.reporter
            .learn(&event.object.to_value().unwrap_or_default());
    }
    let subscription = &event.subscription;
    CallInput {
        object: Some(event.object.clone()),
        event: Some(event.kind),
        params: subscription.spec.params.clone(),
        source: subscription.source.clone(),
        ..call_input(plan, &subscription.id, None)
    }
}
