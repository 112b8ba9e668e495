//! The engine's only way to do I/O. The host implements it, and tests simulate it.

use super::api::Api;
use super::role::Role;
use crate::api::error::ApiError;
use crate::api::event::KubernetesEvent;
use crate::api::raw::{ByteStream, StreamedRead};
use crate::log::{Level, Report};
use crate::stored::footprint::{Footprint, FootprintEdit};
use futures::future::BoxFuture;
use jiff::Timestamp;
use std::time::Duration;

/// The clock, the cluster and the log. No method may call back into the engine before it returns.
pub trait Io: Api {
    /// The wall-clock time.
    fn now(&self) -> Timestamp;
    /// Resolves after this long.
    fn sleep(&self, length: Duration) -> BoxFuture<'static, ()>;
    /// Says that [`Engine::poll`](crate::Engine::poll) may have something new.
    fn notify(&self);

    /// Whether the API server serves no request. The driver calls
    /// [`Engine::end_outage`](crate::Engine::end_outage) when that ends.
    fn is_api_down(&self) -> bool;

    /// The same after asking it, for when a request got no answer.
    fn probe_api(&self) -> BoxFuture<'static, bool> {
        Box::pin(std::future::ready(self.is_api_down()))
    }

    /// Sends a read, and returns its body before that has come.
    fn stream(&self, _: StreamedRead) -> BoxFuture<'static, Result<ByteStream, ApiError>> {
        Box::pin(async { Err(ApiError::unreachable("this driver streams nothing")) })
    }

    /// Starts work that would hold up the driver's threads for too long.
    fn compute(&self, work: Box<dyn FnOnce() + Send>);

    /// Reads discovery again, and gives the engine the result.
    fn rediscover(&self) -> BoxFuture<'static, ()>;
    /// Reads a plugin's footprint.
    fn read_footprint(&self, plugin: &str) -> BoxFuture<'static, Result<Footprint, String>>;
    /// Edits a plugin's footprint. Edits are stored in the order of the calls, awaited or not,
    /// each under [`Role::guard`].
    fn edit_footprint(
        &self,
        plugin: &str,
        edit: FootprintEdit,
        role: Role,
    ) -> BoxFuture<'static, Result<(), String>>;
    /// Whether the log shows lines of this level.
    fn logs(&self, level: Level) -> bool;
    /// Writes a line to the log.
    fn report(&self, report: Report);
    /// Posts a Kubernetes Event, if it can.
    fn post_event(&self, event: KubernetesEvent);
}

/// Frees what may be large, without holding up the caller or its locks.
pub(crate) fn discard(io: &dyn Io, value: impl Send + 'static) {
    io.compute(Box::new(|| drop(value)));
}
