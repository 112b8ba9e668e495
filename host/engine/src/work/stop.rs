//! The signal that tells a daemon to stop.

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use parking_lot::Mutex;
use std::sync::OnceLock;

/// Why a daemon or a version stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopReason {
    /// The object is being deleted.
    Deleted,
    /// The object no longer matches.
    Unmatched,
    /// Another version takes over.
    Swap,
    /// The plugin was removed.
    Unload,
    /// Another replica takes over.
    Standby,
    /// The plugin or the object is paused.
    Paused,
    /// The host is stopping.
    Shutdown,
}

impl StopReason {
    /// As plugins and logs spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Unmatched => "unmatched",
            Self::Swap => "swap",
            Self::Unload => "unload",
            Self::Standby => "standby",
            Self::Paused => "paused",
            Self::Shutdown => "shutdown",
        }
    }
}

pub(crate) struct StopSignal {
    reason: OnceLock<StopReason>,
    /// Dropped to give the signal.
    sender: Mutex<Option<oneshot::Sender<()>>>,
    receiver: Shared<oneshot::Receiver<()>>,
}

impl Default for StopSignal {
    fn default() -> Self {
        let (sender, receiver) = oneshot::channel();
        Self {
            reason: OnceLock::new(),
            sender: Mutex::new(Some(sender)),
            receiver: receiver.shared(),
        }
    }
}

impl StopSignal {
    /// The first reason stands.
    pub(crate) fn request(&self, reason: StopReason) {
        self.reason.get_or_init(|| reason);
        self.sender.lock().take();
    }

    pub(crate) fn requested(&self) -> impl Future<Output = ()> + Send + use<> {
        self.receiver.clone().map(drop)
    }

    pub(crate) fn reason(&self) -> Option<StopReason> {
        self.reason.get().copied()
    }
}
