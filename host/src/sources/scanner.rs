//! Lists the plugin directory. A file event only prompts a scan, which also runs on a timer.

use super::listing::{Listing, list};
use crate::blocking::blocking;
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// For what raises no event: a symlink's target elsewhere, or a network volume.
const RESCAN: Duration = Duration::from_secs(1);
/// Above this many plugins the interval grows in proportion, so that scanning costs no more.
const PLUGINS_PER_RESCAN: u32 = 200;
/// Lets one command that copies several files finish.
const SETTLING: Duration = Duration::from_millis(20);
/// The same if files were only renamed, which takes no time to speak of.
const SETTLING_OF_RENAMES: Duration = Duration::from_millis(3);
/// In case the event that closes a file was lost.
const LONGEST_WRITE: Duration = Duration::from_secs(30);

/// The files that were written to and not closed since, with when that was.
type Writers = Arc<Mutex<BTreeMap<PathBuf, Instant>>>;

pub(super) struct Scanner {
    dir: PathBuf,
    /// With the inode that it watches, since the directory itself may be replaced.
    watcher: Option<(u64, Option<RecommendedWatcher>)>,
    /// Set when the directory is removed. A new one may get the same inode.
    is_removed: Arc<AtomicBool>,
    /// When the watcher was last known to work.
    last_watched: Option<SystemTime>,
    /// From then until the next watcher began.
    gap: Option<std::ops::Range<SystemTime>>,
    prompt: Arc<Notify>,
    /// Whether anything but a rename has happened since the last scan.
    was_written: Arc<AtomicBool>,
    writers: Writers,
    interval: Duration,
}

impl Scanner {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            watcher: None,
            is_removed: Arc::default(),
            last_watched: None,
            gap: None,
            prompt: Arc::default(),
            was_written: Arc::default(),
            writers: Writers::default(),
            interval: RESCAN,
        }
    }

    pub(super) async fn into_next(mut self) -> (Self, Listing) {
        if timeout(self.interval, self.prompt.notified()).await.is_ok() {
            sleep(SETTLING_OF_RENAMES).await;
            if self.was_written.swap(false, Ordering::Relaxed) {
                sleep(SETTLING - SETTLING_OF_RENAMES).await;
            }
        }
        let listing = self.scan().await;
        (self, listing)
    }

    /// Waits while the directory cannot be read, so that a lost volume unloads nothing.
    pub(super) async fn scan(&mut self) -> Listing {
        let mut is_reported = false;
        loop {
            let dir = self.dir.clone();
            let listed = async {
                let inode = blocking({
                    let dir = dir.clone();
                    move || fs::metadata(dir)
                })
                .await?
                .ino();
                // Before the listing, so that no write falls between the two.
                self.watch(inode);
                blocking(move || list(&dir)).await
            };
            match listed.await {
                Ok(mut listing) => {
                    self.interval = RESCAN.max(RESCAN * listing.len() as u32 / PLUGINS_PER_RESCAN);
                    let mut writers = self.writers.lock();
                    writers.retain(|_, written| written.elapsed() < LONGEST_WRITE);
                    for file in listing.values_mut().flat_map(|files| &mut files.yaml) {
                        file.is_being_written = writers.contains_key(&file.path);
                        file.is_unseen = self
                            .gap
                            .as_ref()
                            .zip(file.written())
                            .is_some_and(|(gap, time)| gap.contains(&time));
                    }
                    return listing;
                }
                Err(error) if !std::mem::replace(&mut is_reported, true) => {
                    tracing::error!(
                        "{} cannot be read: {error}; its plugins stay as they are until it can",
                        self.dir.display()
                    );
                }
                Err(_) => self.watcher = None,
            }
            sleep(RESCAN).await;
        }
    }

    fn watch(&mut self, inode: u64) {
        if self
            .watcher
            .as_ref()
            .is_some_and(|(watched, _)| *watched == inode)
            && !self.is_removed.load(Ordering::Relaxed)
        {
            self.last_watched = Some(SystemTime::now());
            return;
        }
        self.is_removed = Arc::default();
        let dir = self.dir.clone();
        let is_removed = self.is_removed.clone();
        let prompt = self.prompt.clone();
        let was_written = self.was_written.clone();
        let writers = self.writers.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if event
                .as_ref()
                .is_ok_and(|event| event.kind.is_remove() && event.paths.contains(&dir))
            {
                is_removed.store(true, Ordering::Relaxed);
            }
            let is_read = |kind| matches!(kind, EventKind::Access(how) if how != AccessKind::Close(AccessMode::Write));
            if !event.as_ref().is_ok_and(|event| is_read(event.kind)) {
                let is_rename = event.as_ref().is_ok_and(|event| {
                    matches!(event.kind, EventKind::Modify(ModifyKind::Name(_)))
                });
                was_written.fetch_or(!is_rename, Ordering::Relaxed);
                if let Ok(event) = event {
                    note_writers(&writers, event);
                }
                prompt.notify_one();
            }
        });
        let watcher = watcher.and_then(|mut watcher| {
            watcher
                .watch(&self.dir, RecursiveMode::NonRecursive)
                .map(|()| watcher)
        });
        let report = |error| {
            tracing::warn!(
                "{} gives no file events ({error}), so changes are noticed later",
                self.dir.display()
            )
        };
        self.watcher = Some((inode, watcher.map_err(report).ok()));
        // A file's time comes from a coarser clock, which may lag.
        let now = SystemTime::now();
        self.gap = self
            .last_watched
            .replace(now)
            .map(|since| since - SETTLING..now);
    }
}

fn note_writers(writers: &Writers, event: notify::Event) {
    let mut writers = writers.lock();
    for path in event.paths {
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                _ = writers.insert(path, Instant::now())
            }
            EventKind::Modify(ModifyKind::Metadata(_)) => {}
            _ => _ = writers.remove(&path),
        }
    }
}
