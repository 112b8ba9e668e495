//! The filters that run on the plugin's own worker: CEL, and last the guest's predicate.

use super::attempt::attempt_with;
use super::calls::run_call;
use super::context::Pass;
use crate::data::digest::Digest;
use crate::declare::handler::{Cause, Handler};
use crate::declare::kopf::KopfSettings;
use crate::declare::subscription::Subscription;
use crate::evaluation::evaluate;
use crate::plan::inputs::event_input;
use crate::plan::kopf::is_selected;
use crate::plan::leave::forget_unmatched;
use crate::plan::task::Task;
use crate::work::inbox::Event;
use serde_json::Value;
use std::sync::Arc;

pub(super) async fn apply_late_filters(pass: &mut Pass<'_>) {
    let job = pass.job;
    for route in &job.matched {
        let subscription = &route.subscription;
        // Each event is filtered by its own state of the object.
        let is_for_events = subscription
            .handler
            .as_ref()
            .is_some_and(|handler| handler.has_only(&[Cause::Event]));
        let verdict = if is_for_events {
            Some(true)
        } else {
            verdict(pass, subscription).await
        };
        pass.plan.matches.add(route, verdict);
    }
    for id in forget_unmatched(&mut pass.plan) {
        pass.client.state.forget_match(&job.key, &id);
    }
}

fn is_kopfs(subscription: &Subscription) -> bool {
    subscription
        .handler
        .as_deref()
        .is_some_and(Handler::is_kopfs)
}

/// None if a filter failed.
async fn verdict(pass: &mut Pass<'_>, subscription: &Arc<Subscription>) -> Option<bool> {
    if is_kopfs(subscription) && !is_selected(pass.job, pass.plan.draft.patched()) {
        return Some(false);
    }
    if !subscription.expressions.is_empty()
        && !passes_cel(pass, subscription, pass.plan.draft.patched().clone()).await?
    {
        return Some(false);
    }
    let Some(handler) = subscription
        .handler
        .as_ref()
        .filter(|_| subscription.spec.predicate)
    else {
        return Some(true);
    };
    let task = Task::transient(&subscription.id, handler, Cause::Predicate);
    let params = subscription
        .spec
        .params
        .as_ref()
        .map(Value::to_string)
        .unwrap_or_default();
    let asked = Digest::of(&[pass.plan.draft.object().resource_version(), &params]);
    if let Some(entry) = pass.plan.entry(&task.key)
        && entry
            .finished
            .as_ref()
            .is_some_and(|input| input.digest == asked)
    {
        return Some(entry.created);
    }
    let output = attempt_with(pass, &task, asked).await?;
    output.failure.is_none().then_some(output.accepted)
}

/// None if a filter failed.
async fn passes_cel(
    pass: &mut Pass<'_>,
    subscription: &Arc<Subscription>,
    object: Arc<Value>,
) -> Option<bool> {
    let verdict = evaluate(&pass.client.gate, subscription, object).await;
    if let Err(why) = &verdict {
        pass.plan.reporter.warn_once(&format!(
            "handler {:?} skips this object: {why}",
            subscription.id.handler()
        ));
    }
    verdict.ok()
}

pub(super) async fn accepts_event(
    pass: &mut Pass<'_>,
    event: &Event,
    handler: &Arc<Handler>,
) -> bool {
    let subscription = &event.subscription;
    let settings = pass.job.version.kopf_settings.get();
    if is_kopfs(subscription)
        && settings.is_some_and(KopfSettings::has_selectors)
        && !is_selected(pass.job, &event.object.to_value().unwrap_or_default())
    {
        return false;
    }
    if !subscription.expressions.is_empty() {
        let object = Arc::new(event.object.to_value().unwrap_or_default());
        if passes_cel(pass, subscription, object).await != Some(true) {
            return false;
        }
    }
    if !subscription.spec.predicate {
        return true;
    }
    let input = event_input(&mut pass.plan, event);
    let (call, output) = run_call(pass, handler, Cause::Predicate, input).await;
    call.report_final(&output);
    output.failure.is_none() && output.accepted
}
