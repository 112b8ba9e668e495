//! The calls that a resident instance needs beside those that the engine makes.

use super::guest::InstanceCalls;
use super::handle::Call;
use crate::client::Client;
use crate::declare::handler::{Cause, Handler};
use crate::declare::retry::Severity;
use crate::log::Level;
use crate::ports::log::Log;
use crate::work::call_input::CallInput;
use crate::work::output::Output;
use std::sync::Arc;

/// Makes them for one activation of a version.
pub(crate) struct ResidentCalls(Client);

impl ResidentCalls {
    /// `client` must have a running version of its own, or the instances would keep that from draining.
    pub(crate) fn new(client: Client) -> Arc<Self> {
        Arc::new(Self(client))
    }
}

impl InstanceCalls for ResidentCalls {
    fn background(&self) -> Arc<Call> {
        let input = CallInput {
            redactor: self.0.version().redactor.clone().for_instance(),
            ..CallInput::default()
        };
        let handler = Arc::new(Handler::background());
        Call::new(
            &self.0,
            &Default::default(),
            &handler,
            Cause::Background,
            input,
        )
    }

    fn startup(&self) -> Vec<Arc<Call>> {
        let version = self.0.version();
        let store = self.0.state.store().unwrap_or_default().fork();
        let handlers = version
            .handlers
            .iter()
            .filter(|handler| handler.has(Cause::Startup));
        handlers
            .map(|handler| {
                Call::new(
                    &self.0,
                    &store,
                    handler,
                    Cause::Startup,
                    CallInput::of_plugin(version),
                )
            })
            .collect()
    }

    fn note_restart(&self) {
        if self.0.version().has_kopf_handlers() {
            self.0.state.begin_epoch();
        }
    }

    fn warn(&self, message: &str) {
        self.0
            .gate
            .report(self.0.version().report(Level::Warn, message));
    }
}

impl Call {
    /// Says that it runs in the instance of this `background` call, so that each hides the Secrets
    /// that the other has seen.
    pub fn join_instance(&self, background: &Self) {
        let redactor = background.output().redactor.clone();
        let mut output = self.output();
        output.redactor.join(&redactor);
        output.is_resident = true;
    }

    /// The memory that the host holds in order to hide the Secrets that its instance has seen.
    pub fn redaction_weight(&self) -> usize {
        self.output().redactor.instance_bytes()
    }

    /// Forgets what it has asked for, so that it can run again from its start. Finished steps stay.
    pub fn restart(&self) {
        let mut output = self.output();
        *output = Output {
            steps: std::mem::take(&mut output.steps),
            redactor: std::mem::take(&mut output.redactor),
            wrote: output.wrote,
            ..Output::default()
        };
    }

    /// How a `startup` call from [`InstanceCalls`] has ended, given how its instance says it has.
    pub fn startup_result(&self, ran: Result<(), String>) -> Result<(), String> {
        let mut output = self.output();
        let failure = output
            .failure
            .take()
            .filter(|failure| failure.severity != Severity::Ignored);
        match ran
            .err()
            .or(output.mistake.take())
            .or(failure.map(|failure| failure.message))
        {
            None => Ok(()),
            Some(why) => Err(format!(
                "its startup handler {:?} failed: {}",
                self.handler(),
                output.redactor.clean(&why, 1024)
            )),
        }
    }

    /// A text of the guest's, as it may be logged.
    pub fn redacted(&self, text: &str) -> String {
        self.output().redactor.clean(text, 1024)
    }
}
