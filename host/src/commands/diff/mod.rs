//! `kopje diff`: the real engine and the real plugin on the live objects, with every write a dry
//! run.

mod dry_run_io;

mod report;

use crate::discovery::{DiscoveryLoop, Rediscovery};
use crate::driver;
use crate::footprints::Footprints;
use crate::host_io::HostIo;
use crate::load::context::LoadContext;
use crate::options::{
    ClusterOptions, RegistryOptions, StateOptions, TrustOptions, namespace_patterns,
};
use crate::state_dir::StateDir;
use crate::tooling::local::Target;
use crate::tooling::process::compiler;
use crate::tooling::terminal::{Output, Progress};
use crate::tooling::verdict::Verdict;
use anyhow::{Context, Result, anyhow, bail};
use dry_run_io::DryRunIo;
use kopje_cluster::Discovery;
use kopje_engine::status::PluginOverview;
use kopje_engine::{Engine, Role};
use report::{FailOn, Report};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(50);
/// Longer than the engine waits before it looks for records that no subscription leads to.
const QUIET: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub(super) struct Options {
    /// The candidate, with the YAML beside it
    #[arg(value_name = "NEW.wasm")]
    file: PathBuf,
    /// The version that runs now. Its problems and abandoned children are not new
    #[arg(long, value_name = "OLD.wasm")]
    against: Option<PathBuf>,
    /// What makes it exit with 3 [default: changes, or new-problems with --max-deletions]
    #[arg(long, value_name = "WHAT")]
    fail_on: Option<FailOn>,
    /// Exit with 3 if it would delete more objects than this
    #[arg(long, value_name = "N")]
    max_deletions: Option<usize>,
    /// As for `run`; repeatable
    #[arg(long, short, env = "KOPJE_NAMESPACE", value_name = "NS", value_parser = namespace_patterns)]
    namespace: Vec<String>,
    /// How long to let it work, if it does not come to rest sooner
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    state: StateOptions,
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn diff(options: Options) -> Result<Verdict> {
    let mut report = try_out(&options.file, &options).await?;
    if let Some(old) = &options.against {
        report.compare_with(&try_out(old, &options).await?);
    }
    let fail_on = options
        .fail_on
        .or(options.max_deletions.map(|_| FailOn::NewProblems));
    report.judge(fail_on.unwrap_or(FailOn::Changes), options.max_deletions);
    options.output.show(&report, Report::as_text);
    Ok(Verdict::of(report.has_failed()))
}

async fn try_out(
    file: &Path,
    Options {
        namespace,
        timeout,
        cluster,
        state,
        registry,
        ..
    }: &Options,
) -> Result<Report> {
    let target = Target::file(file)?;
    let client = cluster.connect().await?;
    let state_dir = StateDir::locate(state.state_dir.clone())?;
    Discovery::new(client.clone())
        .read()
        .await
        .with_context(|| format!("{} does not answer", client.server()))?;
    let context = LoadContext::new(
        &target.dir,
        &state_dir,
        compiler()?,
        &TrustOptions {
            require_grants: false,
            registry: registry.clone(),
        },
    )?;
    let context = LoadContext {
        client: Some(client.clone()),
        namespace: state.namespace(&client),
        is_dry_run: true,
        ..context
    };
    let candidate = target.load(&context).await?.remove(0);

    let (progress, (rediscovery, requests)) = (
        Progress::show(&format!("Trying it on {}, with dry runs", client.server())),
        Rediscovery::new(),
    );
    let io = Arc::new(HostIo::new(
        client.clone(),
        Footprints::new(&client, state, &state_dir),
        rediscovery,
    ));
    let dry_run = DryRunIo::new(io.clone());
    let engine = Engine::new(
        kopje_engine::Settings::scoped_to(namespace),
        Arc::new(dry_run.clone()),
    );
    tokio::spawn(
        DiscoveryLoop::connect(&client, engine.clone())
            .await
            .follow(requests),
    );
    let driver = tokio::spawn(driver::drive(engine.clone(), io));
    let started = engine.start(&candidate.version, Role::Sole).await;
    engine
        .activate(started.map_err(|error| anyhow!("{} does not start: {error}", file.display()))?);

    let (plugin, is_complete) = wait_until_idle(&engine, &dry_run, *timeout).await;
    let abandoned = engine.abandoned_children(candidate.version.name()).await;
    driver.abort();
    drop(progress);
    if let Some(blind) = plugin
        .subscriptions
        .iter()
        .find(|s| matches!(s.state.as_str(), "forbidden" | "failed" | "syncing"))
    {
        bail!(
            "{} cannot be read, so nothing can be said: {}",
            blind.resources.join(", "),
            blind.detail.as_deref().unwrap_or("give a longer --timeout")
        );
    }
    Ok(Report::new(
        &dry_run,
        abandoned.context("its children cannot be looked for")?,
        is_complete,
    ))
}

/// Timers and daemons never rest, so it is enough that no further object changes while the queue
/// stays short.
async fn wait_until_idle(
    engine: &Engine,
    dry_run: &DryRunIo,
    timeout: Duration,
) -> (PluginOverview, bool) {
    let began = Instant::now();
    let mut busy = Instant::now();
    let mut seen = dry_run.extent();
    loop {
        sleep(POLL).await;
        let plugin = engine.overview(true).plugins.remove(0);
        let is_syncing = plugin.subscription_states.contains_key("syncing");
        if std::mem::replace(&mut seen, dry_run.extent()) != seen || is_syncing {
            busy = Instant::now();
        }
        let is_complete = busy.elapsed() >= QUIET && plugin.queued + plugin.running == 0;
        if is_complete || began.elapsed() >= timeout {
            return (plugin, is_complete);
        }
    }
}
