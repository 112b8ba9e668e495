//! One version of a plugin: its manifest and its code.

use crate::call::guest::Guest;
use crate::declare::declaration::Declaration;
use crate::declare::manifest::{InvalidDeclaration, Manifest, PluginSettings};
use crate::ports::observer::Observer;
use crate::ports::role::Role;
use crate::work::deletion_guard::DeletionGuard;
use crate::work::rate_limits::RateLimits;
use crate::work::rollout::Deletions;
use crate::work::version::RunningVersion;
use std::ops::Deref;
use std::sync::Arc;

/// One version of a plugin, checked and ready to start.
#[derive(Clone)]
pub struct Version {
    manifest: Arc<Manifest>,
    pub(crate) guest: Arc<dyn Guest>,
    observer: Option<Arc<dyn Observer>>,
    rate_limits: Arc<RateLimits>,
    guard: Arc<DeletionGuard>,
}

impl Version {
    /// Checks a declaration. `build` tells this component and its settings from all others.
    pub fn check(
        declaration: &Declaration,
        settings: PluginSettings,
        build: &str,
        guest: Arc<dyn Guest>,
    ) -> Result<Self, InvalidDeclaration> {
        let manifest = Arc::new(Manifest::check(declaration, settings, build)?);
        let rate_limits = Arc::new(RateLimits::new(&manifest.quotas));
        Ok(Self {
            manifest,
            guest,
            observer: None,
            rate_limits,
            guard: Arc::default(),
        })
    }

    /// Has its passes, calls and requests reported.
    #[must_use]
    pub fn observed_by(self, observer: Arc<dyn Observer>) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Holds its deletions past `limit`, of which `sent` are spent. Those that follow from an edit
    /// that `old` has not handled, or from a later one, do not count.
    pub fn guard_deletions(&self, limit: usize, sent: usize, old: Option<&Self>) {
        self.guard
            .begin(limit, sent, old.map(|old| old.manifest.clone()));
    }

    /// Ends that. The objects that were held go on at the next [`Engine::order_rollout`](crate::Engine::order_rollout).
    pub fn release_deletions(&self) {
        self.guard.end();
    }

    /// What the guard has seen.
    pub fn deletions(&self) -> Deletions {
        self.guard.deletions()
    }

    /// Whether that is an activation of this version.
    pub(crate) fn runs_as(&self, running: &RunningVersion) -> bool {
        Arc::ptr_eq(&self.guard, &running.guard)
    }

    pub(crate) fn in_role(&self, role: Role) -> Arc<RunningVersion> {
        RunningVersion::new(
            self.manifest.clone(),
            role,
            self.observer.clone(),
            self.rate_limits.clone(),
            self.guard.clone(),
        )
    }
}

impl Deref for Version {
    type Target = Manifest;

    fn deref(&self) -> &Manifest {
        &self.manifest
    }
}
