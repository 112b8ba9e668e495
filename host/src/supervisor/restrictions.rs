//! Remembers in the cluster what each plugin's YAML has restricted it to.
//!
//! A YAML that loses its grants or its account is refused. A new pod has no memory of the old one,
//! so it needs this to refuse what the running replicas do.

use super::services::Services;
use crate::load::candidate::Candidate;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::load::settings::restrictions::{check_not_widened, restrictions_of};
use crate::plugin_object::{is_object, is_tenants_id};
use kopje_engine::{Footprint, FootprintEdit, Role};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::sleep;

#[derive(PartialEq, Serialize, Deserialize)]
struct Restricted {
    /// Without its extension.
    file: String,
    /// A YAML with just the restrictions.
    settings: String,
}

const RETRY: Duration = Duration::from_secs(1);

fn restricted(services: &Services, footprint: &Footprint) -> Option<Restricted> {
    serde_json::from_str(footprint.restrictions.get(&services.context.scope)?).ok()
}

/// By file, since a YAML may lose the plugin's name along with the rest. It tries until the API
/// server answers.
pub(crate) async fn restrictions_by_file(services: &Services) -> BTreeMap<String, String> {
    let mut has_warned = false;
    loop {
        match services.io.footprints.shared().await {
            Ok(all) => {
                return all
                    .iter()
                    .filter_map(|one| restricted(services, one))
                    .map(|one| (one.file, one.settings))
                    .collect();
            }
            Err(why) if !has_warned => {
                has_warned = true;
                tracing::warn!("no plugin loads until the footprints can be read: {why}");
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}

/// For a plugin that has no version running here.
pub(super) async fn check_restrictions(
    services: &Services,
    stem: &str,
    candidate: &Candidate,
) -> Result<(), LoadFailure> {
    let footprint = services.io.footprints.read(candidate.version.name()).await;
    let footprint = footprint.map_err(|why| LoadFailure::new(LoadFailureKind::Temporary, why))?;
    let Some(before) = restricted(services, &footprint) else {
        return Ok(());
    };
    // The refusal ends if the plugin is removed from the other replicas too.
    check_not_widened(&before.settings, &candidate.yaml).map_err(|why| {
        LoadFailure::new(LoadFailureKind::Temporary, why).in_yaml(&format!("{stem}.yaml"))
    })
}

/// With no YAML, forgets them.
pub(super) async fn note_restrictions(
    services: &Services,
    name: &str,
    stem: &str,
    yaml: Option<&str>,
    role: Role,
) {
    if is_tenants_id(name) {
        return;
    }
    let wanted = yaml
        .filter(|_| !is_object(stem))
        .and_then(restrictions_of)
        .map(|settings| Restricted {
            file: stem.into(),
            settings,
        });
    if let Err(why) = store(services, name, wanted, role).await {
        tracing::warn!(plugin = %name, "a new replica may not know how the plugin is restricted, since {why}");
    }
}

async fn store(
    services: &Services,
    name: &str,
    wanted: Option<Restricted>,
    role: Role,
) -> Result<(), String> {
    let footprints = &services.io.footprints;
    let is_noted = restricted(services, &footprints.read(name).await?) == wanted;
    // That may be in the state folder alone, from when the host lacked a right.
    let is_shared = async || {
        footprints
            .shared()
            .await
            .is_ok_and(|all| all.iter().any(|one| restricted(services, one) == wanted))
    };
    if !role.may_write() || (is_noted && (wanted.is_none() || is_shared().await)) {
        return Ok(());
    }
    let text = wanted
        .as_ref()
        .and_then(|wanted| serde_json::to_string(wanted).ok());
    footprints
        .edit(
            name,
            &FootprintEdit::Restrictions(services.context.scope.clone(), text),
            role,
        )
        .await
}
