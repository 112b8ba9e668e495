//! What the state hands to a pass, and what the pass hands back.

use super::call_input::CallInput;
use super::inbox::{Event, Inbox};
use super::key::{Presence, Priority, TrackKey};
use super::outcome::Outcome;
use super::progress::Progress;
use super::route::Route;
use super::store::SharedStore;
use super::version::RunningVersion;
use crate::api::watch::{WatchId, WatchKey};
use crate::data::digest::Digest;
use crate::data::object::{Object, Reference};
use crate::data::resource::View;
use crate::declare::handler::Handler;
use crate::declare::subscription::SubscriptionId;
use crate::stored::footprint::Place;
use crate::stored::record::{Drain, Entry, OwnedSubscriptions};
use jiff::Timestamp;
use std::collections::VecDeque;
use std::sync::Arc;

/// Something that the state wants done.
pub(crate) enum Work {
    OpenWatch(WatchId, WatchKey),
    CloseWatch(WatchId),
    Pass(Box<Job>),
    /// List the objects in a place that have the plugin's record or finalizer.
    Sweep {
        version: Arc<RunningVersion>,
        load: u64,
        place: Place,
    },
    /// Read a footprint again that could not be read before.
    ReadFootprint {
        plugin: Arc<str>,
        load: u64,
    },
}

/// What the engine knew of the object when the pass began.
pub(crate) struct Job {
    pub(crate) version: Arc<RunningVersion>,
    /// For a canary's pass, the active version, which keeps the indexes.
    pub(crate) beside: Option<Arc<RunningVersion>>,
    pub(crate) store: SharedStore,
    /// Serial numbers, which tell the order of things: of the plugin's load, of its latest swap,
    /// and of this pass.
    pub(crate) load: u64,
    pub(crate) epoch: u64,
    pub(crate) serial: u64,
    /// The epoch that the version had as a canary.
    pub(crate) promoted: Option<u64>,
    pub(crate) key: TrackKey,
    pub(crate) priority: Priority,
    pub(crate) woken: Timestamp,
    pub(crate) object: Arc<Object>,
    pub(crate) presence: Presence,
    pub(crate) has_watched_view: bool,
    /// Whether the plugin or the object is paused. Its inbox is then left for a later pass.
    pub(crate) is_paused: bool,
    /// Whether it is being deleted in a way that leaves its children.
    pub(crate) orphans: bool,
    /// Whether the object may be older than the last write of whoever acted for the plugin before.
    pub(crate) may_be_stale: bool,
    pub(crate) matched: Vec<Arc<Route>>,
    pub(crate) progress: Option<Arc<Progress>>,
    pub(crate) inbox: Inbox,
    /// The daemons that are running or stopping.
    pub(crate) daemons: Vec<SubscriptionId>,
    /// The drains of this object's subscriptions that are done, by key.
    pub(crate) drained: Vec<(String, Drain)>,
    /// The footprint's notes of calls that have begun on the object.
    pub(crate) begun: Vec<Digest>,
}

impl Job {
    pub(crate) fn view(&self) -> &View {
        &self.key.view
    }

    /// Whether what was done in this epoch was done by the same code.
    pub(crate) fn continues(&self, epoch: u64) -> bool {
        epoch == self.epoch || Some(epoch) == self.promoted
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.view().resource.is_core("secrets")
    }

    /// None for a pass of the plugin itself.
    pub(crate) fn reference(&self) -> Option<Reference> {
        (self.presence != Presence::Plugin).then(|| self.object.reference(&self.key.view.resource))
    }
}

/// A daemon that a pass wants started.
pub(crate) struct DaemonOrder {
    pub(crate) id: SubscriptionId,
    pub(crate) handler: Arc<Handler>,
    pub(crate) entry: Entry,
    pub(crate) input: CallInput,
}

/// What the pass hands back.
pub(crate) struct Finish {
    pub(crate) progress: Progress,
    pub(crate) object: Arc<Object>,
    pub(crate) wake_at: Option<Timestamp>,
    /// The events that it did not get to.
    pub(crate) events: VecDeque<Event>,
    /// The entries left that no subscription matches; none if it could not tell.
    pub(crate) unmatched: Option<Vec<SubscriptionId>>,
    pub(crate) wanted_daemons: Vec<SubscriptionId>,
    pub(crate) daemon_orders: Vec<DaemonOrder>,
    /// The object's run-time subscriptions; none while a change to them is uncommitted.
    pub(crate) subscriptions: Option<OwnedSubscriptions>,
    pub(crate) causes: Vec<u64>,
    pub(crate) wrote: bool,
    pub(crate) outcome: Outcome,
    /// The notes of begun calls that the record has not overtaken; none while the record is
    /// unwritten.
    pub(crate) begun: Option<Vec<Digest>>,
    /// Whether the object must stay tracked even if nothing matches it.
    pub(crate) keep: bool,
}

impl Finish {
    /// Of a pass that has found out nothing, and done nothing.
    pub(crate) fn new(job: &Job, progress: Progress, object: Arc<Object>) -> Self {
        Self {
            progress,
            object,
            wake_at: None,
            events: VecDeque::new(),
            unmatched: None,
            wanted_daemons: Vec::new(),
            daemon_orders: Vec::new(),
            subscriptions: None,
            causes: Vec::new(),
            wrote: false,
            outcome: Outcome::default(),
            begun: None,
            keep: job.presence != Presence::Gone,
        }
    }
}

/// Why an object has an entry of a subscription that does not match it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UnmatchedReason {
    /// The object or the subscription has changed, so that the entry ends.
    Left,
    /// Another view of the object, or another host, sees to the entry.
    Elsewhere,
    /// The subscription cannot tell yet.
    Undecided,
    /// Its source may not have brought it back yet.
    SourcePending,
    /// Its source has not brought it back; a live read tells whether it has ended.
    SourceUnknown,
}
