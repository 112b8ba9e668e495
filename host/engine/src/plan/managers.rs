//! A child's other owners and field managers: what they must let go of, and who has changed a
//! field.

use super::pass_plan::Plan;
use super::task::Task;
use crate::data::fieldset::{first_lost, reaches, release, subtract, undeclared};
use crate::data::json::merge;
use crate::data::object::{KEEP, OWNER_ANNOTATION, OWNER_UID_LABEL, Object};
use crate::data::subset::describe;
use crate::declare::manifest::Manifest;
use crate::declare::subscription::SubscriptionId;
use crate::work::child::{Child, HOST_MANAGER};
use crate::work::job::Job;
use serde_json::{Value, json};

/// The id that the subscription which declared this child has now, if it is one of this plugin's.
pub(crate) fn declarer_of(child: &Object, version: &Manifest) -> Option<SubscriptionId> {
    let (_, id) = child
        .declared_by()
        .filter(|(plugin, _)| *plugin == &*version.name)?;
    let id = SubscriptionId::from(id);
    Some(id.with_handler(&version.handler(id.handler())?.id))
}

/// What must change in a child's metadata before an apply can remove the fields that are no longer
/// declared.
pub(crate) struct Handover {
    /// A merge patch. None if nothing must change.
    pub(crate) patch: Option<Value>,
    /// The set of those fields.
    pub(crate) dropped: Value,
}

impl Handover {
    /// An apply leaves a field that another manager shares, as whoever created the object or set
    /// the same value earlier does. And it would remove one that is now `initial`. `live` has
    /// the managed fields.
    pub(crate) fn new(job: &Job, child: &Child, live: &Value, former_owners: &[String]) -> Self {
        let metadata = &live["metadata"];
        let mut changes = json!({});
        let mut entries = metadata["managedFields"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let dropped = release_dropped(&mut entries, child, &job.version.field_manager());
        if metadata["managedFields"]
            .as_array()
            .is_some_and(|before| *before != entries)
        {
            changes["managedFields"] = entries.into();
        }

        // A kept child may have a reference to its owner that no apply made, and so none removes.
        let is_void = |owner: &Value| {
            former_owners.iter().any(|uid| owner["uid"] == **uid)
                || (child.is_kept && owner["uid"] == *job.key.uid)
        };
        if let Some(references) = metadata["ownerReferences"]
            .as_array()
            .filter(|all| all.iter().any(is_void))
        {
            changes["ownerReferences"] = references
                .iter()
                .filter(|owner| !is_void(owner))
                .cloned()
                .collect();
        }
        if !former_owners.is_empty() {
            changes["labels"] = json!({OWNER_UID_LABEL: null});
            changes["annotations"] = json!({OWNER_ANNOTATION: null, KEEP: null});
        }
        if changes == json!({}) {
            return Self {
                patch: None,
                dropped,
            };
        }
        merge(
            &mut changes,
            &json!({"resourceVersion": metadata["resourceVersion"]}),
        );
        Self {
            patch: Some(json!({ "metadata": changes })),
            dropped,
        }
    }
}

/// Leaves the fields that are no longer declared to `manager` alone, and returns their set.
fn release_dropped(entries: &mut [Value], child: &Child, manager: &str) -> Value {
    let is_own = |entry: &Value| entry["manager"] == manager && entry["operation"] == "Apply";
    let patched = entries
        .iter()
        .find(|entry| entry["manager"] == HOST_MANAGER)
        .map(|entry| entry["fieldsV1"].clone());
    let mut dropped = Value::Null;
    if let Some(own) = entries
        .iter_mut()
        .find(|entry| entry["subresource"].is_null() && is_own(entry))
    {
        // What the host patched in to clear the way is as good as applied, even if the apply never
        // followed.
        if let Some(fields) = &patched {
            merge(&mut own["fieldsV1"], fields);
        }
        for path in &child.initial {
            release(&mut own["fieldsV1"], path.keys());
        }
        dropped = undeclared(&own["fieldsV1"], &child.managed());
    }
    for entry in entries {
        // Another applier shares a field on purpose, unless it is the one that the child was
        // adopted from.
        if !is_own(entry)
            && entry["subresource"].is_null()
            && (entry["operation"] != "Apply" || child.adopts)
        {
            subtract(&mut entry["fieldsV1"], &dropped);
        }
    }
    dropped
}

/// Says once who changed a declared field that has now been put back. `tree` has the managed
/// fields.
pub(crate) fn report_drift(
    plan: &mut Plan<'_>,
    task: &Task,
    child: &Child,
    drifted: &Object,
    tree: &Value,
) {
    let version = &plan.job.version;
    if let Some((plugin, other)) = drifted.declared_by()
        && declarer_of(drifted, version).as_ref() != Some(task.id())
    {
        let other = format!(
            "handler {:?} of plugin {plugin}",
            SubscriptionId::from(other).handler()
        );
        let message = format!(
            "child {} is taken from {other}; if that still declares it, the two undo each other, \
             so have only one do so",
            child.reference()
        );
        plan.reporter
            .warn_and_post_once("ChildDrifted", &task.handler.id, &message);
    }

    let wanted = child.managed();
    let fields = drifted
        .applied_fields()
        .filter(|_| child.was_applied_to(tree));
    let Some(path) = fields.and_then(|fields| first_lost(&fields, &wanted, tree)) else {
        return;
    };
    let own = version.field_manager();
    let entries = tree["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    let others = entries.filter(|entry| {
        entry["manager"] != HOST_MANAGER
            && (entry["manager"] != own || entry["operation"] != "Apply")
    });
    let manager = others
        .filter(|entry| reaches(&entry["fieldsV1"], &path))
        .max_by_key(|entry| entry["time"].as_str());
    let change = manager.map_or("removed".into(), |entry| {
        format!("changed by {}", entry["manager"])
    });
    let message = format!(
        "in child {}, {} was {change}, and is put back each time; change the owner instead, or \
         declare the field as initial",
        child.reference(),
        describe(&path)
    );
    plan.reporter
        .warn_and_post_once("ChildDrifted", &task.handler.id, &message);
}
