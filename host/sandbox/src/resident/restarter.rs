//! Keeps one instance running: whenever it ends, a new one is made, and runs `startup`.

use super::instance::{ResidentInstance, VERSION_ENDED};
use crate::factory::Factory;
use kopje_engine::{Backoff, InstanceCalls};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const RESTART: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(30),
};
/// After this long, an instance's end is no longer one of a series.
const STABLE: Duration = Duration::from_secs(60);

/// None while an instance is starting. An error if it has failed to, until the next one tries.
type State = Option<Result<Arc<ResidentInstance>, String>>;

pub(super) struct Restarter(watch::Receiver<State>);

impl Restarter {
    /// `first` is an instance in which `startup` has run. `is_main` says whether it keeps the
    /// instance that most calls run in.
    pub(super) fn spawn(
        factory: Arc<Factory>,
        calls: Arc<dyn InstanceCalls>,
        activation: CancellationToken,
        is_main: bool,
        first: Option<Arc<ResidentInstance>>,
    ) -> Self {
        let (state, receiver) = watch::channel(None);
        tokio::spawn(async move {
            keep_running(&factory, &*calls, &activation, is_main, first, state).await;
        });
        Self(receiver)
    }

    /// Waits while one is starting.
    pub(super) async fn instance(&self) -> Result<Arc<ResidentInstance>, String> {
        let is_settled = |state: &State| {
            state
                .as_ref()
                .is_some_and(|state| !state.as_ref().is_ok_and(|instance| instance.has_ended()))
        };
        let mut receiver = self.0.clone();
        let state = receiver
            .wait_for(is_settled)
            .await
            .ok()
            .and_then(|state| state.clone());
        state.unwrap_or_else(|| Err(VERSION_ENDED.into()))
    }
}

/// Returns when the activation has ended.
async fn keep_running(
    factory: &Arc<Factory>,
    calls: &dyn InstanceCalls,
    activation: &CancellationToken,
    is_main: bool,
    mut first: Option<Arc<ResidentInstance>>,
    state: watch::Sender<State>,
) {
    let mut failures = 0_u32;
    let mut has_had_one = false;
    while !activation.is_cancelled() {
        state.send_replace(None);
        let started = match first.take() {
            Some(instance) => Ok(instance),
            None => ResidentInstance::started(factory, calls, activation).await,
        };
        let why = match started {
            Err(why) => {
                state.send_replace(Some(Err(why.clone())));
                why
            }
            Ok(instance) => {
                let began = Instant::now();
                if std::mem::replace(&mut has_had_one, true) && is_main {
                    calls.note_restart();
                }
                state.send_replace(Some(Ok(instance.clone())));
                let end = instance.ended().await;
                let why = instance.redacted(&end.why);
                if began.elapsed() >= STABLE {
                    failures = 0;
                }
                if let Some((_, culprit)) = &end.culprit {
                    // That call's own retries wait, and nothing else has to.
                    calls.warn(&format!(
                        "its instance is replaced, because of {culprit}: {why}"
                    ));
                    continue;
                }
                format!("its instance has ended outside any call: {why}")
            }
        };
        if activation.is_cancelled() {
            return;
        }
        failures += 1;
        if failures.is_power_of_two() {
            calls.warn(&why);
        }
        activation
            .run_until_cancelled(sleep(RESTART.delay(failures, 0.5)))
            .await;
    }
}
