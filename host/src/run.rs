//! `kopje run`: starts the parts, and stops them in order on a signal.

use crate::cli::RunOptions;
use crate::discovery::{Follower, Rediscovery};
use crate::election::Election;
use crate::footprints::Footprints;
use crate::plugins::{Plugins, Premises};
use crate::state_dir::StateDir;
use crate::world::World;
use anyhow::{Context, Result, bail};
use futures::future::OptionFuture;
use kopje_cluster::Client;
use kopje_engine::{Engine, Settings};
use kopje_sandbox::{Compiler, Sandbox};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Kubernetes kills a pod 30 s after asking it to stop.
const STOP_DEADLINE: Duration = Duration::from_secs(20);

const RESIGNATION_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) async fn run(options: RunOptions) -> Result<()> {
    let mut signals = Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let dir = std::path::absolute(&options.plugins)?;
    std::fs::read_dir(&dir).with_context(|| {
        format!("--plugins must name a directory that can be read, and {} is not one", dir.display())
    })?;
    let state = StateDir::locate(options.state.state_dir.clone())?;
    let sandbox = Sandbox::new(Compiler::Child(own_program()?, vec!["compile".into()]), &state.compiled()?)?;
    // Each watch, request and open file of every plugin takes a descriptor.
    let descriptors = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    let client = Client::from_environment().await?;
    let (rediscovery, requests) = Rediscovery::new();
    let world = Arc::new(World::new(client.clone(), Footprints::new(&client, &options.state, &state), rediscovery));
    let namespaces = options.namespace.iter().map(|name| name.as_str().into()).collect();
    let engine = Engine::new(Settings { namespaces, workers: options.workers.get() }, world.clone());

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
    // With connections of its own, so that no plugin's requests can hold up a renewal.
    let election = match options.leader_elect {
        true => Some(Election::new(Client::from_environment().await?, &options)),
        false => None,
    };
    let premises = Premises {
        client: client.clone(),
        namespace: options.state.namespace(&client),
        require_grants: options.require_grants,
        plugin_dir: dir.clone(),
        state_dir: std::path::absolute(state.path())?,
    };
    let plugins =
        Plugins::new(engine.clone(), world.clone(), sandbox, election.clone(), premises, state.last_good(&dir));
    let mut electing = OptionFuture::from(election.clone().map(|election| tokio::spawn(election.run())));
    let mut discovery = tokio::spawn(follower.follow(requests));
    let mut driver = tokio::spawn(crate::driver::drive(engine, world.clone()));
    tokio::select! {
        () = signals.next() => {}
        failure = plugins.follow() => bail!("a bug has stopped the plugin directory: {failure}"),
        failure = &mut driver => bail!("a bug has stopped the engine: {}", failure.unwrap_or_else(|error| error)),
        failure = &mut discovery => bail!("a bug has stopped discovery: {failure:?}"),
        Some(failure) = &mut electing => bail!("a bug has stopped the election: {failure:?}"),
    }

    tracing::info!("stopping: calls in flight may finish for {} s", STOP_DEADLINE.as_secs());
    let stop = async {
        plugins.stop().await;
        world.events.flush().await;
    };
    tokio::select! {
        () = stop => {}
        () = tokio::time::sleep(STOP_DEADLINE) => tracing::warn!("stopping with work unfinished; the next start takes it up"),
        () = signals.next() => tracing::warn!("stopping at once, on a second signal"),
    }
    _ = tokio::time::timeout(
        RESIGNATION_DEADLINE,
        OptionFuture::from(election.as_ref().map(|election| election.resign())),
    )
    .await;
    tracing::info!("stopped");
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
