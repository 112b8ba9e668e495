//! The host's side of one instance: all that its imports can reach.

use crate::deadline::CpuTime;
use crate::limits::Allowance;
use crate::stdio::Console;
use kopje_engine::{Call, Declaration};
use std::sync::Arc;
use wasmtime::component::ResourceTable;
use wasmtime::{Store, Trap, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

const MOST_HANDLES: usize = 10_000;
/// What builders may make the host hold, in one call or between two waits.
const BUILDER_BYTES: usize = 64 * 1024 * 1024;

pub(crate) struct Host {
    wasi: WasiCtx,
    pub(crate) table: ResourceTable,
    pub(crate) allowance: Allowance,
    pub(crate) console: Console,
    pub(crate) config: Arc<str>,
    pub(crate) cpu_time: Arc<CpuTime>,
    /// Some while `register` runs.
    pub(crate) declaration: Option<Declaration>,
    /// Why `register` refused to load.
    pub(crate) refusal: Option<String>,
    /// Some while `handle` runs.
    pub(crate) call: Option<Arc<Call>>,
    /// What the guest said just before it trapped.
    pub(crate) last_words: Option<String>,
    pub(crate) builder_bytes: usize,
}

impl Host {
    pub(crate) fn store(engine: &wasmtime::Engine, config: Arc<str>, memory: usize, console: Console) -> Store<Self> {
        let mut wasi = WasiCtx::builder();
        wasi.stdout(console.stream(false))
            .stderr(console.stream(true))
            .allow_tcp(false)
            .allow_udp(false)
            .max_random_size(1 << 20);
        let mut table = ResourceTable::new();
        table.set_max_capacity(MOST_HANDLES);
        let host = Self {
            wasi: wasi.build(),
            table,
            allowance: Allowance::new(memory),
            console,
            config,
            cpu_time: Arc::default(),
            declaration: None,
            refusal: None,
            call: None,
            last_words: None,
            builder_bytes: 0,
        };
        let mut store = Store::new(engine, host);
        store.limiter(|host| &mut host.allowance);
        // tokio's own yield also lets sockets and timers have their turn.
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        store.set_epoch_deadline(1);
        store
    }

    /// Counts text that a builder keeps outside the guest's own memory.
    pub(crate) fn hold(&mut self, bytes: usize) -> wasmtime::Result<()> {
        self.builder_bytes += bytes + 64;
        if self.builder_bytes > BUILDER_BYTES {
            wasmtime::bail!("it holds more than 64 MiB in requests, subscriptions and declarations");
        }
        Ok(())
    }

    pub(crate) fn explain(&mut self, error: &wasmtime::Error) -> String {
        match (self.last_words.take(), error.downcast_ref::<Trap>()) {
            (Some(last_words), _) => last_words,
            (None, Some(Trap::StackOverflow)) => {
                "it trapped: the stack overflowed, as it does in endless recursion".into()
            }
            (None, Some(trap)) => format!("it trapped: {}", trap.to_string().trim_start_matches("wasm trap: ")),
            (None, None) => error.root_cause().to_string(),
        }
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
