//! Makes the CRDs from the types that read their objects, and checks the published ones.

use super::query::{Answers, Question};
use crate::load::settings::shape::Settings;
use crate::plugin_object::{GROUP, OwnResource, VERSION};
use crate::rollout_record::RolloutStatus;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use std::path::Path;

/// The API server takes no references and no unions.
fn structural(schema: &Value) -> Value {
    let union = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
    let choices: Vec<&Value> = union
        .into_iter()
        .flatten()
        .filter(|one| one["type"] != "null")
        .collect();
    let is_any = *schema == true;
    let mut result = match choices[..] {
        [] if !is_any => plain(schema),
        [only] => structural(only),
        // A spec is never cut short, so it needs no word for having no grants.
        [word, list] if word["enum"] == json!(["declared"]) => structural(list),
        _ => json!({"x-kubernetes-preserve-unknown-fields": true}),
    };
    if let Some(text) = schema["description"].as_str() {
        result["description"] = text
            .replace('\n', " ")
            .replace("; or `declared`, for those that it declares itself", "")
            .into();
    }
    result
}

fn plain(schema: &Value) -> Value {
    let types = schema["type"]
        .as_array()
        .cloned()
        .unwrap_or_else(|| vec![schema["type"].clone()]);
    let types: Vec<&str> = types
        .iter()
        .filter_map(Value::as_str)
        .filter(|name| *name != "null")
        .collect();
    let values: Vec<&Value> = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|value| !value.is_null())
        .collect();
    let mut result = match types[..] {
        _ if values.contains(&&json!(true)) => return json!({"type": "boolean"}),
        _ if !values.is_empty() => json!({"type": "string", "enum": values}),
        [only] => json!({ "type": only }),
        _ => json!({"x-kubernetes-int-or-string": true}),
    };
    for key in ["pattern", "minimum", "maximum", "required"]
        .into_iter()
        .filter(|key| !schema[key].is_null())
    {
        result[key] = schema[key].clone();
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        result["properties"][name] = structural(property);
    }
    if schema["items"].is_object() {
        result["items"] = structural(&schema["items"]);
    }
    match &schema["additionalProperties"] {
        Value::Bool(true) => result["x-kubernetes-preserve-unknown-fields"] = true.into(),
        values @ Value::Object(_) => result["additionalProperties"] = structural(values),
        _ => {}
    }
    result
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .as_value(),
    )
}

fn crd(resource: OwnResource, namespaced: bool, mut version: Value) -> Value {
    let resource = resource.view(namespaced).resource;
    kopje_engine::merge(
        &mut version,
        &json!({"name": VERSION, "served": true, "storage": true, "subresources": {"status": {}}}),
    );
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": resource.to_string()},
        "spec": {
            "group": GROUP,
            "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "names": {"plural": resource.plural, "kind": resource.kind},
            "versions": [version],
        },
    })
}

fn status() -> Value {
    let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let condition = json!({"type": "object", "required": ["type", "status"], "properties": {
        "type": field("string", "Ready, Progressing or Stalled."),
        "status": field("string", "True or False."),
        "observedGeneration": field("integer", "The generation that it is about."),
        "lastTransitionTime": field("string", "When its status last changed."),
        "reason": field("string", "Why, in one word."),
        "message": field("string", "Why, such as the load error."),
    }});
    json!({
        "type": "object",
        "description": "What has become of the plugin.",
        // Until a host has seen it, Flux must not take it for ready.
        "default": {"observedGeneration": -1},
        "properties": {
            "observedGeneration": field("integer", "The generation that this is about."),
            "conditions": {
                "type": "array",
                "description": "Ready is true while this spec runs. Progressing is true while the host tries, and Stalled when only an edit can help.",
                "items": condition,
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["type"],
            },
            "id": field("string", "Its name in its finalizer and its records, after kopje.dev/."),
            "version": field("string", "The version that runs."),
            "digest": field("string", "The digest of the artifact that runs."),
            "leader": field("string", "The replica that runs it."),
            "rollout": schema_of::<RolloutStatus>(),
            "replicas": field("integer", "How many replicas have it loaded."),
            "objects": field("integer", "How many objects it follows."),
            "failingObjects": field("integer", "How many of those have a handler or a write that fails."),
        },
    })
}

fn plugin_crd(namespaced: bool) -> Value {
    let mut spec = schema_of::<Settings>();
    spec["description"] = "The plugin's settings, as in a YAML beside a .wasm.".into();
    spec["required"] = json!(["source"]);
    let mut description =
        "A WebAssembly operator that a kopje host runs, with any rights and settings.";
    if namespaced {
        description = "A WebAssembly operator that a kopje host runs, with the rights of a ServiceAccount of this namespace.";
        let account = json!({
            "description": "The ServiceAccount of this namespace that it runs as.",
            "pattern": "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$",
        });
        kopje_engine::merge(
            &mut spec,
            &json!({
                "required": ["source", "serviceAccount"],
                "properties": {"name": null, "folders": null, "serviceAccount": account},
            }),
        );
    }
    let name =
        json!({"type": "string", "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"});
    let properties = json!({"metadata": {"type": "object", "properties": {"name": name}}, "spec": spec, "status": status()});
    let ready = r#".status.conditions[?(@.type=="Ready")]"#;
    let columns = [
        ("Ready", "string", format!("{ready}.status"), 0),
        ("Reason", "string", format!("{ready}.reason"), 0),
        ("Version", "string", ".status.version".into(), 0),
        ("Objects", "integer", ".status.objects".into(), 0),
        ("Failing", "integer", ".status.failingObjects".into(), 0),
        ("Age", "date", ".metadata.creationTimestamp".into(), 0),
        ("Leader", "string", ".status.leader".into(), 1),
        ("Digest", "string", ".status.digest".into(), 1),
        ("Message", "string", format!("{ready}.message"), 1),
    ];
    let columns = columns.map(|(name, kind, path, priority)| json!({"name": name, "type": kind, "jsonPath": path, "priority": priority}));
    let schema = json!({"type": "object", "description": description, "required": ["spec"], "properties": properties});
    crd(
        OwnResource::Plugins,
        namespaced,
        json!({"schema": {"openAPIV3Schema": schema}, "additionalPrinterColumns": columns}),
    )
}

fn query_crd(namespaced: bool) -> Value {
    let scope = if namespaced {
        "the Plugins of this namespace"
    } else {
        "all plugins"
    };
    let schema = json!({
        "type": "object",
        "description": format!("A question of `kopje status` or `kopje why` about {scope}. It lasts a few seconds."),
        "properties": {"spec": schema_of::<Question>(), "status": schema_of::<Answers>()},
    });
    crd(
        OwnResource::Queries,
        namespaced,
        json!({"schema": {"openAPIV3Schema": schema}}),
    )
}

#[test]
fn the_published_crds_are_those_of_the_code() {
    let deploy = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy");
    for crd in [true, false]
        .into_iter()
        .flat_map(|namespaced| [plugin_crd(namespaced), query_crd(namespaced)])
    {
        let text = serde_saphyr::to_string(&crd).unwrap();
        // A chart can read no file outside itself.
        for dir in ["crds", "chart/files/crds"] {
            let path = deploy.join(dir).join(format!(
                "{}.yaml",
                crd["metadata"]["name"].as_str().unwrap()
            ));
            if std::env::var_os("KOPJE_UPDATE").is_some() {
                std::fs::write(&path, &text).unwrap();
            }
            assert!(
                std::fs::read_to_string(path).unwrap() == text,
                "run this test again with KOPJE_UPDATE=1"
            );
        }
    }
}
