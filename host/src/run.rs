//! `kopje run`: starts the parts, and stops them in order on a signal.

use crate::cli::RunOptions;
use crate::discovery::{Follower, Rediscovery};
use crate::footprints::Footprints;
use crate::plugins::Plugins;
use crate::state_dir::StateDir;
use crate::world::World;
use anyhow::{Context, Result, bail};
use kopje_cluster::Client;
use kopje_engine::{Engine, Settings};
use kopje_sandbox::{Compiler, Sandbox};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Kubernetes kills a pod 30 s after asking it to stop.
const STOP_DEADLINE: Duration = Duration::from_secs(20);

pub(crate) async fn run(options: RunOptions) -> Result<()> {
    let mut signals = Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let dir = std::path::absolute(&options.plugins)?;
    std::fs::read_dir(&dir).with_context(|| {
        format!("--plugins must name a directory that can be read, and {} is not one", dir.display())
    })?;
    let state = StateDir::locate(options.state.state_dir.clone())?;
    let sandbox = Sandbox::new(Compiler::Child(own_program()?, vec!["compile".into()]), &state.compiled()?)?;
    let client = Client::from_environment().await?;
    let (rediscovery, requests) = Rediscovery::new();
    let world = Arc::new(World::new(client.clone(), Footprints::new(&client, &options.state, &state), rediscovery));
    let namespaces = options.namespace.iter().map(|name| name.as_str().into()).collect();
    let engine =
        Engine::new(Settings { namespaces, workers: options.workers.get(), ..Settings::default() }, world.clone());

    let follower = tokio::select! {
        follower = Follower::connect(&client, engine.clone()) => follower,
        () = signals.next() => return Ok(()),
    };
    tracing::info!(
        "kopje {} is serving {} with the plugins in {}",
        env!("CARGO_PKG_VERSION"),
        client.server(),
        dir.display()
    );
    let plugins = Plugins::new(engine.clone(), world.clone(), sandbox, state.last_good(&dir));
    let mut discovery = tokio::spawn(follower.follow(requests));
    let mut driver = tokio::spawn(crate::driver::drive(engine, world.clone()));
    tokio::select! {
        () = signals.next() => {}
        failure = plugins.follow(dir) => bail!("a bug has stopped the plugin directory: {failure}"),
        failure = &mut driver => bail!("a bug has stopped the engine: {}", failure.unwrap_or_else(|error| error)),
        failure = &mut discovery => bail!("a bug has stopped discovery: {failure:?}"),
    }

    tracing::info!("stopping: calls in flight may finish for {} s", STOP_DEADLINE.as_secs());
    let stop = async {
        plugins.stop().await;
        world.events.flush().await;
    };
    tokio::select! {
        () = stop => tracing::info!("stopped"),
        () = tokio::time::sleep(STOP_DEADLINE) => tracing::warn!("stopped with work unfinished; the next start takes it up"),
        () = signals.next() => tracing::warn!("stopped at once, on a second signal"),
    }
    Ok(())
}

/// On Linux this still finds the running program after an upgrade has replaced its file.
fn own_program() -> Result<PathBuf> {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { std::env::current_exe().context("the kopje program cannot find itself") }
}

struct Signals([Signal; 2]);

impl Signals {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
