//! Turns the config into declarations.

use crate::script;
use kopje_sdk::{Context, Error, Handler, Operation, Registry, Result, Value};
use std::time::Duration;

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// One value stands for a list of one.
pub(crate) fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

pub(crate) fn millis(value: &Value) -> Duration {
    Duration::from_millis(value.as_u64().unwrap_or_default())
}

pub(crate) fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value))
}

/// Gives a handler or a subscription its `resource` and its `filters`.
macro_rules! filtered {
    ($builder:expr, $spec:expr) => {{
        use $crate::declare::{list, members, text};
        let mut builder = list(&$spec["resource"])
            .iter()
            .map(text)
            .fold($builder, |builder, name| builder.resource(name));
        for (filter, value) in members(&$spec["filters"]) {
            builder = match filter {
                "namespace" => list(value)
                    .iter()
                    .map(text)
                    .fold(builder, |builder, name| builder.namespace(name)),
                "namespaceLabels" => builder.namespace_labels(value),
                "name" => builder.name(text(value)),
                "labels" => builder.labels(value),
                "annotation" => builder.annotation(text(&value[0]), text(&value[1])),
                "hasAnnotation" => builder.has_annotation(text(value)),
                "fieldIn" => builder.field_in(text(&value[0]), list(&value[1])),
                "fieldNotIn" => builder.field_not_in(text(&value[0]), list(&value[1])),
                "cel" => builder.cel(text(value)),
                "ownedBy" => builder.owned_by(text(value)),
                "params" => builder.params(value),
                "clusterWatch" => builder.cluster_watch(),
                "serverSide" => builder.server_side(),
                "metadataOnly" => builder.metadata_only(),
                unknown => panic!("there is no filter {unknown}"),
            };
        }
        builder
    }};
}
pub(crate) use filtered;

pub(crate) fn register(on: &mut Registry) -> Result<()> {
    let config: Value = kopje_sdk::config()?;
    match config["register"].as_str() {
        Some("panic") => panic!("register gives up"),
        Some("wait") => std::thread::sleep(Duration::from_secs(2)),
        Some("spin") => crate::mischief::spin(),
        Some(refusal) => return Err(Error::new(refusal)),
        None => {}
    }
    on.version(config["version"].as_str().unwrap_or("1"));
    members(&config["needs"])
        .for_each(|(resource, verbs)| _ = on.needs(resource, list(verbs).iter().map(text)));
    list(&config["retired"])
        .iter()
        .for_each(|id| _ = on.retired(text(id)));
    list(&config["cache"])
        .iter()
        .for_each(|resource| _ = on.cache(text(resource)));
    for (name, kind) in members(&config["metrics"]) {
        let metric = match text(kind) {
            "counter" => on.counter(name, "Counted."),
            "gauge" => on.gauge(name, "Set."),
            _ => on.histogram(name, "Observed.").buckets([1.0, 10.0]),
        };
        metric.label("of");
    }
    for spec in list(&config["handlers"]) {
        let id = text(&spec["id"]);
        let triggers = list(&spec["on"]);
        let steps = spec["do"].clone();
        let run = move |cx: &Context| script::run(cx, &steps);
        let handler = match text(&triggers[0]) {
            "reconcile" => on.reconcile(id, run),
            "event" => on.event(id, run),
            "create" => on.create(id, run),
            "update" => on.update(id, run),
            "delete" => on.delete(id, run),
            "leave" => on.leave(id, run),
            "resume" => on.resume(id, run),
            "timer" => on.timer(id, run),
            "daemon" => on.daemon(id, run),
            "index" => on.index(id, run),
            "startup" => on.startup(id, run),
            "cleanup" => on.cleanup(id, run),
            "probe" => on.probe(id, run),
            "validate" => on.validate(id, run),
            "mutate" => on.mutate(id, run),
            unknown => panic!("there is no trigger {unknown}"),
        };
        let handler = triggers[1..]
            .iter()
            .map(text)
            .fold(filtered!(handler, spec), add_trigger);
        members(spec).fold(handler, set_option);
    }
    Ok(())
}

fn add_trigger<'a>(handler: Handler<'a>, trigger: &str) -> Handler<'a> {
    match trigger {
        "create" => handler.and_create(),
        "update" => handler.and_update(),
        "delete" => handler.and_delete(),
        "leave" => handler.and_leave(),
        "resume" => handler.and_resume(),
        unknown => panic!("{unknown} cannot be a further trigger"),
    }
}

fn set_option<'a>(handler: Handler<'a>, (option, value): (&str, &Value)) -> Handler<'a> {
    match option {
        "id" | "on" | "do" | "resource" | "filters" => handler,
        "unsubscribed" => handler.unsubscribed(),
        "field" => list(value).iter().map(text).fold(handler, Handler::field),
        "oldIn" => handler.old_in(text(&value[0]), list(&value[1])),
        "newIn" => handler.new_in(text(&value[0]), list(&value[1])),
        "when" => {
            let pointer = text(value).to_owned();
            handler.when(move |object: &Value, _| object.pointer(&pointer) == Some(&true.into()))
        }
        "optional" => handler.optional(),
        "formerly" => handler.formerly(text(value)),
        "reads" => handler.reads(text(value)),
        "owns" => list(value).iter().map(text).fold(handler, Handler::owns),
        "errors" if value == "permanent" => handler.errors_permanent(),
        "errors" => handler.errors_ignored(),
        "backoff" => handler.backoff(millis(value), millis(value)),
        "attempts" => handler.attempts(value.as_u64().unwrap_or_default() as u32),
        "timeout" => handler.timeout(millis(value)),
        "interval" => handler.interval(millis(value)),
        "failOpen" => handler.fail_open(),
        "subresource" => handler.subresource(text(value)),
        "deletions" => handler.operations([Operation::Delete]),
        "sharp" => handler.sharp(),
        "cron" => handler.cron(text(value)),
        "idle" => handler.idle(millis(value)),
        "initialDelay" => handler.initial_delay(millis(value)),
        "grace" => handler.grace(millis(value)),
        unknown => panic!("there is no option {unknown}"),
    }
}
