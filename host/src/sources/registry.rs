//! Pulls a plugin whose YAML names a `source` in a registry, and follows its tag.

use crate::load::bundle::Bundle;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::oci::location::Location;
use crate::oci::registry::Registries;
use crate::oci::signatures::Keys;
use std::time::Duration;
use tokio::time::sleep;

/// `earlier` is a pull of the same file, which may save a download or stand in for one.
pub(super) async fn pull(
    registries: Result<Registries, LoadFailure>,
    keys: &Keys,
    location: &Location,
    yaml: Option<String>,
    earlier: Option<Bundle>,
) -> Result<Bundle, LoadFailure> {
    let earlier =
        earlier.filter(|bundle| bundle.provenance.reference == Some(location.to_string()));
    let earlier = earlier.map(|bundle| (bundle.wasm, bundle.provenance));
    let pulled = match registries {
        Ok(registries) => registries
            .pull(location, keys, earlier.as_ref())
            .await
            .map_err(|error| format!("{error:#}")),
        Err(failure) if failure.kind == LoadFailureKind::Permanent => return Err(failure),
        Err(failure) => Err(failure.message),
    };
    match (pulled, earlier) {
        (Ok((wasm, provenance)), _) => Ok(Bundle::new(wasm, yaml, provenance)),
        (Err(why), Some((wasm, provenance))) => {
            let why = format!("{why}; the version that was pulled before serves meanwhile");
            Ok(Bundle {
                outage: Some(LoadFailure::new(LoadFailureKind::Outage, why)),
                ..Bundle::new(wasm, yaml, provenance)
            })
        }
        (Err(why), None) => Err(LoadFailure::new(LoadFailureKind::Outage, why)),
    }
}

/// Resolves when the tag no longer has this digest, or cannot be asked about.
pub(super) async fn tag_moved<F: Future<Output = Result<Registries, LoadFailure>>>(
    registries: impl Fn() -> F,
    location: &Location,
    digest: &str,
    interval: Duration,
) {
    loop {
        // So that replicas and plugins that started together do not ask together.
        sleep(interval.mul_f64(0.9 + fastrand::f64() / 10.0)).await;
        let Ok(registries) = registries().await else {
            return;
        };
        if !registries
            .digest(location)
            .await
            .is_ok_and(|current| current == digest)
        {
            return;
        }
    }
}
