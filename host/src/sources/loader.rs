//! Follows one NAME.wasm and its YAML, for as long as either is in the directory.

use super::listing::{File, Files};
use super::plugin_file::{Attempt, PluginFile};
use super::refusal::report_refusal;
use super::running::{follow_rights, outdated};
use super::source::Source;
use super::throttle::LoadThrottle;
use crate::load::bundle::Bundle;
use crate::load::error::{LoadFailure, LoadFailureKind};
use crate::plugin_object::tenant_of;
use crate::status::{LoadErrorStatus, Loading, ObjectAttempt};
use jiff::Timestamp;
use kopje_engine::Backoff;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

/// For delete-then-copy.
const UNLOAD_GRACE: Duration = Duration::from_secs(2);
/// The plugin may be on its way back under another file name, which is then a swap.
const LONGEST_HANDOVER: Duration = Duration::from_secs(30);
/// A failure that mends itself this soon was a file caught in the middle of being replaced.
const REPORT_DELAY: Duration = Duration::from_millis(500);
/// A component that was found incomplete is read again only after a delay in proportion to its
/// size, at this many bytes a second, so that a slow copy is not read over and over.
const REREAD_RATE: f64 = (10 << 20) as f64;
const LONGEST_REREAD_DELAY: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(30),
};

/// What the next load is to read.
#[derive(PartialEq)]
enum Reload {
    ChangedFiles,
    SameFiles,
}

pub(super) struct FileLoader {
    file: PluginFile,
    throttle: Arc<LoadThrottle>,
    rights_changed: Arc<Notify>,
    was_incomplete: bool,
    /// What was last reported, and for which build.
    reported: Option<(LoadFailure, Option<String>)>,
}

impl FileLoader {
    pub(super) fn new(file: PluginFile, throttle: Arc<LoadThrottle>) -> Self {
        Self {
            file,
            throttle,
            rights_changed: Arc::default(),
            was_incomplete: false,
            reported: None,
        }
    }

    /// Returns its stem, once no file has it and its plugin is unloaded.
    pub(super) async fn follow(mut self, first_load: Loading) -> String {
        let status = self.file.services().status.clone();
        let _rights = tenant_of(&self.file.stem).map(|_| {
            let following = follow_rights(
                self.file.supervisor.clone(),
                self.file.stem.clone(),
                self.rights_changed.clone(),
            );
            AbortOnDropHandle::new(tokio::spawn(following))
        });
        let mut first_load = Some(first_load);
        loop {
            let files = self
                .file
                .listing
                .borrow_and_update()
                .get(&self.file.stem)
                .cloned()
                .unwrap_or_default();
            // A YAML that has lost its source may merely have been cut short.
            let was_remote = !files.yaml.is_empty() && self.file.was_remote();
            if was_remote || Source::is_named_by(&files).await {
                self.load_until_changed(&files, first_load.take()).await;
                continue;
            }
            status.lock().lone_settings.insert(self.file.stem.clone());
            status.lock().untried.remove(&self.file.stem);
            drop(first_load.take());
            let is_unloaded = self.unload_unless_changed(&files).await;
            status.lock().lone_settings.remove(&self.file.stem);
            if is_unloaded && files.yaml.is_empty() {
                return self.file.stem;
            }
        }
    }

    /// Loads the files, again and again if that may help, and returns when they have changed.
    async fn load_until_changed(&mut self, files: &Files, mut first_load: Option<Loading>) {
        let mut failures = 0;
        loop {
            let loading = first_load
                .take()
                .unwrap_or_else(|| self.file.services().status.begin_loading());
            if let Some(delay) = self.delay_before_reading(files)
                && timeout(delay, self.file.changed(files)).await.is_ok()
            {
                return;
            }
            let mut attempt = Attempt::default();
            let result = self.throttle.run(self.file.load(files, &mut attempt)).await;
            self.was_incomplete = result.as_ref().is_err_and(|failure| {
                failure.kind == LoadFailureKind::Incomplete && failure.yaml.is_none()
            });
            let reload = match result {
                Ok((name, bundle)) => {
                    failures = 0;
                    self.after_success(files, &attempt, &name, bundle, loading)
                        .await
                }
                Err(failure) => {
                    failures += 1;
                    self.after_failure(files, &attempt, failure, failures, loading)
                        .await
                }
            };
            if reload == Reload::ChangedFiles {
                return;
            }
        }
    }

    fn delay_before_reading(&self, files: &Files) -> Option<Duration> {
        let component = files.wasm.as_ref().filter(|_| self.was_incomplete);
        let of_component = component.map(|file| {
            Duration::from_secs_f64(file.size() as f64 / REREAD_RATE).min(LONGEST_REREAD_DELAY)
        });
        files
            .yaml
            .iter()
            .filter_map(File::time_until_stable)
            .chain(of_component)
            .max()
    }

    /// For an object's status.
    fn note_attempt(&self, files: &Files, failure: Option<&LoadFailure>) {
        if let Some(object) = &files.object {
            let attempt = ObjectAttempt {
                yaml: object.yaml.clone(),
                failure: failure.cloned(),
            };
            self.file
                .services()
                .status
                .update(|status| drop(status.attempts.insert(self.file.stem.clone(), attempt)));
        }
    }

    /// Waits for a reason to load again.
    async fn after_success(
        &mut self,
        files: &Files,
        attempt: &Attempt,
        name: &str,
        bundle: Bundle,
        loading: Loading,
    ) -> Reload {
        self.reported = None;
        let services = self.file.services();
        services.status.lock().errors.remove(&self.file.stem);
        services.status.lock().untried.remove(&self.file.stem);
        self.note_attempt(files, None);
        drop(loading);
        let is_outdated = async {
            let Some(rollout) = &self.file.rollout else {
                return outdated(services, name, &self.file.stem, bundle).await;
            };
            tokio::select! {
                () = rollout.ended() => {}
                () = attempt.secrets_changed(&services.context, &self.file.stem) => {}
            }
        };
        tokio::select! {
            () = self.file.changed(files) => Reload::ChangedFiles,
            () = self.rights_changed.notified() => Reload::SameFiles,
            () = is_outdated => Reload::SameFiles,
            () = attempt.source_updated(&services.context) => Reload::SameFiles,
        }
    }

    /// Reports a failure and waits for a reason to try again.
    async fn after_failure(
        &mut self,
        files: &Files,
        attempt: &Attempt,
        failure: LoadFailure,
        failures: u32,
        loading: Loading,
    ) -> Reload {
        let services = self.file.supervisor.services();
        let error = LoadErrorStatus {
            file: files.at_fault(&self.file.stem, Some(&failure)),
            at: Timestamp::now(),
            error: failure.message.clone(),
        };
        services
            .status
            .lock()
            .errors
            .insert(self.file.stem.clone(), error.clone());
        services.status.lock().untried.remove(&self.file.stem);
        self.file.fall_back().await;
        self.note_attempt(files, Some(&failure));
        drop(loading);

        if timeout(REPORT_DELAY, self.file.changed(files))
            .await
            .is_ok()
        {
            return Reload::ChangedFiles;
        }
        let kind = failure.kind;
        let report = Some((
            failure,
            attempt
                .build
                .clone()
                .filter(|_| kind != LoadFailureKind::Incomplete),
        ));
        if self.reported != report {
            self.reported = report;
            report_refusal(services, &error, files, self.file.running().as_ref());
        }

        if matches!(kind, LoadFailureKind::Temporary | LoadFailureKind::Outage) {
            // A name conflict ends when the other file is removed, so any change of the listing
            // retries. A tenant has no such conflict.
            let delay = RETRY.delay(failures, fastrand::f64());
            if tenant_of(&self.file.stem).is_some() {
                _ = timeout(delay, self.file.changed(files)).await;
            } else {
                _ = timeout(delay, self.file.listing.changed()).await;
            }
            let is_same = self.file.listing.borrow().get(&self.file.stem) == Some(files);
            return if is_same {
                Reload::SameFiles
            } else {
                Reload::ChangedFiles
            };
        }
        tokio::select! {
            () = self.file.changed(files) => Reload::ChangedFiles,
            () = attempt.source_updated(&services.context) => Reload::SameFiles,
            () = attempt.secrets_changed(&services.context, &self.file.stem) => Reload::SameFiles,
            () = self.rights_changed.notified() => Reload::SameFiles,
        }
    }

    /// Returns whether the component stayed away.
    async fn unload_unless_changed(&mut self, files: &Files) -> bool {
        let services = self.file.supervisor.services();
        let grace = async {
            sleep(UNLOAD_GRACE).await;
            _ = timeout(LONGEST_HANDOVER, services.status.loads_settled()).await;
        };
        tokio::select! {
            () = grace => {}
            () = self.file.changed(files) => return false,
        }

        self.reported = None;
        self.file.unload().await;
        if let Some(yaml) = files.yaml.first() {
            let path = self.file.services().context.plugin_dir.join(&yaml.name);
            tracing::warn!(
                "{} is not used, since there is no {}.wasm beside it",
                path.display(),
                self.file.stem
            );
            self.file.changed(files).await;
        }
        true
    }
}
