//! `kopje retire`.

use crate::discovery::Rediscovery;
use crate::footprints::Footprints;
use crate::host_io::HostIo;
use crate::logging::on_one_line;
use crate::options::{ClusterOptions, StateOptions, dns_label};
use crate::orphans::Orphans;
use crate::plugin_object::ObjectName;
use crate::state_dir::StateDir;
use crate::tooling::terminal::Output;
use crate::webhooks::registered::{Leftovers, Unlisted};
use anyhow::{Result, anyhow, ensure};
use kopje_cluster::Discovery;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The plugin's name, as in its finalizer kopje.dev/NAME; or a Plugin's NAMESPACE/NAME
    #[arg(value_parser = plugin_id)]
    name: String,
    /// List the objects, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Write kopf's state and finalizer in their place, so that kopf can go on from there
    #[arg(long)]
    to_kopf: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    state: StateOptions,
    #[command(flatten)]
    output: Output,
}

fn plugin_id(text: &str) -> Result<String, &'static str> {
    let Some((namespace, name)) = text.split_once('/') else {
        return dns_label(text);
    };
    let namespace = dns_label(namespace)?;
    Ok(ObjectName {
        namespace: Some(&namespace),
        name: &dns_label(name)?,
    }
    .id())
}

pub(super) async fn retire(
    Options {
        name,
        dry_run,
        to_kopf,
        cluster,
        state,
        output,
    }: Options,
) -> Result<()> {
    let client = cluster.connect().await?;
    let catalog = Discovery::new(client.clone()).read().await?;
    let footprints = Footprints::new(&client, &state, &StateDir::locate(state.state_dir.clone())?);
    let io = HostIo::new(client.clone(), footprints, Rediscovery::new().0);

    // These go first, since a webhook that nobody answers would block the rest.
    let mut released = Vec::new();
    let mut failures = Vec::new();
    let mut skipped = Vec::new();
    let leftovers = Leftovers {
        client: &client,
        namespace: &state.namespace(&client),
        plugin: &name,
    };
    let configurations = leftovers.remove_configurations(dry_run).await;
    for (what, result) in [
        ("webhooks", configurations),
        ("conversion", leftovers.release_conversions(dry_run).await),
    ] {
        match result {
            Ok(names) => released.extend(names.iter().map(|object| (object.clone(), what))),
            // Many plugins have none, and their hosts no such rights.
            Err(Unlisted::Forbidden(error)) => {
                skipped.push(format!("its {what} cannot be looked for: {error}"))
            }
            Err(Unlisted::Failed(error)) => {
                failures.push(format!("its {what} cannot be removed: {error}"))
            }
        }
    }

    let mut orphans = Orphans::find(&io, &catalog, &name, None)
        .await
        .map_err(|why| anyhow!(why))?;
    if orphans.is_partial {
        // No failure, since a host that may not use the ConfigMap keeps all of it in the file.
        skipped.push(format!(
            "its footprint, in {}, may not be read in full; grant get on that ConfigMap",
            io.footprints.describe(&name)
        ));
    } else if !orphans.has_footprint && released.is_empty() {
        eprintln!(
            "No records of {name:?} are noted in {}.",
            io.footprints.describe(&name)
        );
        eprintln!(
            "If it has some, check the name, and give the host's --state-namespace and \
             --state-dir."
        );
    }
    if !dry_run {
        orphans.release(to_kopf).await;
    }
    for marked in &orphans.marked {
        released.push((
            marked.reference().to_string(),
            if marked.has_finalizer() {
                "record and finalizer"
            } else {
                "record"
            },
        ));
    }
    failures.append(&mut orphans.failures);

    let objects: Value = released
        .iter()
        .map(|(object, what)| json!({"object": object, "what": what}))
        .collect();
    output.show(
        &json!({"dryRun": dry_run, "released": objects, "errors": failures, "skipped": skipped}),
        |_| {
            let done = if dry_run { "would release" } else { "released" };
            let lines = released
                .iter()
                .map(|(object, what)| format!("{done} {} ({what})\n", on_one_line(object)));
            lines.collect::<String>()
                + &format!(
                    "{done} {} object{} of plugin {name}",
                    released.len(),
                    if released.len() == 1 { "" } else { "s" }
                )
        },
    );
    skipped
        .iter()
        .for_each(|why| eprintln!("warning: {}", on_one_line(why)));
    failures
        .iter()
        .for_each(|failure| eprintln!("{}", on_one_line(failure)));
    ensure!(
        failures.is_empty(),
        "not everything could be reached; mend the above, and run it again"
    );
    Ok(())
}
