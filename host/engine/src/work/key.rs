//! Names an object as one plugin follows it.

use crate::data::object::{Object, Uid, uid_prefix};
use crate::data::resource::{Resource, View};
use std::sync::Arc;

/// Stands where a UID would, for what belongs to the plugin itself.
pub(crate) const PLUGIN_UID: &str = "plugin";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TrackKey {
    prefix: u64,
    pub(crate) uid: Uid,
    pub(crate) view: View,
}

impl TrackKey {
    pub(crate) fn new(view: &View, object: &Object) -> Self {
        Self::of(object.uid.clone(), view.clone())
    }

    pub(crate) fn of(uid: Uid, view: View) -> Self {
        Self {
            prefix: uid_prefix(&uid),
            uid,
            view,
        }
    }

    /// Sorts before every other key with this UID.
    pub(crate) fn first_of(uid: &str) -> Self {
        static NO_RESOURCE: std::sync::LazyLock<Arc<Resource>> =
            std::sync::LazyLock::new(Arc::default);
        Self::of(uid.into(), View::whole(NO_RESOURCE.clone()))
    }

    pub(crate) fn plugin() -> Self {
        Self::first_of(PLUGIN_UID)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    Watched,
    /// No watch follows it, so a pass reads it first, unless it was watched until just now.
    Unwatched {
        is_recent: bool,
    },
    Gone,
    Plugin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Backlog,
    Fresh,
}
