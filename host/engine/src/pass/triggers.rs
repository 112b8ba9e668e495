//! Runs the handlers of each trigger, for the subscriptions that match the object.

use super::attempt::{attempt, attempt_with, begin};
use super::calls::{may_call, run_call};
use super::context::Pass;
use super::filters::accepts_event;
use crate::declare::handler::Cause;
use crate::declare::subscription::SubscriptionId;
use crate::plan::attempt::end_event_call;
use crate::plan::due::{due_index_input, due_task, is_due_again};
use crate::plan::inputs::{call_input, event_input};
use crate::plan::task::Task;
use crate::plan::timers::{Timer, is_daemon_due};
use crate::work::inbox::Event;
use crate::work::job::{DaemonOrder, Job};
use crate::work::key::Presence;
use std::collections::VecDeque;

/// For the triggers that need nothing but a call when they are due. It leaves out the handlers that
/// follow kopf's rules.
pub(super) async fn run_due(pass: &mut Pass<'_>, trigger: Cause) {
    let gate = &pass.client.gate;
    for (id, handler) in pass.plan.matches.triggered(trigger) {
        if !handler.is_kopfs()
            && let Some(task) = due_task(&mut pass.plan, trigger, &id, &handler, gate.now())
        {
            // What a `reconcile` was told of its children is out of date once they are written. If it
            // runs again now, one write has both its patches.
            for is_last in [false, true] {
                if !attempt(pass, &task).await || !is_due_again(&mut pass.plan, &task, gate.now()) {
                    break;
                }
                if is_last {
                    pass.plan.wake_at(gate.now());
                }
            }
        }
    }
}

/// Leaves in `events` those that it does not get to.
pub(super) async fn deliver_events(pass: &mut Pass<'_>, events: &mut VecDeque<Event>) {
    let job = pass.job;
    while let Some(event) = events.pop_front() {
        let id = &event.subscription.id;
        // After a swap, the new version's handler of that id gets what was waiting.
        let Some(handler) = job
            .version
            .handler(id.handler())
            .filter(|handler| handler.has(Cause::Event))
        else {
            continue;
        };
        if !may_call(pass, handler, Cause::Event) {
            return events.push_front(event);
        }
        if accepts_event(pass, &event, handler).await {
            let seen = pass.plan.draft.patched().clone();
            let input = event_input(&mut pass.plan, &event);
            let (call, mut output) = run_call(pass, handler, Cause::Event, input).await;
            if output.was_held {
                // The next turn finds the object held, and leaves the event for later.
                events.push_front(event);
                continue;
            }
            let now = pass.now();
            end_event_call(&mut pass.plan, id, handler, seen, &mut output, now);
            call.report_final(&output);
        }
    }
}

pub(super) async fn run_indexes(pass: &mut Pass<'_>) {
    let job = pass.job;
    for (id, handler) in pass.plan.matches.triggered(Cause::Index) {
        let task = Task::transient(&id, &handler, Cause::Index);
        let output = if job.presence == Presence::Gone {
            None
        } else if let Some(input) = due_index_input(&pass.plan, &task) {
            attempt_with(pass, &task, input)
                .await
                .filter(|output| output.failure.is_none())
        } else {
            continue;
        };
        if output.as_ref().is_some_and(|output| output.keeps_rows) {
            continue;
        }
        pass.client.state.set_rows(
            &job.key,
            &id,
            output.map(|output| output.rows).unwrap_or_default(),
        );
    }
}

/// Stands for the clock among the revisions that woke a pass, so that a timer's write begins a new
/// chain for the loop detector.
const NO_REVISION: u64 = 0;

pub(super) async fn run_timers(pass: &mut Pass<'_>) {
    let gate = &pass.client.gate;
    for (id, handler) in pass.plan.matches.triggered(Cause::Timer) {
        let timer = Timer::check(&mut pass.plan, &id, &handler, gate.now());
        if timer.is_due() {
            pass.causes.push(NO_REVISION);
            attempt(pass, &timer.task).await;
        }
        timer.schedule_next(&mut pass.plan, gate.now());
    }
}

/// The daemons that an object should have after a pass.
#[derive(Default)]
pub(super) struct Daemons {
    /// Any other is stopped.
    pub(super) wanted: Vec<SubscriptionId>,
    pub(super) to_start: Vec<DaemonOrder>,
}

impl Daemons {
    /// Those that it has.
    pub(super) fn unchanged(job: &Job) -> Self {
        Self {
            wanted: job.daemons.clone(),
            to_start: Vec::new(),
        }
    }
}

/// A daemon outlasts the pass, which only orders it.
pub(super) fn order_daemons(pass: &mut Pass<'_>) -> Daemons {
    let mut daemons = Daemons {
        wanted: pass.plan.matches.undecided().to_vec(),
        to_start: Vec::new(),
    };
    for (id, handler) in pass.plan.matches.triggered(Cause::Daemon) {
        daemons.wanted.push(id.clone());
        let task = Task::transient(&id, &handler, Cause::Daemon);
        let now = pass.now();
        if is_daemon_due(&mut pass.plan, &task, now)
            && let Some(entry) = begin(pass, &task, pass.plan.draft.digest(&handler))
        {
            let input = call_input(&pass.plan, &id, Some(&entry));
            daemons.to_start.push(DaemonOrder {
                id,
                handler,
                entry,
                input,
            });
        }
    }
    daemons
}
