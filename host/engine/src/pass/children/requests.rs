//! Lists, applies and deletes children.

use crate::api::error::ApiError;
use crate::api::request::{Request, Verb};
use crate::data::object::{OWNER_UID_LABEL, Object};
use crate::data::resource::{Resource, View};
use crate::pass::context::Pass;
use crate::ports::api::Api;
use crate::ports::api::list;
use crate::stored::footprint::Place;
use crate::work::child::{Child, HOST_MANAGER};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// How often to look for a deleted child's end, where no watch tells of it.
pub(super) const DELETION_POLL: Duration = Duration::from_secs(1);

/// How much of the API server's refusal of a child is shown on its owner.
pub(super) const LONGEST_REFUSAL: usize = 768;

/// Whether the API server has the pass's object, and it is not being deleted.
pub(super) async fn is_owner_alive(pass: &Pass<'_>) -> Result<bool, ApiError> {
    Ok(pass.read_live().await?.is_some_and(|owner| !owner.deleting))
}

pub(super) async fn list_children(
    pass: &Pass<'_>,
    view: &View,
    place: &Place,
) -> Result<Vec<Arc<Object>>, ApiError> {
    let owner = &pass.job.key.uid;
    let mut request = Request::new(Verb::List, view, &place.namespace, "");
    if pass.plan.record.next.children.contains(place) {
        request = request.with("labelSelector", format!("{OWNER_UID_LABEL}={owner}"));
    }
    let mut children = Vec::new();
    let add = |object: Object| {
        if object.is_owned_by(owner) {
            children.push(Arc::new(object));
        }
        Ok(())
    };
    list(&pass.host_api(), &request, add).await?;
    Ok(children)
}

/// The object that has a child's name, and its JSON with all managed fields, which the cache does
/// not keep.
pub(super) async fn read_with_managers(
    pass: &Pass<'_>,
    view: &View,
    child: &Child,
) -> Result<Option<(Arc<Object>, Value)>, ApiError> {
    let response = match pass
        .host_api()
        .send(Request::on(Verb::Get, view, &child.key))
        .await
    {
        Err(error) if error.code == 404 => return Ok(None),
        other => other?,
    };
    let live = response.object(view)?;
    let tree = serde_json::from_str(&response.body)
        .map_err(|_| ApiError::bad_request("it nests too deeply"))?;
    Ok(Some((live, tree)))
}

pub(super) async fn apply_child(
    pass: &mut Pass<'_>,
    view: &View,
    child: &Child,
    body: &Value,
) -> Result<Arc<Object>, ApiError> {
    let request = Request::on(Verb::Apply, view, &child.key)
        .with_body(body)
        .with("force", "true");
    let applied = pass.write(request).await?;
    applied.ok_or_else(|| {
        ApiError::unreachable(
            "the API server answered an apply with something other than the object",
        )
    })
}

/// Also removes what the declaration rules out, since an apply removes only what nobody else
/// manages.
pub(super) async fn apply_exactly(
    pass: &mut Pass<'_>,
    view: &View,
    child: &Child,
    body: &Value,
) -> Result<Arc<Object>, ApiError> {
    let applied = apply_child(pass, view, child, body).await?;
    let mut operations = applied
        .to_value()
        .map(|tree| child.removals(&tree))
        .unwrap_or_default();
    if operations.is_empty() {
        return Ok(applied);
    }
    operations.insert(
        0,
        json!({"op": "test", "path": "/metadata/uid", "value": applied.uid()}),
    );
    let request = Request::on(Verb::JsonPatch, view, &child.key).with_body(&operations.into());
    let is_conflict = request.conflict_test();
    match pass.write(request.with("fieldManager", HOST_MANAGER)).await {
        Err(error) if is_conflict(&error) => Err(ApiError::conflict(
            "it changed while fields were being removed",
        )),
        patched => Ok(patched?.unwrap_or(applied)),
    }
}

/// Sends a merge patch under the host's own field manager.
pub(super) async fn patch_child(
    pass: &mut Pass<'_>,
    view: &View,
    child: &Child,
    patch: &Value,
) -> Result<(), ApiError> {
    let request = Request::on(Verb::MergePatch, view, &child.key).with_body(patch);
    pass.write(request.with("fieldManager", HOST_MANAGER))
        .await
        .map(drop)
}

/// `reason` is that of the Event, and `why` ends its note.
pub(super) async fn delete_child(
    pass: &mut Pass<'_>,
    handler: &str,
    resource: &Arc<Resource>,
    child: &Object,
    reason: &str,
    why: &str,
) -> Result<(), ApiError> {
    let options = json!({"preconditions": {"uid": child.uid()}, "propagationPolicy": "Background"});
    let request = Request::on(
        Verb::Delete,
        &pass.job.version.view(resource.clone()),
        &child.key,
    );
    match pass.delete(request.with_body(&options)).await {
        Ok(()) => pass.plan.reporter.announce(
            handler,
            reason,
            &format!("child {} is deleted {why}", child.reference(resource)),
        ),
        Err(error) if matches!(error.code, 404 | 409) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
