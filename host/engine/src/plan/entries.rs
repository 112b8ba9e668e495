//! Brings the record's entries into line with the running version and with what matches.

use super::begun::was_cut_off;
use super::kopf::{
    handled_by_kopf, is_being_created, is_released, is_untouched, last_handled, take_progress,
};
use super::pass_plan::Plan;
use super::restore::adopt_restored_entry;
use crate::data::digest::Digest;
use crate::data::input::input_of;
use crate::declare::handler::{Cause, Handler};
use crate::declare::subscription::{Subscription, SubscriptionId};
use crate::stored::record::{Entry, FORMAT, Unusable};
use crate::stored::record_draft::RECORD_LIMIT;
use crate::work::key::Presence;
use serde_json::Value;
use std::sync::Arc;

/// Estimated for each new entry, with room for a failure in it.
const ENTRY_SIZE: usize = 256;

pub(crate) fn open_entries(plan: &mut Plan<'_>) {
    report_unusable(plan);
    if plan.record.is_frozen() {
        return plan.matches.remove_durable();
    }
    if !std::mem::replace(&mut plan.progress.has_opened, true) {
        plan.progress.inherited |= plan.record.was_written() || handled_by_kopf(plan).is_some();
    }
    // Before entries are dropped, since a handler may only have been renamed.
    let is_new = |one: &Arc<Subscription>| {
        one.is_durable() && !plan.record.next.entries.contains_key(&one.id)
    };
    let has_new = plan.matches.subscriptions().any(is_new);
    let by_kopfs_rules = has_new.then(|| last_handled(plan)).flatten();
    let by_kopf = (has_new && plan.job.version.kopf.is_some())
        .then(|| handled_by_kopf(plan))
        .flatten();
    follow_handlers(plan);

    let mut size_and_room = None;
    let mut without_room = Vec::new();
    for subscription in plan.matches.subscriptions().cloned().collect::<Vec<_>>() {
        let Some(handler) = subscription
            .handler
            .as_ref()
            .filter(|handler| handler.is_durable())
        else {
            continue;
        };
        if plan.job.version.resumes_restored {
            adopt_restored_entry(&mut plan.record.next, &subscription);
        }
        if !needs_new_entry(plan, &subscription.id, handler) {
            continue;
        }
        let (size, room) = size_and_room
            .get_or_insert_with(|| (plan.record.size(), plan.record.room(plan.draft.stored())));
        *size += ENTRY_SIZE + subscription.id.as_str().len();
        if let Some(why) = lack_of_room(*size, *room)
            && plan.job.presence != Presence::Gone
        {
            without_room.push((subscription.id.clone(), why));
            let message = format!("handler {:?} does not run, since {why}", handler.id);
            plan.reporter
                .warn_and_post_once("RecordFull", &handler.id, &message);
            plan.matches.remove(&subscription.id);
        } else {
            let handled = if handler.is_kopfs() {
                &by_kopfs_rules
            } else {
                &by_kopf
            };
            let entry = new_entry(plan, &subscription, handler, handled.as_ref());
            plan.record
                .next
                .entries
                .insert(subscription.id.clone(), entry);
        }
    }
    plan.progress.without_room = without_room.into();
    if is_being_created(plan) {
        follow_creation(plan);
    }
}

/// Under kopf's rules there is nothing to resume of an object that is being created, and no update
/// before some handler has finished with an earlier state.
fn follow_creation(plan: &mut Plan<'_>) {
    plan.progress.inherited = false;
    if !is_untouched(plan) {
        return;
    }
    for (id, handler) in plan.matches.triggered(Cause::Update) {
        let entry = plan.record.next.entries.get(&id);
        if let Some(mut entry) = entry.filter(|entry| entry.kopf && entry.created).cloned() {
            plan.set_finished(&mut entry, &handler, plan.draft.input(&handler));
            plan.record.next.entries.insert(id, entry);
        }
    }
}

fn needs_new_entry(plan: &Plan<'_>, id: &SubscriptionId, handler: &Handler) -> bool {
    let Some(entry) = plan.record.next.entries.get(id) else {
        let is_done_with = handler.is_kopfs() && is_released(plan);
        return !plan.is_ending() || (handler.has(Cause::Delete) && !is_done_with);
    };
    // A `leave` that failed or was cut off may be half done, so an object that comes back starts
    // afresh.
    let has_half_left = entry
        .pending
        .as_ref()
        .is_some_and(|pending| pending.cause == Cause::Leave.name())
        || was_cut_off(plan.job, entry, Cause::Leave);
    has_half_left && !plan.is_ending()
}

fn lack_of_room(size: usize, room: usize) -> Option<&'static str> {
    if size > RECORD_LIMIT {
        Some("the record is full at 64 KiB; have fewer subscriptions match this object")
    } else if size > room {
        Some(
            "the object's annotations leave no room for the record within Kubernetes' 256 KiB; \
             make them smaller",
        )
    } else {
        None
    }
}

fn report_unusable(plan: &mut Plan<'_>) {
    let mark = &plan.record.keys.usual;
    let message = match plan.record.unusable {
        Some(Unusable::Newer(format)) => format!(
            "the record {mark} has format {format}, and this kopje knows {FORMAT}; it is left \
             alone, and no durable handler runs until kopje is upgraded"
        ),
        Some(Unusable::Damaged) => format!(
            "the record {mark} is damaged, and is ignored; durable handlers may run again, and if \
             none matches, its finalizer stays until you remove the annotation"
        ),
        Some(Unusable::Foreign) if !plan.matches.is_empty() => {
            format!("the record {mark} was copied from another object, and is ignored")
        }
        _ => return,
    };
    plan.reporter
        .warn_and_post_once("UnusableRecord", "read", &message);
}

/// Renames and removes entries as the version says. Those of a handler that it merely lacks stay.
fn follow_handlers(plan: &mut Plan<'_>) {
    let version = &plan.job.version;
    let entries = &mut plan.record.next.entries;
    for (id, mut entry) in std::mem::take(entries) {
        match version.handler(id.handler()) {
            Some(handler) if handler.is_durable() => {
                fit_to_triggers(&mut entry, handler);
                let current = id.with_handler(&handler.id);
                // Of two copies of one entry the further counts; of two entries, the one under the
                // current id.
                let beats = |other: &Entry| {
                    if other.seed == entry.seed {
                        entry.round > other.round
                    } else {
                        id == current
                    }
                };
                if entries.get(&current).is_none_or(beats) {
                    entries.insert(current, entry);
                }
            }
            Some(_) => {}
            // A kopf operator may drop or rename a handler without a word.
            None if entry.kopf || version.has_retired(id.handler()) => {}
            None => {
                let name = id.handler();
                let held = if entry.finalizer {
                    ", which holds the finalizer,"
                } else {
                    ""
                };
                plan.reporter.warn_once(&format!(
                    "the entry of handler {name:?}{held} stays although this version has no such \
                     handler; adopt it with formerly({name:?}), or remove it with \
                     retired({name:?})"
                ));
                entries.insert(id, entry);
            }
        }
    }
}

/// Drops what belongs to a trigger that the handler no longer has.
fn fit_to_triggers(entry: &mut Entry, handler: &Handler) {
    entry.finalizer = handler.holds_finalizer() && !entry.deleted;
    entry.kopf = handler.is_kopfs();
    entry.created |= has_nothing_to_create(handler);
    entry.finished.take_if(|_| !handler.has(Cause::Update));
    let mut lacked = [Cause::Create, Cause::Update, Cause::Delete, Cause::Leave]
        .into_iter()
        .filter(|cause| !handler.has(*cause));
    entry
        .pending
        .take_if(|pending| lacked.any(|cause| cause.name() == pending.cause));
}

/// `handled` is the state that the handler is to go on from, if it is not to create the object.
fn new_entry(
    plan: &mut Plan<'_>,
    subscription: &Subscription,
    handler: &Handler,
    handled: Option<&Value>,
) -> Entry {
    let version = &plan.job.version;
    // Nothing is left of an entry after `leave`, so only the resource version tells a later
    // `create` from the first. Where an object cannot come back, leaving it out keeps the key
    // across a crash.
    let incarnation = if subscription.has_filters() {
        plan.draft.object().resource_version()
    } else {
        ""
    };
    let mut entry = Entry {
        seed: Digest::of(&[&version.name, subscription.id.as_str(), incarnation]).to_string()[..12]
            .to_owned(),
        source: subscription.source.clone().map(Box::new),
        kopf: handler.is_kopfs(),
        finalizer: handler.holds_finalizer(),
        created: handled.is_some() || has_nothing_to_create(handler),
        ..Entry::default()
    };
    let is_done = take_progress(plan, handler, handled, &mut entry);
    if handler.has(Cause::Update) && (entry.created || !handler.has(Cause::Create)) {
        let state = handled.filter(|_| !is_done).unwrap_or(plan.draft.patched());
        let input = input_of(state, &handler.fields);
        plan.set_finished(&mut entry, handler, input);
    }
    entry
}

/// Under kopf's rules an object counts as handled whichever change handlers it has.
fn has_nothing_to_create(handler: &Handler) -> bool {
    handler.kopf_id.as_ref().is_some_and(|id| !id.is_empty()) && !handler.has(Cause::Create)
}
