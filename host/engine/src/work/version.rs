//! A version of a plugin in the role in which this replica runs it.

use super::deletion_guard::DeletionGuard;
use super::rate_limits::RateLimits;
use crate::declare::kopf::{KopfSettings, KopfTakeover};
use crate::declare::manifest::Manifest;
use crate::ports::observer::Observer;
use crate::ports::role::Role;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

/// Resolves when nothing holds a [`RunningVersion`] any more.
pub(crate) type Released = Shared<oneshot::Receiver<()>>;

/// There is one of these for each activation, and each of its calls and passes holds it.
pub(crate) struct RunningVersion {
    manifest: Arc<Manifest>,
    pub(crate) role: Role,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) rate_limits: Arc<RateLimits>,
    pub(crate) guard: Arc<DeletionGuard>,
    /// Set by a kopf operator's `startup`.
    pub(crate) kopf_settings: OnceLock<KopfSettings>,
    /// Never sent. Dropping it resolves `released`.
    _in_use: oneshot::Sender<()>,
    released: Released,
}

impl RunningVersion {
    pub(crate) fn new(
        manifest: Arc<Manifest>,
        role: Role,
        observer: Option<Arc<dyn Observer>>,
        rate_limits: Arc<RateLimits>,
        guard: Arc<DeletionGuard>,
    ) -> Arc<Self> {
        let (_in_use, released) = oneshot::channel();
        Arc::new(Self {
            manifest,
            role,
            observer,
            rate_limits,
            guard,
            kopf_settings: OnceLock::new(),
            _in_use,
            released: released.shared(),
        })
    }

    /// The same version, for another activation.
    pub(crate) fn in_role(&self, role: Role) -> Arc<Self> {
        Self::new(
            self.manifest.clone(),
            role,
            self.observer.clone(),
            self.rate_limits.clone(),
            self.guard.clone(),
        )
    }

    /// Whether it can go on from what another version has in memory, as it does at a swap.
    pub(crate) fn can_continue(&self, other: &Self) -> bool {
        self.role.is_same_term(&other.role)
            && self.account == other.account
            && self.has_same_scope(other)
    }

    /// Where to take objects over from. The YAML overrides the operator's own settings.
    pub(crate) fn takeover(&self) -> Option<&KopfTakeover> {
        self.kopf
            .as_ref()
            .or(self.kopf_settings.get().map(|settings| &settings.state))
    }

    pub(crate) fn released(&self) -> Released {
        self.released.clone()
    }
}

impl Deref for RunningVersion {
    type Target = Manifest;

    fn deref(&self) -> &Manifest {
        &self.manifest
    }
}
