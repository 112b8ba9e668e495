//! Makes a version's instances, and keeps those that are idle.

use crate::cpu::CpuTime;
use crate::deadline::Ticker;
use crate::instance::{Host, VersionShared};
use crate::limits::Limits;
use crate::stdio::{Console, GuestLog};
use crate::v1::{Instance, Template};
use kopje_engine::{Call, Declaration};
use parking_lot::Mutex;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const IDLE_TIME: Duration = Duration::from_secs(30);
/// Code pages go much sooner than instances, since they come back from the page cache.
const CODE_IDLE_TIME: Duration = Duration::from_secs(2);
/// For an instance to come back. None may, as when daemons have them.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

pub(crate) struct Factory {
    template: Template,
    ticker: Arc<Ticker>,
    shared: VersionShared,
    /// What the first instance declared, and so what every later one must.
    pub(crate) declaration: Declaration,
    /// The memory of the first instance, after its `register`.
    initial_memory: usize,
    /// The most recently used is last.
    idle: Mutex<Vec<(Instance, Instant)>>,
    /// Changes when an instance is put back.
    returns: watch::Sender<()>,
    /// Held while an instance is made.
    instantiating: tokio::sync::Mutex<()>,
}

impl Factory {
    /// Makes the first instance, whose `register` is the only one that is logged.
    pub(crate) async fn start(
        template: Template,
        ticker: Arc<Ticker>,
        shared: VersionShared,
        log: GuestLog,
    ) -> Result<Arc<Self>, String> {
        let mut factory = Self {
            template,
            ticker,
            shared,
            declaration: Declaration::default(),
            initial_memory: 0,
            idle: Mutex::default(),
            returns: watch::Sender::new(()),
            instantiating: Default::default(),
        };
        let returns = factory.returns.subscribe();
        let instance;
        (instance, factory.declaration) = factory.instantiate(Some(log)).await?;
        factory.initial_memory = instance.store.data().memory_limiter.memory;
        factory.put_back(instance);
        let factory = Arc::new(factory);
        tokio::spawn(Self::free_when_idle(Arc::downgrade(&factory), returns));
        Ok(factory)
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.shared.setup.limits
    }

    pub(crate) fn is_resident(&self) -> bool {
        self.shared
            .setup
            .is_resident
            .unwrap_or(self.declaration.is_resident)
    }

    pub(crate) fn memory(&self) -> usize {
        self.shared.memory.load(Ordering::Relaxed)
    }

    /// A warm instance, or a new one. While one is being made, other calls first wait a moment for any
    /// that comes back, so a burst of short calls needs only a few.
    pub(crate) async fn take(&self) -> Result<Instance, String> {
        let _turn = tokio::select! {
            biased;
            instance = self.next_idle() => return Ok(instance),
            turn = timeout(LONGEST_WAIT, self.instantiating.lock()) => turn,
        };
        match self.instantiate(None).await? {
            (instance, declaration) if declaration == self.declaration => Ok(instance),
            _ => Err(
                "its register gave another answer than before; let it depend on the config alone"
                    .into(),
            ),
        }
    }

    async fn next_idle(&self) -> Instance {
        let mut returns = self.returns.subscribe();
        loop {
            if let Some((instance, _)) = self.idle.lock().pop() {
                return instance;
            }
            _ = returns.changed().await;
        }
    }

    /// Memory never shrinks, so an instance that has grown large would fail a later, innocent call.
    pub(crate) fn put_back(&self, instance: Instance) {
        if instance.store.data().memory_limiter.memory
            <= self.limits().memory.midpoint(self.initial_memory)
        {
            self.idle.lock().push((instance, Instant::now()));
            self.returns.send_replace(());
        }
    }

    async fn free_when_idle(factory: Weak<Self>, mut returns: watch::Receiver<()>) {
        loop {
            let was_called = timeout(IDLE_TIME, returns.changed()).await.is_ok();
            if was_called {
                sleep(CODE_IDLE_TIME).await;
            }
            let Some(factory) = factory.upgrade() else {
                return;
            };
            let is_warm = |(_, since): &(_, Instant)| since.elapsed() < IDLE_TIME;
            factory.idle.lock().retain(is_warm);
            if was_called && returns.has_changed().is_ok_and(|is_busy| !is_busy) {
                factory.template.release_pages();
            }
        }
    }

    async fn instantiate(&self, log: Option<GuestLog>) -> Result<(Instance, Declaration), String> {
        let store = Host::store(self.template.engine(), &self.shared, Console::new(log))?;
        let cpu_time = store.data().cpu_time.clone();
        let registering = self.within_cpu_time(&cpu_time, self.template.register(store));
        let registered = timeout(self.limits().wall, registering).await;
        registered
            .unwrap_or_else(|_| Err(self.over_wall_time()))
            .map_err(|why| format!("its register failed: {why}"))
    }

    pub(crate) async fn within_cpu_time<T>(
        &self,
        spent: &CpuTime,
        guest: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let limit = self.limits().cpu;
        self.ticker.within(limit, spent, guest).await.unwrap_or_else(|| {
            Err(format!("it used more than its {limit:?} of CPU time; raise limits.cpuTime in its YAML if that is meant"))
        })
    }

    /// Resolves, with the reason, when a call that begins now has had its time. A daemon has its
    /// grace, from when it is asked to stop and `notify` is called.
    pub(crate) async fn overdue(&self, call: &Call, notify: impl FnOnce()) -> String {
        let Some(grace) = call.grace() else {
            sleep(self.limits().wall).await;
            return self.over_wall_time();
        };
        call.stopped().await;
        notify();
        sleep(grace).await;
        format!("it was still running after its grace of {grace:?}, and was stopped by force")
    }

    fn over_wall_time(&self) -> String {
        format!(
            "it ran for more than its {:?}; fail with a delay instead of waiting, or raise \
             limits.wallTime in its YAML",
            self.limits().wall
        )
    }
}
