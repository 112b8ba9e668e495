//! Keeps a backlog's writes from queueing up in the API server, where fresh changes would wait
//! behind them.
//!
//! Each resource has a window of writes in flight. It widens for as long as that leaves writes
//! about as quick as they are at its narrowest, so a distant server gets many and a saturated one
//! few. Even those few slow a saturated server, so while fresh changes are being written, it gets
//! one at a time with a pause after each.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

const NARROWEST: u32 = 2;
const ROUNDS_PER_PROBE: u64 = 16;
const FEWEST_SAMPLES: u32 = 8;
/// Each request in flight takes a connection, which then stays in the pool.
const CROWD: usize = 24;
const LONGEST_WAIT_IN_CROWD: Duration = Duration::from_secs(1);
/// How long after a fresh change more are expected.
const FRESH_CHANGES: Duration = Duration::from_secs(1);
/// How long a server counts as saturated, before the window is tried again.
const SATURATION: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Pacer {
    last_fresh: Mutex<Option<Instant>>,
    lanes: Mutex<HashMap<String, Arc<Lane>>>,
    crowd: Semaphore,
}

struct Lane {
    slots: Semaphore,
    window: Mutex<Window>,
    /// For writes that go one at a time: when the next may.
    turn: tokio::sync::Mutex<Instant>,
}

#[derive(Default)]
struct Window {
    width: u32,
    /// The slots that exist, which follow the width as writes end.
    slots: u32,
    /// The mean time of a write when the window was last at its narrowest.
    baseline: Duration,
    /// The width to go on with after a round at the narrowest.
    after_probe: u32,
    round: u64,
    total: Duration,
    samples: u32,
    /// When one write more than the narrowest last slowed them all.
    saturated: Option<Instant>,
}

fn is_recent(time: Option<Instant>, within: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < within)
}

impl Window {
    fn new() -> Self {
        Self {
            width: NARROWEST,
            slots: NARROWEST,
            after_probe: NARROWEST + 1,
            ..Self::default()
        }
    }

    /// Takes in the time of a write that began in this round.
    fn note(&mut self, time: Duration) {
        self.total += time;
        self.samples += 1;
        if self.samples < FEWEST_SAMPLES.max(2 * self.width) {
            return;
        }
        let mean = std::mem::take(&mut self.total) / std::mem::take(&mut self.samples);
        self.round += 1;
        let is_as_quick = mean <= self.baseline.mul_f64(1.2);
        if self.width > NARROWEST {
            self.saturated = (self.width == NARROWEST + 1 && !is_as_quick).then(Instant::now);
        }
        if self.width == NARROWEST {
            self.baseline = mean;
            self.width = std::mem::replace(&mut self.after_probe, NARROWEST + 1);
        } else if is_as_quick {
            self.width = (self.width * 3 / 2).min(CROWD as u32);
        } else if mean > self.baseline.mul_f64(1.4) {
            self.width = (self.width * 2 / 3).max(NARROWEST);
        }
        // A baseline from a moment when the server was busy with something else would never be
        // corrected.
        if self.round.is_multiple_of(ROUNDS_PER_PROBE) && self.width > NARROWEST {
            self.after_probe = std::mem::replace(&mut self.width, NARROWEST);
        }
    }
}

impl Pacer {
    pub(crate) fn new() -> Self {
        Self {
            last_fresh: Mutex::default(),
            lanes: Mutex::default(),
            crowd: Semaphore::new(CROWD),
        }
    }

    /// Spreads out the lists and backlogs of many resources that start together. Requests that hang
    /// delay the others only briefly.
    pub(crate) async fn acquire_shared_slot(&self) -> Option<SemaphorePermit<'_>> {
        timeout(LONGEST_WAIT_IN_CROWD, self.crowd.acquire())
            .await
            .ok()?
            .ok()
    }

    pub(crate) fn note_fresh_write(&self) {
        *self.last_fresh.lock() = Some(Instant::now());
    }

    pub(crate) async fn pace<T>(&self, resource: String, write: impl Future<Output = T>) -> T {
        let new_lane = || {
            Arc::new(Lane {
                slots: Semaphore::new(NARROWEST as usize),
                window: Mutex::new(Window::new()),
                turn: Instant::now().into(),
            })
        };
        let lane = self
            .lanes
            .lock()
            .entry(resource)
            .or_insert_with(new_lane)
            .clone();
        let slot = lane.slots.acquire().await;
        if is_recent(*self.last_fresh.lock(), FRESH_CHANGES)
            && is_recent(lane.window.lock().saturated, SATURATION)
            // A write that hangs delays the others only briefly.
            && let Ok(mut turn) = timeout(LONGEST_WAIT_IN_CROWD, lane.turn.lock()).await
        {
            sleep_until(*turn).await;
            let began = Instant::now();
            let result = write.await;
            *turn = Instant::now() + (began.elapsed() / 2).min(LONGEST_PAUSE);
            return result;
        }
        let _place = self.acquire_shared_slot().await;
        let began = Instant::now();
        let round = lane.window.lock().round;
        let result = write.await;
        let mut window = lane.window.lock();
        if window.round == round {
            window.note(began.elapsed());
        }
        if window.slots > window.width {
            window.slots -= 1;
            if let Ok(slot) = slot {
                slot.forget();
            }
        } else {
            lane.slots
                .add_permits((window.width - window.slots) as usize);
            window.slots = window.width;
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widest that the window is, late in a long run of writes whose time follows from its
    /// width.
    fn settled(window: &mut Window, millis: impl Fn(u32) -> u32) -> u32 {
        let widths = (0..20_000).map(|_| {
            (
                window.note(Duration::from_millis(millis(window.width).into())),
                window.width,
            )
                .1
        });
        widths.skip(10_000).max().unwrap()
    }

    #[test]
    fn a_saturated_server_gets_few_writes_at_once_and_a_distant_one_many() {
        assert_eq!(settled(&mut Window::new(), |width| 3 * width), 3);
        assert_eq!(settled(&mut Window::new(), |_| 80), CROWD as u32);
    }

    /// How long 300 writes take, of which each takes this long for the number in flight.
    async fn backlog(beside_fresh: bool, millis: fn(usize) -> u64) -> Duration {
        let pacer = Pacer::new();
        let in_flight = Mutex::new(0);
        let write = || async {
            *in_flight.lock() += 1;
            tokio::time::sleep(Duration::from_millis(1)).await;
            let time = Duration::from_millis(millis(*in_flight.lock()) - 1);
            tokio::time::sleep(time).await;
            *in_flight.lock() -= 1;
            if beside_fresh {
                pacer.note_fresh_write();
            }
        };
        let began = Instant::now();
        futures::future::join_all((0..300).map(|_| pacer.pace("things".into(), write()))).await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_saturated_server_has_its_backlog_give_way_to_fresh_changes() {
        let saturated = |in_flight| 5 * in_flight as u64;
        assert!(backlog(true, saturated).await > backlog(false, saturated).await.mul_f64(1.4));
        assert_eq!(backlog(true, |_| 80).await, backlog(false, |_| 80).await);
    }

    #[test]
    fn the_window_follows_a_server_that_becomes_slower_or_quicker() {
        let mut window = Window::new();
        settled(&mut window, |_| 5);
        assert_eq!(settled(&mut window, |_| 80), CROWD as u32);
        assert_eq!(settled(&mut window, |width| width), 3);
    }
}
