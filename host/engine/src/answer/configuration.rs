//! What the API server must be told, for it to call a plugin's webhooks.

use super::caller::WebhookCaller;
use crate::data::namespaces::Namespaces;
use crate::data::resource::Resource;
use crate::declare::handler::Cause;
use crate::declare::subscription::Subscription;
use crate::declare::tenancy::Tenancy;
use crate::settings::Settings;
use crate::work::route::Route;
use serde_json::{Value, json};
use std::sync::Arc;

/// One subscription of a webhook handler.
#[derive(Clone, PartialEq)]
pub struct Webhook {
    /// `validate`, `mutate` or `convert`.
    pub trigger: &'static str,
    /// The subscription's id.
    pub id: String,
    /// Those of its resources that are served.
    pub resources: Vec<Arc<Resource>>,
    /// For admission: the rules, selectors and failure policy of its entry in a configuration.
    pub entry: Value,
}

pub(crate) fn webhooks(caller: &WebhookCaller) -> Result<Vec<Webhook>, String> {
    let mut webhooks = Vec::new();
    for subscription in &caller.version().webhooks {
        let routes = caller.routes(subscription).map_err(|problem| {
            format!(
                "handler {}: {}",
                subscription.id,
                problem.detail().unwrap_or_default()
            )
        })?;
        let webhook = Webhook::new(subscription, routes, &caller.settings);
        webhooks.extend(webhook.map(|webhook| webhook.confined_to(caller.version().tenancy())));
    }
    Ok(webhooks)
}

impl Webhook {
    /// Has the API server itself keep every other namespace from a tenant's webhook.
    fn confined_to(mut self, tenancy: Option<&Tenancy>) -> Self {
        let Some(Tenancy { namespace, .. }) = tenancy else {
            return self;
        };
        self.entry["namespaceSelector"]["matchLabels"] =
            json!({"kubernetes.io/metadata.name": namespace});
        for rule in self.entry["rules"].as_array_mut().into_iter().flatten() {
            rule["scope"] = "Namespaced".into();
        }
        self
    }

    /// None while none of its resources is served.
    fn new(subscription: &Subscription, routes: Vec<Route>, host: &Settings) -> Option<Self> {
        let admission = &subscription
            .handler
            .as_ref()
            .filter(|_| !routes.is_empty())?
            .admission;
        let rule = |resource: &Resource| {
            let name = format!("{}/{}", resource.plural, admission.subresource);
            json!({
                "apiGroups": [resource.group],
                "apiVersions": [resource.version],
                "resources": [name.trim_end_matches('/')],
                "operations": admission.operations,
            })
        };
        // The API server applies what it can, so that no other request depends on the host being
        // up.
        let by_name = |operator: &str, names: Value| {
            let applies = names != json!([])
                && routes
                    .iter()
                    .all(|route| !route.view.resource.is_core("namespaces"));
            applies.then(|| json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}))
        };
        let namespaces = match (
            &subscription.namespaces,
            routes.iter().find_map(|route| route.namespaces.as_ref()),
        ) {
            (followed @ Namespaces::Followed { labels, .. }, _) => labels
                .expressions()
                .into_iter()
                .chain(by_name("NotIn", json!(followed.excluded())))
                .collect(),
            (Namespaces::Default, None) => {
                Vec::from_iter(by_name("NotIn", json!(host.patterns.excluded())))
            }
            (_, named) => Vec::from_iter(named.and_then(|named| by_name("In", json!(named)))),
        };
        let entry = json!({
            "rules": routes.iter().map(|route| rule(&route.view.resource)).collect::<Value>(),
            "namespaceSelector": {"matchExpressions": namespaces},
            "objectSelector": {"matchExpressions": subscription.labels.expressions()},
            "failurePolicy": if admission.fails_open { "Ignore" } else { "Fail" },
        });
        Some(Self {
            trigger: subscription.webhook().map(Cause::name)?,
            id: subscription.id.to_string(),
            resources: routes
                .into_iter()
                .map(|route| route.view.resource)
                .collect(),
            entry,
        })
    }
}
