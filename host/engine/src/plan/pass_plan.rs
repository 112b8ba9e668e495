//! The values that a pass works on. The files above this one are functions over them.

use super::draft::Draft;
use super::matches::Matches;
use super::reporter::Reporter;
use crate::api::error::ApiError;
use crate::data::digest::Digest;
use crate::data::object::{Object, RETRY_ANNOTATION};
use crate::declare::handler::{Cause, Handler};
use crate::declare::subscription::SubscriptionId;
use crate::ports::log::Log;
use crate::stored::record::{Entry, Input};
use crate::stored::record_draft::RecordDraft;
use crate::time::later;
use crate::work::job::{Finish, Job, UnmatchedReason};
use crate::work::key::Presence;
use crate::work::outcome::Outcome;
use crate::work::output::Edits;
use crate::work::patch::Patch;
use crate::work::progress::{EntryKey, Progress, Undo, Unsent};
use jiff::Timestamp;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// How often an object with a record and no watch is looked at.
pub(crate) const UNWATCHED_RECHECK: Duration = Duration::from_secs(60);
pub(crate) const READ_RETRY: Duration = Duration::from_secs(5);

pub(crate) struct Plan<'a> {
    pub(crate) job: &'a Job,
    pub(crate) draft: Draft,
    pub(crate) record: RecordDraft,
    /// Its unsent patches are in `draft` meanwhile, and its warnings in `reporter`.
    pub(crate) progress: Progress,
    pub(crate) matches: Matches,
    pub(crate) reporter: Reporter<'a>,
    /// Set when a request shows the object to be gone before its watch has.
    pub(crate) is_missing: bool,
    /// Whether a call in this pass was told that a child is refused.
    pub(crate) heard_of_refusal: bool,
    /// A handler whose call has finished a change in this pass.
    pub(super) succeeded: Option<Arc<Handler>>,
    /// While kopf's change handlers run, the object as it was last handled before them.
    pub(crate) last_handled: Option<Value>,
    pub(crate) outcome: Outcome,
    wake_at: Option<Timestamp>,
}

impl<'a> Plan<'a> {
    /// `tree` is the object's JSON.
    pub(crate) fn new(
        job: &'a Job,
        object: Arc<Object>,
        tree: Value,
        mut progress: Progress,
        log: &'a dyn Log,
    ) -> Self {
        let record = RecordDraft::open(&job.version.name, &object, &tree, &progress.remembered);
        let draft = Draft::new(object, tree, std::mem::take(&mut progress.unsent));
        let mut reporter = Reporter::new(job, log, std::mem::take(&mut progress.warnings));
        reporter.learn(draft.patched());
        Self {
            job,
            draft,
            record,
            progress,
            matches: Matches::default(),
            reporter,
            is_missing: false,
            heard_of_refusal: false,
            succeeded: None,
            last_handled: None,
            outcome: Outcome::default(),
            wake_at: None,
        }
    }

    /// Whether the object is being deleted, or has been.
    pub(crate) fn is_ending(&self) -> bool {
        self.draft.object().deleting || self.job.presence == Presence::Gone
    }

    /// Tells the object's latest request for a retry from all others.
    pub(crate) fn retry_request(&self) -> Option<Digest> {
        let request = self.draft.stored()["metadata"]["annotations"][RETRY_ANNOTATION].as_str()?;
        Some(Digest::of(&[request]))
    }

    /// Asks for another pass, no later than this.
    pub(crate) fn wake_at(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |other| other.min(time)));
    }

    pub(crate) fn wake_after(&mut self, delay: Duration, now: Timestamp) {
        self.wake_at(later(now, delay));
    }

    /// Moves on to a newer state of the object.
    pub(crate) fn take_object(&mut self, object: Arc<Object>) -> Result<(), ApiError> {
        self.draft.take(object).map_err(ApiError::bad_request)?;
        self.record.read(self.draft.object(), self.draft.stored());
        self.reporter.learn(self.draft.patched());
        Ok(())
    }

    /// Queues a call's edits, and returns what it saw with those applied.
    pub(crate) fn add_edits(
        &mut self,
        handler: &Arc<Handler>,
        cause: Cause,
        edits: &Edits,
        seen: Arc<Value>,
        undo: Option<Undo>,
        now: Timestamp,
    ) -> Arc<Value> {
        self.progress.sets_ready |= edits.sets_ready();
        let Some(patch) = Patch::new(edits, &seen, now) else {
            return seen;
        };
        self.draft.add(
            Unsent {
                patch,
                weight: edits.weight,
                handler: handler.clone(),
                cause,
                undo,
            },
            seen,
        )
    }

    pub(super) fn change_unsent<T>(&mut self, change: impl FnOnce(&mut Vec<Unsent>) -> T) -> T {
        let result = self.draft.change_unsent(change);
        self.reporter.learn(self.draft.patched());
        result
    }

    pub(crate) fn entry(&self, key: &EntryKey) -> Option<&Entry> {
        match key {
            EntryKey::Record(id) => self.record.next.entries.get(id),
            EntryKey::Memory(id, cause) => self.progress.entry(id, *cause),
        }
    }

    pub(crate) fn set_entry(&mut self, key: &EntryKey, entry: Option<Entry>) {
        match (key, entry) {
            (EntryKey::Record(id), Some(entry)) => {
                drop(self.record.next.entries.insert(id.clone(), entry))
            }
            (EntryKey::Record(id), None) => drop(self.record.next.entries.remove(id)),
            (EntryKey::Memory(id, cause), entry) => self.progress.set_entry(id, *cause, entry),
        }
    }

    /// Notes in the entry and the record that the handler has finished this input.
    pub(crate) fn set_finished(&mut self, entry: &mut Entry, handler: &Handler, input: Value) {
        let digest = self.draft.digest_of(&input);
        entry.finished = Some(Input {
            digest,
            api_version: self.job.view().shape(),
            fields: handler.field_names(),
            ..Input::default()
        });
        self.record.next.inputs.insert(digest, input);
    }

    /// Why a subscription does not match, if the pass's own filters are why.
    pub(crate) fn filtered_out(&self, id: &SubscriptionId) -> Option<UnmatchedReason> {
        if self.matches.undecided().contains(id) {
            return Some(UnmatchedReason::Undecided);
        }
        self.job
            .matched
            .iter()
            .any(|route| route.subscription.id == *id)
            .then_some(UnmatchedReason::Left)
    }

    /// Ends the pass, and takes nothing from its record.
    pub(crate) fn abandon(self) -> Finish {
        self.into_parts().0
    }

    pub(super) fn into_parts(mut self) -> (Finish, RecordDraft) {
        let (object, unsent) = self.draft.into_parts();
        self.progress.unsent = unsent;
        self.progress.warnings = self.reporter.into_warnings();
        (
            Finish {
                wake_at: self.wake_at,
                outcome: self.outcome,
                ..Finish::new(self.job, self.progress, object)
            },
            self.record,
        )
    }
}
