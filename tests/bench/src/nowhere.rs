//! The world of an engine that is measured alone.

use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use kopje_engine::{
    Api, ApiError, Call, Footprint, FootprintEdit, Guest, Io, KubernetesEvent, Level, Request,
    Response, Role,
};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// It answers no request, and as a guest does nothing.
pub(crate) struct Nowhere;

impl Api for Nowhere {
    fn send(&self, _: Request) -> BoxFuture<'static, Result<Response, ApiError>> {
        pending().boxed()
    }
}

impl Io for Nowhere {
    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::now()
    }
    /// Ends when it is next polled.
    fn sleep(&self, _: Duration) -> BoxFuture<'static, ()> {
        tokio::task::yield_now().boxed()
    }
    fn notify(&self) {}
    fn is_api_down(&self) -> bool {
        false
    }

    fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        // Like the host, it starts no thread for each.
        static WORKER: LazyLock<Sender<Box<dyn FnOnce() + Send>>> = LazyLock::new(|| {
            let (sender, jobs) = channel::<Box<dyn FnOnce() + Send>>();
            std::thread::spawn(|| jobs.into_iter().for_each(|job| job()));
            sender
        });
        _ = WORKER.send(work);
    }

    fn rediscover(&self) -> BoxFuture<'static, ()> {
        pending().boxed()
    }
    fn read_footprint(&self, _: &str) -> BoxFuture<'static, Result<Footprint, String>> {
        async { Ok(Footprint::default()) }.boxed()
    }
    fn edit_footprint(
        &self,
        _: &str,
        _: FootprintEdit,
        _: Role,
    ) -> BoxFuture<'static, Result<(), String>> {
        pending().boxed()
    }
    fn logs(&self, _: Level) -> bool {
        false
    }
    fn report(&self, _: kopje_engine::Report) {}
    fn post_event(&self, _: KubernetesEvent) {}
}

impl Guest for Nowhere {
    fn handle(&self, _: Arc<Call>) -> BoxFuture<'static, Result<(), String>> {
        async { Ok(()) }.boxed()
    }
}
