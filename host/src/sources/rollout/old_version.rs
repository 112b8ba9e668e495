//! Finds the version that a rollout goes back to: in memory, in the state folder, or by its digest.

use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::load::settings::resolve::Resolved;
use crate::load::settings::shape::{Settings, as_json};
use crate::rollout_record::KnownVersion;
use crate::sources::registry;
use crate::supervisor::services::Services;
use sha2::{Digest, Sha256};

fn known(
    label: &str,
    build: &str,
    code: [u8; 32],
    yaml: &str,
    origin: Option<String>,
) -> KnownVersion {
    let mut settings = as_json(yaml).unwrap_or_default();
    settings.retain(|key, _| !["rollout", "maxDeletions", "paused"].contains(&key.as_str()));
    let content = Sha256::new()
        .chain_update(code)
        .chain_update(serde_json::Value::from(settings).to_string());
    KnownVersion {
        label: label.into(),
        build: build.into(),
        content: hex::encode(content.finalize()),
        yaml: origin.is_some().then(|| yaml.into()),
        origin,
    }
}

pub(super) fn describe(candidate: &Candidate) -> KnownVersion {
    let Candidate {
        version,
        build,
        code,
        yaml,
        origin,
        ..
    } = candidate;
    known(version.label(), build, *code, yaml, origin.clone())
}

/// What ran from this file before a restart. Its label is not known until it is loaded.
pub(super) async fn describe_kept(services: &Services, stem: &str) -> Option<KnownVersion> {
    let bundle = services.last_good.read(stem).await?;
    let yaml = bundle.yaml.as_deref().unwrap_or_default();
    Some(known(
        &bundle.build[..8],
        &bundle.build,
        bundle.code,
        yaml,
        bundle.origin(),
    ))
}

pub(super) async fn kept(services: &Services, stem: &str, old: &KnownVersion) -> Option<Bundle> {
    for copies in [&services.last_good, &services.last_good.previous()] {
        if let Some(bundle) = copies
            .read(stem)
            .await
            .filter(|bundle| bundle.build == old.build)
        {
            return Some(bundle);
        }
    }
    None
}

async fn pull(services: &Services, stem: &str, old: &KnownVersion) -> Result<Bundle, LoadFailure> {
    let Some((origin, yaml)) = old.origin.as_ref().zip(old.yaml.as_ref()) else {
        let why = "this host has no copy of it; put it back, keep --state-dir on a volume, or use a source";
        return Err(LoadFailure::permanent(why));
    };
    let registries = Settings::parse(yaml)
        .map_err(LoadFailure::permanent)?
        .registries(&services.context, stem)
        .await;
    let location = origin.parse().map_err(LoadFailure::permanent)?;
    registry::pull(
        registries,
        &services.context.keys,
        &location,
        Some(yaml.clone()),
        None,
    )
    .await
}

/// `loaded` are versions in memory. One of those serves if its Secrets and rights are unchanged.
pub(super) async fn load(
    services: &Services,
    stem: &str,
    old: &KnownVersion,
    loaded: &[Candidate],
) -> Result<Candidate, LoadFailure> {
    let context = &services.context;
    let loaded = loaded.iter().find(|one| one.build == old.build);
    let fresh = async {
        if let Some(loaded) = loaded {
            let settings = Resolved::of(context, stem, Some(&loaded.yaml)).await?;
            if loaded.is_current(context, &old.build, &settings).await? {
                return Ok(loaded.clone());
            }
        }
        let bundle = match kept(services, stem, old).await {
            Some(bundle) => bundle,
            None => pull(services, stem, old).await?,
        };
        let settings = Resolved::of(context, stem, bundle.yaml.as_deref()).await?;
        let candidate = Candidate::prepare(context, &bundle, settings, stem).await?;
        services
            .last_good
            .previous()
            .keep(stem, candidate.version.name(), bundle)
            .await;
        Ok(candidate)
    };
    match (fresh.await, loaded) {
        (Ok(candidate), _) => Ok(candidate),
        // As outside a rollout, what runs goes on if its Secret cannot be read. A tenant's account
        // may have lost a right.
        (Err(LoadFailure { kind, .. }), Some(loaded))
            if kind == LoadFailureKind::Outage || loaded.version.tenancy().is_none() =>
        {
            Ok(loaded.clone())
        }
        (Err(failure), _) => Err(LoadFailure::new(
            LoadFailureKind::Temporary,
            format!(
                "its rollout needs the old version {}, and {}. Without rollout and maxDeletions in its settings, it gets all objects at once",
                old.label, failure.message
            ),
        )),
    }
}
