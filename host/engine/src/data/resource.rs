//! A resource as discovery describes it, and the ways to see its objects.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

/// One resource at one version, as discovery describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    /// Empty for the core group.
    pub group: String,
    /// The version.
    pub version: String,
    /// The name in URLs.
    pub plural: String,
    /// The kind of its objects.
    pub kind: String,
    /// Its short names, and last its singular.
    pub aliases: Vec<String>,
    /// Such as `all`.
    pub categories: Vec<String>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether it can be listed and watched.
    pub watchable: bool,
    /// Whether status is written through a subresource.
    pub has_status: bool,
    /// Such as `status` and `scale`.
    pub subresources: Vec<String>,
    /// As discovery lists them.
    pub verbs: Vec<String>,
}

impl Resource {
    /// A namespaced resource that every cluster serves at `v1`.
    pub fn built_in(group: &str, plural: &str, kind: &str) -> Arc<Self> {
        let group = group.into();
        let version = "v1".into();
        let plural = plural.into();
        let kind = kind.into();
        Arc::new(Self {
            group,
            version,
            plural,
            kind,
            namespaced: true,
            ..Self::default()
        })
    }

    /// As in an object's `apiVersion`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// Whether the two are the same objects, at whichever version.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.group == other.group && self.plural == other.plural
    }

    pub(crate) fn is_core(&self, plural: &str) -> bool {
        self.group.is_empty() && self.plural == plural
    }

    fn identity(&self) -> [&str; 3] {
        [&self.plural, &self.group, &self.version]
    }
}

/// Without the version, as in `deployments.apps`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        if self.group.is_empty() {
            Ok(())
        } else {
            write!(f, ".{}", self.group)
        }
    }
}

/// One way to see a resource's objects. Views are equal even if discovery's details have changed.
#[derive(Clone, Debug)]
pub struct View {
    /// The resource and version.
    pub resource: Arc<Resource>,
    /// Whether objects are cut down to their metadata.
    pub metadata_only: bool,
    /// The user to impersonate; none for the host itself. No two accounts share a cache.
    pub account: Option<Arc<str>>,
}

impl View {
    /// Whole objects.
    pub fn whole(resource: Arc<Resource>) -> Self {
        Self {
            resource,
            metadata_only: false,
            account: None,
        }
    }

    /// Their metadata alone.
    pub fn metadata(resource: Arc<Resource>) -> Self {
        Self {
            resource,
            metadata_only: true,
            account: None,
        }
    }

    /// Inputs of different shapes cannot be compared.
    pub(crate) fn shape(&self) -> String {
        self.resource.api_version() + if self.metadata_only { ";metadata" } else { "" }
    }
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for View {}

impl PartialOrd for View {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for View {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_resource = if Arc::ptr_eq(&self.resource, &other.resource) {
            Ordering::Equal
        } else {
            self.resource.identity().cmp(&other.resource.identity())
        };
        by_resource
            .then(self.metadata_only.cmp(&other.metadata_only))
            .then_with(|| self.account.cmp(&other.account))
    }
}
