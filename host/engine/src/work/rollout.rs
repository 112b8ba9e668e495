//! What a driver tells the engine of a rollout, and what it hears back.

use crate::declare::rollout::Share;
use crate::ports::role::Role;

/// Where a rollout stands.
#[derive(Clone)]
pub struct RolloutOrder {
    /// The term for which this holds. In any other the plugin's objects wait for a new order, since
    /// another replica may have moved the rollout on.
    pub role: Role,
    /// The objects in any of these go to the canary.
    pub shares: Vec<Share>,
}

impl RolloutOrder {
    /// One that holds in no term, so that all objects wait for the next.
    pub fn wait() -> Self {
        Self {
            role: Role::Standby,
            shares: Vec::new(),
        }
    }
}

/// How the newest version fares: the canary, or else the active one.
#[derive(Clone, Debug, Default)]
pub struct RolloutReport {
    /// Whether a canary is running.
    pub has_canary: bool,
    /// How many objects are meant for it.
    pub objects: usize,
    /// On how many of those a call has succeeded, and none is failing.
    pub succeeded: usize,
    /// How many it has yet to come to, or is being compared on.
    pub undecided: usize,
    /// Whether it cannot be judged now: in a pause, an outage or a first list.
    pub is_suspended: bool,
    /// Why the canary has lost its objects.
    pub rollback: Option<Rollback>,
}

/// Why a canary is worse than the version beside it.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollback {
    /// `Failures`, `Trap` or `Loop`.
    pub reason: &'static str,
    /// For people. It names some of the objects.
    pub message: String,
}

/// What a version's deletion guard has seen.
#[derive(Clone, Debug, Default)]
pub struct Deletions {
    /// Those that counted, and were sent.
    pub sent: usize,
    /// Some of the objects whose deletion is held.
    pub held: Vec<String>,
}
