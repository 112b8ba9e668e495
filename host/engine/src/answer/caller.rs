//! Makes the calls that someone waits for, in the version that was active when the question came.

use crate::call::guest;
use crate::call::guest::Guest;
use crate::call::handle::Call;
use crate::client::Client;
use crate::data::catalog::Catalog;
use crate::data::object::Object;
use crate::data::redactor::Redactor;
use crate::declare::handler::{Cause, Handler};
use crate::declare::subscription::Subscription;
use crate::declare::targets::{SubscriptionState, fixed_namespaces, resolve};
use crate::ports::observer::TraceOrigin;
use crate::settings::Settings;
use crate::work::call_input::{CallInput, Question};
use crate::work::key::TrackKey;
use crate::work::output::Output;
use crate::work::route::Route;
use crate::work::store::SharedStore;
use crate::work::version::RunningVersion;
use std::sync::Arc;
use std::time::Duration;

const INDEX_POLL: Duration = Duration::from_millis(10);

pub(crate) struct WebhookCaller {
    pub(super) client: Client,
    guest: Arc<dyn Guest>,
    store: SharedStore,
    catalog: Arc<Catalog>,
    pub(super) settings: Arc<Settings>,
}

/// The plugin was swapped or unloaded before it had answered, so the question is asked again.
pub(super) struct Replaced;

impl WebhookCaller {
    pub(crate) fn new(mut client: Client, guest: Arc<dyn Guest>, store: SharedStore) -> Self {
        client.gate = client.gate.for_webhooks();
        Self {
            catalog: client.state.catalog(),
            settings: client.state.settings(),
            client,
            guest,
            store,
        }
    }

    pub(super) fn version(&self) -> &RunningVersion {
        self.client.version()
    }

    pub(super) fn routes(
        &self,
        subscription: &Arc<Subscription>,
    ) -> Result<Vec<Route>, SubscriptionState> {
        let namespaces = fixed_namespaces(&self.settings, subscription);
        let (targets, _) = resolve(
            &self.catalog,
            &self.settings,
            self.version(),
            subscription,
            namespaces,
        )?;
        let routes = targets.into_iter().map(|target| Route {
            plugin: self.version().name.clone(),
            subscription: subscription.clone(),
            view: self.version().view(target.resource),
            namespaces: target.namespaces,
            owner: target.owner,
            watches: Vec::new(),
        });
        Ok(routes.collect())
    }

    fn has_indexes(&self, handler: &Handler) -> Result<bool, Replaced> {
        if handler.reads.is_empty() {
            return Ok(true);
        }
        self.client
            .state
            .has_complete_indexes(handler)
            .ok_or(Replaced)
    }

    pub(super) async fn call(
        &self,
        handler: &Arc<Handler>,
        cause: Cause,
        input: CallInput,
    ) -> Result<Output, Replaced> {
        while !self.has_indexes(handler)? {
            self.client.gate.sleep(INDEX_POLL).await;
        }
        let object = || {
            input
                .object
                .as_ref()
                .map(|object| object.reference(&input.key.view.resource))
        };
        let gate = self.client.gate.tracing(|| TraceOrigin {
            name: cause.name(),
            object: object(),
            woken: None,
        });
        let client = self.client.with_gate(gate);
        let call = Call::new(&client, &self.store, handler, cause, input);
        let output = guest::run(&*self.guest, &call).await;
        client.gate.end_span(None);
        // An index goes with its version, so after a swap what the call made of it cannot be
        // trusted.
        self.has_indexes(handler)?;
        call.report_final(&output);
        Ok(output)
    }
}

pub(super) fn webhook_input(
    route: &Route,
    object: &Arc<Object>,
    question: &Question,
    redactor: &Redactor,
) -> CallInput {
    CallInput {
        key: TrackKey::new(&route.view, object),
        object: Some(object.clone()),
        subscription: route.subscription.id.clone(),
        params: route.subscription.spec.params.clone(),
        parent: route.parent_of(object),
        redactor: redactor.clone(),
        question: Some(question.clone()),
        ..CallInput::default()
    }
}
