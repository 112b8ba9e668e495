//! Follows the plugin directory and the cluster's `Plugin` objects, with one loader for each plugin.

use super::listing::{Listing, list_objects};
use super::loader::FileLoader;
use super::plugin_file::PluginFile;
use super::scanner::Scanner;
use super::throttle::LoadThrottle;
use crate::plugin_object::is_object;
use crate::reflector::Store;
use crate::status::HostStatus;
use crate::supervisor::PluginSupervisor;
use crate::supervisor::leftovers::report_orphans;
use crate::supervisor::restrictions::restrictions_by_file;
use crate::supervisor::services::Services;
use futures::future::OptionFuture;
use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;

/// A plugin that takes longer to compile or to start does not keep the host from being ready.
const LONGEST_START: Duration = Duration::from_secs(120);

/// Ends only if a loader panics. Dropping it stops all loading, and leaves the plugins running.
pub(crate) async fn follow_directory(
    supervisor: &Arc<PluginSupervisor>,
    mut objects: Option<watch::Receiver<Store>>,
) -> JoinError {
    let services = supervisor.services();
    let dir = &services.context.plugin_dir;
    let mut scanner = Scanner::new(dir.clone());
    let mut first = scanner.scan().await;
    if let Some(objects) = &mut objects {
        _ = objects.wait_for(Store::is_settled).await;
        first.extend(read_objects(&services.status, objects));
    } else if first.is_empty() {
        tracing::info!(
            "there is no plugin in {} yet; copy a NAME.wasm there",
            dir.display()
        );
    }
    let present: BTreeSet<String> = first.keys().cloned().collect();
    let lacks_objects = services.status.lock().lacks_objects;
    let is_present = move |stem: &str| present.contains(stem) || (lacks_objects && is_object(stem));
    services
        .last_good
        .previous()
        .prune(is_present.clone())
        .await;
    let mut before_restart = services.last_good.prune(is_present).await;
    let mut restricted = restrictions_by_file(services).await;
    restricted.retain(|stem, _| first.contains_key(stem));
    for (stem, header) in &before_restart {
        supervisor.reserve(&header.name, stem).await;
    }
    services.status.lock().untried = first.keys().cloned().collect();
    let listing = watch::Sender::default();
    publish_listing(&services.status, &listing, first, |_| true);

    let throttle = Arc::new(LoadThrottle::new());
    let mut loaders = JoinSet::new();
    let mut followed = BTreeSet::new();
    let mut scan = Box::pin(scanner.into_next());
    let mut after_start = pin!(after_first_loads(services));
    loop {
        for stem in listing
            .borrow()
            .keys()
            .filter(|stem| followed.insert((*stem).clone()))
        {
            let file = PluginFile::new(
                supervisor.clone(),
                listing.subscribe(),
                stem,
                before_restart.remove(stem),
                restricted.remove(stem),
            );
            let loader = FileLoader::new(file, throttle.clone());
            loaders.spawn(loader.follow(services.status.begin_loading()));
        }
        tokio::select! {
            (scanner, newer) = &mut scan => {
                publish_listing(&services.status, &listing, newer, |stem| !is_object(stem));
                scan.set(scanner.into_next());
            }
            Some(Ok(())) = OptionFuture::from(objects.as_mut().map(watch::Receiver::changed)) => {
                let newer = objects.as_mut().map(|objects| read_objects(&services.status, objects));
                publish_listing(&services.status, &listing, newer.unwrap_or_default(), is_object);
            }
            Some(ended) = loaders.join_next() => match ended {
                Ok(stem) => drop(followed.remove(&stem)),
                Err(panic) => return panic,
            },
            () = &mut after_start => {}
        }
    }
}

fn read_objects(status: &HostStatus, objects: &mut watch::Receiver<Store>) -> Listing {
    let store = objects.borrow_and_update();
    status.lock().lacks_objects = !store.is_complete();
    list_objects(&store)
}

/// Replaces the entries whose stems `is_part` picks.
fn publish_listing(
    status: &HostStatus,
    listing: &watch::Sender<Listing>,
    newer: Listing,
    is_part: fn(&str) -> bool,
) {
    listing.send_if_modified(|known| {
        if known.iter().filter(|(stem, _)| is_part(stem)).eq(&newer) {
            return false;
        }
        known.retain(|stem, _| !is_part(stem));
        known.extend(newer);
        let has_wasm = known
            .iter()
            .map(|(stem, files)| (stem.clone(), files.wasm.is_some() || files.object.is_some()));
        status.lock().files = has_wasm.collect();
        true
    });
}

/// Never ends.
async fn after_first_loads(services: &Services) {
    _ = timeout(LONGEST_START, services.status.loads_settled()).await;
    services.status.update(|status| status.has_started = true);
    services.status.loads_settled().await;
    report_orphans(services).await;
}
