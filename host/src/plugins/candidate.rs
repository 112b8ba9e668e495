//! A version that has been compiled, registered and checked, without touching the cluster.

use super::settings::{OnUnload, Settings};
use super::source::{Failure, Outlook, Source};
use kopje_engine::Version;
use kopje_sandbox::{LoadError, Program, Sandbox};
use std::sync::Arc;

/// How much of the build's digest logs show.
const SHOWN_DIGITS: usize = 8;

#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) version: Arc<Version>,
    pub(super) program: Arc<Program>,
    pub(super) build: String,
    pub(super) on_unload: OnUnload,
}

impl Candidate {
    pub(super) async fn prepare(sandbox: &Sandbox, source: &Source, file: String, yaml: &str) -> Result<Self, Failure> {
        let settings = source.yaml.as_deref().map(Settings::parse).transpose();
        let settings = settings.map_err(|why| Failure::new(Outlook::Lasting, why).in_yaml(yaml))?.unwrap_or_default();
        let log = Arc::new(move |level, message: &str| crate::logging::report_from_file(level, &file, message));
        let loaded = sandbox.load(source.wasm.clone(), settings.config(), settings.limits(), log).await;
        let (program, declaration) = loaded.map_err(|error| match error {
            LoadError::Empty | LoadError::Incomplete => Failure::new(Outlook::Unfinished, error),
            LoadError::Invalid(_) => Failure::new(Outlook::Lasting, error),
            LoadError::Unavailable(_) => Failure::new(Outlook::Passing, error),
        })?;
        let version =
            Version::check(&declaration, settings.for_engine(), &source.build[..SHOWN_DIGITS], program.clone());
        let version = Arc::new(version.map_err(|error| Failure::new(Outlook::Lasting, error))?);
        Ok(Self { version, program, build: source.build.clone(), on_unload: settings.on_unload })
    }
}
