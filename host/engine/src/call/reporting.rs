//! A call's lines in the log, and its Kubernetes Events. All of them pass the redactor.

use super::handle::Call;
use crate::api::event::KubernetesEvent;
use crate::declare::handler::Cause;
use crate::declare::retry::Severity;
use crate::log::{Level, Report};
use crate::ports::log::Log;
use crate::work::output::Output;
use crate::work::stop::StopReason;

const LONGEST_LABEL: usize = 128;
const LONGEST_LINE: usize = 8 * 1024;
/// Lines and Events in one call, or between two waits of a daemon.
const MOST_LINES: usize = 1000;

impl Call {
    /// Writes a line of the guest's to the log.
    pub fn log(&self, level: Level, message: &str) {
        if self.client.gate.logs(level) && self.take_line() {
            let message = self.output().redactor.clean(message, LONGEST_LINE);
            self.client.gate.report(Report {
                is_guests: true,
                ..self.line(level, message)
            });
        }
    }

    /// Posts a Kubernetes Event about the call's object.
    pub fn post_event(&self, warning: bool, reason: &str, note: &str) {
        let Some(regarding) = self
            .reference()
            .filter(|_| !self.cause.is_read_only() && !reason.is_empty())
        else {
            return self
                .mistake("an Event needs a reason, and a call that has an object and may write");
        };
        if self.may_post(self.version.policy.permits_events(&regarding.namespace)) {
            let (reason, note) = {
                let redactor = &self.output().redactor;
                (redactor.clean(reason, 128), redactor.clean(note, 1024))
            };
            let plugin = self.version.name.clone();
            let account = self.version.account.clone();
            let action = self.handler().into();
            self.client.gate.post_event(KubernetesEvent {
                plugin,
                account,
                is_hosts: false,
                regarding,
                warning,
                reason,
                action,
                note,
                core: None,
            });
        }
    }

    /// Counts an Event that is permitted, and now and then logs one that is not.
    pub(super) fn may_post(&self, permitted: Result<(), String>) -> bool {
        let Err(why) = permitted else {
            return self.take_line();
        };
        if self
            .version
            .rate_limits
            .events
            .is_complaint_due(self.client.gate.now())
        {
            self.report(
                Level::Warn,
                format!("its Events are not posted, since {why}"),
            );
        }
        false
    }

    /// Takes in a value of one of the plugin's own metrics.
    pub fn measure(&self, metric: &str, value: f64, labels: &[String]) {
        let labels: Vec<String> = labels
            .iter()
            .take(16)
            .map(|label| self.output().redactor.clean(label, LONGEST_LABEL))
            .collect();
        // A handler's work matters more than its metrics, so the call goes on.
        if let Some(Err(why)) = self
            .version
            .observer
            .as_ref()
            .map(|observer| observer.measure(metric, value, &labels))
            && self
                .version
                .rate_limits
                .metrics
                .is_complaint_due(self.client.gate.now())
        {
            let message = self.output().redactor.clean(
                &format!("a value of metric {metric:?} is dropped: {why}"),
                1024,
            );
            self.report(Level::Warn, message);
        }
    }

    fn take_line(&self) -> bool {
        if self.cause == Cause::Background {
            return true;
        }
        let mut output = self.output();
        output.lines += 1;
        let lines = output.lines;
        drop(output);
        if lines == MOST_LINES + 1 {
            self.report(
                Level::Warn,
                format!(
                    "the call has made {MOST_LINES} log lines and Events; the rest are dropped"
                ),
            );
        }
        lines <= MOST_LINES
    }

    pub(crate) fn line(&self, level: Level, message: impl Into<String>) -> Report {
        Report {
            handler: Some(self.handler().into()),
            cause: Some(self.cause()),
            object: self.reference().map(|reference| reference.to_string()),
            ..self.version.report(level, message)
        }
    }

    pub(crate) fn report(&self, level: Level, message: impl Into<String>) {
        self.client.gate.report(self.line(level, message));
    }

    fn report_end(&self, level: Level, outcome: &'static str, message: String, output: &Output) {
        self.client.gate.report(Report {
            outcome: Some(outcome),
            duration: Some(output.duration),
            ..self.line(level, message)
        });
    }

    /// Reports the end of a call that no retry follows.
    pub(crate) fn report_final(&self, output: &Output) {
        if let Some(denial) = output.denial.as_ref().filter(|_| output.failure.is_none()) {
            return self.report_end(Level::Info, "denied", denial.clone(), output);
        }
        let was_skipped = self.handler.is_kopfs() && !output.accepted;
        let is_routine = self.cause == Cause::Timer || self.cause.is_read_only() || was_skipped;
        match &output.failure {
            None => self.report_end(
                if is_routine {
                    Level::Debug
                } else {
                    Level::Info
                },
                "ok",
                "handled".into(),
                output,
            ),
            Some(failure) if failure.severity == Severity::Ignored => {
                self.report_end(Level::Warn, "ignored", failure.message.clone(), output)
            }
            Some(failure) => {
                self.report_end(Level::Error, "failed", failure.message.clone(), output)
            }
        }
    }

    pub(crate) fn report_stopped(&self, reason: StopReason, output: &Output) {
        let (level, how) = output
            .failure
            .as_ref()
            .map_or((Level::Info, String::new()), |f| {
                (Level::Warn, format!(": {}", f.message))
            });
        self.report_end(
            level,
            "stopped",
            format!("daemon stopped ({}){how}", reason.name()),
            output,
        );
    }
}
