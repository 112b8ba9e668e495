//! Why a plugin does not load.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LoadFailure {
    /// The name of the YAML, if that is at fault rather than the component.
    pub(crate) yaml: Option<String>,
    pub(crate) message: String,
    pub(crate) kind: LoadFailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoadFailureKind {
    /// Only other content can help.
    Permanent,
    /// The file is probably still being written.
    Incomplete,
    /// The same content may load later.
    Temporary,
    /// The same, and nothing is wrong with the plugin.
    Outage,
}

impl LoadFailure {
    pub(crate) fn new(kind: LoadFailureKind, message: impl ToString) -> Self {
        Self {
            yaml: None,
            message: message.to_string(),
            kind,
        }
    }

    pub(crate) fn permanent(message: impl ToString) -> Self {
        Self::new(LoadFailureKind::Permanent, message)
    }

    /// For files that have changed while they were being loaded.
    pub(crate) fn superseded() -> Self {
        Self::new(LoadFailureKind::Incomplete, "it has changed")
    }

    pub(crate) fn in_yaml(self, name: &str) -> Self {
        Self {
            yaml: Some(name.into()),
            ..self
        }
    }
}
