//! What the endpoints read.

use crate::election::replica::Election;
use crate::host_io::HostIo;
use crate::status::{HostStatus, IdleFile};
use kopje_engine::Engine;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) struct HostView {
    pub(crate) engine: Engine,
    pub(crate) io: Arc<HostIo>,
    pub(crate) election: Option<Arc<Election>>,
    pub(crate) status: Arc<HostStatus>,
    pub(crate) plugin_dir: PathBuf,
    /// Of this replica.
    pub(crate) identity: String,
}

impl HostView {
    pub(super) fn idle_files(&self) -> Vec<IdleFile> {
        self.status.idle_files(self.election.as_deref())
    }
}
