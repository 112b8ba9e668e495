//! Which namespaces a subscription covers.

use super::object::Object;
use super::selector::Selector;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) type NamespaceSet = BTreeSet<Arc<str>>;

#[derive(Debug)]
pub(crate) enum Namespaces {
    /// Those of the host: all, or the ones it was started with.
    Default,
    Named(NamespaceSet),
    /// Chosen among the cluster's namespaces as they come and go.
    Followed {
        patterns: Vec<String>,
        labels: Selector,
    },
}

impl Namespaces {
    pub(crate) fn parse(patterns: &[String], selectors: &[Value]) -> Result<Self, String> {
        patterns
            .iter()
            .try_for_each(|pattern| check_pattern(pattern))?;
        Ok(
            if !selectors.is_empty() || !patterns.iter().all(|pattern| is_dns_label(pattern)) {
                Self::Followed {
                    patterns: patterns.to_vec(),
                    labels: Selector::all_of(selectors)?,
                }
            } else if patterns.is_empty() {
                Self::Default
            } else {
                Self::Named(patterns.iter().map(|name| name.as_str().into()).collect())
            },
        )
    }

    /// Whether a followed namespace is chosen.
    pub(crate) fn chooses(&self, namespace: &Object) -> bool {
        let Self::Followed { labels, .. } = self else {
            return false;
        };
        self.allows_name(namespace.name()) && labels.matches(|key| namespace.label(key))
    }

    pub(crate) fn has_labels(&self) -> bool {
        matches!(self, Self::Followed { labels, .. } if !labels.is_empty())
    }

    /// Those that the patterns rule out by their whole name.
    pub(crate) fn excluded(&self) -> Vec<&str> {
        let Self::Followed { patterns, .. } = self else {
            return Vec::new();
        };
        let negated = patterns
            .iter()
            .filter_map(|pattern| pattern.strip_prefix('!'));
        negated
            .filter(|name| is_dns_label(name) && !self.allows_name(name))
            .collect()
    }

    /// The last pattern that fits decides, and a list that starts with a negation starts from all
    /// namespaces.
    pub(crate) fn allows_name(&self, name: &str) -> bool {
        let Self::Followed { patterns, .. } = self else {
            return true;
        };
        let verdict = patterns
            .iter()
            .rev()
            .find_map(|pattern| verdict_of(pattern, name));
        verdict.unwrap_or_else(|| patterns.first().is_none_or(|first| first.starts_with('!')))
    }
}

/// The values of a host's `--namespace`, each a list with commas, as kopf takes them.
#[derive(Clone, Debug, Default)]
pub struct NamespacePatterns(Vec<Vec<String>>);

impl NamespacePatterns {
    /// Refuses a value that is no such list.
    pub fn check(value: &str) -> Result<(), String> {
        value
            .split(',')
            .try_for_each(|pattern| check_pattern(pattern.trim()))
    }

    pub(crate) fn new(values: &[String]) -> Self {
        let list = |value: &String| value.split(',').map(|one| one.trim().to_owned()).collect();
        Self(values.iter().map(list).collect())
    }

    /// None if any is a pattern.
    pub(crate) fn names(&self) -> Option<NamespaceSet> {
        self.0
            .iter()
            .flatten()
            .map(|name| is_dns_label(name).then(|| name.as_str().into()))
            .collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A value adds to those before it, unless it starts with `!` and so narrows them.
    pub(crate) fn allows(&self, name: &str) -> bool {
        let narrows = |list: &Vec<String>| list[0].starts_with('!');
        self.0
            .iter()
            .fold(self.0.first().is_none_or(narrows), |so_far, list| {
                let last = list
                    .iter()
                    .rev()
                    .find_map(|pattern| verdict_of(pattern, name));
                if narrows(list) {
                    return so_far && last != Some(false);
                }
                // As in kopf, what follows a `!` can only bring back what the first pattern had.
                let mut leading = list.iter().take_while(|pattern| !pattern.starts_with('!'));
                so_far
                    || (last == Some(true)
                        && leading.any(|pattern| verdict_of(pattern, name).is_some()))
            })
    }

    /// Those that are ruled out by their whole name.
    pub(crate) fn excluded(&self) -> Vec<&str> {
        let negated = self
            .0
            .iter()
            .flatten()
            .filter_map(|pattern| pattern.strip_prefix('!'));
        negated
            .filter(|name| is_dns_label(name) && !self.allows(name))
            .collect()
    }
}

fn check_pattern(pattern: &str) -> Result<(), String> {
    let glob = pattern.strip_prefix('!').unwrap_or(pattern);
    if is_dns_label(&glob.replace(['*', '?'], "x")) {
        return Ok(());
    }
    Err(format!(
        "{pattern:?} is not a namespace or a pattern such as team-* or !kube-*"
    ))
}

/// Whether the pattern chooses the name or rules it out. None if it does not fit.
fn verdict_of(pattern: &str, name: &str) -> Option<bool> {
    let glob = pattern.strip_prefix('!');
    fits(glob.unwrap_or(pattern).as_bytes(), name.as_bytes()).then_some(glob.is_none())
}

fn fits(glob: &[u8], name: &[u8]) -> bool {
    // `reachable[n]`: the glob so far can stand for the first n bytes. No backtracking, so no
    // blow-up.
    let mut reachable = vec![false; name.len() + 1];
    reachable[0] = true;
    for &symbol in glob {
        if symbol == b'*' {
            (1..=name.len()).for_each(|n| reachable[n] |= reachable[n - 1]);
        } else {
            (1..=name.len()).rev().for_each(|n| {
                reachable[n] = reachable[n - 1] && (symbol == b'?' || symbol == name[n - 1])
            });
            reachable[0] = false;
        }
    }
    reachable[name.len()]
}

/// Whether the text is valid as the name of a namespace or a plugin.
pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text
            .bytes()
            .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn chosen(patterns: &[&str]) -> Vec<&'static str> {
        let patterns: Vec<String> = patterns.iter().map(|&p| p.into()).collect();
        let namespaces = Namespaces::parse(&patterns, &[]).unwrap();
        let named = |name: &str| {
            Object::from_value(&json!({"metadata": {"name": name, "uid": "u"}})).unwrap()
        };
        ["default", "team-a", "team-ab", "team-test"]
            .into_iter()
            .filter(|n| namespaces.chooses(&named(n)))
            .collect()
    }

    #[test]
    fn a_hosts_patterns_are_read_as_kopf_reads_them() {
        let allowed = |values: &[&str]| -> Vec<&str> {
            let values: Vec<String> = values.iter().map(|&value| value.into()).collect();
            let patterns = NamespacePatterns::new(&values);
            let all = ["app-live", "app-pr-1", "app-pr-2", "other", "other-pr-1"];
            all.into_iter()
                .filter(|name| patterns.allows(name))
                .collect()
        };
        assert_eq!(allowed(&["app-*,!*-pr-*,*-pr-1"]), ["app-live", "app-pr-1"]);
        assert_eq!(allowed(&["!*-pr-*"]), ["app-live", "other"]);
        assert_eq!(allowed(&["!*-pr-*,*-2"]), ["app-live", "app-pr-2", "other"]);
        assert_eq!(
            allowed(&["app-*", "!app-pr-?", "other"]),
            ["app-live", "other"]
        );
        assert_eq!(allowed(&["*-live,other"]), ["app-live", "other"]);
    }

    #[test]
    fn the_last_pattern_that_fits_decides() {
        assert_eq!(chosen(&["team-*", "!*-test"]), ["team-a", "team-ab"]);
        assert_eq!(chosen(&["!team-*", "team-?"]), ["default", "team-a"]);
    }
}
