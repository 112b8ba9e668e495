//! What a plugin that is not loaded has left on objects: finding it, reporting it, and taking it
//! off.

use crate::host_io::HostIo;
use crate::plugin_object::is_tenants_id;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use kopje_engine::{Api, ApiError, Catalog, Footprint, KopfTakeover, Marked, Request, Response};

const RELEASES_AT_ONCE: usize = 8;
const EXAMPLES: usize = 3;

/// The API server as an account, or with none as the host.
#[derive(Clone, Copy)]
struct AsAccount<'a>(&'a HostIo, Option<&'a str>);

impl Api for AsAccount<'_> {
    fn send(&self, mut request: Request) -> BoxFuture<'static, Result<Response, ApiError>> {
        request.view.account = self.1.map(Into::into);
        self.0.send(request)
    }
}

pub(crate) struct Orphans<'a> {
    io: &'a HostIo,
    api: AsAccount<'a>,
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
        account: Option<&'a str>,
    ) -> Result<Self, String> {
        let Footprint {
            places,
            is_partial,
            kopf,
            ..
        } = io.footprints.read(plugin).await?;
        let mut orphans = Self {
            io,
            api: AsAccount(io, account),
            plugin,
            marked: Vec::new(),
            failures: Vec::new(),
            kopf,
            has_footprint: !places.is_empty(),
            is_partial,
        };
        for place in &places {
            match Marked::find(&orphans.api, catalog, plugin, place).await {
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
        let (io, api) = (self.io, self.api);
        let kopf = &self
            .kopf
            .take()
            .unwrap_or_else(|| KopfTakeover::new(None, None));
        let releases = std::mem::take(&mut self.marked)
            .into_iter()
            .map(|marked| async move {
                let result = if to_kopf {
                    marked.give_to_kopf(&api, kopf).await
                } else {
                    marked.release(&api).await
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
pub(crate) async fn settle(
    io: &HostIo,
    catalog: &Catalog,
    plugin: &str,
    account: Option<&str>,
    release: bool,
) -> usize {
    let mut orphans = match Orphans::find(io, catalog, plugin, account).await {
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
    } else if is_tenants_id(plugin) && orphans.marked.is_empty() && orphans.failures.is_empty() {
        // Or each Plugin that there ever was would leave a ConfigMap.
        _ = io.footprints.remove(plugin, orphans.is_partial).await;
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
