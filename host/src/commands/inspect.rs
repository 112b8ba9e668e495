//! `kopje inspect`.

use crate::options::TrustOptions;
use crate::tooling::known_resources::CrdOptions;
use crate::tooling::local::Target;
use crate::tooling::roles::Rules;
use crate::tooling::terminal::{Output, table};
use anyhow::{Result, anyhow};
use kopje_engine::{Declaration, HandlerSpec, SubscriptionSpec};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The plugin. A YAML beside it gives its config and grants
    file: PathBuf,
    #[command(flatten)]
    crds: CrdOptions,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn inspect(Options { file, crds, output }: Options) -> Result<()> {
    let target = Target::file(&file)?;
    let candidate = target
        .load(&target.context(&TrustOptions::default())?)
        .await?
        .remove(0);
    let (
        version,
        Declaration {
            handlers,
            subscriptions,
            metrics,
            ..
        },
    ) = (&*candidate.version, candidate.program.declaration());
    let catalog = crds.catalog([version])?;
    let rules = version
        .rules(&catalog, &kopje_engine::Settings::scoped_to(&[]))
        .map_err(|why| anyhow!("{why}; give its CRD in --crds"))?;
    let rights =
        Rules::from_iter(rules)
            .by_namespace()
            .into_iter()
            .flat_map(|(namespace, rules)| {
                rules.into_iter().map(move |mut rule| {
                    rule["namespace"] = json!(namespace);
                    rule
                })
            });

    let resources_of = |spec: &SubscriptionSpec| match handlers
        .iter()
        .find(|handler| handler.id == spec.handler)
    {
        Some(handler) if spec.resources.is_empty() => handler.resources.clone(),
        _ => spec.resources.clone(),
    };
    let of_subscription = |(key, spec): &(String, SubscriptionSpec)| {
        let mut filters = json!(spec);
        kopje_engine::merge(&mut filters, &json!({"handler": null, "resources": null}));
        json!({"handler": spec.handler, "key": key, "resources": resources_of(spec), "filters": filters})
    };
    let report = json!({
        "name": version.name(),
        "version": version.label(),
        "handlers": handlers.iter().map(of_handler).collect::<Value>(),
        "subscriptions": subscriptions.iter().map(of_subscription).collect::<Value>(),
        "metrics": metrics.iter().map(|metric| json!({"name": metric.name, "kind": metric.kind, "labels": metric.labels})).collect::<Value>(),
        "rights": rights.collect::<Value>(),
        "lacking": version.unmet_needs(&catalog),
    });
    output.show(&report, as_text);
    Ok(())
}

fn of_handler(spec: &HandlerSpec) -> Value {
    let time = |length: Option<std::time::Duration>| {
        length.map(|length| humantime::format_duration(length).to_string())
    };
    let mut settings = json!({
        "fields": spec.fields, "owns": spec.owns, "reads": spec.reads, "formerly": spec.formerly, "optional": spec.optional,
        "errors": spec.errors, "attempts": spec.attempts, "timeout": time(spec.timeout), "interval": time(spec.interval),
        "cron": spec.cron, "idle": time(spec.idle), "operations": spec.operations, "subresource": spec.subresource,
        "failOpen": spec.fails_open,
    });
    if let Some(all) = settings.as_object_mut() {
        all.retain(|_, value| ![json!(null), json!(false), json!([])].contains(value));
    }
    json!({"id": spec.id, "triggers": spec.triggers, "resources": spec.resources, "settings": settings})
}

fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(","),
        Value::Object(test) if test.contains_key("path") && test.contains_key("values") => {
            format!(
                "({} {} {})",
                words(&test["path"]),
                if test.contains_key("negated") {
                    "notin"
                } else {
                    "in"
                },
                test["values"]
            )
        }
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| format!("{key}={}", words(value)))
            .collect::<Vec<_>>()
            .join(" "),
        other => other.to_string(),
    }
}

fn as_text(report: &Value) -> String {
    fn section<const N: usize>(items: &Value, head: [&str; N], keys: [&str; N]) -> String {
        table(
            head,
            items
                .as_array()
                .into_iter()
                .flatten()
                .map(|item| keys.map(|key| words(&item[key]))),
        )
    }
    let lacking = report["lacking"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|why| format!("warning: {}\n", words(why)));
    [
        format!(
            "{} {}\n\n",
            words(&report["name"]),
            words(&report["version"])
        ),
        section(
            &report["handlers"],
            ["HANDLER", "TRIGGERS", "RESOURCES", "SETTINGS"],
            ["id", "triggers", "resources", "settings"],
        ),
        section(
            &report["subscriptions"],
            ["SUBSCRIPTION OF", "KEY", "RESOURCES", "FILTERS"],
            ["handler", "key", "resources", "filters"],
        ),
        section(
            &report["metrics"],
            ["METRIC", "KIND", "LABELS"],
            ["name", "kind", "labels"],
        ),
        section(
            &report["rights"],
            ["RBAC ON", "API GROUP", "VERBS", "NAMESPACE"],
            ["resources", "apiGroups", "verbs", "namespace"],
        ),
        lacking.collect(),
    ]
    .concat()
}
