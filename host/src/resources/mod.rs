//! What a host with `--plugin-resources` writes: the status of `Plugin` objects, and the answers to
//! queries.

mod conditions;
pub(crate) mod query;

mod answers;
mod statuses;

#[cfg(test)]
mod crds;

use crate::endpoints::view::HostView;
use crate::options::RunOptions;
use crate::plugin_object::OwnResource;
use crate::reflector::{Store, reflect};
use std::sync::Arc;
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Returns the `Plugin` and `ClusterPlugin` objects that the host is to run.
pub(crate) fn start(
    options: &RunOptions,
    host: &Arc<HostView>,
    parts: &mut JoinSet<String>,
) -> watch::Receiver<Store> {
    let client = &host.io.client;
    let labels = options
        .resources
        .plugin_selector
        .as_deref()
        .unwrap_or_default();
    let plugins = reflect(client, OwnResource::Plugins, labels, options, parts);
    let queries = reflect(client, OwnResource::Queries, "", options, parts);
    parts.spawn(statuses::keep(host.clone(), plugins.clone()));
    parts.spawn(answers::answer(host.clone(), queries));
    plugins
}
