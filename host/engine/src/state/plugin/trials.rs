//! Compares a canary with the old version, object by object.
//!
//! An object that keeps failing under the canary goes back to the old version. If that fails too,
//! the object or an outage is to blame. If it succeeds, the canary tries again, and a second failure
//! is its own. Only a `reconcile` can be tried again, so other failures are compared as rates.

use crate::data::object::Uid;
use crate::declare::handler::Cause;
use crate::work::outcome::{FailedCall, Outcome};
use crate::work::rollout::Rollback;
use std::collections::{BTreeMap, VecDeque};

/// The old version's failure rate is that of its last so many passes.
const WINDOW: usize = 32;
/// How often an object must go back and forth while the old version has failures too.
const ROUNDS_IF_FLAKY: u8 = 3;
/// An event cannot be given to both versions, so one failure may be the start of an outage.
const FEWEST_FAILED_EVENTS: usize = 3;
const MOST_NAMED: usize = 5;

#[derive(Default)]
pub(crate) struct Trials {
    by_object: BTreeMap<Uid, Trial>,
    /// True for a failure.
    old_results: VecDeque<bool>,
    /// The canary's passes that called a handler.
    passes: usize,
    /// Of those, the ones whose failure the old version then mended, and those with a failed event.
    mended: usize,
    failed_events: usize,
    /// The first objects that failed under the canary alone.
    named: Vec<String>,
}

pub(crate) struct Trial {
    stage: Stage,
    /// How often the old version has succeeded since the canary last did.
    rounds: u8,
    pub(crate) has_succeeded: bool,
    was_failing: bool,
    was_slowed: bool,
}

enum Stage {
    /// The canary has yet to finish with it.
    Due,
    Passed,
    /// The old version has it, after this failure. True for a trap.
    Comparing(Box<FailedCall>, bool),
    /// The old version keeps it until that succeeds.
    FailsUnderBoth,
}

/// One pass over an object.
pub(crate) struct Observation<'a> {
    pub(crate) uid: &'a Uid,
    pub(crate) name: &'a dyn Fn() -> String,
    pub(crate) outcome: &'a Outcome,
    pub(crate) was_failing: bool,
    pub(crate) is_failing: bool,
    pub(crate) is_slowed: bool,
}

impl Observation<'_> {
    fn is_clean(&self) -> bool {
        self.outcome.is_complete && self.outcome.failure.is_none() && !self.is_failing
    }
}

impl Trial {
    pub(crate) fn is_with_old(&self) -> bool {
        matches!(self.stage, Stage::Comparing(..) | Stage::FailsUnderBoth)
    }

    pub(crate) fn is_decided(&self) -> bool {
        matches!(self.stage, Stage::Passed | Stage::FailsUnderBoth)
    }
}

impl Trials {
    pub(crate) fn get(&self, uid: &str) -> Option<&Trial> {
        self.by_object.get(uid)
    }

    /// For an object that the canary is about to have, with how it has fared so far.
    pub(crate) fn begin(&mut self, uid: &Uid, was_failing: bool, was_slowed: bool) {
        self.by_object.entry(uid.clone()).or_insert(Trial {
            stage: Stage::Due,
            rounds: 0,
            has_succeeded: false,
            was_failing,
            was_slowed,
        });
    }

    pub(crate) fn forget(&mut self, uid: &str) {
        self.by_object.remove(uid);
    }

    pub(crate) fn note_canary(&mut self, pass: &Observation<'_>) -> Option<Rollback> {
        let needed = if self.old_rate() > 0.0 {
            ROUNDS_IF_FLAKY
        } else {
            1
        };
        let trial = self.by_object.get_mut(pass.uid)?;
        let outcome = pass.outcome;
        if pass.is_slowed && !trial.was_slowed {
            let message = format!("it rewrites {} endlessly", (pass.name)());
            return Some(Rollback {
                reason: "Loop",
                message,
            });
        }
        self.passes += usize::from(outcome.has_called);
        if pass.is_clean() {
            trial.stage = Stage::Passed;
            if outcome.has_called {
                (trial.rounds, trial.has_succeeded, trial.was_failing) = (0, true, false);
            }
        }
        let failure = outcome.failure.as_ref()?;
        trial.has_succeeded = false;
        if failure.cause == Cause::Event {
            trial.stage = Stage::Passed;
            if trial.was_failing {
                return None;
            }
            self.failed_events += 1;
            self.name(pass);
            let is_worse = self.failed_events >= FEWEST_FAILED_EVENTS
                && self.exceeds(self.failed_events, self.old_rate());
            return is_worse.then(|| self.rollback(failure, outcome.has_trapped));
        }
        if !failure.persists && !outcome.has_trapped {
            trial.stage = Stage::Due;
        } else if trial.rounds < needed {
            trial.stage = Stage::Comparing(Box::new(failure.clone()), outcome.has_trapped);
        } else {
            self.name(pass);
            return Some(self.rollback(failure, outcome.has_trapped));
        }
        None
    }

    pub(crate) fn note_old(&mut self, pass: &Observation<'_>) -> Option<Rollback> {
        let has_failed = pass.outcome.failure.is_some();
        let trial = self
            .by_object
            .get_mut(pass.uid)
            .filter(|trial| trial.is_with_old());
        let was_failing = match &trial {
            Some(Trial {
                stage: Stage::Comparing(..),
                was_failing,
                ..
            }) => *was_failing,
            _ => pass.was_failing,
        };
        if (has_failed && !was_failing) || (pass.outcome.has_called && pass.is_clean()) {
            self.old_results.push_front(has_failed);
            self.old_results.truncate(WINDOW);
        }
        let trial = trial?;
        if has_failed {
            (trial.stage, trial.rounds) = (Stage::FailsUnderBoth, 0);
        }
        if !pass.is_clean() {
            return None;
        }
        trial.was_failing = false;
        let Stage::Comparing(failure, has_trapped) =
            std::mem::replace(&mut trial.stage, Stage::Due)
        else {
            return None;
        };
        if failure.cause == Cause::Reconcile {
            trial.rounds += 1;
            self.name(pass);
            return None;
        }
        self.mended += 1;
        self.name(pass);
        // It took two failures in a row to come here.
        self.exceeds(self.mended, self.old_rate().powi(2))
            .then(|| self.rollback(&failure, has_trapped))
    }

    fn old_rate(&self) -> f64 {
        let failures = self.old_results.iter().filter(|has_failed| **has_failed);
        failures.count() as f64 / self.old_results.len().max(1) as f64
    }

    /// Whether so many of the canary's passes are more than chance explains at this rate.
    fn exceeds(&self, failures: usize, rate: f64) -> bool {
        let expected = self.passes as f64 * rate;
        failures as f64 > expected + 3.0 * expected.sqrt()
    }

    fn name(&mut self, pass: &Observation<'_>) {
        if self.named.len() < MOST_NAMED {
            let name = (pass.name)();
            self.named
                .extend((!self.named.contains(&name)).then_some(name));
        }
    }

    fn rollback(&self, failure: &FailedCall, has_trapped: bool) -> Rollback {
        let (reason, verb) = if has_trapped {
            ("Trap", "traps")
        } else {
            ("Failures", "fails")
        };
        let message = format!(
            "it {verb} where the old version does not, as on {}: {}",
            self.named.join(", "),
            failure.error
        );
        Rollback { reason, message }
    }
}
