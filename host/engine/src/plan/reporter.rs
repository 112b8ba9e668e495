//! The log lines and Events of one pass. None of them shows a secret value that the pass has met.

use crate::api::error::ApiError;
use crate::api::event::KubernetesEvent;
use crate::data::digest::Digest;
use crate::data::redactor::Redactor;
use crate::data::resource::Resource;
use crate::declare::retry::Severity;
use crate::log::{Level, Report};
use crate::ports::log::Log;
use crate::work::job::Job;
use crate::work::output::Failure;
use serde_json::Value;

const MOST_WARNINGS: usize = 16;
const LONGEST_LINE: usize = 2048;

pub(crate) struct Reporter<'a> {
    job: &'a Job,
    log: &'a dyn Log,
    pub(crate) redactor: Redactor,
    /// What has been said once for this object and version.
    warnings: Vec<Digest>,
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(job: &'a Job, log: &'a dyn Log, warnings: Vec<Digest>) -> Self {
        Self {
            job,
            log,
            redactor: job.version.redactor.clone(),
            warnings,
        }
    }

    pub(crate) fn into_warnings(self) -> Vec<Digest> {
        self.warnings
    }

    /// Has the values of the object hidden from now on, if it is a Secret.
    pub(crate) fn learn(&mut self, object: &Value) {
        if self.job.is_secret() {
            self.redactor.learn(object);
        }
    }

    /// A line about the object. The message must have passed the redactor.
    pub(super) fn line(&self, level: Level, message: String) -> Report {
        Report {
            object: self.job.reference().map(|object| object.to_string()),
            ..self.job.version.report(level, message)
        }
    }

    pub(super) fn log(&self, line: Report) {
        self.log.report(line);
    }

    pub(crate) fn warn(&self, message: &str) {
        self.log(self.line(Level::Warn, self.redactor.clean(message, LONGEST_LINE)));
    }

    /// Says each thing once for an object and version. Returns whether it did so now.
    pub(crate) fn warn_once(&mut self, message: &str) -> bool {
        let message = self.redactor.clean(message, LONGEST_LINE);
        let digest = Digest::of(&[&message]);
        let is_new = !self.warnings.contains(&digest) && self.warnings.len() < MOST_WARNINGS;
        if is_new {
            self.warnings.push(digest);
            self.log(self.line(Level::Warn, message));
        }
        is_new
    }

    /// The same, with an Event.
    pub(crate) fn warn_and_post_once(&mut self, reason: &str, action: &str, message: &str) {
        if self.warn_once(message) {
            self.post_warning(reason, action, message);
        }
    }

    /// Logs something that the host has done, and posts it as an Event.
    pub(crate) fn announce(&self, handler: &str, reason: &str, message: &str) {
        self.post_event(false, reason, handler, message);
        let line = self.line(Level::Info, self.redactor.clean(message, LONGEST_LINE));
        self.log(Report {
            handler: Some(handler.into()),
            ..line
        });
    }

    pub(crate) fn post_warning(&self, reason: &str, action: &str, note: &str) {
        self.post_event(true, reason, action, note);
    }

    fn post_event(&self, warning: bool, reason: &str, action: &str, note: &str) {
        let Some(regarding) = self.job.reference() else {
            return;
        };
        self.log.post_event(KubernetesEvent {
            core: None,
            plugin: self.job.version.name.clone(),
            account: self.job.version.account.clone(),
            is_hosts: true,
            regarding,
            warning,
            reason: reason.into(),
            action: action.into(),
            note: self.redactor.clean(note, 1024),
        });
    }

    /// A failure that the handler did not choose, and so cannot have meant to ignore.
    pub(crate) fn host_failure(&self, message: &str) -> Failure {
        Failure {
            severity: Severity::Temporary(None),
            message: self.redactor.clean(message, LONGEST_LINE),
            is_outage: false,
            is_childs: false,
        }
    }

    /// An error about a resource, in words that may be shown on the object. The API server's
    /// message may quote a value.
    pub(crate) fn public_words(
        &self,
        resource: &Resource,
        error: &ApiError,
        longest: usize,
    ) -> String {
        if self.job.is_secret() || resource.is_core("secrets") {
            format!("{}; see the host's log", error.reason)
        } else {
            self.redactor.clean(&error.message, longest)
        }
    }
}
