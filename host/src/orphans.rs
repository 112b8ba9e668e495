//! What a plugin that is not loaded has left on objects: finding it, reporting it, and taking it
//! off.

use crate::host_io::HostIo;
use futures::{StreamExt, stream};
use kopje_engine::{Catalog, Footprint, KopfTakeover, Marked};

const RELEASES_AT_ONCE: usize = 8;
const EXAMPLES: usize = 3;

pub(crate) struct Orphans<'a> {
    io: &'a HostIo,
    plugin: &'a str,
    pub(crate) marked: Vec<Marked>,
    /// Why some places could not be searched, or some objects released.
    pub(crate) failures: Vec<String>,
    kopf: Option<KopfTakeover>,
    pub(crate) has_footprint: bool,
    /// Whether the footprint's ConfigMap may not be read, so that there may be more.
    pub(crate) is_partial: bool,
}

impl<'a> Orphans<'a> {
    pub(crate) async fn find(
        io: &'a HostIo,
        catalog: &Catalog,
        plugin: &'a str,
    ) -> Result<Self, String> {
        let Footprint {
            places,
            is_partial,
            kopf,
            ..
        } = io.footprints.read(plugin).await?;
        let mut orphans = Self {
            io,
            plugin,
            marked: Vec::new(),
            failures: Vec::new(),
            kopf,
            has_footprint: !places.is_empty(),
            is_partial,
        };
        for place in &places {
            match Marked::find(io, catalog, plugin, place).await {
                Ok(found) => orphans.marked.extend(found),
                Err(error) => orphans
                    .failures
                    .push(format!("{place} cannot be searched: {error}")),
            }
        }
        Ok(orphans)
    }

    /// Keeps in `marked` those that were released. The footprint goes only when nothing has failed.
    pub(crate) async fn release(&mut self, to_kopf: bool) {
        let io = self.io;
        let kopf = &self
            .kopf
            .take()
            .unwrap_or_else(|| KopfTakeover::new(None, None));
        let releases = std::mem::take(&mut self.marked)
            .into_iter()
            .map(|marked| async move {
                let result = if to_kopf {
                    marked.give_to_kopf(io, kopf).await
                } else {
                    marked.release(io).await
                };
                (marked, result)
            });
        for (marked, result) in stream::iter(releases.collect::<Vec<_>>())
            .buffered(RELEASES_AT_ONCE)
            .collect::<Vec<_>>()
            .await
        {
            match result {
                Ok(()) => self.marked.push(marked),
                Err(error) => self.failures.push(format!(
                    "{} cannot be released: {error}",
                    marked.reference()
                )),
            }
        }
        if self.failures.is_empty() {
            self.failures.extend(
                io.footprints
                    .remove(self.plugin, self.is_partial)
                    .await
                    .err(),
            );
        }
    }
}

/// Logs the finalizers that the plugin has left, or with `release` takes them off. Returns how many
/// stay.
pub(crate) async fn settle(io: &HostIo, catalog: &Catalog, plugin: &str, release: bool) -> usize {
    let mut orphans = match Orphans::find(io, catalog, plugin).await {
        Ok(orphans) => orphans,
        Err(why) => {
            tracing::warn!(plugin = %plugin, "its finalizers cannot be looked for: {why}");
            return 0;
        }
    };
    let held: Vec<String> = orphans
        .marked
        .iter()
        .filter(|m| m.has_finalizer())
        .map(|m| m.reference().to_string())
        .collect();
    if release {
        orphans.release(false).await;
        tracing::info!(plugin = %plugin, "released {} objects, as onUnload asks", orphans.marked.len());
    } else if !held.is_empty() {
        tracing::warn!(
            plugin = %plugin,
            "the finalizer kopje.dev/{plugin} is orphaned on {} objects, such as {}: this host has no such plugin, \
             so it cannot finish deleting them; load the plugin, or run `kopje retire {plugin}`",
            held.len(),
            held[..held.len().min(EXAMPLES)].join(", ")
        );
    }
    for failure in orphans.failures.iter().take(EXAMPLES) {
        tracing::warn!(plugin = %plugin, "{failure}; `kopje retire {plugin} --dry-run` shows what is left");
    }
    if release {
        orphans.failures.len().min(held.len())
    } else {
        held.len()
    }
}
