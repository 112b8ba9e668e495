//! The rest of the SDK. Nothing calls this: it only has to go on compiling.

use crate::things::Thing;
use kopje_sdk::{Context, Error, Reference, Registry, Result, Value, json};
use std::time::{Duration, SystemTime};

const SECOND: Duration = Duration::from_secs(1);

/// What a plugin can declare.
pub fn declare(on: &mut Registry) {
    on.name("tour").version("1").retired("old");
    on.gauge("level", "A level.");
    on.histogram("seconds", "A time.").buckets([1.0]);
    on.update("a", handle).and_create().and_delete().and_leave().and_resume().optional().formerly("b");
    on.update("c", handle).old_not_in("spec", [1]).errors_permanent().errors_ignored().timeout(SECOND);
    on.timer("d", handle).sharp().cron("* * * * *").idle(SECOND).initial_delay(SECOND);
    on.daemon("e", handle).grace(SECOND);
    on.validate("f", handle).subresource("status");
    on.event("g", handle).namespace("a-*").namespace_labels("a=b").annotation("a", "b").has_annotation("a").cel("true");
    on.subscribe("key", "g").resource("pods").cluster_watch().server_side();
    on.cache("pods").metadata_only();
}

/// What a call can do.
pub fn handle(_: &Value, cx: &Context) -> Result<()> {
    let _: (Option<&Reference>, Option<Reference>, Option<Reference>) =
        (cx.reference(), cx.source_reference(), cx.parent_reference());
    let _: (&str, SystemTime, String, String) =
        (cx.namespace(), cx.started(), cx.idempotency_key(), cx.subscription_key());
    cx.post_event("Reason", "note");
    cx.post_warning("Reason", "note");
    cx.requeue_after(SECOND);
    cx.subscribe("key", "g").resource("pods").apply()?;
    cx.unsubscribe("key");
    cx.patch().merge(json!({})).remove_label("a").remove_annotation("a").condition("Ready", None, "Unknown", "");
    cx.child("pods", "a").namespace("b").label("a", "b").inherit_labels().replaceable().declare(json!({}))?;
    cx.store().keys().iter().try_for_each(|key| cx.store().remove(key))?;

    let _: Vec<Thing> = cx.api::<Thing>().all_namespaces().fields("metadata.name=a").cached().list()?;
    let _: Thing = cx.api_for("things").typed().namespace("b").status().quietly().patch("a", json!({}))?;
    let _: Value = cx.api::<Thing>().quietly_for(["a"]).subresource("scale").get("a")?;
    match cx.api::<Thing>().delete_with("a", json!({"propagationPolicy": "Orphan"})) {
        Err(error) if error.is_not_found() => Err(Error::ignored("it is gone")),
        Err(error) => Err(error.context("deleting")),
        Ok(true) => Err(Error::retry_after(SECOND, "it is going")),
        Ok(false) => Err(Error::permanent("it stays")),
    }
}
