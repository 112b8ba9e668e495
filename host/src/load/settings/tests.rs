use super::references::Reference;
use super::shape::{Grants, Settings, VariableValue};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;
use std::borrow::Cow;
use std::path::Path;

impl JsonSchema for VariableValue {
    fn schema_name() -> Cow<'static, str> {
        "VariableValue".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let properties = serde_json::json!({"valueFrom": generator.subschema_for::<Reference>()});
        json_schema!({"anyOf": [
            {"type": ["string", "integer", "boolean"]},
            {"type": "object", "properties": properties, "required": ["valueFrom"], "additionalProperties": false},
        ]})
    }
}

#[test]
fn the_published_schema_is_that_of_the_code() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/plugin.schema.json");
    let schema = schemars::schema_for!(Settings);
    if std::env::var_os("KOPJE_UPDATE").is_some() {
        std::fs::write(&path, serde_json::to_string_pretty(&schema).unwrap() + "\n").unwrap();
    }
    let published: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(
        published == schema.to_value(),
        "run this test again with KOPJE_UPDATE=1"
    );
}

#[test]
fn quotes_comments_and_line_ends_make_no_difference() {
    let clean = "limits:\n  memory: 128Mi\n  daemons: 7\n  cpuTime: 30s\nfolders:\n  - path: /a\n    \
         writable: true\n";
    let quoted = "# Ours.\n---\nlimits: {memory: \"134217728\", daemons: '7', cpuTime: \"30s\"} # \
                  why\nfolders: [{path: /a, writable: \"true\"}]";
    for text in [
        clean,
        quoted,
        &clean.replace('\n', "\r\n"),
        &quoted.replace('\n', "\r\n"),
    ] {
        let settings = Settings::parse(text).unwrap();
        let (limits, quotas) = settings
            .limits
            .unwrap()
            .or_defaults(kopje_sandbox::Limits::default());
        assert_eq!(
            (limits.memory, quotas.daemons, limits.cpu.as_secs()),
            (128 << 20, 7, 30),
            "{text}"
        );
        assert!(settings.folders.unwrap()[0].writable.as_ref().unwrap().0);
    }
    let aliases = format!("config:\n  a: &a 1\n  all: [{}]", ["*a"; 200].join(", "));
    [
        "",
        "---\n",
        "# nothing\n",
        "config:\nlimits:\n",
        "name: a\n---\n",
        "---\n# Source: x\n---\nname: a\n",
        &aliases,
    ]
    .iter()
    .for_each(|text| assert!(Settings::parse(text).is_ok(), "{text}"));
}

#[test]
fn a_mistake_is_reported_with_its_line_and_a_suggestion() {
    let grant = |rest: &str| format!("grants:\n  - {{apiGroups: [apps], {rest}}}");
    let mistakes = [
        (
            "name: a\nserviceacount: b".into(),
            "did you mean `serviceAccount`?",
        ),
        ("limits:\n  cpu: 5s".into(), "did you mean `cpuTime`?"),
        ("limits:\n  wallTime: 30".into(), "such as 30s"),
        ("limits:\n  memory: 128".into(), "such as 128Mi"),
        ("limits:\n  daemons: many".into(), "a whole number"),
        (
            "name: a\nonUnload: relase".into(),
            "did you mean `release`?",
        ),
        ("config: {}\nname: My_Plugin".into(), "lower-case letters"),
        ("name: a\ngrants:".into(), "[] for none"),
        ("name: a\nserviceAccount:".into(), "give that key a value"),
        (
            "limits:\n  memory:\u{a0}128Mi".into(),
            "a non-breaking space",
        ),
        (
            grant("resources: [pods], verbs: [wacth]"),
            "did you mean `watch`?",
        ),
        (
            grant("resources: [Deployment], verbs: [get]"),
            "a plural in lower case",
        ),
        (
            grant("resources: [pods], verbs: [get], namespace: a"),
            "did you mean `namespaces`?",
        ),
        ("allowedHosts:\n  - example.com/api".into(), "with no path"),
        ("folders:\n  - path: data".into(), "starts with `/`"),
        ("env:\n  VERSION: [1]".into(), "a variable's value is text"),
        (
            "name: a\nname: b".into(),
            "the key `name` at line 2 is a duplicate; remove either",
        ),
        (
            grant("resources: [pods], verbs: [get], namespaces: shop"),
            "must be a list; write it as [VALUE]",
        ),
        (
            "config:\n  token: {valueFrom: {secret_key_ref: {}}}".into(),
            "write valueFrom: {secretKeyRef",
        ),
    ];
    let wrong = mistakes.iter().filter_map(|(text, fix)| {
        let message = Settings::parse(text).err().unwrap_or_default();
        (!message.contains("line 2") || !message.contains(fix)).then_some((text, message))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn namespaces_with_nothing_after_it_does_not_mean_all() {
    let settings = Settings::parse(
        "grants:\n  - apiGroups: [apps]\n    resources: [deployments]\n    verbs: [get]\n    \
         namespaces:\n",
    );
    let is_everywhere = |settings: Settings| matches!(settings.grants, Some(Grants::List(all)) if all[0].namespaces.is_none());
    assert!(!settings.is_ok_and(is_everywhere));
}

#[test]
fn what_may_not_mean_what_it_seems_to_loads_with_a_warning() {
    for (text, cause) in [
        ("limits:\n  cpuTime: 500m", "`m` stands for minutes"),
        ("limits:\n  wallTime: 500m", "`m` stands for minutes"),
        ("limits:\n  memory: 500m", "`m` stands for megabytes"),
        ("config:\n  password: &word", "a YAML anchor"),
        (
            "config:\n  Grants: []",
            "`Grants` is indented under `config`",
        ),
        ("config:\n  mode: 0644", "starts with a zero"),
        ("config:\n  phone: +31600000000", "read as a number"),
        ("config:\n  mask: 0x1F", "read as a number"),
        ("config:\n  version: 1.10", "read as a number"),
        ("config:\n  on_call: no", "write true or false"),
        ("config:\n  id: !Ref x", "a YAML tag"),
        (
            "config:\n  grants: []",
            "`grants` is indented under `config`",
        ),
        (
            "env:\n  serviceAccount: shop",
            "`serviceAccount` is indented under `env`",
        ),
    ] {
        let warnings = Settings::warnings(text);
        assert!(Settings::parse(text).is_ok(), "{text}");
        assert!(
            matches!(&warnings[..], [one] if one.starts_with("line 2") && one.contains(cause)),
            "{text}: {warnings:?}"
        );
    }
    let plain = "limits: {cpuTime: 500ms}\nenv: {A: 0x1F}\nconfig: {a: '0644', b: 1.5, c: true, \
                 d: {limits: {cpu: 500m}}}";
    assert_eq!(Settings::warnings(plain), [""; 0]);
}
