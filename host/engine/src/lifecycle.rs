//! A version's start and end: its `startup` and `cleanup` handlers.

use crate::call::guest;
use crate::call::guest::Guest;
use crate::call::handle::Call;
use crate::client::Client;
use crate::declare::handler::Cause;
use crate::declare::retry::Severity;
use crate::declare::subscription::SubscriptionId;
use crate::log::Level;
use crate::ports::io::Io;
use crate::ports::log::Log;
use crate::state::steps::activate::Activation;
use crate::stored::footprint::FootprintEdit;
use crate::work::call_input::CallInput;
use crate::work::stop::StopReason;
use crate::work::store::SharedStore;
use crate::work::version::Released;
use futures::FutureExt;
use futures::future::{OptionFuture, join};
use std::sync::Arc;

/// A version whose `startup` has succeeded. Dropping it undoes what that stored and subscribed.
pub struct Started {
    pub(crate) activation: Activation,
    pub(crate) guest: Arc<dyn Guest>,
}

/// Why a version did not start.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StartError {
    /// What went wrong.
    pub message: String,
    /// Whether starting the same version again cannot help.
    pub permanent: bool,
}

/// A version that gets no further calls but its `cleanup`.
pub struct Stopped {
    pub(crate) client: Client,
    pub(crate) guest: Arc<dyn Guest>,
    pub(crate) store: SharedStore,
    pub(crate) released: Released,
    pub(crate) reason: StopReason,
    /// The one that stops with it.
    pub(crate) canary: Option<Box<Stopped>>,
}

pub(crate) async fn start(
    io: &dyn Io,
    client: Client,
    guest: Arc<dyn Guest>,
) -> Result<Started, StartError> {
    let version = client.version();
    let temporary = |message: String| StartError {
        message,
        permanent: false,
    };
    version
        .check_against(&client.state.catalog(), &client.state.settings())
        .map_err(temporary)?;
    let mut activation = Activation::without_startup(version.clone());
    if version.role.is_standby() {
        return Ok(Started { activation, guest });
    }

    let continued = client.state.fork_continued_store();
    if continued.is_none() {
        activation.footprint = io.read_footprint(&version.name).await.map_err(temporary)?;
    }
    let before = continued.unwrap_or_default();
    let store = before.fork();
    for handler in version
        .handlers
        .iter()
        .filter(|handler| handler.has(Cause::Startup))
    {
        let call = Call::new(
            &client,
            &store,
            handler,
            Cause::Startup,
            CallInput::of_plugin(version),
        );
        let output = guest::run(&*guest, &call).await;
        match &output.failure {
            Some(failure) if failure.severity != Severity::Ignored => {
                let message = format!(
                    "its startup handler {:?} failed: {}",
                    handler.id, failure.message
                );
                return Err(StartError {
                    message,
                    permanent: failure.severity == Severity::Permanent,
                });
            }
            _ => call.report_final(&output),
        }
        activation
            .outputs
            .push((SubscriptionId::new(&handler.id, None, ""), output));
    }
    // `kopje retire --to-kopf` has no component to ask.
    if let Some(state) = version
        .takeover()
        .filter(|_| version.has_kopf_handlers() && version.is_durable())
    {
        let noted = client
            .gate
            .edit_footprint(FootprintEdit::Kopf(state.clone()));
        noted.await.map_err(|error| temporary(error.to_string()))?;
    }
    activation.staged = store.lock().changes_since(&before.lock());
    Ok(Started { activation, guest })
}

impl Stopped {
    /// Resolves when none of its calls or passes is running, so that none can write any more.
    pub fn idle(&self) -> impl Future<Output = ()> + Send + use<> {
        let of_canary = self.canary.as_ref().map(|canary| canary.released.clone());
        join(self.released.clone(), OptionFuture::from(of_canary)).map(drop)
    }

    /// Runs the version's `cleanup` handlers, once each, if it may still write. Its other calls
    /// should have ended by now.
    pub async fn clean_up(self) {
        if let Some(canary) = self.canary {
            Box::pin(canary.clean_up()).await;
        }
        let version = self.client.version();
        for handler in &version.handlers {
            if handler.has(Cause::Cleanup) && version.role.may_write() {
                let input = CallInput::of_plugin(version);
                input.stop.request(self.reason);
                let call = Call::new(&self.client, &self.store, handler, Cause::Cleanup, input);
                call.report_final(&guest::run(&*self.guest, &call).await);
            }
        }
        self.client
            .gate
            .report(version.report(Level::Debug, "version stopped"));
    }
}
