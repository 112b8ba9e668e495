//! What a kopf operator gets from kopje, by way of `tests/kopf/mixed`.

use crate::support::*;

fn set_version(t: &Test, version: u32) {
    let grants = [grant(&["*"], &["*"])];
    t.put(
        "mixed.yaml",
        json!({"env": {"VERSION": version}, "grants": grants}).to_string(),
    );
}

#[test]
fn it_swaps_subscribes_filters_by_owner_writes_quietly_and_outlives_a_trap() {
    let mut t = Test::observed();
    set_version(&t, 1);
    std::os::unix::fs::symlink(built("fixtures/kopf/mixed.wasm"), t.file("mixed.wasm")).unwrap();
    t.start();
    t.await_line("The operator starts a server, which nothing can reach");
    let thing = t.create("things", "a", spec(json!({"selector": "for=a", "n": 1})));
    t.await_line("hello create of a in 1");

    t.create("configmaps", "other", json!({}));
    t.create("configmaps", "mine", labels(json!({"for": "a"})));
    t.await_line("selected mine");
    let owner = json!({"apiVersion": "test.kopje.dev/v1", "kind": "Thing", "name": "a", "uid": thing["metadata"]["uid"]});
    t.create("sources", "unowned", spec(json!({"n": 9})));
    t.create(
        "sources",
        "owned",
        json!({"metadata": {"ownerReferences": [owner]}, "spec": {"n": 2}}),
    );
    t.expect("things", "a", "/spec/n", 2);
    t.settle();
    t.patch("things", "a", spec(json!({"n": 3})));
    t.await_line("edited a to 3");
    assert_eq!(
        [t.lines("edited a").len(), t.lines("selected other").len()],
        [1, 0]
    );

    // To the operator, a swap and a new instance are restarts.
    t.switch(|| set_version(&t, 2));
    t.await_line("hello resume of a in 2");
    t.await_line("listed a in 2");
    t.create("things", "b", spec(json!({})));
    t.await_line("hello create of b in 2");
    t.patch("things", "b", spec(json!({"abort": true})));
    t.await_lines("hello resume of a in 2", 2);
    t.await_lines("listed a in 2", 2);
    t.await_lines("edited b", 2);
    assert_eq!(t.lines("hello create").len(), 2);

    // A probe shares the globals, and runs while a handler blocks.
    t.create("plains", "held", labels(json!({"daemon": "yes"})));
    t.await_line("holding");
    let (code, probed) = t.fetch(HEALTH, "/healthz/plugins/mixed");
    assert!(code == 200 && probed.contains(r#""a""#), "{probed}");
    t.expect("plains", "held", "/status/hold", "released");
    t.await_line("frozenset({'a'}): [('a', 1)]");
    t.delete("plains", "held");
    t.expect_gone("plains", "held");
    assert_eq!(t.lines("alone has stopped").len(), 1);
    assert_has(
        &t.command("why")
            .args(["things.test.kopje.dev/a", "--namespace", &t.namespace])
            .text(),
        &["greet", "edited"],
    );
}
