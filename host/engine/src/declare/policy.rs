//! What a plugin may ask of the API server.
//!
//! Without grants that is what it declared, less what is sensitive. With grants it is exactly those.
//! With an account and no grants, the API server alone decides.

use super::declaration::Declaration;
use super::handler::Handler;
use super::subscription::Subscription;
use crate::data::catalog::Resource;
use crate::data::resource_name::ResourceName;
use crate::request::{ApiError, Request, Verb};
use std::sync::Arc;

const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];
const READ: &[&str] = &["get", "list", "watch"];
const HANDLE: &[&str] = &["get", "list", "watch", "patch"];
const OWN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// One rule in a plugin's YAML, shaped like a rule of a Role.
#[derive(Clone, Debug)]
pub struct Grant {
    /// Empty for the core group, or `*`.
    pub api_groups: Vec<String>,
    /// Plurals, perhaps with `/subresource`, or `*`.
    pub resources: Vec<String>,
    /// RBAC's verbs, or `*`.
    pub verbs: Vec<String>,
    /// None for all, and for cluster-scoped objects too.
    pub namespaces: Option<Vec<String>>,
}

/// Where a plugin's rights come from.
#[derive(Clone, Debug, Default)]
pub enum Rights {
    /// From what it declares, less what is sensitive.
    #[default]
    Declared,
    /// From these alone.
    Granted(Vec<Grant>),
    /// From the RBAC of its account alone.
    OfAccount,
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
    OfAccount,
}

pub(crate) struct Need {
    resource: ResourceName,
    subresource: Option<String>,
    verbs: Vec<String>,
}

impl Policy {
    pub(crate) fn check(
        rights: Rights,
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
        match rights {
            Rights::Declared => {}
            Rights::Granted(grants) => return Ok(Self::Granted(grants)),
            Rights::OfAccount => return Ok(Self::OfAccount),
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
            Self::OfAccount => true,
            Self::Granted(grants) => grants.iter().any(|grant| grant.covers(access)),
            Self::Declared(needs) => !access.is_sensitive() && needs.iter().any(|need| need.covers(access)),
        };
        if allowed {
            return Ok(());
        }
        let Access { verb, resource, .. } = access;
        let sub = access.subresource.map(|name| format!("/{name}")).unwrap_or_default();
        let place = access.namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
        let scope = access.namespace.map(|name| format!(", namespaces: [{name}]")).unwrap_or_default();
        let grant = format!(
            "{{apiGroups: [{:?}], resources: [{}{sub}], verbs: [{verb}]{scope}}}",
            resource.group, resource.plural
        );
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

    /// An apply may create its object.
    pub(crate) fn permits_request(&self, request: &Request) -> Result<(), ApiError> {
        let creates = (request.verb == Verb::Apply && request.subresource.is_none())
            .then(|| Access { verb: "create", ..request.access() });
        [request.access()]
            .into_iter()
            .chain(creates)
            .try_for_each(|access| self.permits(access))
            .map_err(ApiError::forbidden)
    }

    /// Whether a handler may be shown an object that it handled under other rights.
    pub(crate) fn permits_showing(&self, resource: &Resource, namespace: &str) -> Result<(), String> {
        let access = Access::new("get", resource, namespace);
        // Declaring is the plugin's own choice, so ceasing to declare withdraws nothing from it.
        if matches!(self, Self::Declared(_)) && !access.is_sensitive() {
            return Ok(());
        }
        self.permits(Access { verb: "watch", ..access }).or_else(|_| self.permits(access))
    }

    pub(crate) fn permits_events(&self, namespace: &str) -> Result<(), String> {
        let permits = |group: &str| {
            let resource = Resource { group: group.into(), plural: "events".into(), ..Resource::default() };
            self.permits(Access::new("create", &resource, if namespace.is_empty() { "default" } else { namespace }))
        };
        if matches!(self, Self::Declared(_)) { Ok(()) } else { permits("").or_else(|_| permits("events.k8s.io")) }
    }

    pub(crate) fn allows_wildcards(&self) -> bool {
        !matches!(self, Self::Declared(_))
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
            && (among(&self.resources, &resource, wildcard)
                || access.subresource.is_some_and(|sub| wildcard && among(&self.resources, &format!("*/{sub}"), false)))
            && among(&self.verbs, access.verb, true)
            && self.namespaces.as_ref().is_none_or(|list| among(list, access.namespace.unwrap_or("*"), true))
    }
}

impl<'a> Access<'a> {
    /// On the resource itself. The namespace is empty for all, and for cluster-scoped objects.
    pub(crate) fn new(verb: &'a str, resource: &'a Resource, namespace: &'a str) -> Self {
        Self { verb, resource, subresource: None, namespace: Some(namespace).filter(|name| !name.is_empty()) }
    }

    /// Whatever holds credentials, hands out rights, or reaches into containers and admission.
    pub(crate) fn is_sensitive(&self) -> bool {
        self.resource.is_core("secrets")
            || matches!(
                self.resource.group.as_str(),
                "rbac.authorization.k8s.io"
                    | "authentication.k8s.io"
                    | "admissionregistration.k8s.io"
                    | "apiregistration.k8s.io"
                    | "certificates.k8s.io"
            )
            || matches!(
                self.subresource,
                Some("token" | "exec" | "attach" | "portforward" | "proxy" | "ephemeralcontainers")
            )
    }
}
