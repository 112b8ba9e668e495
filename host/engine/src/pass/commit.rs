//! Sends what a pass has decided to write. Every write is guarded, and merged again on a conflict.

use super::context::Pass;
use crate::api::error::ApiError;
use crate::api::request::Request;
use crate::data::object::Object;
use crate::gate::Authority;
use crate::plan::bookkeeping::is_repair_due;
use crate::plan::writes::{
    Write, discard_writes, may_commit, note_committed, note_failed_commit, refuse_patch,
    yield_to_newer_edits,
};
use crate::stored::footprint::{FootprintEdit, Place};
use crate::work::key::Presence;
use crate::work::patch::Part;
use serde_json::Value;
use std::sync::Arc;

const MOST_CONFLICTS: usize = 5;

/// Returns whether everything has been written.
pub(super) async fn commit(pass: &mut Pass<'_>) -> bool {
    if pass.job.presence == Presence::Gone || pass.plan.is_missing {
        discard_writes(&mut pass.plan);
        return true;
    }
    let now = pass.now();
    if !may_commit(&mut pass.plan, now) {
        return false;
    }
    let written = if pass.job.presence == Presence::Plugin {
        save_in_footprint(pass).await
    } else {
        write_all(pass).await
    };
    let now = pass.now();
    match &written {
        Ok(()) => note_committed(&mut pass.plan),
        Err(error) => note_failed_commit(&mut pass.plan, error, now),
    }
    written.is_ok()
}

/// Returns once the record on the object names these places for children, and its finalizer is on.
pub(super) async fn commit_child_places(
    pass: &mut Pass<'_>,
    places: Vec<Place>,
) -> Result<(), ApiError> {
    if pass.plan.is_ending() || pass.plan.record.is_frozen() {
        return Err(ApiError::bad_request(
            "an object that is being deleted, or has a newer record, cannot adopt outside its \
             namespace",
        ));
    }
    let record = &mut pass.plan.record;
    let is_known = places
        .iter()
        .all(|place| record.next.children.contains(place));
    record.next.children.extend(places);
    let is_noted = (is_known && !record.has_changes()) || commit(pass).await;
    if !is_noted || pass.plan.is_ending() || pass.plan.is_missing {
        return Err(ApiError::unreachable(
            "the owner's record could not be written first",
        ));
    }
    Ok(())
}

/// The plugin itself has no object to keep its record on.
async fn save_in_footprint(pass: &mut Pass<'_>) -> Result<(), ApiError> {
    let Pass { client, plan, .. } = pass;
    if !plan.record.has_changes() {
        return Ok(());
    }
    let mut own = Value::clone(plan.draft.stored());
    let record = plan.record.write_into(&mut own, false);
    let text = (!record.is_empty()).then(|| record.to_text());
    let edit = if client.state.has_unread_record() {
        FootprintEdit::SideRecord(text)
    } else {
        FootprintEdit::Record(text)
    };
    client.gate.edit_footprint(edit).await?;
    plan.record.mark_written(record);
    let own = Object::from_value(&own).map_err(|error| ApiError::bad_request(error.to_string()))?;
    plan.take_object(Arc::new(own))
}

async fn write_all(pass: &mut Pass<'_>) -> Result<(), ApiError> {
    let job = pass.job;
    let gate = &pass.client.gate;
    let mut repair = is_repair_due(&mut pass.plan, gate.now());
    if !repair && !pass.plan.record.has_changes() && pass.plan.draft.unsent().is_empty() {
        return Ok(());
    }
    if let Some(cached) = pass.client.state.cached(job.view(), &job.object.key)
        && cached.uid == job.key.uid
        && cached.is_newer_than(pass.plan.draft.object())
    {
        pass.plan.take_object(cached)?;
    }

    // After a refusal each patch goes alone, so that only the handler at fault fails.
    let mut one_by_one = false;
    let mut conflicts = 0;
    loop {
        yield_to_newer_edits(&mut pass.plan, gate.now());
        let Some(mut write) = Write::next(&pass.plan, one_by_one, repair) else {
            return Ok(());
        };
        let object = pass.plan.draft.object().clone();
        let Some(patch) = write.patch.take() else {
            repair &= !write.has_bookkeeping;
            write.settle(&mut pass.plan, object, true, gate.now())?;
            continue;
        };
        let request = Request {
            subresource: (write.part == Part::Status).then(|| "status".into()),
            ..Request::patch_after(conflicts, job.view(), &object, patch)
        };
        let is_exact = request.base_version.is_some();
        let is_conflict = request.conflict_test();
        match send_write(pass, &write, request).await {
            Ok(written) => {
                repair &= !write.has_bookkeeping;
                write.settle(&mut pass.plan, written, is_exact, gate.now())?;
            }
            Err(error) if error.code == 404 || is_conflict(&error) => {
                let Some(live) = pass.read_live().await? else {
                    pass.plan.is_missing = true;
                    return Ok(());
                };
                pass.plan.take_object(live)?;
                if error.code == 404 {
                    // The object is there, so it is the status subresource that has gone.
                    gate.rediscover().await;
                    return Err(error);
                }
                conflicts += 1;
                if conflicts == MOST_CONFLICTS {
                    return Err(ApiError::conflict(
                        "someone else keeps changing the same fields",
                    ));
                }
            }
            Err(error) if error.is_transient() || write.authors.is_empty() => {
                if let Some(record) = &write.record {
                    pass.plan.record.mark_unanswered(record);
                }
                return Err(error);
            }
            Err(_) if write.authors.len() > 1 || write.has_bookkeeping => one_by_one = true,
            Err(error) => refuse_patch(
                &mut pass.plan,
                write.authors[0],
                None,
                &format!("its patch was refused: {error}"),
                gate.now(),
            ),
        }
    }
}

async fn send_write(
    pass: &mut Pass<'_>,
    write: &Write,
    request: Request,
) -> Result<Arc<Object>, ApiError> {
    let Pass { client, job, .. } = *pass;
    // The footprint names a place before any record is there, so that every record can be found.
    if write
        .record
        .as_ref()
        .is_some_and(|record| !record.is_empty())
    {
        let place = Place::new(&job.view().resource, job.object.namespace());
        if !client.state.is_noted(&place) {
            client
                .gate
                .edit_footprint(FootprintEdit::Add(place.clone()))
                .await?;
            client.state.note_place(place);
        }
    }
    // Taking its record off needs no right of the plugin's, which a swap may have withdrawn.
    let authority = if write.is_only_cleanup(&pass.plan) {
        Authority::Host
    } else {
        Authority::Plugin
    };
    let is_result = write.is_result(&pass.plan);
    let written = pass.write_as(request, authority, is_result).await?;
    written.ok_or_else(|| {
        ApiError::unreachable(
            "the API server answered a patch with something other than the object",
        )
    })
}
