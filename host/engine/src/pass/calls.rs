//! Makes the calls of a pass.

use super::commit::commit_child_places;
use super::context::Pass;
use crate::call::guest;
use crate::call::handle::Call;
use crate::declare::handler::{Cause, Handler};
use crate::work::call_input::CallInput;
use crate::work::key::Presence;
use crate::work::output::Output;
use crate::work::progress::is_backed_up;
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::{Either, select};
use std::pin::pin;
use std::sync::Arc;

/// Whether a call may be made now. If not, the object is woken when that changes.
pub(super) fn may_call(pass: &mut Pass<'_>, handler: &Handler, cause: Cause) -> bool {
    let is_ready = is_ready(pass, handler, cause);
    pass.plan.outcome.was_held_back |= !is_ready;
    is_ready
}

fn is_ready(pass: &mut Pass<'_>, handler: &Handler, cause: Cause) -> bool {
    let job = pass.job;
    if job.presence != Presence::Plugin
        && let Err(why) = job
            .version
            .policy
            .permits_showing(&job.view().resource, job.object.namespace())
    {
        pass.plan
            .reporter
            .warn_once(&format!("handler {:?} is blocked, since {why}", handler.id));
        return false;
    }
    if !job.version.role.may_write() && !job.version.role.is_standby() {
        return false;
    }
    if is_backed_up(pass.plan.draft.unsent()) {
        pass.awaits_writes = true;
        return false;
    }
    !pass.plan.is_missing && pass.client.state.may_call(&job.key, handler, cause)
}

/// Runs a call, and meanwhile commits the places in which it is about to make children.
pub(super) async fn run_call(
    pass: &mut Pass<'_>,
    handler: &Arc<Handler>,
    cause: Cause,
    input: CallInput,
) -> (Arc<Call>, Output) {
    let (sender, mut place_requests) = mpsc::unbounded();
    let input = CallInput {
        causes: pass.causes.clone(),
        place_requests: Some(sender),
        ..input
    };
    let (client, guest) = if handler.has(Cause::Index) {
        pass.indexer
    } else {
        (pass.client, pass.guest)
    };
    let call = Call::new(client, &pass.job.store, handler, cause, input);
    let output = {
        let mut running = pin!(guest::run(guest, &call));
        loop {
            match select(running.as_mut(), place_requests.select_next_some()).await {
                Either::Left((output, _)) => break output,
                Either::Right(((place, answer), _)) => {
                    drop(answer.send(commit_child_places(pass, vec![place]).await))
                }
            }
        }
    };
    pass.plan.reporter.redactor.absorb(&output.redactor);
    pass.plan.heard_of_refusal |= output.heard_of_refusal;
    pass.wrote |= output.wrote;
    pass.plan.outcome.has_called |= !cause.is_read_only();
    pass.plan.outcome.has_trapped |= output.has_trapped && !handler.has(Cause::Index);
    (call, output)
}
