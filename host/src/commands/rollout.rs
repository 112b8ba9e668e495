//! `kopje rollout`.

use super::status::{as_table, read_status};
use crate::endpoints::admin::{PluginRollout, Status};
use crate::options::dns_label;
use crate::rollout_record::{Action, Phase, RolloutRequest};
use crate::tooling::admin_client::AdminOptions;
use crate::tooling::rollout_target::Target;
use crate::tooling::terminal::Output;
use anyhow::{Context, Result, bail, ensure};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(100);
/// The leader reads a request within seconds, and may then have to start a version.
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Say where it stands
    Status,
    /// Go to the next step, let held deletions through, or try an aborted version again
    Promote,
    /// Go back to the old version
    Abort,
}

#[derive(clap::Args)]
pub(super) struct Options {
    verb: Verb,
    /// The plugin, or NAMESPACE/NAME for a Plugin object [default for status: all]
    #[arg(required_if_eq_any = [("verb", "promote"), ("verb", "abort")])]
    name: Option<String>,
    /// With promote, skip all steps that are left
    #[arg(long)]
    full: bool,
    /// Of the Plugin object, or for a file the host's --state-namespace [default: the kubeconfig context's]
    #[arg(long, short, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
    #[command(flatten)]
    admin: AdminOptions,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn rollout(
    Options {
        verb,
        name,
        full,
        namespace,
        admin,
        output,
    }: Options,
) -> Result<()> {
    ensure!(!full || verb == Verb::Promote, "--full goes with promote");
    let client = admin.cluster().await?;
    let Some(name) = name else {
        let Status { rollouts, .. } = read_status(&admin, client, namespace.as_deref()).await?;
        output.show(&rollouts, |all| {
            if all.is_empty() {
                "No plugin has a rollout.".into()
            } else {
                as_table(all)
            }
        });
        return Ok(());
    };
    let (namespace, name) = name
        .split_once('/')
        .map_or((namespace.as_deref(), &*name), |(namespace, name)| {
            (Some(namespace), name)
        });
    let target = Target::find(&admin, client, namespace, name).await?;
    let mut rollout = target.read().await?;
    if verb != Verb::Status {
        let before = rollout.with_context(|| format!("{name} has no rollout; one begins when a new version has rollout or maxDeletions in its settings"))?;
        let action = match verb {
            Verb::Abort => Action::Abort,
            _ if full => Action::PromoteFully,
            _ => Action::Promote,
        };
        rollout = Some(ask(&target, before, action).await?);
    }
    output.show(&rollout, |rollout| match rollout {
        Some(rollout) => as_table(std::slice::from_ref(rollout)),
        None => format!("{name} has no rollout."),
    });
    Ok(())
}

/// Returns what has come of it.
async fn ask(target: &Target<'_>, before: PluginRollout, action: Action) -> Result<PluginRollout> {
    let PluginRollout { plugin, status } = &before;
    if action == Action::Abort && status.phase == Phase::Aborted {
        return Ok(before);
    }
    ensure!(
        !status.is_over(),
        "the rollout of {plugin} is over: {}; to go back, deploy the old version again",
        status.summary()
    );
    target
        .send(RolloutRequest {
            action,
            since: status.since,
        })
        .await?;
    let asked = Instant::now();
    while asked.elapsed() < DEADLINE {
        sleep(POLL).await;
        match target.read().await? {
            Some(now) if now.status.since == status.since => {}
            Some(now) if action != Action::Abort || now.status.phase == Phase::Aborted => {
                return Ok(now);
            }
            Some(now) if now.status.started == status.started && !now.status.is_over() => {}
            _ => bail!(
                "the rollout of {plugin} has ended meanwhile; see `kopje rollout status {plugin}`"
            ),
        }
    }
    bail!(
        "no host has carried that out yet, and the request stands; `kopje status` shows whether {plugin} has a leader or a load error"
    )
}
