//! Chooses the instance for each call of a resident plugin.
//!
//! `async` calls share the first instance. Blocking calls take turns in `limits.instances` of them,
//! from the first on. Webhooks get one more if anything else could block the first, and so do
//! probes. A blocking daemon, and a call that has harmed an instance before, get a new one each.

use super::instance::{Outcome, ResidentInstance, VERSION_ENDED};
use super::places::{FIRST, Place, Places, Turn};
use super::restarter::Restarter;
use crate::factory::Factory;
use futures::future::BoxFuture;
use kopje_engine::{Call, Guest, InstanceCalls};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tokio_util::sync::{CancellationToken, DropGuard};

const MOST_SUSPECTS: usize = 4096;
/// How often a call runs again when its instance ends with no call to blame, as a task may end it.
const MOST_UNBLAMED_ENDS: usize = 3;

/// A resident plugin's code in one activation, which ends when this is dropped.
pub(crate) struct Resident {
    router: Arc<Router>,
    _activation: DropGuard,
}

struct Router {
    factory: Arc<Factory>,
    calls: Arc<dyn InstanceCalls>,
    activation: CancellationToken,
    places: Places,
    /// The instance for the engine's own `startup` calls, which then becomes the first.
    starting: tokio::sync::Mutex<Option<Arc<ResidentInstance>>>,
    /// Each is started by its first call.
    instances: Mutex<HashMap<Place, Arc<Restarter>>>,
    /// By handler and UID, until such a call finishes.
    suspects: Mutex<HashSet<(String, String)>>,
}

impl Resident {
    pub(crate) fn new(factory: Arc<Factory>, calls: Arc<dyn InstanceCalls>) -> Arc<Self> {
        let activation = CancellationToken::new();
        let router = Router {
            places: Places::new(&factory.declaration, factory.limits().instances),
            factory,
            calls,
            activation: activation.clone(),
            starting: Default::default(),
            instances: Mutex::default(),
            suspects: Mutex::default(),
        };
        Arc::new(Self {
            router: Arc::new(router),
            _activation: activation.drop_guard(),
        })
    }
}

impl Guest for Resident {
    fn handle(&self, call: Arc<Call>) -> BoxFuture<'static, Result<(), String>> {
        let router = self.router.clone();
        Box::pin(async move {
            // Dropping this future stops nothing in the guest, so a task sees the call to its end.
            let unwanted = CancellationToken::new();
            let _wanted = unwanted.clone().drop_guard();
            let running = tokio::spawn(async move { router.run(&call, &unwanted).await });
            running.await.map_err(|error| error.to_string())?
        })
    }

    fn resident(&self, calls: Arc<dyn InstanceCalls>) -> Option<Arc<dyn Guest>> {
        Some(Self::new(self.router.factory.clone(), calls))
    }

    fn started(&self) {
        let first = self
            .router
            .starting
            .try_lock()
            .ok()
            .and_then(|mut first| first.take());
        self.router.restarter(FIRST, first);
        for place in self.router.places.apart() {
            self.router.restarter(place, None);
        }
    }
}

impl Router {
    fn restarter(&self, place: Place, first: Option<Arc<ResidentInstance>>) -> Arc<Restarter> {
        let spawn = || {
            Restarter::spawn(
                self.factory.clone(),
                self.calls.clone(),
                self.activation.clone(),
                place == FIRST,
                first,
            )
        };
        self.instances
            .lock()
            .entry(place)
            .or_insert_with(|| Arc::new(spawn()))
            .clone()
    }

    async fn run(&self, call: &Arc<Call>, unwanted: &CancellationToken) -> Result<(), String> {
        let uid = call.reference().map(|object| object.uid);
        let key = (call.handler().to_owned(), uid.unwrap_or_default());
        let is_blocking = self.places.is_blocking(call.handler());
        let mut unblamed_ends = 0;
        loop {
            let is_suspect = self.suspects.lock().contains(&key);
            let placed = unwanted
                .run_until_cancelled(self.place(call, is_suspect))
                .await;
            let (instance, _turn) = placed.ok_or(VERSION_ENDED)??;
            match instance.run(call, is_blocking, unwanted).await {
                Outcome::Interrupted => {
                    let end = instance.ended().await;
                    unblamed_ends += usize::from(end.culprit.is_none());
                    if call.cause() == "startup" || unblamed_ends > MOST_UNBLAMED_ENDS {
                        return Err(format!("its instance has ended: {}", end.why));
                    }
                    call.restart();
                }
                Outcome::Failed(why) => return Err(why),
                Outcome::Harmful(why) => {
                    self.note_harm(key);
                    return Err(why);
                }
                Outcome::Finished => {
                    self.suspects.lock().remove(&key);
                    return Ok(());
                }
            }
        }
    }

    fn note_harm(&self, key: (String, String)) {
        // Whoever waits for a webhook or a probe has no time for a new instance.
        if self.places.move_apart(&key.0) {
            return;
        }
        let mut suspects = self.suspects.lock();
        if suspects.len() == MOST_SUSPECTS {
            suspects.clear();
        }
        suspects.insert(key);
    }

    async fn place(
        &self,
        call: &Call,
        is_suspect: bool,
    ) -> Result<(Arc<ResidentInstance>, Option<Turn<'_>>), String> {
        let is_blocking_daemon =
            call.cause() == "daemon" && self.places.is_blocking(call.handler());
        let turn = match call.cause() {
            "startup" => return Ok((self.instance_for_startup().await?, None)),
            "cleanup" => None,
            _ if is_blocking_daemon || is_suspect => {
                let own = ResidentInstance::started(&self.factory, &*self.calls, &self.activation);
                return Ok((own.await?, None));
            }
            _ => Some(self.places.take_turn(call.handler()).await),
        };
        let place = turn.as_ref().map_or(FIRST, |turn| turn.place);
        Ok((self.restarter(place, None).instance().await?, turn))
    }

    async fn instance_for_startup(&self) -> Result<Arc<ResidentInstance>, String> {
        let mut starting = self.starting.lock().await;
        match &*starting {
            Some(instance) => Ok(instance.clone()),
            None => {
                let instance =
                    ResidentInstance::new(&self.factory, &*self.calls, &self.activation).await?;
                Ok(starting.insert(instance).clone())
            }
        }
    }
}
