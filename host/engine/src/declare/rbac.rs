//! The RBAC rules that a plugin's account needs.

use super::access::{Access, Grant, RBAC_VERBS};
use super::handler::{Cause, Handler};
use super::manifest::Manifest;
use super::needs::Need;
use super::policy::Policy;
use crate::data::catalog::Catalog;
use crate::settings::Settings;

impl Manifest {
    /// Every resource that it names, as it spells them.
    pub fn resource_names(&self) -> Vec<String> {
        self.needs
            .iter()
            .filter(|need| !need.resource.is_wildcard())
            .map(|need| need.resource.to_string())
            .collect()
    }

    /// What the API server must allow the account that it runs as. The error is a name that stands
    /// for nothing.
    pub fn rules(&self, catalog: &Catalog, host: &Settings) -> Result<Vec<Grant>, String> {
        let mut rules = match &*self.policy {
            Policy::Granted(grants) => grants.iter().map(with_what_the_host_adds).collect(),
            _ => self.declared_rules(catalog, host)?,
        };
        if self
            .subscriptions
            .iter()
            .any(|s| s.follows_namespaces(host))
        {
            rules.push(Grant::new("", "namespaces", &["list", "watch"], None));
        }
        rules.extend(self.rules_of_the_host(catalog, host));
        // A drain asks whether an object's namespace or CRD is terminating.
        let is_pointed_at_run_time = |handler: &Handler| {
            self.subscriptions
                .iter()
                .all(|s| s.id.handler() != handler.id)
        };
        if self
            .handlers
            .iter()
            .any(|handler| handler.has(Cause::Delete) && is_pointed_at_run_time(handler))
        {
            rules.push(Grant::new("", "namespaces", &["get"], None));
            rules.push(Grant::new(
                "apiextensions.k8s.io",
                "customresourcedefinitions",
                &["get"],
                None,
            ));
        }
        rules.iter_mut().for_each(|rule| {
            rule.verbs
                .retain(|verb| verb == "*" || RBAC_VERBS.contains(&verb.as_str()))
        });
        rules.retain(|rule| !rule.verbs.is_empty());
        Ok(rules)
    }

    /// What the API server asks for beyond the plugin's own rights, wherever it handles objects.
    fn rules_of_the_host(&self, catalog: &Catalog, host: &Settings) -> Vec<Grant> {
        let may_own = self.needs.iter().any(|need| {
            need.verbs
                .iter()
                .any(|verb| verb == "create" || verb == "*")
        }) || matches!(&*self.policy, Policy::Granted(grants) if grants.iter().flat_map(|grant| &grant.verbs).any(|verb| verb == "create" || verb == "*"));

        let mut rules = Vec::new();
        for need in self.needs.iter().filter(|need| {
            need.subresource.as_deref() == Some("status") && !need.resource.is_wildcard()
        }) {
            let Ok(Some(resource)) = catalog.resolve_one(&need.resource) else {
                continue;
            };
            let namespaces = need.reach.namespaces(&resource, host);
            // Where OwnerReferencesPermissionEnforcement is on, as in OpenShift, blockOwnerDeletion
            // takes this.
            if may_own {
                let finalizers = format!("{}/finalizers", resource.plural);
                rules.push(Grant {
                    namespaces: namespaces.clone(),
                    ..Grant::new(&resource.group, &finalizers, &["update"], None)
                });
            }
            // After `kubectl rollout undo`, the newest record is on a ReplicaSet.
            if self.is_durable() && resource.to_string() == "deployments.apps" {
                rules.push(Grant {
                    namespaces,
                    ..Grant::new("apps", "replicasets", &["list"], None)
                });
            }
        }
        rules
    }

    fn declared_rules(&self, catalog: &Catalog, host: &Settings) -> Result<Vec<Grant>, String> {
        let mut rules = Vec::new();
        for Need {
            resource: name,
            subresource,
            verbs,
            reach,
        } in self.needs.iter()
        {
            let resources = catalog.resolve(name)?;
            if resources.is_empty() && !name.is_wildcard() {
                return Err(format!("no known resource is named \"{name}\""));
            }
            for resource in resources
                .iter()
                .filter(|r| r.has_status || subresource.as_deref() != Some("status"))
            {
                rules.push(Grant {
                    api_groups: vec![resource.group.clone()],
                    resources: vec![
                        subresource
                            .iter()
                            .fold(resource.plural.clone(), |plural, sub| plural + "/" + sub),
                    ],
                    verbs: verbs.clone(),
                    namespaces: reach.namespaces(resource, host),
                });
            }
        }
        Ok(rules)
    }

    /// The names of the CRDs that it converts.
    pub fn converted(&self, catalog: &Catalog) -> Vec<String> {
        let names = self
            .webhooks
            .iter()
            .filter(|s| s.triggers(Cause::Convert))
            .flat_map(|s| &s.resources);
        names
            .flat_map(|name| catalog.resolve(name).unwrap_or_default())
            .map(|resource| resource.to_string())
            .collect()
    }

    /// Why it could not do what it declares. A version loads all the same, and those requests fail.
    pub fn unmet_needs(&self, catalog: &Catalog) -> Vec<String> {
        let unmet = |need: &Need| {
            let resource = catalog.resolve_one(&need.resource).ok()??;
            let access = |verb| Access {
                verb,
                resource: &resource,
                subresource: need.subresource.as_deref(),
                namespace: None,
            };
            need.verbs
                .iter()
                .find_map(|verb| self.policy.permits(access(verb)).err())
        };
        // Grants may be narrower than a need on purpose, as they are by namespace.
        self.needs
            .iter()
            .filter(|_| matches!(*self.policy, Policy::Declared(_)))
            .filter_map(unmet)
            .collect()
    }
}

/// The host lists before it watches, and reads an object again after a conflict.
fn with_what_the_host_adds(grant: &Grant) -> Grant {
    let mut rule = grant.clone();
    for (granted, added) in [
        ("watch", "list"),
        ("watch", "get"),
        ("patch", "get"),
        ("update", "get"),
    ] {
        rule.verbs.extend(
            grant
                .verbs
                .iter()
                .any(|verb| verb == granted)
                .then(|| added.into()),
        );
    }
    rule.namespaces
        .take_if(|all| all.iter().any(|name| name == "*"));
    rule
}
