//! From kopf to kopje and back, with no setting.

use super::side::Side;
use crate::support::*;

fn there_and_back(state: &'static str, finalizer: &str) {
    let mut side = Side::new(state);
    let things = side.things.clone();
    side.start_kopf();
    ["same", "edited", "deleted"]
        .iter()
        .for_each(|name| side.create(name, "plain", json!({})));
    side.add("half", "stuck", json!({}));
    until(
        || side.t.get(&things, "half").to_string(),
        |text| text.contains("closed"),
    );
    side.stop_kopf();
    let before = side.all_calls().len();
    side.change(&things, "edited", json!({}));
    side.t.delete(&things, "deleted");
    side.t.patch_status(&things, "half", json!({"open": true}));

    side.start_kopje();
    side.t.expect_gone(&things, "deleted");
    ["same", "edited", "half"]
        .iter()
        .for_each(|name| side.await_handled(&things, name));
    side.await_calls("same", "plain", 2);
    let since = |calls: &[Value], name: &str| -> Value {
        let own = calls.iter().filter(|call| call[0] == name);
        own.map(|call| json!([call[1], call[2]["reason"]]))
            .collect()
    };
    let calls = side.all_calls().split_off(before);
    assert_eq!(since(&calls, "same"), json!([["plain", "resume"]]));
    assert_eq!(
        since(&calls, "edited"),
        json!([["plain", "update"], ["every", null]])
    );
    assert_eq!(since(&calls, "deleted"), json!([["removed", "delete"]]));
    assert_eq!(since(&calls, "half"), json!([["unstuck", null]]));
    let same = side.t.expect(
        &things,
        "same",
        "/metadata/finalizers",
        json!(["kopje.dev/tour"]),
    );
    assert!(
        !same["metadata"]["annotations"]
            .to_string()
            .contains("last-handled"),
        "{same}"
    );

    side.create("new", "plain", json!({}));
    side.add("unfinished", "stuck", json!({}));
    until(
        || side.t.get(&things, "unfinished").to_string(),
        |text| text.contains("closed"),
    );
    side.t.stop();
    side.change(&things, "edited", json!({}));
    side.t
        .patch_status(&things, "unfinished", json!({"open": true}));
    let retired = side.t.retire(&["tour", "--to-kopf"]);
    assert!(retired.status.success(), "{retired:?}");
    let new = side.t.expect_unmarked(&things, "new");
    assert_eq!(new["metadata"]["finalizers"], json!([finalizer]));

    // The calls under kopf are listed before those under kopje.
    let under_kopje = side.all_calls().len() - before;
    side.start_kopf();
    ["edited", "unfinished"]
        .iter()
        .for_each(|name| side.await_handled(&things, name));
    side.await_calls("new", "plain", 2);
    side.await_calls("same", "plain", 3);
    let mut calls = side.all_calls();
    calls.truncate(calls.len() - under_kopje);
    let calls = calls.split_off(before);
    for name in ["same", "new"] {
        assert_eq!(since(&calls, name), json!([["plain", "resume"]]), "{name}");
    }
    assert_eq!(
        since(&calls, "edited"),
        json!([["plain", "update"], ["every", null]])
    );
    assert_eq!(since(&calls, "unfinished"), json!([["unstuck", null]]));
    assert_eq!(since(&calls, "half"), json!([]));
}

#[test]
fn state_in_annotations_under_a_prefix_of_its_own() {
    there_and_back("annotations", "kopf.zalando.org/KopfFinalizerMarker");
}

#[test]
fn state_in_status_with_a_finalizer_of_its_own() {
    there_and_back("status", "tour.test/finalizer");
}

#[test]
fn an_account_that_may_not_register_a_webhook_gets_none() {
    let mut side = Side::new("annotations");
    side.grant(&["validatingwebhookconfigurations"]);
    side.put_plugin();
    side.t.spawn();
    side.t.await_line("the plugin may not mutate things");
}
