//! Stops a guest on time, whether it spins or waits.
//!
//! A thread ticks the engine's epoch, at which running guests yield. That makes a call an ordinary
//! future, whose processor time is the time spent polling it, and which stops when it is dropped.

use rustix::time::{ClockId, clock_gettime};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const TICK: Duration = Duration::from_millis(2);
/// A call that has computed for this long goes on only in turns.
const SPRINT: Duration = Duration::from_millis(4);

/// Ticks on a thread of its own, which busy workers cannot starve, and only while a guest runs.
pub(crate) struct Ticker {
    running: Arc<AtomicUsize>,
    thread: Thread,
    /// One fewer than the cores, so that long calls leave one to short calls and to the host.
    turns: Arc<Semaphore>,
}

impl Ticker {
    pub(crate) fn start(engine: &wasmtime::Engine) -> std::io::Result<Arc<Self>> {
        let running = Arc::new(AtomicUsize::new(0));
        let (engine, watched) = (engine.clone(), Arc::downgrade(&running));
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || {
            while let Some(running) = watched.upgrade().map(|running| running.load(Ordering::Acquire)) {
                if running == 0 {
                    // The timeout only lets the thread end with its sandbox.
                    thread::park_timeout(Duration::from_secs(10));
                }
                thread::sleep(TICK);
                engine.increment_epoch();
            }
        })?;
        let turns = Arc::new(Semaphore::new(cores().saturating_sub(1).max(1)));
        Ok(Arc::new(Self { running, thread: thread.thread().clone(), turns }))
    }

    /// The lines in which one plugin's long calls wait: first among themselves, then among all plugins'.
    pub(crate) fn lines(&self) -> Lines {
        [Arc::new(Semaphore::new((cores() / 2).max(1))), self.turns.clone()]
    }

    /// Runs a guest until it has used `limit` of processor time since `spent` was last reset.
    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        spent: &CpuTime,
        guest: impl Future<Output = T>,
    ) -> Option<T> {
        let mut guest = pin!(guest);
        poll_fn(|context| {
            if self.running.fetch_add(1, Ordering::AcqRel) == 0 {
                self.thread.unpark();
            }
            let before = thread_time();
            let poll = guest.as_mut().poll(context);
            let used = thread_time().saturating_sub(before).as_nanos() as u64;
            self.running.fetch_sub(1, Ordering::AcqRel);
            spent.set_turn(None);
            match poll {
                Poll::Pending
                    if Duration::from_nanos(spent.nanoseconds.fetch_add(used, Ordering::Relaxed) + used) > limit =>
                {
                    Poll::Ready(None)
                }
                poll => poll.map(Some),
            }
        })
        .await
    }
}

pub(crate) type Lines = [Arc<Semaphore>; 2];

/// The processor time of an instance's current call.
pub(crate) struct CpuTime {
    nanoseconds: AtomicU64,
    lines: Lines,
    /// Held until the guest next yields or waits.
    turn: Mutex<Option<[OwnedSemaphorePermit; 2]>>,
}

impl CpuTime {
    pub(crate) fn new(lines: Lines) -> Self {
        Self { nanoseconds: AtomicU64::new(0), lines, turn: Mutex::default() }
    }

    pub(crate) fn reset(&self) {
        self.nanoseconds.store(0, Ordering::Relaxed);
    }

    fn set_turn(&self, turn: Option<[OwnedSemaphorePermit; 2]>) {
        *self.turn.lock().unwrap_or_else(PoisonError::into_inner) = turn;
    }

    /// What a running guest does at each tick.
    pub(crate) async fn give_way(self: Arc<Self>) {
        // tokio's own yield also lets sockets and timers have their turn.
        tokio::task::yield_now().await;
        if Duration::from_nanos(self.nanoseconds.load(Ordering::Relaxed)) > SPRINT {
            let [own, shared] = self.lines.clone();
            let turn = (own.acquire_owned().await.ok(), shared.acquire_owned().await.ok());
            self.set_turn(turn.0.zip(turn.1).map(Into::into));
        }
    }
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, Into::into)
}

/// Unlike the wall clock, this does not charge a guest for a busy or throttled machine.
fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
