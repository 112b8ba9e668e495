//! One file under kopf and under kopje, through the same edits.

use super::side::Side;
use crate::support::*;
use std::collections::BTreeMap;

/// The objects on which the two differ on purpose.
const DIFFERENT: [&str; 4] = ["stuck", "optional", "phases", "missing"];
const ERRORS: [&str; 9] = [
    "temporary",
    "permanent",
    "retried",
    "limited",
    "counted",
    "late",
    "slow",
    "ignored",
    "final",
];

/// By what it is about.
type Seen = BTreeMap<String, Value>;

fn changes(side: &Side) {
    let t = &side.t;
    t.create(
        &side.things,
        "hidden",
        json!({"metadata": {"labels": {"hidden": "yes"}}, "spec": {"step": 0}}),
    );
    side.create("plain", "plain", json!({"size": 1, "nested": {"a": 1}}));
    side.edit("plain", json!({"size": 2, "nested": {"a": 2}, "list": [1]}));
    t.patch(&side.things, "plain", spec(json!({"ignored": true})));
    t.patch_status(&side.things, "plain", json!({"other": 1}));
    side.edit("plain", json!({"size": 3, "list": [1, 2]}));
    side.edit("plain", json!({"size": null, "nested": null}));

    side.create("patches", "patches", json!({"gone": 1}));
    side.await_calls("patches", "patched", 1);
    side.edit("patches", json!({}));
    side.create(
        "parts",
        "parts",
        json!({"parts": ["a", "b", "skipped", "c"]}),
    );
    side.edit("parts", json!({}));
    side.create("parent", "parent", json!({}));
    ERRORS
        .iter()
        .for_each(|name| side.add(name, &format!("errors-{name}"), json!({})));
    ERRORS
        .iter()
        .for_each(|name| side.await_handled(&side.things, name));
    side.create("deleted", "plain", json!({}));
    side.create("undeletable", "errors-permanent", json!({}));
    for name in ["deleted", "undeletable"] {
        t.delete(&side.things, name);
        t.expect_gone(&side.things, name);
    }
}

fn filters(side: &Side) {
    let (t, sources) = (&side.t, &side.sources);
    let source = |name: &str, metadata: Value, size: u32| {
        t.create(
            sources,
            name,
            json!({"metadata": metadata, "spec": {"size": size, "step": 0}}),
        );
    };
    source("unseen", json!({}), 2);
    source("joins", json!({}), 2);
    source("chosen", json!({"annotations": {"note": "yes"}}), 7);
    source("small", json!({"labels": {"tier": "aa"}}), 2);
    source("off", json!({"labels": {"tier": "ab", "off": ""}}), 3);
    ["chosen", "small", "off"]
        .iter()
        .for_each(|name| side.await_handled(sources, name));
    side.change(sources, "joins", labels(json!({"tier": "b"})));
    side.await_handled(sources, "joins");
    // It leaves all filters, is edited, and comes back to an update with all that it has missed.
    side.change(sources, "small", labels(json!({"tier": null})));
    side.change(sources, "small", spec(json!({"size": 4})));
    side.change(sources, "small", labels(json!({"tier": "z"})));
    side.await_handled(sources, "small");

    for (resource, name) in [(sources, "event-source"), (&side.things, "event-thing")] {
        t.create(
            resource,
            name,
            json!({"metadata": {"labels": {"case": "events"}}, "spec": {"step": 0}}),
        );
        side.await_calls(
            name,
            if resource == sources {
                "watched"
            } else {
                "every"
            },
            1,
        );
        t.create(
            resource,
            &format!("{name}-2"),
            json!({"metadata": {"labels": {"case": "chosen"}}, "spec": {"step": 0}}),
        );
        t.expect(resource, &format!("{name}-2"), "/status/chosen", "seen");
    }
    side.await_handled(&side.things, "event-thing-2");
    t.delete(sources, "event-source");
    side.await_calls("event-source", "watched", 2);
}

fn indexes(side: &Side) {
    let (t, sources) = (&side.t, &side.sources);
    // A Source's index runs before its change handlers, so each is in the index once it is handled.
    let edit = |name: &str, changes: Value| {
        side.change(sources, name, spec(changes));
        side.await_handled(sources, name);
    };
    for (name, zone) in [
        ("i1", "a"),
        ("i2", "a"),
        ("i3", "b"),
        ("i4", "c"),
        ("i5", "d"),
    ] {
        let metadata = json!({"labels": {"case": "indexed", "tier": "i"}});
        t.create(
            sources,
            name,
            json!({"metadata": metadata, "spec": {"zone": zone, "step": 0}}),
        );
        side.await_handled(sources, name);
    }
    side.create("reader", "reader", json!({}));
    side.edit("reader", json!({}));
    edit("i1", json!({"zone": "b"}));
    edit("i2", json!({"zone": null}));
    edit("i3", json!({"zone": "x", "fail": "ignored"}));
    edit("i4", json!({"fail": "permanent"}));
    edit("i4", json!({"fail": null}));
    side.change(sources, "i5", labels(json!({"case": null})));
    side.await_handled(sources, "i5");
    side.edit("reader", json!({}));
}

fn background(side: &Side) {
    let t = &side.t;
    side.create("timed", "timed", json!({"delay": 0.3}));
    t.expect(&side.things, "timed", "/status/ticking", 4);
    side.create("idle", "idle", json!({}));
    side.await_calls("idle", "resting", 1);
    side.edit("idle", json!({}));
    side.await_calls("idle", "resting", 2);

    side.create("blocking", "blocking", json!({}));
    side.await_calls("blocking", "blocking", 1);
    side.edit("blocking", json!({}));
    side.await_calls("blocking", "blocking", 2);
    t.patch(&side.things, "blocking", labels(json!({"case": "none"})));
    t.expect(&side.things, "blocking", "/status/blocking", "over");
    t.expect(
        &side.things,
        "blocking",
        "/metadata/finalizers",
        Value::Null,
    );
    side.await_calls("blocking", "every", 3);
    for name in ["cancelled", "tidy", "tidy-blocking"] {
        side.create(name, name, json!({}));
        side.await_calls(name, "running", 1);
        t.delete(&side.things, name);
        t.expect_gone(&side.things, name);
    }

    ["left", "right"]
        .iter()
        .for_each(|name| side.add(name, "meeting", json!({})));
    ["left", "right"]
        .iter()
        .for_each(|name| side.await_handled(&side.things, name));
}

fn admission(side: &Side) -> Value {
    let attempt = |name: &str, spec: Value, query: &str| {
        let thing = json!({"metadata": {"labels": {"case": "admitted"}}, "spec": spec});
        side.t.try_create(&side.things, name, thing, query)
    };
    let is_served = |reply: &(u16, Value)| reply.0 == 418;
    until(
        || {
            (
                attempt("trial", json!({"bad": "known"}), "?dryRun=All").code,
                Value::Null,
            )
        },
        is_served,
    );
    until(
        || attempt("trial", json!({}), "?dryRun=All").body,
        |thing| thing["spec"]["defaulted"] == true,
    );
    let refusals = [("known", "?dryRun=All"), ("unknown", "")].map(|(bad, query)| {
        let reply = attempt(bad, json!({ "bad": bad }), query);
        json!([
            reply.code,
            reply.body["message"]
                .as_str()
                .unwrap()
                .split_once("denied")
                .unwrap()
                .1
        ])
    });
    let made = attempt("admitted", json!({"step": 0}), "").ok().unwrap();
    side.await_handled(&side.things, "admitted");
    side.t.delete(&side.things, "admitted");
    json!([refusals, made["spec"]])
}

fn differences(side: &Side) {
    let t = &side.t;
    side.add("stuck", "stuck", json!({}));
    side.await_calls("stuck", "quick", 1);
    side.change(&side.things, "stuck", json!({}));
    t.patch_status(&side.things, "stuck", json!({"open": true}));
    side.await_handled(&side.things, "stuck");
    side.create("optional", "optional", json!({}));
    t.delete(&side.things, "optional");
    side.create("missing", "missing", json!({}));
    t.create(
        &side.sources,
        "phases",
        json!({"metadata": {"labels": {"case": "phases"}}, "spec": {"step": 0}}),
    );
    side.await_handled(&side.sources, "phases");
    t.patch_status(&side.sources, "phases", json!({"phase": "Up"}));
    side.await_calls("phases", "phase", 1);
    side.await_calls("phases", "beside_phase", usize::from(side.is_kopf()));
    side.await_calls("optional", "optional", usize::from(!side.is_kopf()));
}

/// An object without either operator's own state.
fn visible(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let mut annotations = metadata["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    annotations.retain(|key, _| !key.starts_with("tour.test/") && !key.starts_with("kopje.dev/"));
    json!({
        "spec": object["spec"],
        "status": object["status"],
        "labels": metadata["labels"],
        "annotations": annotations,
        "hasState": annotations.len() != metadata["annotations"].as_object().map_or(0, |all| all.len()),
        "hasFinalizer": metadata["finalizers"].is_array(),
    })
}

fn events(side: &Side) -> Vec<Value> {
    let mut events = side.t.list("events", &side.t.namespace);
    events.retain(|event| event["reportingComponent"] == "tour");
    let show = |event: &Value| {
        // A traceback follows the first line.
        let message = event["message"].as_str().unwrap_or_default().lines().next();
        let about = &event["involvedObject"];
        json!([
            about["name"],
            event["type"],
            event["reason"],
            message,
            about["kind"],
            about["apiVersion"],
            event["source"],
            event["metadata"]["generateName"]
        ])
    };
    let mut shown: Vec<_> = events
        .iter()
        .map(|event| side.alike(&show(event)))
        .collect();
    shown.sort_by_key(Value::to_string);
    shown
}

fn observe(side: &Side) -> Seen {
    changes(side);
    filters(side);
    indexes(side);
    background(side);
    let mut seen = Seen::from([("admission".into(), admission(side))]);
    differences(side);
    // Events are posted in the background. Those of the timer never end.
    let count = || {
        events(side)
            .iter()
            .filter(|event| event[0] != "timed")
            .count()
    };
    let is_level = || {
        let before = count();
        std::thread::sleep(std::time::Duration::from_secs(2));
        count() == before
    };
    until(is_level, |is_level| *is_level);

    let mut add = |key: String, value: Value| {
        seen.entry(key)
            .or_insert(json!([]))
            .as_array_mut()
            .unwrap()
            .push(value);
    };
    for call in side
        .all_calls()
        .into_iter()
        .filter(|call| call[0] != "trial")
    {
        // A timer or a daemon runs beside the object's other handlers, in no order with them.
        let is_beside = [
            "timed",
            "idle",
            "blocking",
            "cancelled",
            "tidy",
            "tidy-blocking",
        ]
        .contains(&call[0].as_str().unwrap())
            && call[1] != "every";
        add(
            format!(
                "{} calls{}",
                call[0].as_str().unwrap(),
                if is_beside { " beside" } else { "" }
            ),
            json!([call[1], call[2]]),
        );
    }
    for object in [&side.things, &side.sources]
        .iter()
        .flat_map(|resource| side.t.list(resource, &side.t.namespace))
    {
        add(
            format!("{} object", object["metadata"]["name"].as_str().unwrap()),
            visible(&object),
        );
    }
    for event in events(side) {
        add(format!("{} Events", event[0].as_str().unwrap()), event);
    }
    seen
}

fn names(calls: &Value) -> Value {
    each(calls.as_array().unwrap(), "/0")
}

#[test]
fn one_file_does_the_same_under_kopf_and_kopje_but_for_the_listed_differences() {
    let run = |start: fn(&mut Side)| {
        let mut side = Side::new("annotations");
        start(&mut side);
        let seen = observe(&side);
        (side.probe(), seen, side)
    };
    let ((kopf_probe, mut kopf, _), (kopje_probe, mut kopje, mut side)) =
        std::thread::scope(|scope| {
            let under_kopf = scope.spawn(|| run(Side::start_kopf));
            let under_kopje = run(Side::start_kopje);
            (under_kopf.join().unwrap(), under_kopje)
        });

    // An edit during one handler's retries reaches the handlers that had finished.
    assert_eq!(
        names(&kopf["stuck calls"]),
        json!(["every", "quick", "unstuck"])
    );
    assert_eq!(
        names(&kopje["stuck calls"]),
        json!(["every", "quick", "unstuck", "every", "quick"])
    );
    // An optional delete handler runs although no finalizer holds the object.
    assert_eq!(names(&kopf["optional calls"]), json!(["every"]));
    assert_eq!(
        names(&kopje["optional calls"]),
        json!(["every", "optional"])
    );
    // One handler's field does not trigger another.
    assert_eq!(
        names(&kopf["phases calls"]),
        json!(["phase", "beside_phase"])
    );
    assert_eq!(names(&kopje["phases calls"]), json!(["phase"]));
    // A callback gets None for an absent field, as kopf's docs say.
    assert_eq!(names(&kopf["missing calls"]), json!(["every"]));
    assert_eq!(names(&kopje["missing calls"]), json!(["every", "missing"]));
    // A timer holds no finalizer.
    for name in ["timed object", "idle object"] {
        assert_eq!(
            [
                &kopf[name][0]["hasFinalizer"],
                &kopje[name][0]["hasFinalizer"]
            ],
            [true, false]
        );
        kopf.get_mut(name).unwrap()[0]["hasFinalizer"] = false.into();
    }
    // No Event sums up a change, or tells of a daemon's cancellation.
    let is_summary = |event: &Value| {
        let message = event[3].as_str().unwrap_or_default();
        message.contains(" is processed: ") || message.contains("is cancelled. Will escalate")
    };
    let count = |seen: &Seen| {
        seen["plain Events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| is_summary(event))
            .count()
    };
    assert_eq!([count(&kopf), count(&kopje)], [4, 0]);
    // A blocking daemon that returns within its timeout has succeeded. In kopf that depends on
    // whether it is noticed before the cancellation.
    let is_late_success = |event: &Value| event[3] == "Daemon 'tidy_blocking' succeeded.";
    assert!(
        kopje["tidy-blocking Events"]
            .as_array()
            .unwrap()
            .iter()
            .any(is_late_success)
    );

    for seen in [&mut kopf, &mut kopje] {
        seen.retain(|key, _| {
            DIFFERENT
                .iter()
                .all(|name| !key.starts_with(&format!("{name} ")))
        });
        for (key, events) in seen.iter_mut().filter(|(key, _)| key.ends_with(" Events")) {
            let events = events.as_array_mut().unwrap();
            events.retain(|event| !is_summary(event) && !is_late_success(event));
            if key == "timed Events" {
                events.dedup();
            }
        }
        seen.retain(|_, value| *value != json!([]));
    }
    let keys: std::collections::BTreeSet<_> = kopf.keys().chain(kopje.keys()).collect();
    assert!(keys.len() > 100, "{keys:?}");
    let shown = |seen: &Seen, key: &str| seen.get(key).cloned().unwrap_or_default();
    let mismatches: Vec<_> = keys
        .into_iter()
        .filter(|key| kopf.get(*key) != kopje.get(*key))
        .map(|key| {
            format!(
                "{key}\n  kopf:  {}\n  kopje: {}",
                shown(&kopf, key),
                shown(&kopje, key)
            )
        })
        .collect();
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));

    let shared = json!(["plain", "deleted"]);
    assert_eq!(kopf_probe["started"]["shared"], shared);
    assert!(
        kopje_probe
            .to_string()
            .contains(&format!(r#""shared":{shared}"#)),
        "{kopje_probe}"
    );
    side.t
        .await_line("These settings mean nothing here: watching.server_timeout");
    side.t.stop();
    assert_eq!(side.calls("operator").last().unwrap(), "cleanup");
}
