//! The object of a pass: its newest known state, and that with the patches that are not sent yet.

use crate::data::digest::Digest;
use crate::data::input::{input_digest, input_of};
use crate::data::object::Object;
use crate::declare::handler::Handler;
use crate::work::patch::Part;
use crate::work::progress::Unsent;
use serde_json::Value;
use std::sync::{Arc, OnceLock};

pub(crate) struct Draft {
    object: Arc<Object>,
    /// `object` as a tree.
    stored: Arc<Value>,
    unsent: Vec<Unsent>,
    /// `stored` with the unsent patches.
    patched: Arc<Value>,
    derived: Derived,
}

/// What follows from the patched object, worked out once for all the subscriptions that see it.
#[derive(Default)]
struct Derived {
    essence: OnceLock<Digest>,
    object: OnceLock<Option<Arc<Object>>>,
}

impl Draft {
    pub(super) fn new(object: Arc<Object>, tree: Value, unsent: Vec<Unsent>) -> Self {
        let stored = Arc::new(tree);
        let mut draft = Self {
            object,
            patched: stored.clone(),
            stored,
            unsent,
            derived: Derived::default(),
        };
        draft.apply_unsent();
        draft
    }

    /// As the API server has it.
    pub(crate) fn object(&self) -> &Arc<Object> {
        &self.object
    }

    /// The same as a tree.
    pub(crate) fn stored(&self) -> &Arc<Value> {
        &self.stored
    }

    /// As the next handler sees it.
    pub(crate) fn patched(&self) -> &Arc<Value> {
        &self.patched
    }

    pub(crate) fn patched_object(&self) -> Arc<Object> {
        if Arc::ptr_eq(&self.patched, &self.stored) {
            return self.object.clone();
        }
        let patched = self
            .derived
            .object
            .get_or_init(|| Object::from_value(&self.patched).ok().map(Arc::new));
        patched.as_ref().unwrap_or(&self.object).clone()
    }

    pub(crate) fn unsent(&self) -> &[Unsent] {
        &self.unsent
    }

    /// The handler's input as it would see it now.
    pub(super) fn input(&self, handler: &Handler) -> Value {
        input_of(&self.patched, &handler.fields)
    }

    /// The digest of that.
    pub(crate) fn digest(&self, handler: &Handler) -> Digest {
        let digest = || input_digest(&self.object.uid, &self.patched, &handler.fields);
        if handler.fields.is_empty() {
            *self.derived.essence.get_or_init(digest)
        } else {
            digest()
        }
    }

    pub(super) fn digest_of(&self, input: &Value) -> Digest {
        Digest::of_value(&self.object.uid, input)
    }

    /// Adds the patch of a call that saw the object as `seen`, and returns that with the patch
    /// applied.
    pub(super) fn add(&mut self, unsent: Unsent, seen: Arc<Value>) -> Arc<Value> {
        // Letting go of the patched object lets it be changed in place.
        let mut older = Some(seen).filter(|seen| !Arc::ptr_eq(seen, &self.patched));
        for tree in older.iter_mut().chain([&mut self.patched]) {
            unsent.patch.apply(Part::Both, Arc::make_mut(tree));
        }
        self.derived.object = OnceLock::new();
        if unsent.patch.has(Part::Main) {
            self.derived.essence = OnceLock::new();
        }
        self.unsent.push(unsent);
        older.unwrap_or_else(|| self.patched.clone())
    }

    pub(super) fn change_unsent<T>(&mut self, change: impl FnOnce(&mut Vec<Unsent>) -> T) -> T {
        let result = change(&mut self.unsent);
        self.apply_unsent();
        result
    }

    /// Notes that a part of these patches is in the next state that the draft takes.
    pub(super) fn mark_sent(&mut self, positions: &[usize], part: Part) {
        for &position in positions {
            self.unsent[position].patch.mark_sent(part);
        }
    }

    /// Drops the patches that have been sent whole.
    pub(super) fn drop_sent(&mut self) {
        self.unsent.retain(|unsent| unsent.patch.has(Part::Both));
    }

    /// Drops all patches, once they are written or never can be.
    pub(super) fn drop_all(&mut self) {
        self.unsent = Vec::new();
    }

    /// Moves on to a newer state of the object.
    pub(super) fn take(&mut self, object: Arc<Object>) -> Result<(), String> {
        self.stored = Arc::new(object.to_value()?);
        self.object = object;
        self.apply_unsent();
        Ok(())
    }

    fn apply_unsent(&mut self) {
        self.patched = self.stored.clone();
        self.derived = Derived::default();
        for unsent in self
            .unsent
            .iter()
            .filter(|unsent| unsent.patch.has(Part::Both))
        {
            unsent
                .patch
                .apply(Part::Both, Arc::make_mut(&mut self.patched));
        }
    }

    pub(super) fn into_parts(self) -> (Arc<Object>, Vec<Unsent>) {
        (self.object, self.unsent)
    }
}
