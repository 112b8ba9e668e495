//! What the supervisor runs plugins with.

use super::names::Names;
use crate::election::replica::Election;
use crate::election::term::Term;
use crate::host_io::HostIo;
use crate::load::candidate::Candidate;
use crate::load::context::LoadContext;
use crate::load::last_good::LastGood;
use crate::status::HostStatus;
use kopje_engine::{Engine, Role};
use std::sync::Arc;

pub(crate) struct Services {
    pub(crate) engine: Engine,
    pub(crate) io: Arc<HostIo>,
    /// None without `--leader-elect`.
    pub(crate) election: Option<Arc<Election>>,
    pub(crate) context: LoadContext,
    pub(crate) status: Arc<HostStatus>,
    pub(crate) last_good: LastGood,
    pub(crate) names: Names,
}

impl Services {
    /// This replica's role for a plugin in which it has this term, or none.
    pub(super) fn role(&self, term: Option<&Term>) -> Role {
        match term {
            Some(term) => term.role(),
            None if self.election.is_some() => Role::Standby,
            None => Role::Sole,
        }
    }

    pub(super) fn apply_pause(&self, stem: &str, candidate: &Candidate) {
        let version = &candidate.version;
        let is_paused = self
            .status
            .lock()
            .paused
            .get(stem)
            .copied()
            .unwrap_or(candidate.is_paused);
        if self.engine.set_paused(version.name(), is_paused) {
            let word = if is_paused { "paused" } else { "resumed" };
            tracing::info!(plugin = %version.title(), "{word}");
        }
    }

    pub(super) async fn last_good_version(&self, stem: &str) -> Option<Candidate> {
        Candidate::last_good(&self.context, &self.last_good, stem).await
    }
}
