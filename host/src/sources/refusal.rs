//! Tells of a file that does not load: in the log, in a metric, and in an Event on its object or
//! the host's pod.

use super::events::Subject;
use super::listing::Files;
use crate::load::candidate::Candidate;
use crate::status::LoadErrorStatus;
use crate::supervisor::services::Services;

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

    let plugin = running.map_or("kopje", |running| running.version.name());
    let subject = Subject::of(services, file, files);
    subject.post(
        services,
        plugin,
        ("load", "LoadFailed"),
        true,
        &format!("{file}: {error}"),
    );
}
