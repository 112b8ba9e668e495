//! Says what each handler makes of one object, for `kopje why`.

use crate::data::object::{Object, ObjectKey, PAUSED, Reference};
use crate::data::resource::{Resource, View};
use crate::declare::handler::{Cause, Handler};
use crate::declare::subscription::{Subscription, SubscriptionId};
use crate::state::common::Common;
use crate::state::plugin::bound::Bound;
use crate::state::plugin::state::PluginState;
use crate::state::plugin::states::PluginStates;
use crate::state::plugin::tracked::Tracked;
use crate::status::{Explanation, HandlerExplanation, LastRun};
use crate::work::key::TrackKey;
use crate::work::progress::{Progress, RunReason};
use crate::work::route::Route;
use jiff::Timestamp;
use std::sync::Arc;

/// Of one plugin's run-time subscriptions that do not match.
const MOST_REJECTIONS: usize = 20;

/// A subscription whose CEL filters are yet to be tried, which is not done under the lock.
type Unfiltered = Option<(Arc<Subscription>, Arc<Object>)>;

/// An explanation in which the CEL filters are yet to be tried.
pub(crate) struct UnfilteredExplanation(Explanation, Vec<Unfiltered>);

impl UnfilteredExplanation {
    pub(crate) fn apply_cel_filters(self) -> Explanation {
        let Self(mut explanation, unfiltered) = self;
        for (handler, unfiltered) in explanation.handlers.iter_mut().zip(unfiltered) {
            let Some((subscription, object)) = unfiltered else {
                continue;
            };
            let value = object.to_value().unwrap_or_default();
            let mut verdicts = subscription
                .expressions
                .iter()
                .map(|expression| expression.accepts(&value))
                .enumerate();
            if let Some((position, verdict)) = verdicts.find(|(_, verdict)| *verdict != Ok(true)) {
                let how = if verdict.is_err() {
                    ", which fails on it"
                } else {
                    ""
                };
                handler.matches = false;
                handler.rejected_by = Some(format!("CEL filter {}{how}", position + 1));
            }
        }
        explanation
    }
}

pub(crate) fn explain(
    plugins: &PluginStates,
    common: &Common,
    resource: &Resource,
    key: &ObjectKey,
    tenant: Option<&str>,
) -> UnfilteredExplanation {
    let shown = || plugins.values().filter(|plugin| plugin.is_shown_to(tenant));
    let may_see = |view: &View| {
        tenant.is_none() || shown().any(|plugin| plugin.version.account == view.account)
    };
    let mut collections = common
        .cache
        .collections()
        .filter(|(view, _)| view.resource.is(resource) && may_see(view));
    let cached = collections.find_map(|(_, collection)| collection.get(key));
    let mut all = Vec::new();
    for plugin in shown() {
        let mut rejections = 0;
        for bound in plugin.subscriptions.iter() {
            let Some((explanation, unfiltered)) =
                of_subscription(plugin, common, bound, resource, key)
            else {
                continue;
            };
            let is_noise = explanation.source.is_some()
                && !explanation.matches
                && explanation.last_run.is_none();
            rejections += usize::from(is_noise);
            if !is_noise || rejections <= MOST_REJECTIONS {
                all.push((explanation, unfiltered));
            }
        }
        if let Some((_, tracked)) =
            cached.and_then(|object| plugin.objects.views_of(object.uid()).next())
        {
            let unbound = tracked
                .entries()
                .iter()
                .filter(|id| plugin.subscriptions.get(id).is_none());
            all.extend(
                unbound.map(|id| (of_lone_entry(plugin, id, tracked.progress.as_deref()), None)),
            );
        }
    }
    let (handlers, unfiltered) = all.into_iter().unzip();

    let object = Reference {
        kind: resource.kind.clone(),
        namespace: key.namespace.to_string(),
        name: key.name.to_string(),
        ..Reference::default()
    };
    let owners = cached
        .iter()
        .flat_map(|object| &object.owners)
        .map(|owner| {
            let is_namespaced = common
                .catalog
                .of(owner)
                .is_none_or(|resource| resource.namespaced);
            let namespace = if is_namespaced {
                owner.namespace.clone()
            } else {
                String::new()
            };
            Reference {
                namespace,
                ..owner.clone()
            }
            .to_string()
        });
    let declared_by = cached
        .and_then(|object| object.declared_by())
        .map(|(plugin, id)| {
            format!(
                "handler {} of plugin {}",
                SubscriptionId::from(id).handler(),
                shown()
                    .find(|one| &*one.version.name == plugin)
                    .map_or(plugin, |one| one.version.title())
            )
        });
    let explanation = Explanation {
        object: object.to_string(),
        cached: cached.is_some(),
        deleting: cached.is_some_and(|object| object.deleting),
        owners: owners.collect(),
        declared_by,
        handlers,
    };
    UnfilteredExplanation(explanation, unfiltered)
}

/// None if the subscription is not about this resource.
fn of_subscription(
    plugin: &PluginState,
    common: &Common,
    bound: &Bound,
    resource: &Resource,
    key: &ObjectKey,
) -> Option<(HandlerExplanation, Unfiltered)> {
    let subscription = &bound.subscription;
    let handler = subscription.handler.as_ref().filter(|_| {
        subscription
            .resources
            .iter()
            .any(|name| name.covers(resource))
    })?;
    let route = bound
        .routes
        .iter()
        .find(|route| route.view.resource.is(resource));
    let object = route.and_then(|route| common.cache.get(&route.view, key));
    let tracked = object.and_then(|object| plugin.objects.views_of(object.uid()).next());
    let progress = tracked.and_then(|(_, tracked)| tracked.progress.as_deref());
    let rejected_by = match (route, object) {
        (Some(route), _) if !route.covers(&key.namespace) => {
            Some("the namespace filter, or the host's --namespace".into())
        }
        (Some(route), Some(object)) => rejection(route, object, progress),
        (Some(_), None) if bound.state.is_complete() && subscription.spec.server_side => {
            Some("the label filter on the server, unless the object does not exist".into())
        }
        (Some(_), None) if bound.state.is_complete() => Some("there being no such object".into()),
        _ => Some(format!(
            "the subscription's state, which is {}",
            bound.state.name()
        )),
    };
    let (next, next_at) = match tracked {
        _ if plugin.version.role.is_standby() => (
            "another replica leads the plugin; ask that one".into(),
            None,
        ),
        _ if common.paused.contains(&plugin.version.name) => {
            ("nothing, since the plugin is paused".into(), None)
        }
        _ if object.is_some_and(|object| object.is_paused) => (
            format!("nothing, since the object has the annotation {PAUSED}"),
            None,
        ),
        Some((key, tracked)) => next_step(plugin, common, key, tracked, &subscription.id, handler),
        None => ("nothing".into(), None),
    };
    let canary = plugin.canary.as_ref().filter(|canary| {
        !handler.has(Cause::Index)
            && tracked.is_some_and(|(_, tracked)| tracked.held_by == canary.serial)
    });
    let explanation = HandlerExplanation {
        source: subscription.source.as_ref().map(ToString::to_string),
        matches: rejected_by.is_none(),
        rejected_by,
        next,
        next_at,
        version: canary
            .map_or(&plugin.version, |canary| &canary.version)
            .label
            .to_string(),
        ..history(plugin, &subscription.id, progress)
    };
    let matched = route
        .zip(object)
        .filter(|(route, object)| route.matches(object));
    Some((
        explanation,
        matched.map(|(_, object)| (subscription.clone(), object.clone())),
    ))
}

fn next_step(
    plugin: &PluginState,
    common: &Common,
    key: &TrackKey,
    tracked: &Tracked,
    id: &SubscriptionId,
    handler: &Handler,
) -> (String, Option<Timestamp>) {
    let name = &plugin.version.name;
    let progress = tracked.progress.as_deref();
    let failure = progress.and_then(|progress| progress.failure(id));
    if let Some((_, why)) =
        progress.and_then(|progress| progress.without_room.iter().find(|(other, _)| other == id))
    {
        return (format!("nothing, since {why}"), None);
    }
    // A retry that is overdue or not timed waits for something else.
    let is_ahead = |time: &Timestamp| {
        *time > common.io.now() && tracked.timer().is_some_and(|wake| wake <= *time)
    };
    let (words, time) = match (
        failure,
        progress.and_then(|progress| progress.next_run(id, handler)),
    ) {
        (Some(pending), _) if pending.next.as_ref().is_some_and(is_ahead) => {
            return (
                format!(
                    "attempt {} at {}",
                    pending.attempts.saturating_add(1),
                    pending.cause
                ),
                pending.next,
            );
        }
        (Some(pending), _) if pending.next.is_none() => (
            "nothing until the object is edited or the plugin is swapped",
            None,
        ),
        _ if common.scheduler.is_running(name, &key.uid) => {
            ("the plugin is working on the object now", None)
        }
        _ if common.scheduler.is_queued(name, key) => ("the object is in the queue", None),
        _ if plugin
            .versions()
            .any(|version| version.guard.holds(&key.uid)) =>
        {
            (
                "its deletions are held until `kopje rollout promote` or `abort`",
                None,
            )
        }
        _ if common.io.is_api_down() && plugin.objects.is_blocked(key) => {
            ("it waits for the API server to come back", None)
        }
        _ if progress.is_some_and(|progress| progress.awaits_read) && tracked.timer().is_some() => {
            ("the object is read again first", tracked.timer())
        }
        _ if let Some((_, next, error)) = progress.and_then(Progress::write_failures) => {
            return (
                format!("a write that failed is sent again ({error})"),
                Some(next),
            );
        }
        _ if plugin.objects.is_blocked(key) => {
            ("it waits for an index, a cache, or room for a daemon", None)
        }
        _ if tracked.daemons().any(|daemon| daemon == id) => ("its daemon is running", None),
        (_, Some(time)) => ("a scheduled run", Some(time)),
        _ => ("nothing until the object changes", None),
    };
    (words.into(), time)
}

fn rejection(route: &Route, object: &Object, progress: Option<&Progress>) -> Option<String> {
    let subscription = &route.subscription;
    let verdict = progress.and_then(|progress| progress.entry(&subscription.id, Cause::Predicate));
    match subscription.rejection(object) {
        Some(filter) => Some(filter),
        None if route.owner.is_some() && route.parent_of(object).is_none() => {
            Some("the owner filter".into())
        }
        None if !route.matches(object) => Some("its being the host's own".into()),
        None => verdict
            .filter(|entry| !entry.created)
            .map(|_| "the handler's predicate".into()),
    }
}

fn of_lone_entry(
    plugin: &PluginState,
    id: &SubscriptionId,
    progress: Option<&Progress>,
) -> HandlerExplanation {
    let (rejected_by, next) = match plugin.version.handler(id.handler()) {
        Some(_) => (
            "the end of its subscription",
            "its entry is removed, after leave or delete",
        ),
        None => (
            "this version, which lacks the handler",
            "its entry and finalizer stay until a version adopts or retires it",
        ),
    };
    HandlerExplanation {
        rejected_by: Some(rejected_by.into()),
        next: next.into(),
        ..history(plugin, id, progress)
    }
}

fn history(
    plugin: &PluginState,
    id: &SubscriptionId,
    progress: Option<&Progress>,
) -> HandlerExplanation {
    let failure = progress.and_then(|progress| progress.failure(id));
    let run = progress
        .and_then(|progress| progress.runs.iter().find(|(other, _)| other == id))
        .map(|(_, run)| run);
    let outcome = match failure {
        Some(pending) if pending.next.is_some() => "retry",
        None if run.is_some_and(|run| run.was_skipped && !run.has_failed) => "skipped",
        None if run.is_none_or(|run| !run.has_failed) => "ok",
        _ => "failed",
    };
    let (at, cause, reason) = match (run, failure) {
        (Some(run), _) => (
            Some(run.at),
            run.cause.name(),
            reason(run.cause, run.reason),
        ),
        (None, Some(pending)) => (
            Some(pending.started),
            pending.cause.as_str(),
            "the record has it from before this start",
        ),
        (None, None) => (None, "", ""),
    };
    let error = failure
        .zip(progress)
        .map(|(pending, progress)| progress.whole_error(id, pending).into());
    HandlerExplanation {
        plugin: plugin.version.title.to_string(),
        role: plugin.version.role.name().into(),
        version: plugin.version.label.to_string(),
        failing_since: failure.and(progress).and_then(Progress::failing_since),
        handler: id.handler().into(),
        key: id.key().into(),
        last_run: at.map(|at| LastRun {
            at,
            cause: cause.into(),
            reason: reason.into(),
            outcome: outcome.into(),
            error,
        }),
        ..HandlerExplanation::default()
    }
}

fn reason(cause: Cause, reason: RunReason) -> &'static str {
    match (cause, reason) {
        (_, RunReason::Retry) => "the attempt before had failed",
        (Cause::Delete, _) => "the object is being deleted",
        (Cause::Leave, _) => "the object stopped matching",
        (Cause::Timer, _) => "its time had come",
        (Cause::Event, _) => "the watch showed an event",
        (Cause::Resume, _) => "the object was handled before this start",
        (Cause::Create | Cause::Daemon, _) => "the object came to match",
        (Cause::Update, _) | (_, RunReason::Changed) => "its input changed",
        (_, RunReason::Woken) => "it had asked to, or a child or an object that it read changed",
        (_, RunReason::First) => "this version had not yet seen the object",
    }
}
