//! Runs a call in a plugin's code.

use super::handle::{Call, LONGEST_ERROR};
use crate::declare::handler::Cause;
use crate::ports::role::NOT_LEADER;
use crate::work::output::{Edits, Failure, Output};
use futures::future::BoxFuture;
use std::sync::Arc;

/// A plugin's code.
pub trait Guest: Send + Sync {
    /// Runs a call. The error says why it was cut off, as by a trap or a deadline.
    fn handle(&self, call: Arc<Call>) -> BoxFuture<'static, Result<(), String>>;

    /// If the plugin is resident, its code for one activation, whose instances end when that is dropped.
    fn resident(&self, _: Arc<dyn InstanceCalls>) -> Option<Arc<dyn Guest>> {
        None
    }

    /// Says that the engine makes no further `startup` call.
    fn started(&self) {}
}

/// What the instances of a resident plugin need from the engine.
pub trait InstanceCalls: Send + Sync {
    /// A call that lasts as long as a new instance, for what that does outside any other.
    fn background(&self) -> Arc<Call>;
    /// The `startup` calls for an instance that the engine's own did not run in. What they store and
    /// subscribe is dropped.
    fn startup(&self) -> Vec<Arc<Call>>;
    /// Says that the first instance has been replaced, so that its globals are lost.
    fn note_restart(&self);
    /// Logs a line about the plugin.
    fn warn(&self, message: &str);
}

/// Returns what the call asked for.
pub(crate) async fn run(guest: &dyn Guest, call: &Arc<Call>) -> Output {
    let (guard, uid) = (&call.version.guard, &call.input.key.uid);
    let is_noted = guard.is_on() && !call.cause.is_read_only() && call.cause != Cause::Daemon;
    let noted = is_noted.then(|| guard.note_call(uid, call.counts_deletions()));
    let handling = async { guest.handle(call.clone()).await };
    let result = if call.cause.is_read_only() {
        handling.await
    } else {
        let guarded = call.version.role.guard(handling).await;
        guarded.unwrap_or_else(|| Err(format!("it was cut off, since {NOT_LEADER}")))
    };
    let mut output = {
        let mut output = call.output();
        let redactor = output.redactor.clone();
        std::mem::replace(
            &mut *output,
            Output {
                redactor,
                ..Output::default()
            },
        )
    };

    output.was_held |= noted.is_some() && call.counts_deletions() && guard.holds(uid);
    drop(noted);
    output.has_trapped = result.is_err();
    // A call that was cut off, or that went wrong unawares, may have said only half of what it
    // meant.
    if let Some(message) = result.err().or(output.mistake.take()) {
        output.failure = Some(Failure {
            severity: call.handler.retry.severity,
            message,
            is_outage: false,
            is_childs: false,
        });
        output.edits = Edits::default();
    }
    // A call's time may run out before its request's does.
    let gate = &call.client.gate;
    let is_cut_off = output.has_trapped && !call.cause.is_read_only();
    let met_outage = gate.take_outage()
        // A resident instance's connections are no call's, so the gate cannot tell.
        || (output.is_resident && output.failure.is_some() && gate.is_api_down()) || (is_cut_off && gate.is_stuck_in_outage().await);
    // Even if the handler took no notice, since the deletion is still owed.
    if output.was_held {
        output.failure = Some(Failure::held());
    }
    if let Some(failure) = &mut output.failure {
        failure.is_outage |= met_outage;
        failure.message = output.redactor.clean(&failure.message, LONGEST_ERROR);
    }
    output.duration = gate.now().duration_since(call.began).unsigned_abs();
    output.was_stopped = call.input.stop.reason().is_some();

    gate.end_span(output.failure.as_ref().map(|_| output.result_name()));
    if !call.keeps_children() {
        call.count(&output);
    }
    output
}
