//! One host: starts the parts, and stops them in order.

use crate::discovery::{DiscoveryLoop, Rediscovery};
use crate::election::replica::{Election, new_identity};
use crate::endpoints::view::HostView;
use crate::footprints::Footprints;
use crate::host_io::HostIo;
use crate::load::context::LoadContext;
use crate::load::last_good::LastGood;
use crate::options::RunOptions;
use crate::sources::directory::follow_directory;
use crate::state_dir::StateDir;
use crate::status::HostStatus;
use crate::supervisor::PluginSupervisor;
use crate::supervisor::names::Names;
use crate::supervisor::services::Services;
use crate::telemetry::Telemetry;
use crate::webhooks::Webhooks;
use crate::{driver, endpoints, resources};
use anyhow::{Context, Result, bail};
use futures::future::OptionFuture;
use kopje_engine::Engine;
use kopje_sandbox::Compiler;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// Kubernetes kills a pod 30 s after asking it to stop.
const STOP_DEADLINE: Duration = Duration::from_secs(20);
const RESIGNATION_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub(crate) struct Stop {
    pub(crate) asked: CancellationToken,
    /// Asked again, so that nothing more is waited for.
    pub(crate) urged: CancellationToken,
}

pub(crate) async fn serve(options: RunOptions, compiler: Compiler, stop: Stop) -> Result<()> {
    options.resources.caps.check().map_err(anyhow::Error::msg)?;
    let state = StateDir::locate(options.state.state_dir.clone())?;
    let dir = std::path::absolute(
        options
            .plugins
            .clone()
            .map_or_else(|| state.empty_plugin_dir(), Ok)?,
    )?;
    std::fs::read_dir(&dir).with_context(|| {
        format!(
            "--plugins must name a directory that can be read, and {} is not one",
            dir.display()
        )
    })?;
    let client = options.cluster.connect().await?;
    let telemetry = Arc::new(Telemetry::new(
        options
            .metrics_bind_address
            .as_ref()
            .is_some_and(|address| address.is_on()),
    )?);
    let mut context = LoadContext {
        caps: options.resources.caps.clone(),
        client: Some(client.clone()),
        namespace: options.state.namespace(&client),
        scope: options.scope(),
        serves_webhooks: options
            .webhooks
            .webhook_port
            .as_ref()
            .is_some_and(|address| address.is_on()),
        telemetry: telemetry.clone(),
        ..LoadContext::new(&dir, &state, compiler, &options.trust)?
    };

    let (rediscovery, requests) = Rediscovery::new();
    let io = Arc::new(HostIo::new(
        client.clone(),
        Footprints::new(&client, &options.state, &state),
        rediscovery,
    ));
    let engine = Engine::new(options.for_engine(), io.clone());
    context.engine = Some(engine.clone());
    // With connections of its own, so that no plugin's requests can hold up a renewal.
    let election = options
        .leader_elect
        .then(|| Election::new(client.with_own_connections(), &options));
    let status = Arc::new(HostStatus::default());
    let supervisor = Arc::new(PluginSupervisor::new(Services {
        engine: engine.clone(),
        io: io.clone(),
        election: election.clone(),
        context,
        status: status.clone(),
        last_good: LastGood::new(state.last_good(&dir)),
        names: Names::default(),
    }));
    let view = Arc::new(HostView {
        engine: engine.clone(),
        io: io.clone(),
        election: election.clone(),
        status: status.clone(),
        plugin_dir: dir.clone(),
        identity: election
            .as_ref()
            .map_or_else(new_identity, |election| election.identity().into()),
    });

    // Each gives its name if it ends, which none should. All are aborted when this function
    // returns.
    let mut parts = JoinSet::new();
    // Before the API server is reached, since waiting for that is no reason to restart the host.
    endpoints::start(&options, &state, &view, &stop.asked, &mut parts).await?;
    let webhooks = Webhooks::bind(&options, &client, &status).await?;
    let Some(discovery) = stop
        .asked
        .run_until_cancelled(DiscoveryLoop::connect(&client, engine.clone()))
        .await
    else {
        return Ok(());
    };
    tracing::info!(
        "kopje {} is serving {} with the plugins in {}",
        env!("CARGO_PKG_VERSION"),
        client.server(),
        dir.display()
    );

    if let Some(election) = election.clone() {
        parts.spawn(async move {
            election.run().await;
            "the election".into()
        });
    }
    parts.spawn(async move {
        discovery.follow(requests).await;
        "discovery".into()
    });
    let driving = driver::drive(engine.clone(), io.clone());
    parts.spawn(async move { format!("the engine: {}", driving.await) });
    let draining = webhooks.map(|webhooks| webhooks.start(&engine, election.clone(), &mut parts));
    let objects = options
        .resources
        .plugin_resources
        .then(|| resources::start(&options, &view, &mut parts));

    tokio::select! {
        () = stop.asked.cancelled() => {}
        failure = follow_directory(&supervisor, objects) => bail!("a bug has stopped the plugin directory: {failure}"),
        Some(part) = parts.join_next() => bail!("a bug has stopped {}", part.unwrap_or_else(|panic| format!("the host: {panic}"))),
    }

    tracing::info!(
        "stopping: calls in flight may finish for {} s",
        STOP_DEADLINE.as_secs()
    );
    let finish = async {
        OptionFuture::from(draining).await;
        supervisor.stop().await;
        io.events.flush().await;
    };
    tokio::select! {
        () = finish => {}
        () = sleep(STOP_DEADLINE) => tracing::warn!("stopping with work unfinished; the next start takes it up"),
        () = stop.urged.cancelled() => tracing::warn!("stopping at once, on a second signal"),
    }
    let resignation = OptionFuture::from(election.as_ref().map(|election| election.resign()));
    _ = timeout(
        RESIGNATION_DEADLINE,
        futures::future::join(resignation, telemetry.flush()),
    )
    .await;
    parts.shutdown().await;
    tracing::info!("stopped");
    Ok(())
}
