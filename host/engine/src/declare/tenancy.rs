//! What holds a tenant's plugin to the rights of its service account.
//!
//! The API server judges its requests and watches. It has no say in what a webhook is shown, so the
//! host asks it beforehand what the account may do.

use super::access::Access;
use super::subscription::Subscription;
use crate::data::catalog::Catalog;
use crate::data::resource::Resource;
use std::sync::Arc;

/// Whose a plugin is, and what its account was found to be allowed.
#[derive(Clone, Debug, PartialEq)]
pub struct Tenancy {
    /// Of its `Plugin` object.
    pub namespace: String,
    /// Of that object.
    pub name: String,
    /// Whether its subscriptions cover the host's namespaces, and not just its own.
    pub sees_all: bool,
    /// What its webhooks may review, in its own namespace.
    pub reviews: Vec<Review>,
}

/// One kind of request that a webhook reviews.
#[derive(Clone, Debug, PartialEq)]
pub struct Review {
    /// Such as `validate`.
    pub trigger: &'static str,
    /// Whose requests it reviews.
    pub resource: Arc<Resource>,
    /// Empty for the resource itself.
    pub subresource: String,
}

impl Review {
    pub(super) fn of(subscription: &Subscription, resource: Arc<Resource>) -> Option<Self> {
        Some(Self {
            trigger: subscription.webhook()?.name(),
            resource,
            subresource: subscription
                .handler
                .as_ref()?
                .admission
                .subresource
                .to_string(),
        })
    }

    pub(super) fn all_of(subscription: &Subscription, catalog: &Catalog) -> Vec<Self> {
        let names = subscription.resources.iter();
        names
            .flat_map(|name| catalog.resolve(name).unwrap_or_default())
            .filter_map(|resource| Self::of(subscription, resource))
            .collect()
    }

    /// The verbs with which an account could see and do as much by itself. The error says why no
    /// rights would be enough.
    pub fn verbs(&self) -> Result<&'static [&'static str], &'static str> {
        let access = Access {
            subresource: Some(&*self.subresource).filter(|name| !name.is_empty()),
            ..Access::new("get", &self.resource, "")
        };
        // A changed request goes on with its sender's rights, which may hand out further ones.
        let gives_rights = (access.is_sensitive() && !self.resource.is_core("secrets"))
            || self.resource.group == "kopje.dev";
        match self.trigger {
            "convert" => Err("a conversion serves every namespace"),
            _ if !self.resource.namespaced => Err("its objects are in no namespace"),
            _ if gives_rights => Err("its requests hand out rights"),
            "mutate" => Ok(&["get", "patch", "create"]),
            _ => Ok(&["get", "patch"]),
        }
    }

    /// As a rule of a Role names it.
    pub fn plural(&self) -> String {
        let name = format!("{}/{}", self.resource.plural, self.subresource);
        name.trim_end_matches('/').into()
    }
}

impl Tenancy {
    pub(super) fn permits(&self, review: &Review) -> Result<(), String> {
        if self.reviews.contains(review) {
            return Ok(());
        }
        let why = match review.verbs() {
            Ok(verbs) => format!("; grant its account {} on that", verbs.join(", ")),
            Err(why) => format!(", since {why}; that takes a ClusterPlugin"),
        };
        Err(format!(
            "a Plugin may not {} {}{why}",
            review.trigger,
            review.plural()
        ))
    }
}
