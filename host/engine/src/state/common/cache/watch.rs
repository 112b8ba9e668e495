//! One watch: how far it has come, and what it last showed.

use super::collection::OBJECT_OVERHEAD;
use crate::api::error::ApiError;
use crate::api::watch::WatchKey;
use crate::data::object::{Object, ObjectKey};
use crate::log::{Level, Report};
use crate::ports::io::Io;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct Watch {
    pub(super) key: WatchKey,
    pub(super) users: usize,
    pub(super) opened: bool,
    /// Whether a list has ever finished.
    pub(super) synced: bool,
    failure: Option<ApiError>,
    failing_since: Timestamp,
    /// Everything up to this revision has been delivered.
    pub(super) position: u64,
    pub(super) lists: u64,
    pub(super) list_revision: u64,
    /// The newest revision that was known when the list was asked for.
    pub(super) known_before_list: u64,
    /// Each object as this watch last showed it, and in which list.
    pub(super) shown: BTreeMap<ObjectKey, (Arc<Object>, u64)>,
}

impl Watch {
    pub(super) fn new(key: WatchKey) -> Self {
        Self {
            key,
            users: 0,
            opened: false,
            synced: false,
            failure: None,
            failing_since: Timestamp::MIN,
            position: 0,
            lists: 0,
            list_revision: 0,
            known_before_list: 0,
            shown: BTreeMap::new(),
        }
    }

    pub(crate) fn key(&self) -> &WatchKey {
        &self.key
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced
    }

    /// Whether it has listed its objects, and still follows them.
    pub(super) fn is_current(&self) -> bool {
        self.synced && self.failure.is_none()
    }

    pub(crate) fn failure(&self) -> Option<&ApiError> {
        self.failure.as_ref()
    }

    pub(crate) fn failing_since(&self) -> Timestamp {
        self.failing_since
    }

    pub(crate) fn len(&self) -> usize {
        self.shown.len()
    }

    /// About the memory that its objects take.
    pub(crate) fn size(&self) -> usize {
        self.shown
            .values()
            .map(|(object, _)| object.json().len() + OBJECT_OVERHEAD)
            .sum()
    }

    pub(crate) fn has_shown(&self, object: &Object) -> bool {
        self.shown.contains_key(&object.key)
    }

    /// Those of these objects, which must be in the order of their keys, that it has not shown.
    pub(super) fn not_shown<'a>(
        &'a self,
        objects: impl Iterator<Item = (&'a ObjectKey, &'a Arc<Object>)>,
    ) -> impl Iterator<Item = &'a Arc<Object>> {
        let mut shown = self.shown.keys().peekable();
        let is_missing = move |(key, _): &(&ObjectKey, _)| {
            // Nearly always both maps have the very same key, whose text then need not be read.
            if shown
                .next_if(|own| Arc::ptr_eq(&own.name, &key.name))
                .is_some()
            {
                return false;
            }
            while shown.next_if(|own| own < key).is_some() {}
            shown.next_if_eq(key).is_none()
        };
        objects.filter(is_missing).map(|(_, object)| object)
    }

    /// A list from before what was already known means that etcd was restored from a backup.
    pub(super) fn is_rewound(&self) -> bool {
        self.list_revision < self.known_before_list
    }

    /// Notes and logs a failure or a recovery. Returns whether it differs from the last one.
    pub(super) fn set_failure(&mut self, failure: Option<ApiError>, io: &dyn Io) -> bool {
        let code = |error: &ApiError| (error.code, error.is_outage);
        if failure.as_ref().map(code) == self.failure.as_ref().map(code) {
            return false;
        }
        // Subscriptions report a refusal or a missing API themselves, with their plugin's name.
        let is_logged = |error: &&ApiError| !matches!(error.code, 403 | 404);
        // An outage has one line for all watches.
        let level = |error: &ApiError, usual| if error.is_outage { Level::Debug } else { usual };
        let earlier = self.failure.as_ref().filter(is_logged);
        if let Some(error) = failure.as_ref().filter(is_logged) {
            let message = format!(
                "the watch on {} failed, and is being retried: {error}",
                self.key
            );
            io.report(Report::new(level(error, Level::Warn), message));
        } else if let Some(error) = earlier
            && failure.is_none()
        {
            let message = format!("the watch on {} has recovered", self.key);
            io.report(Report::new(level(error, Level::Info), message));
        }
        if earlier.is_none() {
            self.failing_since = io.now();
        }
        self.failure = failure;
        true
    }
}
