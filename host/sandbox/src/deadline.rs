//! Stops a guest on time, whether it spins or waits.
//!
//! A thread ticks the engine's epoch, at which running guests yield. That makes a call an ordinary
//! future, whose processor time is the time spent polling it, and which stops when it is dropped.

use crate::turns::CpuTime;
use rustix::time::{ClockId, clock_gettime};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_millis(2);

/// Ticks on a thread of its own, which busy workers cannot starve, and only while a guest runs.
pub(crate) struct Ticker {
    running: Arc<AtomicUsize>,
    thread: Thread,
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

        Ok(Arc::new(Self { running, thread: thread.thread().clone() }))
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
            let used = thread_time().saturating_sub(before);
            self.running.fetch_sub(1, Ordering::AcqRel);
            let total = spent.add(used);
            match poll {
                Poll::Pending if total > limit => Poll::Ready(None),
                poll => poll.map(Some),
            }
        })
        .await
    }
}

/// Unlike the wall clock, this does not charge a guest for a busy or throttled machine.
fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
