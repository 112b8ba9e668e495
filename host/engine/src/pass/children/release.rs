//! Does for a deleted owner's children in other namespaces what the garbage collector does for the
//! rest.

use super::requests::{DELETION_POLL, delete_child, list_children};
use crate::api::error::ApiError;
use crate::api::request::{Request, Verb};
use crate::data::object::{OWNER_ANNOTATION, OWNER_UID_LABEL};
use crate::data::resource::View;
use crate::pass::context::Pass;
use crate::plan::pass_plan::READ_RETRY;
use crate::stored::footprint::Place;
use serde_json::json;

/// After the `delete` handlers, deletes them and waits until they are gone.
pub(crate) async fn release_children(pass: &mut Pass<'_>) {
    if pass.job.orphans {
        return orphan_children(pass).await;
    }
    if pass
        .plan
        .record
        .next
        .entries
        .values()
        .any(|entry| entry.finalizer)
    {
        return;
    }
    for place in pass.plan.record.next.children.clone() {
        let cleared = clear_place(pass, &place).await;
        let now = pass.now();
        match cleared {
            Ok(true) => drop(pass.plan.record.next.children.remove(&place)),
            Ok(false) => pass.plan.wake_after(DELETION_POLL, now),
            Err(error) => {
                if !error.is_outage {
                    pass.plan.reporter.warn_once(&format!(
                        "deleting its children in {place} is blocked, and is being retried: \
                         {error}"
                    ));
                }
                pass.plan.wake_after(READ_RETRY, now);
            }
        }
    }
}

/// Takes the owner off them. Labels that stay harm nothing, so errors are ignored.
async fn orphan_children(pass: &mut Pass<'_>) {
    for place in std::mem::take(&mut pass.plan.record.next.children) {
        let Some(view) = pass
            .client
            .state
            .catalog()
            .named(&place.resource)
            .map(View::metadata)
        else {
            continue;
        };
        for child in list_children(pass, &view, &place).await.unwrap_or_default() {
            let metadata = json!({"uid": child.uid(), "labels": {OWNER_UID_LABEL: null}, "annotations": {OWNER_ANNOTATION: null}});
            let request = Request::on(Verb::MergePatch, &view, &child.key);
            _ = pass
                .write(request.with_body(&json!({ "metadata": metadata })))
                .await;
        }
    }
}

/// Returns whether the place was empty already.
async fn clear_place(pass: &mut Pass<'_>, place: &Place) -> Result<bool, ApiError> {
    let Some(resource) = pass.client.state.catalog().named(&place.resource) else {
        return Ok(true);
    };
    let mut children = list_children(pass, &View::metadata(resource.clone()), place).await?;
    children.retain(|child| !child.is_kept);
    for child in children.iter().filter(|child| !child.deleting) {
        delete_child(
            pass,
            "delete",
            &resource,
            child,
            "ChildDeleted",
            "with its owner",
        )
        .await?;
    }
    Ok(children.is_empty())
}
