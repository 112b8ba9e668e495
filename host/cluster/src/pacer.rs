//! Keeps a backlog's writes from queueing up in the API server, where fresh changes would wait behind them.
//!
//! Each resource has a window of writes in flight. It widens for as long as that leaves writes about
//! as quick as they are at its narrowest, so a distant server gets many and a saturated one few.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

const NARROWEST: u32 = 2;
const WIDEST: u32 = 256;
const FEWEST_SAMPLES: u32 = 8;
/// Each request in flight takes a connection, which then stays in the pool.
const CROWD: usize = 24;
const LONGEST_WAIT_IN_CROWD: Duration = Duration::from_secs(1);

pub(crate) struct Pacer {
    lanes: Mutex<HashMap<String, Arc<Lane>>>,
    crowd: Semaphore,
}

struct Lane {
    slots: Semaphore,
    window: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    width: u32,
    /// The slots that exist, which follow the width as writes end.
    slots: u32,
    /// The mean time of a write when the window was last at its narrowest.
    baseline: Duration,
    total: Duration,
    samples: u32,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Window {
    fn new() -> Self {
        Self { width: NARROWEST, slots: NARROWEST, ..Self::default() }
    }

    fn note(&mut self, time: Duration) {
        (self.total, self.samples) = (self.total + time, self.samples + 1);
        if self.samples < FEWEST_SAMPLES.max(2 * self.width) {
            return;
        }
        let mean = std::mem::take(&mut self.total) / std::mem::take(&mut self.samples);
        if self.width == NARROWEST {
            self.baseline = mean;
        }
        if mean <= self.baseline.mul_f64(1.25) {
            self.width = (self.width * 3 / 2).min(WIDEST);
        } else if mean > self.baseline.mul_f64(1.5) {
            self.width = (self.width * 2 / 3).max(NARROWEST);
        }
    }
}

impl Pacer {
    pub(crate) fn new() -> Self {
        Self { lanes: Mutex::default(), crowd: Semaphore::new(CROWD) }
    }

    /// Spreads out the lists and backlogs of many resources that start together. Requests that hang
    /// delay the others only briefly.
    pub(crate) async fn join_crowd(&self) -> Option<SemaphorePermit<'_>> {
        timeout(LONGEST_WAIT_IN_CROWD, self.crowd.acquire()).await.ok()?.ok()
    }

    pub(crate) async fn pace<T>(&self, resource: String, write: impl Future<Output = T>) -> T {
        let new_lane =
            || Arc::new(Lane { slots: Semaphore::new(NARROWEST as usize), window: Mutex::new(Window::new()) });
        let lane = lock(&self.lanes).entry(resource).or_insert_with(new_lane).clone();
        let (slot, _place, began) = (lane.slots.acquire().await, self.join_crowd().await, Instant::now());
        let result = write.await;
        let mut window = lock(&lane.window);
        window.note(began.elapsed());
        if window.slots > window.width {
            window.slots -= 1;
            slot.into_iter().for_each(|slot| slot.forget());
        } else {
            lane.slots.add_permits((window.width - window.slots) as usize);
            window.slots = window.width;
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widest that the window is, late in a long run of writes whose time follows from its width.
    fn settled(window: &mut Window, millis: impl Fn(u32) -> u32) -> u32 {
        let widths =
            (0..20_000).map(|_| (window.note(Duration::from_millis(millis(window.width).into())), window.width).1);
        widths.skip(10_000).max().unwrap()
    }

    #[test]
    fn a_saturated_server_gets_few_writes_at_once_and_a_distant_one_many() {
        assert_eq!(settled(&mut Window::new(), |width| 3 * width), 3);
        assert_eq!(settled(&mut Window::new(), |_| 80), WIDEST);
    }

    #[test]
    fn a_server_that_has_become_slower_for_good_is_not_taken_for_saturated() {
        let mut window = Window::new();
        settled(&mut window, |_| 5);
        assert_eq!(settled(&mut window, |_| 80), WIDEST);
    }
}
