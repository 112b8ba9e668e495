//! The handle through which a driver uses the engine. It turns the state's work into futures.

use crate::abandoned::abandoned_children;
use crate::answer::caller::WebhookCaller;
use crate::answer::configuration::Webhook;
use crate::answer::probes::Probe;
use crate::answer::{admission, configuration, conversion, probes};
use crate::api::error::ApiError;
use crate::api::watch::{WatchEvent, WatchId, WatchKey};
use crate::call::daemon;
use crate::call::guest::Guest;
use crate::call::resident::ResidentCalls;
use crate::client::Client;
use crate::data::catalog::Catalog;
use crate::data::object::{Object, ObjectKey};
use crate::gate::{Authority, Gate};
use crate::lifecycle;
use crate::lifecycle::{StartError, Started, Stopped};
use crate::pass::run::run_pass;
use crate::ports::io::Io;
use crate::ports::observer::TraceOrigin;
use crate::ports::role::Role;
use crate::retire::Marked;
use crate::settings::Settings;
use crate::state::handle::plugin_handle::PluginHandle;
use crate::state::shared::SharedState;
use crate::state::steps::activate::{Activation, Loaded};
use crate::status::{Explanation, Overview};
use crate::stored::footprint::Place;
use crate::version::Version;
use crate::work::job::{Job, Work};
use crate::work::rollout::{RolloutOrder, RolloutReport};
use crate::work::stop::StopReason;
use crate::work::version::RunningVersion;
use futures::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// The engine. Clones share everything.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    io: Arc<dyn Io>,
    state: Arc<SharedState>,
    /// The code of each plugin's versions. It is locked before the state, and around each
    /// change of version, so that the two agree.
    guests: Mutex<BTreeMap<Arc<str>, Guests>>,
    /// Daemons that the next poll hands to the driver.
    daemons: Mutex<Vec<BoxFuture<'static, ()>>>,
}

#[derive(Clone)]
struct Guests {
    active: Arc<dyn Guest>,
    canary: Option<Arc<dyn Guest>>,
}

/// Something that the engine asks its driver to do.
pub enum Effect {
    /// Drive this future to its end.
    Run(BoxFuture<'static, ()>),
    /// Start listing and watching, and pass what happens to [`Engine::observe`].
    OpenWatch(WatchId, WatchKey),
    /// Stop that watch.
    CloseWatch(WatchId),
}

impl Engine {
    /// An engine with no plugins and an empty catalog.
    pub fn new(settings: Settings, io: Arc<dyn Io>) -> Self {
        let state = Arc::new(SharedState::new(settings, io.clone()));
        Self(Arc::new(Inner {
            io,
            state,
            guests: Mutex::default(),
            daemons: Mutex::default(),
        }))
    }

    /// What to do now, and when to poll again if [`Io::notify`] does not say so first.
    pub fn poll(&self) -> (Vec<Effect>, Option<Timestamp>) {
        let mut effects: Vec<Effect> = self.0.daemons.lock().drain(..).map(Effect::Run).collect();
        let guests = self.0.guests.lock();
        let (work, next) = self.0.state.poll();
        effects.extend(work.into_iter().map(|work| match work {
            Work::OpenWatch(id, key) => Effect::OpenWatch(id, key),
            Work::CloseWatch(id) => Effect::CloseWatch(id),
            Work::Pass(job) => {
                let guests = guests[&job.version.name].clone();
                Effect::Run(Box::pin(self.clone().pass(guests, *job)))
            }
            Work::Sweep {
                version,
                load,
                place,
            } => Effect::Run(Box::pin(sweep(self.client(&version), load, place))),
            Work::ReadFootprint { plugin, load } => {
                Effect::Run(Box::pin(self.clone().read_footprint(plugin, load)))
            }
        }));
        (effects, next)
    }

    async fn pass(self, Guests { active, canary }: Guests, mut job: Job) {
        let guest = canary
            .filter(|_| job.beside.is_some())
            .unwrap_or_else(|| active.clone());
        let beside = job.beside.as_ref().map(|version| self.client(version));
        let inbox = std::mem::take(&mut job.inbox);
        let began = self.0.io.now();
        if let Some(observer) = &job.version.observer {
            observer.pass_began(job.woken, began);
        }
        let mut client = self.client(&job.version);
        client.gate = client.gate.tracing(|| TraceOrigin {
            name: "work",
            object: job.reference(),
            woken: Some(job.woken),
        });

        let finish = run_pass(
            &client,
            &*guest,
            (beside.as_ref().unwrap_or(&client), &*active),
            &job,
            inbox,
        )
        .await;

        client.gate.end_span(None);
        if let Some(observer) = &job.version.observer {
            observer.pass_ended(self.0.io.now().duration_since(began).unsigned_abs());
        }
        for (order, stop) in self.0.state.finish_pass(&job, finish) {
            let daemon = daemon::run(&client, guest.clone(), &job, order, stop);
            self.0.daemons.lock().push(Box::pin(daemon));
        }
        self.0.io.notify();
    }

    async fn read_footprint(self, plugin: Arc<str>, load: u64) {
        let footprint = self.0.io.read_footprint(&plugin).await.ok();
        self.0
            .state
            .take_footprint(&plugin, load, footprint.filter(|read| !read.is_partial));
    }

    fn client(&self, version: &Arc<RunningVersion>) -> Client {
        Client {
            gate: Gate::new(&self.0.io, version),
            state: PluginHandle::new(&self.0.state, version),
        }
    }

    /// Takes in what discovery found.
    pub fn set_catalog(&self, catalog: Catalog) {
        self.0.state.set_catalog(catalog);
    }

    /// What discovery last found.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.0.state.catalog()
    }

    /// Whether a subscription waits for a resource, or stands for a set of them.
    pub fn follows_discovery(&self) -> bool {
        self.0.state.follows_discovery()
    }

    /// Takes up the work that has waited, now that [`Io::is_api_down`] no longer holds.
    pub fn end_outage(&self) {
        self.0.state.unblock_all();
    }

    /// Takes in what happened on a watch. After a list with a label selector it returns the objects
    /// that have gone missing; the watch must find out whether each was deleted or has left.
    pub fn observe(&self, watch: WatchId, event: WatchEvent) -> Vec<Arc<Object>> {
        self.0.state.observe(watch, event)
    }

    /// Checks a version against the cluster and, unless it is to stand by, runs its `startup`. The
    /// active version is not disturbed. The canary has started already, and goes on as it is.
    pub async fn start(&self, version: &Version, role: Role) -> Result<Started, StartError> {
        if let Some((
            Loaded {
                canary: Some(canary),
                ..
            },
            Guests {
                canary: Some(guest),
                ..
            },
        )) = self.versions(version.name())
            && version.runs_as(&canary)
            && canary.role.is_same_term(&role)
        {
            return Ok(Started {
                activation: Activation::without_startup(canary),
                guest,
            });
        }
        let running = version.in_role(role);
        let guest = self.guest_for(&running, &version.guest);
        let started = lifecycle::start(&*self.0.io, self.client(&running), guest).await?;
        started.guest.started();
        Ok(started)
    }

    /// A resident plugin has instances of its own in each activation.
    fn guest_for(&self, version: &RunningVersion, guest: &Arc<dyn Guest>) -> Arc<dyn Guest> {
        let calls = ResidentCalls::new(self.client(&version.in_role(version.role.clone())));
        guest.resident(calls).unwrap_or_else(|| guest.clone())
    }

    /// Switches to a started version, and returns the one that it replaces.
    pub fn activate(&self, started: Started) -> Option<Stopped> {
        self.switch(started, StopReason::Swap)
    }

    /// Has a started version work beside the active one, on the objects that the plugin's
    /// [`RolloutOrder`] names. Returns the canary that it replaces. Activating the same version promotes it,
    /// and any other change of version or role ends it.
    pub fn begin_canary(&self, Started { activation, guest }: Started) -> Option<Stopped> {
        let mut guests = self.0.guests.lock();
        let own = guests.get_mut(&activation.version.name)?;
        let replaced = self.0.state.begin_canary(activation).ok()?;
        let active = own.canary.replace(guest)?;
        Some(self.stopped(
            replaced?,
            Guests {
                active,
                canary: None,
            },
            StopReason::Swap,
        ))
    }

    /// Gives the canary's objects back to the active version.
    pub fn end_canary(&self, name: &str) -> Option<Stopped> {
        let mut guests = self.0.guests.lock();
        let active = guests.get_mut(name)?.canary.take()?;
        let ended = self.0.state.end_canary(name)?;
        Some(self.stopped(
            ended,
            Guests {
                active,
                canary: None,
            },
            StopReason::Swap,
        ))
    }

    /// Whether a version works beside the plugin's active one.
    pub fn has_canary(&self, name: &str) -> bool {
        self.0
            .guests
            .lock()
            .get(name)
            .is_some_and(|guests| guests.canary.is_some())
    }

    /// Says where a plugin's rollout stands, or that it has none. It may come before the load.
    pub fn order_rollout(&self, name: &str, order: Option<RolloutOrder>) {
        self.0.state.order_rollout(name, order);
    }

    /// None if the plugin is not loaded.
    pub async fn rollout_report(&self, name: &str) -> Option<RolloutReport> {
        let mut report = RolloutReport::default();
        let mut next = None;
        loop {
            next = self.0.state.extend_report(name, &mut report, next)?;
            if next.is_none() {
                return Some(report);
            }
            // The lock is not fair, so others get it only if this waits.
            self.0.io.sleep(Duration::from_millis(1)).await;
        }
    }

    /// Holds back a plugin's handlers, or lets them go on. It lasts until an unload, and may come
    /// before the load. Returns whether that is a change.
    pub fn set_paused(&self, name: &str, is_paused: bool) -> bool {
        self.0.state.set_paused(name, is_paused)
    }

    /// Stops acting for a plugin, and keeps its caches warm. Returns the version that was acting.
    pub fn stand_by(&self, name: &str) -> Option<Stopped> {
        let (active, Guests { active: guest, .. }) = self.versions(name)?;
        let activation = Activation::without_startup(active.version.in_role(Role::Standby));
        let guest = self.guest_for(&activation.version, &guest);
        guest.started();
        self.switch(Started { activation, guest }, StopReason::Standby)
    }

    fn switch(&self, started: Started, reason: StopReason) -> Option<Stopped> {
        let mut guests = self.0.guests.lock();
        let guest = guests.insert(
            started.activation.version.name.clone(),
            Guests {
                active: started.guest,
                canary: None,
            },
        );
        let replaced = self.0.state.activate(started.activation)?;
        Some(self.stopped(replaced, guest?, reason))
    }

    /// Unloads a plugin. Its records and finalizers stay.
    pub fn deactivate(&self, name: &str, reason: StopReason) -> Option<Stopped> {
        let mut guests = self.0.guests.lock();
        let unloaded = self.0.state.deactivate(name, reason)?;
        Some(self.stopped(unloaded, guests.remove(name)?, reason))
    }

    fn stopped(&self, former: Loaded, guests: Guests, reason: StopReason) -> Stopped {
        // `cleanup` gets a version of its own, so that only other calls keep the former one in use.
        let client = self.client(&former.version.in_role(former.version.role.clone()));
        let canary = former.canary.zip(guests.canary).map(|(version, active)| {
            let canary = Loaded {
                version,
                store: former.store.clone(),
                canary: None,
            };
            Box::new(self.stopped(
                canary,
                Guests {
                    active,
                    canary: None,
                },
                reason,
            ))
        });
        Stopped {
            client,
            canary,
            guest: guests.active,
            store: former.store,
            released: former.version.released(),
            reason,
        }
    }

    fn versions(&self, name: &str) -> Option<(Loaded, Guests)> {
        let guests = self.0.guests.lock();
        Some((self.0.state.loaded(name)?, guests.get(name)?.clone()))
    }

    fn caller(&self, plugin: &str) -> Option<WebhookCaller> {
        let (Loaded { version, store, .. }, Guests { active: guest, .. }) =
            self.versions(plugin)?;
        Some(WebhookCaller::new(self.client(&version), guest, store))
    }

    /// Answers the webhook that was registered for this subscription. None if the plugin is not
    /// loaded.
    pub async fn admit(
        &self,
        plugin: &str,
        mutating: bool,
        subscription: &str,
        request: Value,
    ) -> Option<Value> {
        admission::admit(|| self.caller(plugin), mutating, subscription, request).await
    }

    /// Answers a `ConversionRequest`. None if the plugin is not loaded.
    pub async fn convert(&self, plugin: &str, request: Value) -> Option<Value> {
        conversion::convert(|| self.caller(plugin), plugin, request).await
    }

    /// Runs a plugin's probes, and gives their findings by handler. None if it is not loaded.
    pub async fn probe(&self, plugin: &str) -> Option<BTreeMap<String, Probe>> {
        probes::probe(|| self.caller(plugin)).await
    }

    /// The webhooks of a plugin, in the order of their handlers. None if it is not loaded.
    ///
    /// The error is why one cannot be told now, as when its resource's name has become ambiguous.
    pub fn webhooks(&self, plugin: &str) -> Option<Result<Vec<Webhook>, String>> {
        Some(configuration::webhooks(&self.caller(plugin)?))
    }

    /// The children of earlier versions that the active one neither keeps up nor deletes.
    pub async fn abandoned_children(&self, plugin: &str) -> Result<Vec<String>, ApiError> {
        match self.versions(plugin) {
            Some((Loaded { version, .. }, _)) => abandoned_children(&self.client(&version)).await,
            None => Ok(Vec::new()),
        }
    }

    /// What the engine holds now. Without `details`, it lists no subscriptions and no failing
    /// objects.
    pub fn overview(&self, details: bool) -> Overview {
        self.0.state.overview(details, None)
    }

    /// The same in detail, of just the plugins of one tenant's namespace.
    pub fn overview_for(&self, tenant: &str) -> Overview {
        self.0.state.overview(true, Some(tenant))
    }

    /// Says what each handler makes of one object. The resource is named as kubectl names it.
    /// For the namespace of a `tenant`, it says only what that one's plugins know.
    pub fn explain(
        &self,
        resource: &str,
        namespace: &str,
        name: &str,
        tenant: Option<&str>,
    ) -> Result<Explanation, String> {
        let found = self.catalog().find(resource)?;
        let resource = found
            .ok_or_else(|| format!("the API server does not serve {resource:?}; check the name"))?;
        let namespace = if resource.namespaced { namespace } else { "" };
        if let Some(tenant) = tenant.filter(|tenant| *tenant != namespace) {
            return Err(format!(
                "the object is not in namespace {tenant}; ask with the right to create clusterpluginqueries"
            ));
        }
        Ok(self.0.state.explain(
            &resource,
            &ObjectKey {
                namespace: namespace.into(),
                name: name.into(),
            },
            tenant,
        ))
    }
}

/// Lists the objects in one place that have the plugin's record or finalizer.
async fn sweep(client: Client, load: u64, place: Place) {
    let api = client.gate.api(Authority::Host);
    let found = Marked::find(
        &api,
        &client.state.catalog(),
        &client.version().name,
        &place,
    )
    .await;
    client.state.finish_sweep(load, place, found);
}
