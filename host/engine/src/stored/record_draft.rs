//! A record while it is being worked on: the last written state, and the state to be written.
//!
//! What the host remembers writing beats an older or missing annotation. A newer annotation beats
//! both, except for the changes that are still unwritten, unless someone other than a host put it
//! there.

use super::keys::RecordKeys;
use super::record::{Record, Unusable};
use crate::data::digest::Digest;
use crate::data::json::is_shallow;
use crate::data::object::Object;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// No new entry or subscription is accepted into a record of this size.
pub(crate) const RECORD_LIMIT: usize = 64 * 1024;
/// Inputs beyond this much are stored as digests only.
const INPUT_BUDGET: usize = 16 * 1024;
/// Kubernetes' limit on all of an object's annotations.
const ANNOTATION_LIMIT: usize = 256 * 1024;
const LONGEST_KEY: usize = 73;
const MOST_UNANSWERED: usize = 16;

/// What is kept of a draft between passes.
#[derive(Clone, Default)]
pub(crate) struct Remembered {
    pub(crate) written: Option<Arc<str>>,
    unwritten: Option<Arc<Record>>,
    /// Inputs that the annotation has no room for, as JSON.
    inputs: Vec<(Digest, Arc<str>)>,
    unanswered: Vec<Digest>,
}

impl Remembered {
    pub(crate) fn has_unwritten(&self) -> bool {
        self.unwritten.is_some()
    }
}

pub(crate) struct RecordDraft {
    pub(crate) keys: RecordKeys,
    written: Record,
    /// The record as it is to be written. Its `inputs` holds every input known, stored or not.
    pub(crate) next: Record,
    /// What is wrong with the annotation on the object.
    pub(crate) unusable: Option<Unusable>,
    /// Whether the annotation is behind what was written.
    rolled_back: bool,
    /// The records that were sent since `written`, and may have landed although no answer said so.
    unanswered: Vec<Digest>,
}

impl RecordDraft {
    /// `tree` is the object's JSON.
    pub(crate) fn open(
        plugin: &str,
        object: &Object,
        tree: &Value,
        remembered: &Remembered,
    ) -> Self {
        let uid = object.uid();
        let written = remembered
            .written
            .as_ref()
            .and_then(|text| Record::parse(text, uid).ok());
        let written = written.unwrap_or_else(|| Record::empty(uid));
        let mut record = remembered.unwritten.as_deref().unwrap_or(&written).clone();
        let inputs = remembered.inputs.iter();
        record.inputs.extend(
            inputs.filter_map(|(digest, text)| Some((*digest, serde_json::from_str(text).ok()?))),
        );
        let keys = RecordKeys::new(plugin);
        let unanswered = remembered.unanswered.clone();
        let mut draft = Self {
            keys,
            written,
            next: record,
            unusable: None,
            rolled_back: false,
            unanswered,
        };
        draft.read(object, tree);
        draft
    }

    /// Takes in the annotation of a newer state of the object.
    pub(crate) fn read(&mut self, object: &Object, tree: &Value) {
        let text = self.keys.read(tree);
        // The usual case, in which there is nothing to parse or merge.
        if self.was_written() && text == Some(&self.written.to_text()) {
            (self.unusable, self.rolled_back) = (None, false);
            return;
        }
        let is_overwritten =
            self.was_written() && object.has_overwritten_record(self.keys.plugin());
        let stored = text
            .map(|text| Record::parse(text, &self.written.uid))
            .transpose();
        self.unusable = None;
        self.rolled_back = match stored {
            // Merging would bring back what has been removed since this was sent.
            Ok(Some(stored)) if text.is_some_and(|text| self.was_sent(text)) => {
                self.mark_written(stored);
                false
            }
            Ok(Some(stored))
                if stored.seq >= self.written.seq
                    && (!is_overwritten || stored == self.written) =>
            {
                self.rebase(stored);
                false
            }
            Ok(older) => older.is_some() || !self.written.is_empty(),
            Err(unusable) => {
                self.unusable = Some(unusable);
                !self.written.is_empty()
            }
        };
    }

    fn was_sent(&self, text: &str) -> bool {
        !self.unanswered.is_empty() && self.unanswered.contains(&Digest::of(&[text]))
    }

    fn rebase(&mut self, stored: Record) {
        let mut merged = stored.clone();
        carry_over(
            &self.written.entries,
            &self.next.entries,
            &mut merged.entries,
        );
        carry_over(
            &self.written.subscriptions,
            &self.next.subscriptions,
            &mut merged.subscriptions,
        );
        merged.children.retain(|place| {
            self.next.children.contains(place) || !self.written.children.contains(place)
        });
        merged.children.extend(
            self.next
                .children
                .difference(&self.written.children)
                .cloned(),
        );
        merged.inputs.append(&mut self.next.inputs);
        self.written = stored;
        self.next = merged;
    }

    /// Goes on from a record that was written later than the one on the object.
    pub(crate) fn catch_up(&mut self, newer: Record) {
        self.rebase(newer);
        self.rolled_back = true;
    }

    /// Whether a later kopje wrote the record, which must then be left alone.
    pub(crate) fn is_frozen(&self) -> bool {
        matches!(self.unusable, Some(Unusable::Newer(_)))
    }

    /// Whether nothing tells what the object's finalizer was put on for.
    pub(crate) fn is_unknown(&self) -> bool {
        self.is_frozen()
            || (self.unusable == Some(Unusable::Damaged)
                && self.written.seq == 0
                && self.next.is_empty())
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.is_frozen() && !self.next.says_the_same_as(&self.written)
    }

    pub(crate) fn is_rolled_back(&self) -> bool {
        !self.is_frozen() && self.rolled_back
    }

    pub(crate) fn was_written(&self) -> bool {
        !self.written.is_empty()
    }

    /// The size of what cannot be left out.
    pub(crate) fn size(&mut self) -> usize {
        let inputs = std::mem::take(&mut self.next.inputs);
        let size = self.next.to_text().len();
        self.next.inputs = inputs;
        size
    }

    /// Puts the record into the object's annotations, and returns it as it is stored there.
    pub(crate) fn write_into(&self, object: &mut Value, store_inputs: bool) -> Record {
        let mut next = Record {
            seq: self.written.seq + 1,
            inputs: BTreeMap::new(),
            ..self.next.clone()
        };
        let free = self.room(object).saturating_sub(next.to_text().len());
        // Half of what is free stays free, for whoever else annotates the object.
        let mut room = if store_inputs {
            INPUT_BUDGET.min(free / 2)
        } else {
            0
        };
        for (digest, input) in self.needed_inputs() {
            if let Some(left) = room
                .checked_sub(input.to_string().len() + 48)
                .filter(|_| is_shallow(input))
            {
                room = left;
                next.inputs.insert(digest, input.clone());
            }
        }
        self.keys.write(object, (!next.is_empty()).then_some(&next));
        next
    }

    /// How large a record the object's other annotations leave room for.
    pub(crate) fn room(&self, object: &Value) -> usize {
        let annotations = object["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        let others = annotations.filter(|(key, _)| !self.keys.is_replaced(object, key));
        let taken: usize = others
            .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
            .sum();
        ANNOTATION_LIMIT.saturating_sub(taken + LONGEST_KEY)
    }

    /// Notes that a record from `write_into` has reached the API server, or never has to.
    pub(crate) fn mark_written(&mut self, written: Record) {
        self.next.seq = written.seq;
        self.written = written;
        self.unanswered = Vec::new();
    }

    /// Notes that a record from `write_into` may or may not have reached the API server.
    pub(crate) fn mark_unanswered(&mut self, sent: &Record) {
        let digest = Digest::of(&[&sent.to_text()]);
        self.unanswered.retain(|other| *other != digest);
        self.unanswered.insert(0, digest);
        self.unanswered.truncate(MOST_UNANSWERED);
    }

    fn needed_inputs(&self) -> impl Iterator<Item = (Digest, &Value)> {
        let finished = self
            .next
            .entries
            .values()
            .filter_map(|entry| Some(entry.finished.as_ref()?.digest));
        let digests: BTreeSet<Digest> = finished.collect();
        digests
            .into_iter()
            .filter_map(|digest| Some((digest, self.next.inputs.get(&digest)?)))
    }

    /// An emptied record is forgotten, unless the object is `deleting`: its last event then still
    /// shows the record as it was before the final write.
    pub(crate) fn close(self, deleting: bool) -> Remembered {
        let unstored = self
            .needed_inputs()
            .filter(|(digest, _)| !self.written.inputs.contains_key(digest));
        let worth_keeping = self.was_written() || (deleting && self.written.seq > 0);
        Remembered {
            inputs: unstored
                .map(|(digest, input)| (digest, input.to_string().into()))
                .collect(),
            written: worth_keeping.then(|| self.written.to_text().into()),
            unanswered: self.unanswered.clone(),
            unwritten: self.has_changes().then(|| {
                Arc::new(Record {
                    inputs: self.written.inputs,
                    ..self.next
                })
            }),
        }
    }
}

/// Repeats on `target` whatever was changed from `before` to `after`.
fn carry_over<K: Ord + Clone, V: PartialEq + Clone>(
    before: &BTreeMap<K, V>,
    after: &BTreeMap<K, V>,
    target: &mut BTreeMap<K, V>,
) {
    target.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
    let changed = after
        .iter()
        .filter(|(key, value)| before.get(key) != Some(value));
    target.extend(changed.map(|(key, value)| (key.clone(), value.clone())));
}
