//! Tells of a file that does not load: in the log, in a metric, and in an Event on its object or
//! the host's pod.

use super::listing::Files;
use crate::load::candidate::Candidate;
use crate::plugin_object::ObjectName;
use crate::status::LoadErrorStatus;
use crate::supervisor::services::Services;
use kopje_engine::{KubernetesEvent, Redactor, Reference};

pub(super) fn report_refusal(
    services: &Services,
    LoadErrorStatus { file, error, .. }: &LoadErrorStatus,
    files: &Files,
    running: Option<&Candidate>,
) {
    let path = services.context.path_of(file);
    match running.map(|running| &running.version) {
        Some(old) => {
            tracing::error!(plugin = %old.title(), version = %old.label(), "{path} is refused, and the old version keeps serving: {error}");
        }
        None => tracing::error!("{path} is not loaded: {error}"),
    }
    services.status.lock().load_failures += 1;

    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let object = ObjectName::of_stem(file).zip(files.object.as_ref());
    let pod = Reference {
        api_version: "v1".into(),
        kind: "Pod".into(),
        namespace: variable("POD_NAMESPACE").unwrap_or_else(|| services.context.namespace.clone()),
        name: variable("POD_NAME")
            .or_else(|| variable("HOSTNAME"))
            .unwrap_or_else(|| "kopje".into()),
        uid: variable("POD_UID").unwrap_or_default(),
    };
    services.io.events.post(KubernetesEvent {
        core: None,
        plugin: running
            .map_or("kopje", |running| running.version.name())
            .into(),
        account: None,
        is_hosts: true,
        regarding: object.map_or(pod, |(name, object)| name.reference(&object.uid)),
        warning: true,
        reason: "LoadFailed".into(),
        action: "load".into(),
        note: Redactor::default().clean(&format!("{file}: {error}"), 1024),
    });
}
