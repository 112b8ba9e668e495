//! An `update` or `leave` call is noted in the footprint before it is made, so that it is still due
//! if a crash cuts it off and the object then changes back.

use super::pass_plan::Plan;
use super::task::Task;
use crate::data::digest::Digest;
use crate::declare::handler::Cause;
use crate::stored::begun::begun_note;
use crate::stored::record::{Entry, Record};
use crate::work::job::Job;
use crate::work::key::Presence;

const NOTED: [Cause; 2] = [Cause::Update, Cause::Leave];

/// The note that must be stored before the task's call, if it needs one.
pub(crate) fn note_for(plan: &Plan<'_>, task: &Task) -> Option<Digest> {
    // A failed attempt is in the record, and an object that is going cannot change back.
    let entry = plan
        .entry(&task.key)
        .filter(|entry| entry.pending.is_none())?;
    let is_needed =
        NOTED.contains(&task.cause) && !plan.is_ending() && plan.job.presence != Presence::Plugin;
    is_needed.then(|| begun_note(&plan.job.key.uid, entry, task.cause))
}

/// Whether a call began in this round of the entry, and left no trace in it.
pub(super) fn was_cut_off(job: &Job, entry: &Entry, cause: Cause) -> bool {
    !job.begun.is_empty()
        && entry.pending.is_none()
        && job.begun.contains(&begun_note(&job.key.uid, entry, cause))
}

/// Whether that is so for either kind of call. A host that crashed may have been rounds ahead of the
/// record, so this can become true when a call finishes.
pub(super) fn was_any_cut_off(job: &Job, entry: &Entry) -> bool {
    NOTED.iter().any(|cause| was_cut_off(job, entry, *cause))
}

pub(super) fn notes_still_due(job: &Job, record: &Record) -> Vec<Digest> {
    let calls = record
        .entries
        .values()
        .flat_map(|entry| NOTED.map(|cause| (entry, cause)));
    let due = calls.filter(|(entry, cause)| was_cut_off(job, entry, *cause));
    due.map(|(entry, cause)| begun_note(&job.key.uid, entry, cause))
        .collect()
}
