//! What one replica knows of a rollout. The files after this one add what it does.

use super::old_version;
use crate::load::bundle::Bundle;
use crate::load::candidate::Candidate;
use crate::rollout_record::{KnownVersion, RolloutRecord, RolloutRequest, RolloutStatus};
use crate::sources::events::Subject;
use crate::sources::running::running_from;
use crate::supervisor::PluginSupervisor;
use crate::supervisor::services::Services;
use kopje_engine::Role;
use std::sync::Arc;
use tokio::time::Instant;

pub(super) struct Controller {
    pub(super) supervisor: Arc<PluginSupervisor>,
    pub(super) stem: String,
    pub(super) subject: Subject,
    pub(super) new: Candidate,
    pub(super) bundle: Bundle,
    pub(super) wanted: KnownVersion,
    /// What ran here when the new version came, and what ran before a restart.
    pub(super) before: [Option<KnownVersion>; 2],
    /// Versions in memory, of which one may be the old one.
    pub(super) loaded: Vec<Candidate>,
    pub(super) old_checked: Option<Instant>,
    pub(super) record: RolloutRecord,
    /// The footprint's, with the role in which it was last read.
    pub(super) stored: Option<(RolloutRecord, Role)>,
    pub(super) request: Option<RolloutRequest>,
    pub(super) read_at: Instant,
    pub(super) written_at: Instant,
    pub(super) has_started_canary: bool,
    /// What the engine was last told: for which term, and how many steps.
    pub(super) ordered: Option<(Role, Option<usize>)>,
    /// The build that is kept as the last good one.
    pub(super) kept: Option<String>,
    /// The time of the state that was last logged.
    pub(super) announced: Option<jiff::Timestamp>,
}

impl Controller {
    pub(super) async fn new(
        supervisor: Arc<PluginSupervisor>,
        stem: &str,
        subject: Subject,
        new: Candidate,
        bundle: Bundle,
        earlier: Option<&Self>,
    ) -> Self {
        let services = supervisor.services();
        let running = running_from(services, new.version.name(), stem).map(|(running, _)| running);
        let before = match &running {
            Some(running) => [Some(old_version::describe(running)), None],
            None => [None, old_version::describe_kept(services, stem).await],
        };
        let loaded = running
            .into_iter()
            .chain(
                earlier
                    .into_iter()
                    .flat_map(|earlier| earlier.loaded.clone()),
            )
            .collect();
        Self {
            stem: stem.into(),
            subject,
            wanted: old_version::describe(&new),
            new,
            bundle,
            before,
            loaded,
            old_checked: None,
            record: RolloutRecord::default(),
            stored: None,
            request: None,
            read_at: Instant::now(),
            written_at: Instant::now(),
            has_started_canary: false,
            ordered: None,
            kept: None,
            announced: None,
            supervisor,
        }
    }

    pub(super) fn services(&self) -> &Services {
        self.supervisor.services()
    }

    pub(super) fn name(&self) -> &str {
        self.new.version.name()
    }

    pub(super) fn new_version(&self) -> &Candidate {
        &self.new
    }

    pub(super) fn running(&self) -> Option<(Candidate, Role)> {
        running_from(self.services(), self.name(), &self.stem)
    }

    pub(super) fn runs(&self, candidate: &Candidate) -> bool {
        self.running()
            .is_some_and(|(running, _)| Arc::ptr_eq(&running.version, &candidate.version))
    }

    pub(super) fn is_stored(&self) -> bool {
        self.stored
            .as_ref()
            .is_some_and(|(stored, _)| *stored == self.record)
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_stored() && self.record.status().is_none_or(RolloutStatus::is_over)
    }
}
