//! Events about a plugin as a whole.

use super::listing::Files;
use crate::plugin_object::ObjectName;
use crate::supervisor::services::Services;
use kopje_engine::{KubernetesEvent, Redactor, Reference};

/// The plugin's object, or for a file the host's pod.
pub(super) struct Subject(Reference);

impl Subject {
    pub(super) fn of(services: &Services, stem: &str, files: &Files) -> Self {
        if let Some((name, object)) = ObjectName::of_stem(stem).zip(files.object.as_ref()) {
            return Self(name.reference(&object.uid));
        }
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self(Reference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            namespace: variable("POD_NAMESPACE")
                .unwrap_or_else(|| services.context.namespace.clone()),
            name: variable("POD_NAME")
                .or_else(|| variable("HOSTNAME"))
                .unwrap_or_else(|| "kopje".into()),
            uid: variable("POD_UID").unwrap_or_default(),
        })
    }

    pub(super) fn post(
        &self,
        services: &Services,
        plugin: &str,
        (action, reason): (&str, &str),
        warning: bool,
        note: &str,
    ) {
        services.io.events.post(KubernetesEvent {
            core: None,
            plugin: plugin.into(),
            account: None,
            is_hosts: true,
            regarding: self.0.clone(),
            warning,
            reason: reason.into(),
            action: action.into(),
            note: Redactor::default().clean(note, 1024),
        });
    }
}
