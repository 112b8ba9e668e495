//! The plugin that is not resident.

use crate::bindings::kopje::plugin::calls::{Call, Child};
use crate::bindings::kopje::plugin::network;
use crate::bindings::kopje::plugin::registration::{Registry, Subscription};
use crate::bindings::kopje::plugin::requests::Request;
use crate::bindings::kopje::plugin::types::Error;
use crate::{connect, on_things, tell};

pub(crate) fn register(registry: &Registry) {
    registry.needs("configmaps", &["get".into()]);
    on_things(registry, "life", &["create", "update"]).field("spec.size");
    on_things(registry, "parent", &["reconcile"]).owns("configmaps");
    on_things(registry, "rows", &["index"]).field("spec.size");
    on_things(registry, "rest", &["reconcile"]).reads("rows");
    on_things(registry, "daemon", &["daemon"]);
    if std::env::var("PORT").is_ok() {
        on_things(registry, "check", &["validate"]);
    }

    let sets = registry.handler("sets");
    sets.trigger("create");
    sets.resource("replicasets.apps");
    registry.subscribe("", Subscription::new("sets"));
    let follow = registry.handler("follow");
    follow.trigger("create");
    follow.resource("configmaps");
    let once = registry.handler("once");
    once.trigger("timer");
    once.interval(3_600_000);
    registry.subscribe("", Subscription::new("once"));
}

/// Whether the ConfigMap `recording` exists, as it did while `stored.json` was made.
fn is_recording(call: &Call) -> bool {
    let request = Request::new("get", "configmaps");
    request.namespace("default");
    request.name("recording");
    call.send(request).is_ok()
}

pub(crate) fn handle(call: &Call) -> Result<(), Error> {
    let input = call.new_input().unwrap_or_default();
    match call.handler().as_str() {
        "once" if is_recording(call) => {
            let subscription = Subscription::new("follow");
            subscription.labels(r#""follow""#);
            call.subscribe("own", subscription)?;
        }
        "once" => {}
        "life" => {
            tell(call, &input);
            if input.contains("13") {
                call.fail_permanently("unlucky");
            } else if input.contains("77") {
                network::wait(&[], &[], false, Some(50_000))?;
            }
        }
        "parent" => declare_children(call)?,
        "rows" if call.object().is_some_and(|object| object.contains(r#""size":2"#)) => call.keep_rows(),
        "rows" => call.add_row("all", "1"),
        "rest" if call.memo().get("waited").is_none() => {
            call.memo().set("waited", Some("true"))?;
            call.postpone("not yet", 10);
        }
        "rest" => look_around(call)?,
        "daemon" => {
            call.set_result("true");
            tell(call, &call.flush().to_string());
            network::wait(&[], &[], true, None)?;
        }
        "check" => call.deny_with_code("a teapot", 418),
        _ => tell(call, ""),
    }
    Ok(())
}

fn declare_children(call: &Call) -> Result<(), Error> {
    let kept = Child::new("configmaps", r#"{"metadata": {"name": "kept"}, "data": {"first": "a", "always": "b"}}"#);
    kept.keep();
    kept.initial("data.first");
    call.declare_child(kept)?;
    let adopted = Child::new("configmaps", r#"{"metadata": {"name": "adopted"}, "data": {"always": "b"}}"#);
    adopted.adopt();
    call.declare_child(adopted)?;
    let is_current = |name| call.child_state("configmaps", name).map(|state| state.contains(r#""reason":"Current""#));
    tell(call, &format!("{} {}", is_current("kept")?, is_current("adopted")?));
    Ok(())
}

fn look_around(call: &Call) -> Result<(), Error> {
    let Some(own) = call.reference() else { return Ok(()) };
    call.post_core_event(&format!(
        r#"{{"involvedObject": {{"apiVersion": "v1", "kind": "Pod", "namespace": "{}", "name": "any"}},
            "metadata": {{"generateName": "witness-"}}, "type": "Odd", "reason": "Witnessed", "message": "seen",
            "reportingComponent": "witness", "reportingInstance": "one"}}"#,
        own.namespace.unwrap_or_default()
    ));
    let findings = [
        call.lookup("rows", "all")?.len().to_string(),
        (call.resources(false).contains("things") && call.resources(true).contains("pods")).to_string(),
        call.forgotten(&[own.uid, "gone".into()]).join(","),
        connect::fetch(true)?,
        connect::fetch(false)?,
    ];
    tell(call, &findings.join(" "));
    Ok(())
}
