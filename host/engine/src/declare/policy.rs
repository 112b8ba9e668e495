//! What a plugin may ask of the API server.
//!
//! Without grants that is what it declared, less what is sensitive. With grants it is exactly
//! those. With an account and no grants, the API server alone decides.

use super::access::{Access, Grant};
use super::needs::Need;
use crate::api::error::ApiError;
use crate::api::request::{Request, Verb};
use crate::data::resource::Resource;
use std::sync::Arc;

/// Where a plugin's rights come from.
#[derive(Clone, Debug, Default)]
pub enum Rights {
    /// From what it declares, less what is sensitive.
    #[default]
    Declared,
    /// From these alone.
    Granted(Vec<Grant>),
    /// From the RBAC of its account alone, with the triggers of the webhooks that it may serve.
    OfAccount(Vec<String>),
}

pub(crate) enum Policy {
    Declared(Arc<[Need]>),
    Granted(Vec<Grant>),
    OfAccount(Vec<String>),
}

impl Policy {
    pub(super) fn new(rights: Rights, needs: Arc<[Need]>) -> Self {
        match rights {
            Rights::Declared => Self::Declared(needs),
            Rights::Granted(grants) => Self::Granted(grants),
            Rights::OfAccount(webhooks) => Self::OfAccount(webhooks),
        }
    }

    /// A refusal names what would allow it.
    pub(crate) fn permits(&self, access: Access<'_>) -> Result<(), String> {
        let allowed = match self {
            // RBAC has no say in what a webhook is shown.
            Self::OfAccount(webhooks) => {
                access.is_rbac() || webhooks.iter().any(|verb| verb == access.verb)
            }
            Self::Granted(grants) => grants.iter().any(|grant| grant.covers(access)),
            Self::Declared(needs) => {
                !access.is_sensitive() && needs.iter().any(|need| need.covers(access))
            }
        };
        if allowed {
            return Ok(());
        }
        let Access { verb, resource, .. } = access;
        let sub = access
            .subresource
            .map(|name| format!("/{name}"))
            .unwrap_or_default();
        let place = access
            .namespace
            .map(|name| format!(" in namespace {name}"))
            .unwrap_or_default();
        let scope = access
            .namespace
            .map(|name| format!(", namespaces: [{name}]"))
            .unwrap_or_default();
        let grant = format!(
            "{{apiGroups: [{:?}], resources: [{}{sub}], verbs: [{verb}]{scope}}}",
            resource.group, resource.plural
        );
        let fix = match self {
            Self::Declared(_) if !access.is_sensitive() => {
                format!(
                    "declare needs(\"{resource}{sub}\", [\"{verb}\"]) in the plugin, or list all \
                     its rights as grants in its YAML"
                )
            }
            Self::Declared(_) => {
                format!("add {grant} to the grants in its YAML, which must list all its rights")
            }
            _ => format!("add {grant} to the grants in its YAML"),
        };
        Err(format!(
            "the plugin may not {verb} {resource}{sub}{place}; {fix}"
        ))
    }

    /// An apply may create its object.
    pub(crate) fn permits_request(&self, request: &Request) -> Result<(), ApiError> {
        let access = Access::of(request);
        self.permits(access).map_err(ApiError::forbidden)?;
        if request.verb == Verb::Apply && request.subresource.is_none() {
            self.permits(Access {
                verb: "create",
                ..access
            })
            .map_err(ApiError::forbidden)?;
        }
        Ok(())
    }

    /// Whether a handler may be shown an object that it handled under other rights.
    pub(crate) fn permits_showing(
        &self,
        resource: &Resource,
        namespace: &str,
    ) -> Result<(), String> {
        let access = Access::new("get", resource, namespace);
        // Declaring is the plugin's own choice, so ceasing to declare withdraws nothing from it.
        if matches!(self, Self::Declared(_)) && !access.is_sensitive() {
            return Ok(());
        }
        self.permits(Access {
            verb: "watch",
            ..access
        })
        .or_else(|_| self.permits(access))
    }

    pub(crate) fn permits_events(&self, namespace: &str) -> Result<(), String> {
        let permits = |group: &str| {
            let resource = Resource {
                group: group.into(),
                plural: "events".into(),
                ..Resource::default()
            };
            self.permits(Access::new(
                "create",
                &resource,
                if namespace.is_empty() {
                    "default"
                } else {
                    namespace
                },
            ))
        };
        if matches!(self, Self::Declared(_)) {
            Ok(())
        } else {
            permits("").or_else(|_| permits("events.k8s.io"))
        }
    }

    pub(crate) fn allows_wildcards(&self) -> bool {
        !matches!(self, Self::Declared(_))
    }
}
