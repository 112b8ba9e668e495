//! `kopje status`.

use super::cluster_status::of_cluster;
use crate::endpoints::admin::{PluginRollout, PluginStatus, Status};
use crate::options::dns_label;
use crate::tooling::admin_client::AdminOptions;
use crate::tooling::terminal::{Output, relative, table};
use anyhow::Result;

/// Of one plugin. JSON has them all.
const MOST_SUBSCRIPTIONS: usize = 30;
const LONGEST_ERROR: usize = 256;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Show only the Plugin objects of this namespace [default: all plugins if you may ask that, and
    /// else those of the kubeconfig context's namespace]
    #[arg(long, short, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
    #[command(flatten)]
    admin: AdminOptions,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn status(
    Options {
        namespace,
        admin,
        output,
    }: Options,
) -> Result<()> {
    let status = read_status(&admin, admin.cluster().await?, namespace.as_deref()).await?;
    output.show(&status, as_text);
    Ok(())
}

/// Through the cluster if there is a client for it, or else from a local host.
pub(super) async fn read_status(
    admin: &AdminOptions,
    cluster: Option<kopje_cluster::Client>,
    namespace: Option<&str>,
) -> Result<Status> {
    match (cluster, namespace) {
        (Some(client), namespace) => of_cluster(admin, &client, namespace).await,
        (None, Some(namespace)) => admin.get(&format!("/status?namespace={namespace}")).await,
        (None, None) => admin.get("/status").await,
    }
}

fn as_text(
    Status {
        version,
        directory,
        plugins,
        rollouts,
        load_errors,
        load_warnings,
        watches,
        orphaned_finalizers,
        ..
    }: &Status,
) -> String {
    let summaries = plugins.iter().map(
        |PluginStatus {
             overview: of,
             origin,
             loaded_at,
             ..
         }| {
            let [objects, queued, running, failing] =
                [of.objects, of.queued, of.running, of.failing].map(|count| count.to_string());
            [
                of.name.clone(),
                of.version.clone(),
                if of.paused {
                    format!("{}, paused", of.role)
                } else {
                    of.role.clone()
                },
                relative(*loaded_at),
                objects,
                queued,
                running,
                failing,
                origin.clone(),
            ]
        },
    );
    let errors = load_errors
        .iter()
        .map(|error| [error.file.clone(), relative(error.at), error.error.clone()]);
    let watches = watches.iter().map(|watch| {
        let namespace = watch.namespace.as_deref().unwrap_or("(all)");
        [
            watch.resource.clone(),
            namespace.into(),
            watch.state.clone(),
            watch.objects.to_string(),
            watch.error.clone().unwrap_or_default(),
        ]
    });
    let failures = plugins.iter().flat_map(|plugin| {
        plugin.overview.failing_objects.iter().map(|failing| {
            let handler = format!(
                "{} ({})",
                failing.handler.as_deref().unwrap_or("the host"),
                failing.cause
            );
            let next = failing.next_at.map_or("never".into(), relative);
            [
                failing.object.clone().unwrap_or_default(),
                plugin.overview.name.clone(),
                handler,
                failing.since.map(relative).unwrap_or_default(),
                failing.attempts.to_string(),
                next,
                shortened(&failing.error),
            ]
        })
    });
    let head = match (version.as_str(), directory.as_str()) {
        _ if directory.is_empty() && plugins.is_empty() && load_errors.is_empty() => {
            "There is no plugin that you can see.".into()
        }
        ("", _) => String::new(),
        (_, "") => format!("kopje {version}\n\n"),
        _ => format!("kopje {version}, with the plugins in {directory}\n\n"),
    };
    [
        head,
        table(
            [
                "PLUGIN", "VERSION", "ROLE", "LOADED", "OBJECTS", "QUEUED", "RUNNING", "FAILING",
                "ORIGIN",
            ],
            summaries,
        ),
        as_table(rollouts),
        table(["REFUSED FILE", "LAST TRIED", "ERROR"], errors),
        table(
            ["FILE", "WARNING"],
            load_warnings
                .iter()
                .map(|warning| [warning.file.clone(), warning.warning.clone()]),
        ),
        table(
            ["PLUGIN", "HANDLER", "KEY", "SOURCE", "RESOURCES", "STATE"],
            plugins.iter().flat_map(subscriptions),
        ),
        table(["WATCH", "NAMESPACE", "STATE", "OBJECTS", "ERROR"], watches),
        table(
            [
                "FAILING OBJECT",
                "PLUGIN",
                "HANDLER",
                "SINCE",
                "ATTEMPTS",
                "NEXT",
                "ERROR",
            ],
            failures,
        ),
        table(
            ["PLUGIN NOT LOADED", "ORPHANED FINALIZERS"],
            orphaned_finalizers
                .iter()
                .map(|(name, count)| [name.clone(), count.to_string()]),
        ),
    ]
    .concat()
}

pub(super) fn as_table(rollouts: &[PluginRollout]) -> String {
    let rows = rollouts.iter().map(|PluginRollout { plugin, status }| {
        [
            plugin.clone(),
            format!("{:?}", status.phase),
            relative(status.since),
            status.summary(),
        ]
    });
    table(["PLUGIN", "ROLLOUT", "SINCE", "DETAIL"], rows)
}

/// JSON has the whole of it.
fn shortened(error: &str) -> String {
    let start = &error[..error.floor_char_boundary(LONGEST_ERROR)];
    if start.len() < error.len() {
        format!("{start}…")
    } else {
        start.into()
    }
}

fn subscriptions(
    PluginStatus {
        overview, webhooks, ..
    }: &PluginStatus,
) -> Vec<[String; 6]> {
    let mut all: Vec<_> = overview.subscriptions.iter().collect();
    all.sort_by_key(|subscription| {
        (
            subscription.state == "watching",
            subscription.source.is_some(),
        )
    });
    let rows = all.iter().take(MOST_SUBSCRIPTIONS).map(|subscription| {
        let detail = subscription.detail.as_ref().or(webhooks
            .as_ref()
            .filter(|_| subscription.state == "webhook"));
        let state = detail
            .into_iter()
            .fold(subscription.state.clone(), |state, detail| {
                format!("{state}: {detail}")
            });
        let handler = subscription.handler.clone();
        let key = subscription.key.clone();
        let source = subscription.source.clone();
        [
            overview.name.clone(),
            handler,
            key,
            source.unwrap_or_default(),
            subscription.resources.join(","),
            state,
        ]
    });
    let more = all
        .len()
        .checked_sub(MOST_SUBSCRIPTIONS)
        .filter(|more| *more > 0)
        .map(|more| {
            [
                &overview.name,
                "",
                "",
                "",
                "",
                &format!("and {more} more, which -o json shows"),
            ]
            .map(String::from)
        });
    rows.chain(more).collect()
}
