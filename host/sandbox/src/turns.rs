//! Shares the processor among long calls, so that they leave room for short ones and for the host.
//!
//! A call that has computed for a few ticks goes on only in turns of one tick. It waits first among
//! its own plugin's calls, and then among all plugins'. Work that the host does for it cannot be
//! interrupted, so a plugin whose turn ran long sits out as many turns as it overran.

use crate::deadline::TICK;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const SPRINT: Duration = TICK.saturating_mul(2);
const LARGEST_DEBT: Duration = Duration::from_secs(1);

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The whole host's.
pub(crate) struct Turns(Arc<Semaphore>);

impl Turns {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(cores().saturating_sub(1).max(1))))
    }

    pub(crate) fn line(&self) -> Arc<Line> {
        let own = Arc::new(Semaphore::new((cores() / 2).max(1)));
        Arc::new(Line { own, shared: self.0.clone(), debt: Mutex::default() })
    }
}

/// One plugin's way to the turns.
pub(crate) struct Line {
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
    debt: Mutex<Duration>,
}

impl Line {
    fn pay_tick(&self) -> bool {
        let mut debt = lock(&self.debt);
        debt.checked_sub(TICK).map(|rest| *debt = rest).is_some()
    }
}

/// The processor time of an instance's current call.
pub(crate) struct CpuTime {
    spent: Mutex<Duration>,
    line: Arc<Line>,
    /// Held until the guest next yields or waits.
    turn: Mutex<Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)>>,
}

impl CpuTime {
    pub(crate) fn new(line: Arc<Line>) -> Self {
        Self { spent: Mutex::default(), line, turn: Mutex::default() }
    }

    pub(crate) fn reset(&self) {
        *lock(&self.spent) = Duration::ZERO;
    }

    /// Ends a stretch of running, and returns the call's time so far.
    pub(crate) fn add(&self, used: Duration) -> Duration {
        lock(&self.turn).take();
        if used > SPRINT {
            let mut debt = lock(&self.line.debt);
            *debt = (*debt + used - TICK).min(LARGEST_DEBT);
        }
        let mut spent = lock(&self.spent);
        *spent += used;
        *spent
    }

    /// What a running guest does at each tick.
    pub(crate) async fn give_way(self: Arc<Self>) {
        // tokio's own yield also lets sockets and timers have their turn.
        tokio::task::yield_now().await;
        if *lock(&self.spent) > SPRINT {
            let own = self.line.own.clone().acquire_owned().await;
            while self.line.pay_tick() {
                drop(self.line.shared.acquire().await);
            }
            let shared = self.line.shared.clone().acquire_owned().await;
            *lock(&self.turn) = own.ok().zip(shared.ok());
        }
    }
}
