//! The signal that tells a daemon to stop, and what a daemon does at each wait.

use super::Call;
use crate::declare::handler::Cause;
use crate::lifecycle::StopReason;
use crate::state::tracked::News;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) struct Stop {
    reason: OnceLock<StopReason>,
    /// Dropped to give the signal.
    sender: Mutex<Option<oneshot::Sender<()>>>,
    receiver: Shared<oneshot::Receiver<()>>,
}

impl Default for Stop {
    fn default() -> Self {
        let (sender, receiver) = oneshot::channel();
        Self { reason: OnceLock::new(), sender: Mutex::new(Some(sender)), receiver: receiver.shared() }
    }
}

impl Stop {
    /// The first reason stands.
    pub(crate) fn request(&self, reason: StopReason) {
        self.reason.get_or_init(|| reason);
        self.sender.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub(crate) fn reason(&self) -> Option<StopReason> {
        self.reason.get().copied()
    }
}

impl Call {
    /// Why a daemon is asked to stop, or why a `cleanup` runs.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.stop.reason()
    }

    /// Resolves once there is such a reason.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<> {
        self.stop.receiver.clone().map(drop)
    }

    /// For a daemon: how long it may go on after being asked to stop. It has no other deadline.
    pub fn grace(&self) -> Option<Duration> {
        (self.cause == Cause::Daemon).then_some(self.handler.grace)
    }

    /// Whether a daemon has patches while so many earlier ones are unwritten that it should wait for those.
    pub fn is_backed_up(&self) -> bool {
        const MOST_UNREAD: usize = 4;

        if self.output().edits.is_empty() {
            return false;
        }
        let state = self.engine.state();
        state.plugins.get(&self.version.name).and_then(|plugin| plugin.tracked.get(&self.of.key)).is_some_and(
            |tracked| {
                tracked.inbox.news.len() >= MOST_UNREAD
                    || tracked.progress.as_ref().is_some_and(|progress| progress.is_backed_up())
            },
        )
    }

    /// A daemon does not end soon, so its patches are committed, and its limits renewed, whenever it waits.
    pub fn before_wait(&self) {
        if self.cause != Cause::Daemon {
            return;
        }
        let mut output = self.output();
        let edits = std::mem::take(&mut output.edits);
        let mistake = output.mistake.take().map(|mistake| output.redactor.clean(&mistake, 1024));
        (output.bytes, output.lines) = (0, 0);
        drop(output);
        if let Some(mistake) = mistake {
            self.report(crate::outside::Level::Error, mistake);
        } else if !edits.is_empty() {
            let news = News::DaemonEdited(self.of.subscription.clone(), edits);
            self.engine.update(|state| state.deliver(&self.version.name, &self.of.key, news));
        }
    }
}
