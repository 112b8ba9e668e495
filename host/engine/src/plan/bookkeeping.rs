//! What the object should carry of this plugin's: its record and its finalizer, and nothing of a
//! kopf that the plugin has replaced. If someone else undoes that, it is repaired, with backoff.

use super::kopf::is_selected;
use super::pass_plan::Plan;
use crate::data::input::input_of;
use crate::declare::handler::{Cause, Handler};
use crate::declare::kopf::KopfTakeover;
use crate::stored::finalizers::{has_finalizer, set_finalizer};
use crate::stored::record::Record;
use crate::time::{Backoff, later};
use crate::work::key::Presence;
use crate::work::progress::RetryState;
use jiff::Timestamp;
use serde_json::Value;
use std::time::Duration;

const REPAIR_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(300),
};

fn has_own_finalizer(plan: &Plan<'_>) -> bool {
    has_finalizer(plan.draft.stored(), &plan.record.keys.usual)
}

/// No finalizer can be added to a terminating object, and none comes off on a guess.
fn wants_finalizer(plan: &Plan<'_>) -> bool {
    let is_needed = plan.record.next.needs_finalizer();
    if plan.job.presence == Presence::Plugin {
        false
    } else if has_own_finalizer(plan) {
        // With the record lost, it may have been put on for a subscription whose filter now fails.
        let may_be_needed =
            plan.record.next.seq == 0 && is_any_undecided(plan, Handler::holds_finalizer);
        is_needed || plan.record.is_unknown() || may_be_needed
    } else {
        is_needed && !plan.is_ending() && !plan.record.is_frozen()
    }
}

fn is_any_undecided(plan: &Plan<'_>, test: impl Fn(&Handler) -> bool) -> bool {
    plan.matches
        .undecided()
        .iter()
        .filter_map(|id| plan.job.version.handler(id.handler()))
        .any(|handler| test(handler))
}

pub(crate) fn lacks_finalizer(plan: &Plan<'_>) -> bool {
    wants_finalizer(plan) && !has_own_finalizer(plan)
}

/// What of kopf's is to come off the object.
struct KopfTraces<'a> {
    state: &'a KopfTakeover,
    annotations: bool,
    finalizer: bool,
}

fn kopf_traces<'a>(plan: &Plan<'a>) -> Option<KopfTraces<'a>> {
    let version = &plan.job.version;
    let state = version.takeover()?;
    if is_any_undecided(plan, Handler::is_durable) || plan.record.is_frozen() {
        return None;
    }
    let (owns_annotations, owns_finalizer) = if version.kopf.is_some() {
        let is_ours = !plan.matches.is_empty() || plan.record.was_written();
        (is_ours, is_ours)
    } else {
        // What an operator only watches may be another kopf operator's.
        let mut handlers = plan
            .job
            .matched
            .iter()
            .filter_map(|route| route.subscription.handler.as_ref());
        let holds = |handler: &Handler| {
            handler.is_kopfs() && (handler.is_durable() || handler.has(Cause::Timer))
        };
        let mut entries = plan.record.next.entries.values();
        let is_ours =
            entries.any(|entry| entry.kopf && (entry.created || entry.is_being_created()));
        (
            is_ours,
            is_ours
                || (handlers.any(|handler| holds(handler))
                    && is_selected(plan.job, plan.draft.stored())),
        )
    };
    // On a terminating object, kopf's finalizer stands in for ours.
    let stands_in = plan.is_ending() && plan.record.next.needs_finalizer();
    let object = plan.draft.stored();
    Some(KopfTraces {
        state,
        annotations: owns_annotations && state.has_annotations(object),
        finalizer: owns_finalizer && !stands_in && has_finalizer(object, &state.finalizer),
    })
}

pub(super) fn needs_repair(plan: &Plan<'_>) -> bool {
    plan.record.is_rolled_back()
        || wants_finalizer(plan) != has_own_finalizer(plan)
        || kopf_traces(plan).is_some_and(|traces| traces.annotations || traces.finalizer)
}

/// Whether to write the record although nothing in it has changed. Something that strips it
/// each time would otherwise cause a write loop; a person's edit starts the backoff afresh.
pub(crate) fn is_repair_due(plan: &mut Plan<'_>, now: Timestamp) -> bool {
    if plan.record.has_changes() || !needs_repair(plan) {
        return false;
    }
    let essence = plan.draft.digest_of(&input_of(plan.draft.stored(), &[]));
    let recent = plan
        .progress
        .repairs
        .filter(|(last, seen)| *seen == essence && now < later(last.until, REPAIR_BACKOFF.longest));
    if let Some((last, _)) = recent
        && last.until > now
    {
        plan.wake_at(last.until);
        return false;
    }
    let count = recent.map_or(1, |(last, _)| last.count + 1);
    plan.progress.repairs = Some((
        RetryState {
            count,
            until: later(now, REPAIR_BACKOFF.delay(count, 0.0)),
        },
        essence,
    ));
    if count == 3 {
        let mark = &plan.record.keys.usual;
        plan.reporter.warn_once(&format!(
            "something keeps removing or replacing the annotation or finalizer {mark}; it is \
             restored ever more slowly, and handlers will repeat after a restart; have that \
             writer leave kopje.dev/* alone"
        ));
    }
    true
}

/// Returns the record as it was put into the object.
pub(super) fn write_bookkeeping(plan: &Plan<'_>, object: &mut Value) -> Option<Record> {
    let is_due = plan.record.has_changes() || plan.record.is_rolled_back();
    let record = is_due.then(|| plan.record.write_into(object, !plan.job.is_secret()));
    set_finalizer(object, &plan.record.keys.usual, wants_finalizer(plan));
    if let Some(traces) = kopf_traces(plan) {
        if traces.annotations {
            traces.state.erase_annotations(object);
        }
        if traces.finalizer {
            set_finalizer(object, &traces.state.finalizer, false);
        }
    }
    record
}
