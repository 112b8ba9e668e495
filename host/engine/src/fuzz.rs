//! Seeded fuzzing of the parsers that are our own. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a
//! run longer or another.

use crate::data::catalog::Catalog;
use crate::data::namespaces::Namespaces;
use crate::data::object::Object;
use crate::data::path::{FieldPath, get_in_text};
use crate::data::resource::{Resource, View};
use crate::data::resource_name::ResourceName;
use crate::data::selector::Selector;
use crate::stored::record::Record;
use crate::stored::record_draft::{RecordDraft, Remembered};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    if std::env::var_os("PROPTEST_RNG_SEED").is_none() {
        config.rng_seed = RngSeed::Fixed(1);
    }
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 3000;
    }
    config
}

/// Text made mostly of a grammar's own pieces, which gets further into a parser than noise does.
fn text_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    let piece = prop_oneof![20 => select(pieces).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..9).prop_map(|pieces| pieces.concat())
}

fn any_json() -> impl Strategy<Value = Value> {
    let words = &[
        "",
        "a",
        "h@u/k",
        "2026-01-01T00:00:00Z",
        "9999-12-30T22:00:00Z",
        "00000000000000000000000000000000",
        "pods/a",
        "In",
    ][..];
    let scalar = prop_oneof![
        select(vec![
            json!(null),
            json!(true),
            json!(0),
            json!(1),
            json!(-1),
            json!(1.5),
            json!(u64::MAX),
            json!(u32::MAX)
        ]),
        select(words).prop_map(Value::from),
    ];
    scalar.prop_recursive(2, 6, 3, move |inner| {
        let maps =
            prop::collection::btree_map(select(words).prop_map(String::from), inner.clone(), 0..3)
                .prop_map(Value::from_iter);
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(Value::from),
            maps
        ]
    })
}

/// The document with a few of its parts replaced.
fn mutated(document: Value) -> impl Strategy<Value = Value> {
    fn pointers(value: &Value, at: String) -> Vec<String> {
        let members = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, member)| (key.replace('/', "~1"), member));
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(n, item)| (n.to_string(), item));
        members
            .chain(items)
            .flat_map(|(key, part)| pointers(part, format!("{at}/{key}")))
            .chain([at.clone()])
            .collect()
    }
    prop::collection::vec((any::<Index>(), any_json()), 0..3).prop_map(move |changes| {
        changes
            .into_iter()
            .fold(document.clone(), |mut document, (place, value)| {
                let pointer = place.get(&pointers(&document, String::new())).clone();
                *document.pointer_mut(&pointer).unwrap() = value;
                document
            })
    })
}

fn full_record() -> Value {
    let digest = "0123456789abcdef0123456789abcdef";
    let time = "2026-01-01T00:00:00Z";
    let pending = json!({"cause": "update", "key": digest, "input": digest, "version": "1", "attempts": 1, "started": time, "next": time, "steps": {"a": 1}});
    let finished = json!({"digest": digest, "apiVersion": "v1", "fields": ["spec"]});
    let spec = json!({"handler": "h", "labels": ["a=b"], "fields": [{"path": "spec", "values": [1]}], "params": {"a": 1}});
    json!({
        "format": 1, "uid": "u", "seq": 2, "children": ["pods/a"], "inputs": {digest: {"spec": 1}}, "later": 1,
        "entries": {"h@s/k": {"seed": "s", "round": 1, "source": {"uid": "s"}, "finalizer": true, "finished": finished, "pending": pending}},
        "subscriptions": {"k": {"spec": spec, "by": "h", "durable": true, "draining": [{"handler": "h", "resources": ["pods"], "since": time}]}},
    })
}

fn fits_by_backtracking(glob: &[u8], name: &[u8]) -> bool {
    match glob {
        [] => name.is_empty(),
        [b'*', rest @ ..] => {
            (0..=name.len()).any(|skipped| fits_by_backtracking(rest, &name[skipped..]))
        }
        [symbol, rest @ ..] => {
            name.first()
                .is_some_and(|first| [*first, b'?'].contains(symbol))
                && fits_by_backtracking(rest, &name[1..])
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_record_that_is_read_can_be_written_and_read_again(stored in mutated(full_record())) {
        let mut object = json!({"metadata": {"name": "a", "uid": "u", "annotations": {"kopje.dev/p": stored.to_string()}}});
        let draft = RecordDraft::open("p", &Object::from_value(&object).unwrap(), &object, &Remembered::default());
        let written = draft.write_into(&mut object, true);
        prop_assert_eq!(Record::parse(&written.to_text(), "u"), Ok(written));
    }

    #[test]
    fn an_object_is_read_as_a_json_parser_would_and_not_at_all_if_it_is_cut_short(
        text in text_of(&["\"", "\\", "{", "}", "[", "]", ",", "é", "12345678", " "]),
        other in any_json(),
        is_pretty in any::<bool>(),
        length in any::<Index>(),
    ) {
        let view = View::whole(Resource::built_in("", "pods", "Pod"));
        let metadata = json!({"name": "n", "uid": "u", "annotations": {&text: &text}});
        let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "a": text, "b": [{&text: other}, text], "c": other});
        let json = if is_pretty { format!("{object:#}") } else { object.to_string() };
        prop_assert_eq!(Object::parse(&json, &view).unwrap().to_value(), Ok(object));
        prop_assert!(Object::parse(&json[..json.floor_char_boundary(length.index(json.len()))], &view).is_err());
    }

    #[test]
    fn a_record_that_is_cut_short_is_never_taken_for_a_whole_one(length in any::<Index>()) {
        let text = full_record().to_string();
        prop_assert!(Record::parse(&text, "u").is_ok() && Record::parse(&text[..length.index(text.len())], "u").is_err());
    }

    #[test]
    fn a_selector_means_the_same_when_it_is_passed_on(selector in prop_oneof![
        text_of(&["a", "b.c/d", "=", "==", "!=", "!", ",", " in ", " notin ", "(", ")", " ", "()", "-"]).prop_map(Value::from),
        mutated(json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "NotIn", "values": ["d", ""]}]})),
    ]) {
        if let Ok(parsed) = Selector::all_of([&selector]) {
            prop_assert_eq!(Selector::all_of([&json!(parsed.to_string())]), Ok(parsed));
        }
    }

    #[test]
    fn a_field_path_survives_being_stored_and_finds_what_it_names(text in text_of(&["a", ".", "[", "]", "\"", "[\"a.b\"]", "[\"\"]", "\\", "\\u00e9", "é", " "])) {
        if let Ok(path) = FieldPath::parse(&text) {
            let document = path.keys().iter().rev().fold(json!(7), |inner, key| json!({ key: inner }));
            prop_assert_eq!((path.get(&document), &get_in_text(&document.to_string(), path.keys())), (&json!(7), &json!(7)));
            prop_assert_eq!(FieldPath::parse(&path.to_string()), Ok(path));
        }
    }

    #[test]
    fn a_resource_name_survives_being_stored_and_covers_what_it_stands_for(text in text_of(&["pods", "Pod", "deployments", ".", ".", "*", "v1", "apps", "-"])) {
        if let Ok(name) = ResourceName::parse(&text) {
            let catalog = Catalog(vec![Resource::built_in("", "pods", "Pod"), Resource::built_in("apps", "deployments", "Deployment")]);
            let found = catalog.resolve(&name).unwrap_or_default();
            prop_assert!(found.iter().all(|resource| name.covers(resource)) && (found.len() < 2 || name.is_wildcard()));
            prop_assert_eq!(ResourceName::parse(&name.to_string()), Ok(name));
        }
    }

    #[test]
    fn a_namespace_pattern_chooses_what_backtracking_would(pattern in text_of(&["a", "b", "-", "*", "*", "?", "!"]), name in "[ab]([ab-]{0,4}[ab])?") {
        if let Ok(namespaces @ Namespaces::Followed { .. }) = Namespaces::parse(std::slice::from_ref(&pattern), &[]) {
            let namespace = Object::from_value(&json!({"metadata": {"name": name, "uid": "u"}})).unwrap();
            let fits = fits_by_backtracking(pattern.trim_start_matches('!').as_bytes(), name.as_bytes());
            prop_assert_eq!(namespaces.chooses(&namespace), fits != pattern.starts_with('!'));
        }
    }
}
