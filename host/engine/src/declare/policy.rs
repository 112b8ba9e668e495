//! What a plugin may ask of the API server.
//!
//! Without grants that is what it declared, less what is sensitive. With grants it is exactly those.

use super::declaration::Declaration;
use super::handler::Handler;
use super::subscription::Subscription;
use crate::data::catalog::Resource;
use crate::data::resource_name::ResourceName;
use serde::Deserialize;
use std::sync::Arc;

const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];
const READ: &[&str] = &["get", "list", "watch"];
const HANDLE: &[&str] = &["get", "list", "watch", "patch"];
const OWN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// One rule in a plugin's YAML, shaped like a rule of a Role.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Grant {
    api_groups: Vec<String>,
    resources: Vec<String>,
    verbs: Vec<String>,
    /// All, and cluster-scoped objects too, if left out.
    namespaces: Option<Vec<String>>,
}

/// One kind of request.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) verb: &'a str,
    pub(crate) resource: &'a Resource,
    pub(crate) subresource: Option<&'a str>,
    /// None for all namespaces, and for cluster-scoped objects.
    pub(crate) namespace: Option<&'a str>,
}

pub(crate) enum Policy {
    Declared(Vec<Need>),
    Granted(Vec<Grant>),
}

pub(crate) struct Need {
    resource: ResourceName,
    subresource: Option<String>,
    verbs: Vec<String>,
}

impl Policy {
    pub(crate) fn check(
        grants: Option<Vec<Grant>>,
        declaration: &Declaration,
        handlers: &[Arc<Handler>],
        subscriptions: &[Arc<Subscription>],
    ) -> Result<Self, String> {
        let mut needs = Vec::new();
        for (name, verbs) in &declaration.needs {
            check_verbs(verbs).map_err(|why| format!("its need of {name:?}: {why}"))?;
            let (name, subresource) =
                name.split_once('/').map_or((&**name, None), |(name, sub)| (name, Some(sub.into())));
            needs.push(Need { resource: ResourceName::parse(name)?, subresource, verbs: verbs.clone() });
        }
        if let Some(grants) = grants {
            grants
                .iter()
                .try_for_each(|grant| check_verbs(&grant.verbs).map_err(|why| format!("its grants: {why}")))?;
            return Ok(Self::Granted(grants));
        }
        let mut imply = |resource: &ResourceName, subresource: Option<&str>, verbs: &[&str]| {
            let verbs = verbs.iter().map(|&verb| verb.into()).collect();
            needs.push(Need { resource: resource.clone(), subresource: subresource.map(Into::into), verbs });
        };
        let subscribed = subscriptions.iter().filter(|s| s.handler.is_some()).flat_map(|s| &s.resources);
        for resource in handlers.iter().flat_map(|handler| &handler.resources).chain(subscribed) {
            imply(resource, None, HANDLE);
            imply(resource, Some("status"), &["get", "patch"]);
        }
        handlers.iter().flat_map(|handler| &handler.owns).for_each(|resource| imply(resource, None, OWN));
        for subscription in subscriptions {
            let owner = subscription.owner.iter().map(|owner| &owner.name);
            subscription.resources.iter().chain(owner).for_each(|resource| imply(resource, None, READ));
        }
        Ok(Self::Declared(needs))
    }

    /// A refusal names what would allow it.
    pub(crate) fn permits(&self, access: Access<'_>) -> Result<(), String> {
        let allowed = match self {
            Self::Granted(grants) => grants.iter().any(|grant| grant.covers(access)),
            Self::Declared(needs) => !access.is_sensitive() && needs.iter().any(|need| need.covers(access)),
        };
        if allowed {
            return Ok(());
        }
        let Access { verb, resource, .. } = access;
        let sub = access.subresource.map(|name| format!("/{name}")).unwrap_or_default();
        let place = access.namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
        let grant =
            format!("{{apiGroups: [{:?}], resources: [{}{sub}], verbs: [{verb}]}}", resource.group, resource.plural);
        let fix = match self {
            Self::Declared(_) if !access.is_sensitive() => {
                format!(
                    "declare needs(\"{resource}{sub}\", [\"{verb}\"]) in the plugin, or list all its rights as grants in its YAML"
                )
            }
            _ => format!("add {grant} to the grants in its YAML"),
        };
        Err(format!("the plugin may not {verb} {resource}{sub}{place}; {fix}"))
    }

    pub(crate) fn allows_wildcards(&self) -> bool {
        matches!(self, Self::Granted(_))
    }
}

fn check_verbs(verbs: &[String]) -> Result<(), String> {
    match verbs.iter().find(|verb| *verb != "*" && !VERBS.contains(&verb.as_str())) {
        Some(verb) => Err(format!("{verb:?} is not one of the verbs {}", VERBS.join(", "))),
        None => Ok(()),
    }
}

impl Need {
    fn covers(&self, access: Access<'_>) -> bool {
        self.resource.singles_out(access.resource)
            && self.subresource.as_deref() == access.subresource
            && self.verbs.iter().any(|verb| verb == access.verb || verb == "*")
    }
}

impl Grant {
    fn covers(&self, access: Access<'_>) -> bool {
        let among =
            |list: &[String], wanted: &str, wildcard: bool| list.iter().any(|x| x == wanted || (wildcard && x == "*"));
        let plural = &access.resource.plural;
        let resource = access.subresource.map_or_else(|| plural.clone(), |sub| format!("{plural}/{sub}"));
        let wildcard = !access.is_sensitive();
        among(&self.api_groups, &access.resource.group, wildcard)
            && among(&self.resources, &resource, wildcard)
            && among(&self.verbs, access.verb, true)
            && self.namespaces.as_ref().is_none_or(|list| access.namespace.is_some_and(|name| among(list, name, true)))
    }
}

impl Access<'_> {
    /// Whatever holds credentials, hands out rights, or reaches into containers and admission.
    fn is_sensitive(&self) -> bool {
        self.resource.is_core("secrets")
            || matches!(
                self.resource.group.as_str(),
                "rbac.authorization.k8s.io"
                    | "authentication.k8s.io"
                    | "admissionregistration.k8s.io"
                    | "certificates.k8s.io"
            )
            || matches!(
                self.subresource,
                Some("token" | "exec" | "attach" | "portforward" | "proxy" | "ephemeralcontainers")
            )
    }
}
