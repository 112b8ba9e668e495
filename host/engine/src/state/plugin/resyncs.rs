//! The changes that have yet to reach each of a plugin's objects.
//!
//! A poll takes them through a limited number of objects, so that none holds the lock for long. The
//! plugin starts no pass until they are through.

use crate::data::object::ObjectKey;
use crate::data::resource::View;
use crate::declare::subscription::SubscriptionId;
use crate::state::common::matcher::Matcher;
use crate::work::key::TrackKey;
use crate::work::route::Route;
use std::collections::BTreeMap;
use std::sync::Arc;

/// By subscription, the routes that it had before it changed.
pub(crate) type EarlierRoutes = BTreeMap<SubscriptionId, Vec<Arc<Route>>>;

pub(crate) enum Resync {
    /// Of the objects that the plugin follows, from a key on.
    Followed(Occasion, Option<TrackKey>),
    Cached(Box<NewRoutes>),
}

pub(crate) enum Occasion {
    /// With the serial number of the canary that it promotes.
    Swap(Option<u64>),
    /// The version has lost its memory.
    Restart,
    Pause,
    Resume,
    /// More is known of the subscriptions that entries may belong to.
    Footprint,
    /// A canary's share has changed.
    Rollout,
    Rebinding(Arc<EarlierRoutes>),
}

/// Routes that may match cached objects which the plugin does not follow yet.
pub(crate) struct NewRoutes {
    pub(crate) view: View,
    /// None if they are the plugin's first on the view, when any object with its record counts.
    pub(crate) routes: Option<Matcher>,
    pub(crate) earlier: Arc<EarlierRoutes>,
    /// Those left to look through, of which the last is next. An empty name stands for all.
    pub(crate) namespaces: Vec<Arc<str>>,
    /// Where to go on in that one.
    pub(crate) next: Option<ObjectKey>,
}
