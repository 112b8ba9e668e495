//! The engine's I/O in a host: the real clock, cluster and log.

use crate::blocking::blocking;
use crate::discovery::Rediscovery;
use crate::footprints::Footprints;
use crate::logging;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kopje_cluster::{Client, EventPoster};
use kopje_engine::{
    Api, ApiError, ByteStream, Footprint, FootprintEdit, Io, KubernetesEvent, Level, Report,
    Request, Response, Role, StreamedRead,
};
use parking_lot::Mutex;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, Semaphore};

/// Each takes a core, and up to some tens of MiB.
const COMPUTATIONS_AT_ONCE: usize = 2;

pub(crate) struct HostIo {
    pub(crate) client: Client,
    pub(crate) footprints: Footprints,
    pub(crate) events: EventPoster,
    pub(crate) rediscovery: Rediscovery,
    /// Wakes the driver.
    pub(crate) wakeup: Notify,
    heartbeat: Mutex<Option<Instant>>,
}

impl HostIo {
    pub(crate) fn new(client: Client, footprints: Footprints, rediscovery: Rediscovery) -> Self {
        Self {
            events: EventPoster::start(client.clone()),
            client,
            footprints,
            rediscovery,
            wakeup: Notify::new(),
            heartbeat: Mutex::default(),
        }
    }

    pub(crate) fn note_heartbeat(&self) {
        *self.heartbeat.lock() = Some(Instant::now());
    }

    /// How long since the driver last polled the engine; none before it has started.
    pub(crate) fn silence(&self) -> Option<Duration> {
        self.heartbeat.lock().map(|last| last.elapsed())
    }
}

impl Api for HostIo {
    fn send(&self, request: Request) -> BoxFuture<'static, Result<Response, ApiError>> {
        if request.verb.writes() && !request.is_backlog {
            self.client.note_fresh_write();
        }
        let client = self.client.clone();
        Box::pin(async move { client.send(&request).await })
    }
}

impl Io for HostIo {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn sleep(&self, length: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(length))
    }

    fn notify(&self) {
        self.wakeup.notify_one();
    }

    fn is_api_down(&self) -> bool {
        self.client.is_down()
    }

    fn probe_api(&self) -> BoxFuture<'static, bool> {
        let client = self.client.clone();
        Box::pin(async move { client.check_for_outage().await })
    }

    fn stream(&self, read: StreamedRead) -> BoxFuture<'static, Result<ByteStream, ApiError>> {
        let client = self.client.clone();
        Box::pin(async move { client.stream(&read).await })
    }

    fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        static TURNS: Semaphore = Semaphore::const_new(COMPUTATIONS_AT_ONCE);
        tokio::spawn(async {
            let _turn = TURNS.acquire().await;
            blocking(work).await;
        });
    }

    fn rediscover(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.rediscovery.ask())
    }

    fn read_footprint(&self, plugin: &str) -> BoxFuture<'static, Result<Footprint, String>> {
        self.footprints.read(plugin)
    }

    fn edit_footprint(
        &self,
        plugin: &str,
        edit: FootprintEdit,
        role: Role,
    ) -> BoxFuture<'static, Result<(), String>> {
        self.footprints.edit(plugin, &edit, role)
    }

    fn logs(&self, level: Level) -> bool {
        logging::shows(level)
    }

    fn report(&self, report: Report) {
        logging::report(&report);
    }

    fn post_event(&self, event: KubernetesEvent) {
        self.events.post(event);
    }
}
