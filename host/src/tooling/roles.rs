//! The RBAC objects that a host and its plugins need.

use crate::load::candidate::Candidate;
use anyhow::{Result, anyhow};
use kopje_engine::{Catalog, FOOTPRINT_PREFIX, Grant, Settings, WEBHOOK_PREFIX};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const RBAC: &str = "rbac.authorization.k8s.io";

/// A namespace, and a name in it.
pub(crate) type Account = (String, String);

/// How the host is run.
pub(crate) struct Deployment {
    pub(crate) account: Account,
    pub(crate) state_namespace: String,
    pub(crate) host: Settings,
    pub(crate) leader_elect: bool,
    /// What the Secret with its certificates is named for.
    pub(crate) webhook_route: String,
}

/// A namespace (none for the cluster), a group, a resource, a verb, and an object's name (none for
/// all).
type Rule = (Option<String>, String, String, String, Option<String>);

#[derive(Default)]
pub(crate) struct Rules(BTreeSet<Rule>);

impl FromIterator<Grant> for Rules {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        let mut rules = Self::default();
        grants.into_iter().for_each(|grant| rules.add(&grant, None));
        rules
    }
}

impl Rules {
    pub(super) fn add(&mut self, grant: &Grant, name: Option<&str>) {
        for namespace in grant
            .namespaces
            .as_ref()
            .map_or(vec![None], |all| all.iter().cloned().map(Some).collect())
        {
            for (group, resource) in grant.api_groups.iter().flat_map(|group| {
                grant
                    .resources
                    .iter()
                    .map(move |resource| (group, resource))
            }) {
                let rule = |verb: &String| {
                    (
                        namespace.clone(),
                        group.clone(),
                        resource.clone(),
                        verb.clone(),
                        name.map(Into::into),
                    )
                };
                self.0.extend(grant.verbs.iter().map(rule));
            }
        }
    }

    /// The `rules` of a Role for each namespace, with nothing that a wider rule allows already.
    pub(crate) fn by_namespace(&self) -> BTreeMap<Option<String>, Vec<Value>> {
        let mut verbs = BTreeMap::<_, Vec<_>>::new();
        for rule @ (namespace, group, resource, verb, name) in &self.0 {
            let wider = [(&None, &None), (&None, name), (namespace, &None)];
            let mut wider = wider.iter().map(|(namespace, name)| {
                (
                    (*namespace).clone(),
                    group.clone(),
                    resource.clone(),
                    verb.clone(),
                    (*name).clone(),
                )
            });
            if !wider.any(|wider| wider != *rule && self.0.contains(&wider)) {
                verbs
                    .entry((namespace, group, resource, name))
                    .or_default()
                    .push(verb);
            }
        }
        let mut roles = BTreeMap::<_, Vec<_>>::new();
        for ((namespace, group, resource, name), verbs) in verbs {
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            if let Some(name) = &name {
                rule["resourceNames"] = json!([name]);
            }
            roles.entry(namespace.clone()).or_default().push(rule);
        }
        roles
    }
}

impl Deployment {
    /// Roles and ClusterRoles, each followed by its binding. Each plugin has its own, which hold
    /// all that the host needs for it, so that applying those of one plugin never takes a right
    /// from another.
    pub(crate) fn objects(&self, plugins: &[Candidate], catalog: &Catalog) -> Result<Vec<Value>> {
        let each = plugins
            .iter()
            .map(|plugin| self.objects_of(plugin, catalog));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    fn objects_of(&self, plugin: &Candidate, catalog: &Catalog) -> Result<Vec<Value>> {
        let (mut accounts, version) = (BTreeMap::<Account, Rules>::new(), &plugin.version);
        let rules = version
            .rules(catalog, &self.host)
            .map_err(|why| anyhow!("plugin {}: {why}; give its CRD in --crds", version.name()))?;
        let impersonated = version
            .account()
            .and_then(|user| user.strip_prefix("system:serviceaccount:")?.split_once(':'));
        let own = accounts
            .entry(
                impersonated.map_or(self.account.clone(), |(namespace, name)| {
                    (namespace.into(), name.into())
                }),
            )
            .or_default();
        rules
            .iter()
            .chain(&events(&rules, &self.host))
            .for_each(|rule| own.add(rule, None));

        let host = accounts.entry(self.account.clone()).or_default();
        if let Some((namespace, name)) = impersonated {
            host.add(
                &Grant::new("", "serviceaccounts", &["impersonate"], Some(namespace)),
                Some(name),
            );
        }
        self.add_for_plugin(host, plugin, catalog);
        let state = Some(self.state_namespace.as_str());
        host.add(
            &Grant::new("events.k8s.io", "events", &["create", "patch"], state),
            None,
        );
        if self.leader_elect {
            host.add(
                &Grant::new(
                    "coordination.k8s.io",
                    "leases",
                    &["get", "list", "watch", "create", "patch", "delete"],
                    state,
                ),
                None,
            );
        }
        Ok(accounts
            .iter()
            .flat_map(|(account, rules)| {
                rules.by_namespace().into_iter().flat_map(|role| {
                    bound(
                        account,
                        &format!("kopje:{}:{}:{}", account.0, account.1, version.name()),
                        role,
                    )
                })
            })
            .collect())
    }

    fn add_for_plugin(&self, host: &mut Rules, plugin: &Candidate, catalog: &Catalog) {
        let version = &plugin.version;
        let state = Some(self.state_namespace.as_str());
        let pull_secrets = plugin
            .pull_secrets
            .iter()
            .map(|name| (self.state_namespace.clone(), name.clone()));
        for (namespace, name) in &Vec::from_iter(plugin.secrets.iter().cloned().chain(pull_secrets))
        {
            host.add(
                &Grant::new("", "secrets", &["get"], Some(namespace)),
                Some(name),
            );
        }
        // RBAC cannot narrow a create or a list by name.
        host.add(
            &Grant::new("", "configmaps", &["get", "patch", "delete"], state),
            Some(&format!("{FOOTPRINT_PREFIX}{}", version.name())),
        );
        if version.is_durable() || plugin.is_restricted() || !plugin.strategy.is_plain_swap() {
            host.add(
                &Grant::new("", "configmaps", &["create", "list"], state),
                None,
            );
        }
        if version.has_webhooks() {
            host.add(&Grant::new("", "secrets", &["create"], state), None);
            host.add(
                &Grant::new("", "secrets", &["get", "patch"], state),
                Some(&format!("{WEBHOOK_PREFIX}{}", self.webhook_route)),
            );
            for resource in [
                "validatingwebhookconfigurations",
                "mutatingwebhookconfigurations",
            ] {
                host.add(
                    &Grant::new(
                        "admissionregistration.k8s.io",
                        resource,
                        &["list", "create", "patch", "delete"],
                        None,
                    ),
                    None,
                );
            }
        }
        for converted in version.converted(catalog) {
            host.add(
                &Grant::new(
                    "apiextensions.k8s.io",
                    "customresourcedefinitions",
                    &["list"],
                    None,
                ),
                None,
            );
            host.add(
                &Grant::new(
                    "apiextensions.k8s.io",
                    "customresourcedefinitions",
                    &["patch"],
                    None,
                ),
                Some(&converted),
            );
        }
    }
}

pub(super) fn bound(
    (account_namespace, account): &Account,
    name: &str,
    (namespace, rules): (Option<String>, Vec<Value>),
) -> [Value; 2] {
    let kind = if namespace.is_some() {
        "Role"
    } else {
        "ClusterRole"
    };
    let mut metadata = json!({ "name": name });
    if let Some(namespace) = namespace {
        metadata["namespace"] = namespace.into();
    }
    let subject =
        json!({"kind": "ServiceAccount", "namespace": account_namespace, "name": account});
    let version = format!("{RBAC}/v1");
    let role = json!({"apiGroup": RBAC, "kind": kind, "name": name});
    [
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({"apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata, "roleRef": role, "subjects": [subject]}),
    ]
}

/// Events are posted wherever objects are patched.
pub(super) fn events(rules: &[Grant], host: &Settings) -> Vec<Grant> {
    let patching = rules.iter().filter(|rule| {
        rule.verbs
            .iter()
            .any(|verb| matches!(verb.as_str(), "patch" | "*"))
    });
    // In a host that has namespaces, what reaches beyond them is taken for cluster-scoped, and
    // has its Events in `default`.
    let everywhere = (!host.namespaces.is_empty()).then(|| vec!["default".to_owned()]);
    let events = Grant::new("events.k8s.io", "events", &["create", "patch"], None);
    patching
        .map(|rule| Grant {
            namespaces: rule.namespaces.clone().or_else(|| everywhere.clone()),
            ..events.clone()
        })
        .collect()
}
