//! What is special to a webhook's call: what the API server asked, and what the handler answers.

use super::handle::{Call, LONGEST_ERROR};
use crate::data::object::Object;
use crate::work::call_input::Question;

const MOST_WARNINGS: usize = 16;
const LONGEST_WARNING: usize = 1024;

impl Call {
    /// The `AdmissionRequest` without its objects.
    pub fn admission_request(&self) -> Option<&str> {
        let Question::Admission { request, .. } = self.input.question.as_ref()? else {
            return None;
        };
        Some(request)
    }

    /// The stored state of the object that is being reviewed.
    pub fn old_object(&self) -> Option<&Object> {
        let Question::Admission { old, .. } = self.input.question.as_ref()? else {
            return None;
        };
        old.as_deref()
    }

    /// The version that a `convert` is to bring its object to.
    pub fn target_version(&self) -> Option<&str> {
        let Question::Conversion(version) = self.input.question.as_ref()? else {
            return None;
        };
        Some(version)
    }

    /// Sends a warning to whoever made the request.
    pub fn warn_requester(&self, message: &str) {
        if self.admission_request().is_none() {
            return self.mistake("only a validate or mutate call has a requester to warn");
        }
        let mut output = self.output();
        // It becomes an HTTP header, and the API server drops one that has control characters.
        let warning = output
            .redactor
            .clean(message, LONGEST_WARNING)
            .replace(char::is_control, " ");
        if output.warnings.len() < MOST_WARNINGS {
            output.warnings.push(warning);
        }
    }

    /// Refuses the request, by default with the status 403.
    pub fn deny(&self, message: &str, code: Option<u16>) {
        if self.admission_request().is_none() {
            return self.mistake(format!(
                "only a validate or mutate call can deny a request: {message}"
            ));
        }
        let mut output = self.output();
        output.denial_code = code;
        output.denial = Some(output.redactor.clean(message, LONGEST_ERROR));
    }
}
