//! The life of one version of a plugin, as a state machine.
//!
//! ```text
//! Checked -> Starting -> Standby -> StartingAsLeader -> Leading -> Draining -> Ended
//! ```
//!
//! - A failure in the first two states leads to `Refused`, and what was running goes on.
//! - With no election, or in a swap on the leader, `Starting` leads straight to `Leading`.
//! - A failure in `StartingAsLeader` leads back to `Standby`, as `Draining` does at the end of a
//!   term.
//! - A swap or an unload takes any active version to `Draining`.
//!
//! Each state waits for an event: the end of its work, a won or ending term, a swap or an unload.

use super::drain::{end_term, finish_drain, wait_for_all};
use super::names::{DrainCause, LockedName, NameEntry, StoppedVersion};
use super::services::Services;
use super::start::{begin_term, check_name_available, start_and_switch};
use crate::election::term::Term;
use crate::load::candidate::Candidate;
use crate::load::error::LoadFailure;
use kopje_engine::Backoff;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// For a version that fails to start as the leader.
const LEADER_RETRY: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(30),
};

pub(super) enum State {
    /// It is compiled, has registered its handlers, and waits for its name.
    Checked(Candidate),
    /// It has its name, and runs `startup` unless it is to stand by.
    Starting(Candidate, LockedName),
    /// It keeps caches and answers webhooks, until this replica wins the plugin's Lease.
    Standby(Active),
    /// This replica has won the Lease, and runs `startup`.
    StartingAsLeader(Active, Term),
    /// It acts for the plugin, until the token says that its term ends. With no election that is
    /// never.
    Leading(Active, CancellationToken),
    /// It gets no new calls, and finishes those that have begun.
    Draining(Active, StoppedVersion),
    Refused(LoadFailure),
    Ended,
}

/// A version that has become its plugin's active one.
pub(super) struct Active {
    candidate: Candidate,
    /// Resolves when it is swapped out or removed.
    deactivated: oneshot::Receiver<StoppedVersion>,
    /// How often in a row it has failed to start as the leader. A new version is tried at once.
    failures: u32,
}

impl State {
    /// Waits for what ends this state, and returns the next. `stem` names the version's file.
    pub(super) async fn next(self, services: &Services, stem: &str) -> Self {
        match self {
            Self::Checked(candidate) => {
                let entry = services.names.lock(candidate.version.name()).await;
                match check_name_available(services, &entry, stem, &candidate).await {
                    Ok(()) => Self::Starting(candidate, entry),
                    Err(failure) => Self::Refused(failure),
                }
            }
            Self::Starting(candidate, mut entry) => {
                match start_and_switch(services, &mut entry, stem, &candidate).await {
                    Ok(deactivated) => Active {
                        candidate,
                        deactivated,
                        failures: 0,
                    }
                    .in_role(services, &entry),
                    Err(failure) => Self::Refused(failure),
                }
            }
            Self::Standby(active) => active.stand_by(services).await,
            Self::StartingAsLeader(active, term) => {
                active.start_leading(services, stem, term).await
            }
            Self::Leading(active, term_ending) => active.lead(services, stem, term_ending).await,
            Self::Draining(active, drain) => {
                let stays = matches!(drain.cause, DrainCause::TermEnded { .. });
                finish_drain(services, stem, &active.candidate, drain).await;
                if stays {
                    Self::Standby(active)
                } else {
                    Self::Ended
                }
            }
            Self::Refused(_) | Self::Ended => Self::Ended,
        }
    }
}

impl Active {
    fn name(&self) -> &str {
        self.candidate.version.name()
    }

    fn in_role(self, services: &Services, entry: &NameEntry) -> State {
        match &entry.term {
            Some(term) => State::Leading(self, term.ending()),
            None if services.election.is_some() => State::Standby(self),
            None => State::Leading(self, CancellationToken::new()),
        }
    }

    /// Waits for an event. If the version is deactivated first, it breaks with the next state.
    async fn wait_for<T>(
        mut self,
        event: impl Future<Output = T>,
    ) -> ControlFlow<State, (Self, T)> {
        let drain = tokio::select! {
            biased;
            drain = &mut self.deactivated => drain.ok(),
            // Where the event is the lock on its name, whoever had that may just have deactivated it.
            value = event => match self.deactivated.try_recv() {
                Ok(drain) => Some(drain),
                Err(_) => return Continue((self, value)),
            },
        };
        Break(drain.map_or(State::Ended, |drain| State::Draining(self, drain)))
    }

    async fn stand_by(self, services: &Services) -> State {
        let name = self.name().to_owned();
        let failures = self.failures;
        let won = async {
            if failures > 0 {
                sleep(LEADER_RETRY.delay(failures, fastrand::f64())).await;
            }
            // The version before this one may still be ending its term.
            let draining = services.names.lock(&name).await.draining.clone();
            wait_for_all(&draining).await;
            services.election.as_ref()?.win(&name).await
        };
        match self.wait_for(won).await {
            Continue((active, Some(term))) => State::StartingAsLeader(active, term),
            // Around a swap two versions may ask for a term, and the election keeps only the later
            // request.
            Continue((active, None)) => State::Standby(active),
            Break(state) => state,
        }
    }

    async fn start_leading(self, services: &Services, stem: &str, term: Term) -> State {
        let name = self.name().to_owned();
        let (mut active, mut entry) = match self.wait_for(services.names.lock(&name)).await {
            Continue(locked) => locked,
            // The term is released, and the version that replaces this one asks for its own.
            Break(state) => return state,
        };
        match begin_term(services, &mut entry, stem, &active.candidate, term).await {
            Ok(leading) => {
                active.candidate = leading;
                active.failures = 0;
            }
            Err(LoadFailure { message, .. }) => {
                active.failures += 1;
                if active.failures.is_power_of_two() {
                    tracing::error!(plugin = %active.candidate.version.title(), "it cannot start as the leader, and is left to other replicas for a while: {message}");
                }
                services.status.update(|status| {
                    if let Some(active) = status.active.get_mut(&name) {
                        active.start_error = Some(message);
                    }
                });
                if let Some(election) = &services.election {
                    election.pause(&name);
                }
            }
        }
        active.in_role(services, &entry)
    }

    async fn lead(self, services: &Services, stem: &str, term_ending: CancellationToken) -> State {
        let name = self.name().to_owned();
        let term_ended = async {
            term_ending.cancelled().await;
            services.names.lock(&name).await
        };
        match self.wait_for(term_ended).await {
            Continue((active, mut entry)) => {
                let drain = end_term(services, &mut entry, stem, &active.candidate);
                State::Draining(active, drain)
            }
            Break(state) => state,
        }
    }
}
