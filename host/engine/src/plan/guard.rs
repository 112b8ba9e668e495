//! Tells the deletion guard whether someone has edited the object of a pass.

use super::pass_plan::Plan;
use crate::data::input::input_digest;
use crate::declare::handler::Cause;
use crate::declare::manifest::Manifest;
use crate::work::key::{Presence, Priority};

pub(crate) fn note_start(plan: &Plan<'_>) {
    let job = plan.job;
    let guard = &job.version.guard;
    if guard.is_on() {
        let essence = if job.presence == Presence::Plugin {
            Default::default()
        } else {
            input_digest(&job.key.uid, plan.draft.patched(), &[])
        };
        guard.see(&job.key.uid, essence, |old| is_new_or_edited(plan, old));
    }
}

pub(crate) fn note_patches(plan: &Plan<'_>) {
    let job = plan.job;
    if job.version.guard.is_on() && job.presence != Presence::Plugin {
        let essence = input_digest(&job.key.uid, plan.draft.patched(), &[]);
        job.version.guard.note_patched(&job.key.uid, essence);
    }
}

/// Since the version before last reconciled it. An object that was only listed counts as unedited.
fn is_new_or_edited(plan: &Plan<'_>, old: Option<&Manifest>) -> bool {
    let job = plan.job;
    let Some(before) = &job.progress else {
        return job.presence == Presence::Watched && job.priority == Priority::Fresh;
    };
    before.memory.iter().any(|((id, cause), entry)| {
        let handler = old.and_then(|old| old.handler(id.handler()));
        *cause == Cause::Reconcile
            && handler
                .zip(entry.finished.as_ref())
                .is_some_and(|(handler, finished)| finished.digest != plan.draft.digest(handler))
    })
}
