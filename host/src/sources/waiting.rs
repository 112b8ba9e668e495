//! What a loader waits for between two attempts.

use super::listing::{Files, Listing};
use super::source::Source;
use crate::load::context::LoadContext;
use crate::load::error::LoadFailure;
use crate::load::settings::resolve::Resolved;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

/// No watch is kept on a Secret, since the host may have the right to get just that one.
const SECRETS_INTERVAL: Duration = Duration::from_secs(15);

/// Resolves when the files of a stem differ from these.
pub(super) async fn files_changed(
    mut listing: watch::Receiver<Listing>,
    stem: &str,
    files: &Files,
) {
    _ = listing
        .wait_for(|listing| listing.get(stem).unwrap_or(&Files::default()) != files)
        .await;
}

/// Resolves when the files of a stem hold something other than this build.
pub(super) async fn build_changed(
    context: &LoadContext,
    listing: watch::Receiver<Listing>,
    stem: &str,
    files: &Files,
    build: &str,
) {
    let mut files = files.clone();
    loop {
        files_changed(listing.clone(), stem, &files).await;
        files = listing.borrow().get(stem).cloned().unwrap_or_default();
        let read = async {
            Source::of(stem, &files)
                .await?
                .fetch(context, async { None })
                .await
        };
        if files.wasm.is_none() || !read.await.is_ok_and(|bundle| bundle.build == build) {
            return;
        }
    }
}

/// Reads what a YAML refers to from time to time, and resolves when `has_changed` says so. It is
/// given a digest of the values.
pub(super) async fn secrets_changed(
    context: &LoadContext,
    stem: &str,
    yaml: Option<&str>,
    has_changed: impl Fn(Result<[u8; 32], LoadFailure>) -> bool,
) {
    loop {
        sleep(SECRETS_INTERVAL).await;
        if has_changed(
            Resolved::of(context, stem, yaml)
                .await
                .map(|settings| settings.values()),
        ) {
            return;
        }
    }
}
