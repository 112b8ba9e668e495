//! What the first release stored opens whole: records, a footprint, and the last good version in
//! the state folder.

use super::release::V1;
use crate::support::*;

#[test]
fn work_goes_on_from_the_records_of_the_first_release() {
    let plane = own_plane();
    let mut t = Test::on(&plane);
    t.flags = vec![
        "--log-format=json".into(),
        "--state-namespace=default".into(),
    ];
    let stored = V1.restore(&plane);
    V1.keep_last_good(&t, "witness.plugin", &stored["lastGood"]);
    t.put("witness.wasm", "broken meanwhile");
    let first_attempt = t.get("things", "default/failing")["status"]["life"].clone();
    t.start();

    // Nothing is repeated, and the failed change goes on with its key, its start and its finished
    // step.
    t.expect_unmarked("things", "default/left");
    until_eq(
        || t.get("things", "default/failing")["status"]["life"][2].clone(),
        "2",
    );
    assert_eq!(
        t.get("things", "default/failing")["status"]["life"],
        json!([first_attempt[0], first_attempt[1], "2"])
    );
    t.settle();
    let size = |n: u32| json!({"spec": {"size": n}});
    let mut notes = t.notes("life");
    notes.retain(|note| note[0] != "resume");
    notes.sort_by_key(Value::to_string);
    assert_eq!(each(&notes, "/0"), json!(["leave", "update"]));
    assert_eq!(
        notes[1],
        json!([
            "update",
            size(1),
            size(13),
            [["spec.size", 1, 13]],
            first_attempt
        ])
    );
    assert!(t.notes("follow").is_empty());

    // The old input and the run-time subscription are still there.
    let owner = t.patch("things", "default/done", size(2));
    until(
        || t.notes("life"),
        |notes| {
            notes.contains(&json!([
                "update",
                size(1),
                size(2),
                [["spec.size", 1, 2]],
                null
            ]))
        },
    );
    let reference = json!({"apiVersion": "test.kopje.dev/v1", "kind": "Thing", "name": "done", "uid": owner["metadata"]["uid"]});
    t.create(
        "configmaps",
        "default/second",
        json!({"metadata": {"ownerReferences": [reference]}}),
    );
    t.await_notes("follow", 2);
    t.delete("things", "default/done");
    t.expect_gone("things", "default/done");

    t.stop();
    t.command("retire")
        .args(["witness", "--state-namespace=default"])
        .says(0, "released Thing/default/failing (record and finalizer)");
}
