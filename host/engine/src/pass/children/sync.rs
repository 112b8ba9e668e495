//! Applies the children that a call has declared, and deletes those that it no longer does.

use super::converge::{Converged, converge};
use super::requests::{
    DELETION_POLL, LONGEST_REFUSAL, delete_child, is_owner_alive, list_children,
};
use crate::api::error::ApiError;
use crate::data::object::Object;
use crate::data::resource::Resource;
use crate::declare::handler::Cause;
use crate::pass::commit::commit_child_places;
use crate::pass::context::Pass;
use crate::plan::managers::declarer_of;
use crate::plan::pass_plan::{Plan, UNWATCHED_RECHECK};
use crate::plan::task::Task;
use crate::stored::footprint::Place;
use crate::work::child::{Child, ChildNote, ChildProblem};
use crate::work::output::{Failure, Output};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// A live child.
type Existing = (Arc<Resource>, Arc<Object>);

/// What comes of one call's children.
#[derive(Default)]
struct SyncResult {
    notes: Vec<ChildNote>,
    failure: Option<String>,
    has_written: bool,
    /// When to look again at children that no watch follows.
    again: Option<Duration>,
}

/// What comes of it goes into the call's output. `is_repair` if the object's input is what the
/// handler last finished.
pub(crate) async fn sync_children(
    pass: &mut Pass<'_>,
    task: &Task,
    output: &mut Output,
    is_repair: bool,
) {
    let job = pass.job;
    let declared = std::mem::take(&mut output.children);
    let are_watched = pass
        .client
        .state
        .watch_children(&(job.key.clone(), task.id().clone()), &declared);
    let mut result = SyncResult {
        again: (!are_watched).then_some(UNWATCHED_RECHECK),
        ..SyncResult::default()
    };
    if let Err(error) = sync_each(pass, task, &declared, is_repair, &mut result).await {
        let problem = result.fail(
            &pass.plan,
            task,
            &job.view().resource,
            "its children cannot be kept",
            &error,
        );
        result.notes.push(ChildNote::general(task.id(), problem));
    }
    pass.plan
        .progress
        .children
        .retain(|note| note.by != *task.id());
    pass.plan.progress.children.append(&mut result.notes);

    if task.cause == Cause::Reconcile {
        // Its own writes do not wake a handler, and what it was told of its children no longer
        // holds.
        let again = if output.asked_for_child && result.has_written {
            Some(Duration::ZERO)
        } else {
            result.again
        };
        output.again = output.again.into_iter().chain(again).min();
    }
    let is_outage = pass.client.gate.take_outage();
    output.failure = result.failure.map(|why| Failure {
        is_outage,
        is_childs: true,
        ..pass.plan.reporter.host_failure(&why)
    });
    if job.version.guard.holds(&job.key.uid) && !pass.plan.is_ending() {
        output.was_held = true;
        output.failure = Some(Failure::held());
    }
}

/// One child's failure does not hold up the others.
async fn sync_each(
    pass: &mut Pass<'_>,
    task: &Task,
    declared: &[Child],
    is_repair: bool,
    result: &mut SyncResult,
) -> Result<(), ApiError> {
    let catalog = pass.client.state.catalog();
    let owned: Vec<_> = task
        .handler
        .owns
        .iter()
        .filter_map(|name| catalog.resolve_one(name).ok().flatten())
        .collect();
    let distant: Vec<Place> = declared
        .iter()
        .filter_map(|child| child.distant.clone())
        .collect();
    if !distant.is_empty() {
        commit_child_places(pass, distant.clone()).await?;
    }
    let existing = existing_children(pass, &owned).await?;
    // The garbage collector may have taken a child before the owner's watch has shown why, and
    // would take each new one.
    if is_repair
        && declared
            .iter()
            .any(|child| find(&existing, child).is_none())
        && !is_owner_alive(pass).await?
    {
        return Ok(());
    }

    let lacking = apply_declared(pass, task, declared, &existing, result).await;
    let mut used = BTreeSet::from_iter(distant);
    for (resource, object) in &existing {
        let is_declared = declared.iter().any(|child| child.is(resource, &object.key));
        if !is_declared && object.is_kept {
            continue;
        }
        // A child that cannot be made may be the successor of one that is no longer declared.
        let is_surplus = !is_declared
            && !lacking.iter().any(|other| other.is(resource))
            && declarer_of(object, &pass.job.version).as_ref() == Some(task.id());
        if !is_surplus || !delete_surplus(pass, task, resource, object, result).await {
            used.insert(Place::new(resource, object.namespace()));
        }
    }
    let is_owned = |place: &Place| {
        owned
            .iter()
            .any(|resource| resource.to_string() == place.resource)
    };
    pass.plan
        .record
        .next
        .children
        .retain(|place| used.contains(place) || !is_owned(place));
    Ok(())
}

fn find<'a>(existing: &'a [Existing], child: &Child) -> Option<&'a Arc<Object>> {
    existing
        .iter()
        .find(|(resource, object)| child.is(resource, &object.key))
        .map(|(_, object)| object)
}

/// Returns the resources of the children that could not be made.
async fn apply_declared(
    pass: &mut Pass<'_>,
    task: &Task,
    declared: &[Child],
    existing: &[Existing],
    result: &mut SyncResult,
) -> Vec<Arc<Resource>> {
    let mut lacking = Vec::new();
    for child in declared {
        let known = find(existing, child);
        let note = match converge(pass, task, child, known).await {
            Ok(Converged::Unchanged(note)) => note,
            Ok(Converged::Written(note)) => {
                result.has_written = true;
                note
            }
            Ok(Converged::Deleting) => {
                // A watch wakes the owner once the child is gone. Where there is none, only a timer
                // does.
                result.again = result.again.map(|_| DELETION_POLL);
                let words = format!(
                    "child {} is made again when the one before it is gone",
                    child.reference()
                );
                Some(ChildNote::blocked(
                    task.id(),
                    child,
                    ChildProblem::Deleting(words),
                ))
            }
            Err(error) => {
                if known.is_none() && !needs_room(&error) {
                    lacking.push(child.resource.clone());
                }
                let what = format!("child {} cannot be applied", child.reference());
                let problem = result.fail(&pass.plan, task, &child.resource, &what, &error);
                Some(ChildNote::blocked(task.id(), child, problem))
            }
        };
        result.notes.extend(note);
    }
    lacking
}

/// Whether another child may be all that is in its way, by a quota or with a Service's address or
/// port.
fn needs_room(error: &ApiError) -> bool {
    error.is_full_quota() || (error.code == 422 && error.message.contains("already allocated"))
}

/// Returns whether the child is gone or going.
async fn delete_surplus(
    pass: &mut Pass<'_>,
    task: &Task,
    resource: &Arc<Resource>,
    child: &Object,
    result: &mut SyncResult,
) -> bool {
    if child.deleting {
        return true;
    }
    let why = "since it is no longer declared";
    let Err(error) =
        delete_child(pass, &task.handler.id, resource, child, "ChildDeleted", why).await
    else {
        return true;
    };
    if pass.job.version.guard.holds(&pass.job.key.uid) {
        return false;
    }
    let what = format!("child {} cannot be deleted", child.reference(resource));
    let problem = result.fail(&pass.plan, task, resource, &what, &error);
    result.notes.push(ChildNote::general(task.id(), problem));
    false
}

/// From the cache, and from the API server for the places that the cache does not cover.
async fn existing_children(
    pass: &Pass<'_>,
    owned: &[Arc<Resource>],
) -> Result<Vec<Existing>, ApiError> {
    let job = pass.job;
    let mut existing = Vec::new();
    for resource in owned {
        let view = job.version.view(resource.clone());
        let near = Place::new(resource, job.object.namespace());
        let distant = pass
            .plan
            .record
            .next
            .children
            .iter()
            .filter(|place| place.resource == near.resource);
        let mut places: BTreeSet<&Place> = distant.chain([&near]).collect();
        let mut children = pass
            .client
            .state
            .cached_children(&view, &job.key.uid, &mut places);
        for place in places {
            children.extend(list_children(pass, &view, place).await?);
        }
        existing.extend(children.into_iter().map(|child| (resource.clone(), child)));
    }
    Ok(existing)
}

impl SyncResult {
    /// Notes a failure, and tells the owner's user of a refusal that is new.
    fn fail(
        &mut self,
        plan: &Plan<'_>,
        task: &Task,
        resource: &Resource,
        what: &str,
        error: &ApiError,
    ) -> ChildProblem {
        let message = format!("{what}: {error}");
        let words = format!(
            "{what}: {}",
            plan.reporter.public_words(resource, error, LONGEST_REFUSAL)
        );
        let problem = if error.is_refusal() {
            ChildProblem::Refused(words)
        } else {
            ChildProblem::Transient(words)
        };
        let is_known = plan
            .progress
            .children
            .iter()
            .any(|note| note.problem.as_ref() == Some(&problem));
        if error.is_refusal() && !is_known {
            plan.reporter
                .post_warning("ChildFailed", &task.handler.id, problem.words());
            // The first is in the line of the failed attempt.
            if self.failure.is_some() {
                plan.reporter.warn(&message);
            }
        }
        self.failure.get_or_insert(message);
        problem
    }
}
