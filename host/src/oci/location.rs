//! Where in a registry a plugin is.

use oci_client::Reference;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Location(pub(super) Reference);

impl Location {
    /// Whether it names a digest, whose content can never change.
    pub(crate) fn is_pinned(&self) -> bool {
        self.0.digest().is_some()
    }

    /// Whether it is in `HOST[/PATH]`, or the prefix is `*`.
    pub(crate) fn is_below(&self, prefix: &str) -> bool {
        let prefix = prefix.trim_start_matches("oci://").trim_end_matches('/');
        let whole = format!("{}/{}/", self.0.registry(), self.0.repository());
        prefix == "*" || whole.starts_with(&format!("{prefix}/"))
    }

    /// With its tag too, for people to read.
    pub(crate) fn pinned_to(&self, digest: &str) -> String {
        let text = self.to_string();
        format!("{}@{digest}", text.split('@').next().unwrap_or_default())
    }

    /// The last part of its repository.
    pub(crate) fn name(&self) -> &str {
        self.0.repository().rsplit('/').next().unwrap_or_default()
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rest = text.strip_prefix("oci://").unwrap_or(text);
        // Docker would take a name with no registry for one of Docker Hub's, which nobody means by
        // oci://.
        let has_registry = rest
            .split_once('/')
            .is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
        let reference = rest
            .parse::<Reference>()
            .ok()
            .filter(|reference| reference.digest().is_none_or(|d| d.starts_with("sha256:")));
        reference.filter(|_| has_registry).map(Self).ok_or_else(|| {
            "write oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:DIGEST".into()
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "oci://{}", self.0.whole())
    }
}
