//! Finds the children that a version would neither keep up nor delete.

use crate::api::error::ApiError;
use crate::api::request::{Request, Verb};
use crate::client::Client;
use crate::data::object::Object;
use crate::data::resource::View;
use crate::gate::Authority;
use crate::plan::managers::declarer_of;
use crate::ports::api::list;

/// The version cannot say what earlier ones owned, so this lists the metadata of every resource
/// that it may.
pub(crate) async fn abandoned_children(client: &Client) -> Result<Vec<String>, ApiError> {
    let version = client.version();
    let catalog = client.state.catalog();
    let scope = client.state.settings();
    let mut resources: Vec<_> = catalog
        .0
        .iter()
        .filter_map(|resource| catalog.named(&resource.to_string()))
        .collect();
    resources.retain(|resource| resource.watchable && resource.plural != "events");
    resources.sort_by_key(ToString::to_string);
    resources.dedup();
    let mut abandoned = Vec::new();
    for resource in resources {
        let mut namespaces: Vec<&str> = scope.namespaces.iter().map(|name| &**name).collect();
        if namespaces.is_empty() || !resource.namespaced {
            namespaces = vec![""];
        }
        for namespace in namespaces {
            let request =
                Request::new(Verb::List, &View::metadata(resource.clone()), namespace, "");
            let visit = |child: Object| {
                let is_kept_up = || {
                    declarer_of(&child, version).is_some_and(|id| {
                        let mut owned = version
                            .handler(id.handler())
                            .into_iter()
                            .flat_map(|handler| &handler.owns);
                        owned.any(|name| name.covers(&resource))
                            && child
                                .owners
                                .iter()
                                .any(|owner| client.state.is_matched(&owner.uid, &id))
                    })
                };
                let is_own = !child.deleting
                    && scope.covers(child.namespace())
                    && child
                        .declared_by()
                        .is_some_and(|(plugin, _)| plugin == &*version.name);
                if is_own && !child.owners.is_empty() && !is_kept_up() {
                    abandoned.push(child.reference(&resource).to_string());
                }
                Ok(())
            };
            match list(&client.gate.api(Authority::Host), &request, visit).await {
                // An aggregated API that is down holds no children.
                Err(error) if !matches!(error.code, 403..=405 | 503) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(abandoned)
}
