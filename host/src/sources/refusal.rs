//! Tells of a file that does not load: in the log, in a metric, and in an Event on the host's pod.

use crate::load::candidate::Candidate;
use crate::status::LoadErrorStatus;
use crate::supervisor::services::Services;
use kopje_engine::{KubernetesEvent, Redactor, Reference};

pub(super) fn report_refusal(
    services: &Services,
    LoadErrorStatus { file, error, .. }: &LoadErrorStatus,
    running: Option<&Candidate>,
) {
    let path = services.context.plugin_dir.join(file);
    match running.map(|running| &running.version) {
        Some(old) => {
            tracing::error!(plugin = %old.name(), version = %old.label(), "{} is refused, and the old version keeps serving: {error}", path.display());
        }
        None => tracing::error!("{} is not loaded: {error}", path.display()),
    }
    services.status.lock().load_failures += 1;

    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let regarding = Reference {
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
        regarding,
        warning: true,
        reason: "LoadFailed".into(),
        action: "load".into(),
        note: Redactor::default().clean(&format!("{file}: {error}"), 1024),
    });
}
