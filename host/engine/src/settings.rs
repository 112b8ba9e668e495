//! What the host was started with.

use crate::data::namespaces::{NamespacePatterns, Namespaces};
use std::collections::BTreeSet;
use std::sync::Arc;

/// What the host was started with.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The namespaces of the subscriptions that name none; empty for all, and if `patterns` choose.
    pub namespaces: BTreeSet<Arc<str>>,
    /// Empty unless those namespaces are chosen as they come and go.
    pub patterns: NamespacePatterns,
    /// How many objects are worked on at once.
    pub workers: usize,
    /// About how many bytes the cached objects may take.
    pub cache_limit: Option<usize>,
    /// How many objects one poll goes through, before it lets go of the lock. At least one.
    pub objects_per_poll: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespaces: BTreeSet::new(),
            patterns: NamespacePatterns::default(),
            workers: 64,
            cache_limit: None,
            objects_per_poll: 1000,
        }
    }
}

impl Settings {
    /// Cluster-scoped objects, whose namespace is empty, are always covered.
    pub fn covers(&self, namespace: &str) -> bool {
        let is_named = self.namespaces.is_empty() || self.namespaces.contains(namespace);
        namespace.is_empty() || (is_named && self.patterns.allows(namespace))
    }

    /// The defaults, with these values of `--namespace`.
    pub fn scoped_to(values: &[String]) -> Self {
        let patterns = NamespacePatterns::new(values);
        match patterns.names() {
            Some(namespaces) => Self {
                namespaces,
                ..Self::default()
            },
            None => Self {
                patterns,
                ..Self::default()
            },
        }
    }

    /// Whether the patterns that apply to a subscription, its own or else the host's, allow a name.
    pub(crate) fn allows_name(&self, namespaces: &Namespaces, name: &str) -> bool {
        match namespaces {
            Namespaces::Default => self.patterns.allows(name),
            own => own.allows_name(name),
        }
    }
}
