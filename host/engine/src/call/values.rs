//! What a call keeps in the host and looks up there: memos, the store, and indexes.

use super::edits::{PAYLOAD_LIMIT, parse_payload};
use super::handle::Call;
use crate::api::error::ApiError;
use crate::declare::handler::Cause;
use crate::state::plugin::indexes::row_cost;
use crate::work::store::SharedStore;

/// Whose values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The call's object's: its memo.
    Object,
    /// The plugin's: its store.
    Plugin,
}

impl Call {
    fn scope(&self, scope: Scope) -> Result<&str, ApiError> {
        match (scope, &self.input.object) {
            (Scope::Plugin, _) => Ok(""),
            (Scope::Object, _) if self.input.question.is_some() => Err(ApiError::bad_request(
                "a webhook's object may never be stored, so it has no memo; use the store",
            )),
            (Scope::Object, Some(object)) => Ok(object.uid()),
            (Scope::Object, None) => Err(ApiError::bad_request(
                "this call has no object, and so no memo; use the store",
            )),
        }
    }

    fn values(&self) -> SharedStore {
        // A background call begins before its version is active.
        let active = (self.cause == Cause::Background).then(|| self.client.state.store());
        active.flatten().unwrap_or_else(|| self.store.clone())
    }

    /// A value, as JSON.
    pub fn value(&self, scope: Scope, key: &str) -> Option<String> {
        self.values()
            .lock()
            .get(self.scope(scope).ok()?, key)
            .map(ToString::to_string)
    }

    /// The keys that have values, in order.
    pub fn value_keys(&self, scope: Scope) -> Vec<String> {
        self.scope(scope)
            .map(|scope| self.values().lock().keys(scope))
            .unwrap_or_default()
    }

    /// Sets or removes a value at once. With `expected`, only if that is the value now; says
    /// whether it did.
    pub fn set_value(
        &self,
        scope: Scope,
        key: &str,
        expected: Option<Option<&str>>,
        value: Option<&str>,
    ) -> Result<bool, ApiError> {
        if key.len() + value.map_or(0, str::len) > PAYLOAD_LIMIT {
            return Err(ApiError::bad_request(
                "a stored key and value are limited to 3 MiB",
            ));
        }
        let scope = self.scope(scope)?;
        let store = self.values();
        let mut store = store.lock();
        if expected.is_some_and(|expected| expected != store.get(scope, key).map(|now| &**now)) {
            return Ok(false);
        }
        store
            .set(
                scope,
                key,
                value.map(Into::into),
                self.version.quotas.store_memory,
            )
            .map(|()| true)
            .map_err(ApiError::bad_request)
    }

    /// Adds a row to what an `index` call's object contributes.
    pub fn add_row(&self, key: String, value: String) {
        let checked = parse_payload("an index's value", &value)
            .and_then(|_| self.charge(row_cost(&key, &value)));
        let own = self.output().bytes;
        let limit = self.version.quotas.store_memory;
        let others = self.client.state.indexed_bytes();
        match checked {
            _ if self.cause != Cause::Index => self.mistake("only an index handler can add rows"),
            Ok(()) if own + others > limit => self.mistake(format!(
                "the plugin's indexes are full at {} MiB; index less, or raise limits.storeMemory \
                 in its YAML",
                limit >> 20
            )),
            Ok(()) => self.output().rows.push((key, value)),
            Err(why) => self.mistake(why),
        }
    }

    /// The values under a key of an index; with no key, the index's keys.
    pub fn lookup(&self, index: &str, key: Option<&str>) -> Result<Vec<String>, ApiError> {
        // Any of a kopf operator's code may hold an index, and look at it before it is complete.
        if self.cause == Cause::Background && self.version.has_kopf_handlers() {
            return Ok(self.client.state.lookup_in_any_version(index, key));
        }
        if !self.handler.reads.iter().any(|read| read == index) {
            let fix = format!(
                "declare reads({index:?}) on handler {:?}, so that it waits until the index is \
                 complete",
                self.handler()
            );
            return Err(ApiError::bad_request(fix));
        }
        let found = self.client.state.lookup(index, key);
        found.ok_or_else(|| {
            ApiError::conflict("the index belongs to a version that has been replaced")
        })
    }
}
