//! Each limit refuses clearly, and no plugin that misbehaves stops another.

use crate::support::*;

fn limited(limits: Value, handlers: Value) -> Test {
    let t = Test::started();
    t.load_puppet(
        "puppet",
        json!({"limits": limits, "config": {"needs": {"configmaps": "get"}, "handlers": handlers}}),
    );
    t
}

fn create_things(t: &Test, count: usize) {
    (0..count).for_each(|n| _ = t.create("things", &format!("thing-{n}"), json!({})));
}

#[test]
fn beside_every_misbehaviour_at_once_echo_converges_and_memory_stays_bounded() {
    let forever = |step: Value| json!(["repeat", u32::MAX, [step]]);
    let mischief = [
        ("spin", json!(["spin"]), "raise limits.cpuTime"),
        ("sleep", json!(["hang", 600_000]), "raise limits.wallTime"),
        ("panic", json!(["panic", "boom"]), "it panicked"),
        ("recurse", json!(["recurse"]), "the stack overflowed"),
        (
            "allocate",
            forever(json!(["allocate", 1 << 20])),
            "raise limits.memory",
        ),
        (
            "chatter",
            json!(["repeat", 2000, [["print", "$/text"]]]),
            "raise limits.logPerSecond",
        ),
        (
            "flood",
            forever(json!(["get", "configmaps", {"name": "none"}])),
            "raise limits.requestsPerSecond",
        ),
        ("handles", json!(["hoard", 1]), "handles; drop those"),
        (
            "builders",
            json!(["hoard", 1 << 20]),
            "it holds more than 64 MiB",
        ),
        (
            "store",
            forever(json!(["keep", "$/round", "$/text"])),
            "raise limits.storeMemory",
        ),
        (
            "huge",
            json!(["verbatim", "1234567,", 500_000]),
            "larger than 3 MiB",
        ),
        (
            "bushy",
            json!(["verbatim", "{\"a\":0},", 300_000]),
            "more than 48 MiB of memory",
        ),
        (
            "deep",
            json!(["verbatim", "[", 100_000]),
            "is not valid JSON",
        ),
        (
            "malformed",
            json!(["verbatim", "oops,", 1]),
            "is not valid JSON",
        ),
    ];
    let mut t = Test::new();
    t.bypass_proxy();
    t.load_example("echo", "echo");
    let mut limits = json!({"memory": "32Mi", "concurrentCalls": 4, "requestsPerSecond": 20, "storeMemory": "4Mi", "logPerSecond": "8Ki"});
    for (name, step, _) in &mischief {
        limits["cpuTime"] = if *name == "spin" { "200ms" } else { "5s" }.into();
        limits["wallTime"] = if *name == "sleep" { "3s" } else { "60s" }.into();
        let handler = json!({"id": "bad", "on": "reconcile", "resource": "things", "backoff": 3000, "do": [["as", "text", ["text", 8000]], step]});
        t.put_puppet(name, json!({"limits": limits, "config": {"needs": {"configmaps": "get"}, "handlers": handler}}));
    }
    t.start();
    let before = t.usage();
    create_things(&t, 8);

    t.create("widgets", "w", spec(json!({"n": 0})));
    for (n, (name, _, refusal)) in mischief.iter().enumerate() {
        until(
            || (name, t.lines(refusal)),
            |(_, lines)| lines.iter().any(|line| line["plugin"] == *name),
        );
        t.patch("widgets", "w", spec(json!({ "n": n })));
        t.expect("widgets", "w", "/status/echo", n);
    }
    // Four calls of `builders` may hold 256 MiB, and those of `allocate` and `huge` as much again.
    let after = t.usage();
    assert!(
        after.peak_kib < before.peak_kib + (600 << 10) && after.descriptors < 200,
        "{before:?} {after:?}"
    );
}

#[test]
fn a_plugin_that_always_fails_holds_up_no_other() {
    let t = Test::with_handlers(
        json!({"id": "bad", "on": "reconcile", "resource": "widgets", "backoff": 10, "do": [["fail", "no"]]}),
    );
    t.load_example("echo", "echo");
    (0..100).for_each(|n| _ = t.create("widgets", &format!("w{n}"), spec(json!({ "n": n }))));
    until_eq(
        || {
            t.list("widgets", &t.namespace)
                .iter()
                .filter(|w| w["status"]["echo"] == w["spec"]["n"])
                .count()
        },
        100,
    );
}

#[test]
fn calls_and_daemons_past_their_limits_wait_their_turn() {
    let handlers = json!([
        {"id": "slow", "on": "reconcile", "resource": "plains", "do": [["hang", 600_000]]},
        {"id": "watch", "on": "daemon", "resource": "things", "do": [["loop", 600_000, []]]},
    ]);
    let t = limited(json!({"concurrentCalls": 3, "daemons": 2}), handlers);
    create_things(&t, 3);
    t.await_line("raise limits.daemons");
    let first = t.await_calls("watch", 2)[0]["name"].clone();
    t.settle();
    assert_eq!(t.calls("watch").len(), 2);
    t.delete("things", first.as_str().unwrap());
    t.await_calls("watch", 3);

    (0..5).for_each(|n| _ = t.create("plains", &format!("p{n}"), json!({})));
    t.await_calls("slow", 3);
    t.settle();
    assert_eq!(t.calls("slow").len(), 3);
}

#[test]
fn daemons_together_are_held_to_the_total_memory() {
    let handler = json!({"id": "big", "on": "daemon", "resource": "things", "do": [["allocate", 10 << 20], ["loop", 600_000, []]]});
    let t = limited(json!({"totalMemory": "32Mi"}), handler);
    create_things(&t, 3);
    t.await_line("raise limits.totalMemory");
}

#[test]
fn requests_past_the_rate_are_paced_and_then_refused() {
    let handler = json!({"id": "read", "on": "reconcile", "resource": "things", "do": [["get", "configmaps", {"name": "none"}], ["result", "done"]]});
    let t = limited(json!({"requestsPerSecond": 4}), handler);
    t.await_line("watching");
    t.proxy.hold_watches(true);
    create_things(&t, 12);
    t.proxy.hold_watches(false);
    t.await_line("the plugin is slowed");
    until(
        || t.lines("raise limits.requestsPerSecond"),
        |lines| lines.iter().any(|line| line["outcome"] == "retry"),
    );
    until_eq(
        || each(&t.list("things", &t.namespace), "/status/read"),
        json!(vec!["done"; 12]),
    );
}

#[test]
fn subscriptions_and_index_rows_past_their_limits_are_refused() {
    let subscribe = json!(["subscribe", "$/round", {"handler": "target", "resource": "plains"}]);
    let handlers = json!([
        {"id": "many", "on": "reconcile", "resource": "things", "do": [["repeat", 10, [subscribe]]]},
        {"id": "target", "on": "reconcile", "resource": "plains", "unsubscribed": true},
        {"id": "rows", "on": "index", "resource": "things", "do": [["as", "text", ["text", 400_000]], ["row", "key", "$/text"]]},
    ]);
    let t = limited(
        json!({"subscriptions": 5, "storeMemory": "1Mi", "concurrentCalls": 1}),
        handlers,
    );
    create_things(&t, 3);
    t.await_line("at its limit of 5 subscriptions");
    let refused = each(&t.await_lines("indexes are full at 1 MiB", 2), "/object");
    assert_eq!(
        refused[0], refused[1],
        "two objects fit, and the third is tried again"
    );
}

#[test]
fn a_subscription_whose_watches_do_not_fit_waits_for_another_to_end() {
    let subscribe = json!(["subscribe", "key", {"handler": "target", "filters": {"namespace": "$/object/spec/namespaces"}}]);
    let handlers = json!([
        {"id": "source", "on": "reconcile", "resource": "things", "do": [subscribe, ["as", "state", ["state", "key"]], ["result", "$/state"]]},
        {"id": "target", "on": "reconcile", "resource": "plains", "unsubscribed": true},
    ]);
    let t = limited(json!({"watches": 4}), handlers);
    t.create("things", "a", spec(json!({"namespaces": ["a1", "a2"]})));
    t.expect("things", "a", "/status/source", "watching");
    t.create("things", "b", spec(json!({"namespaces": ["b1", "b2"]})));
    t.expect("things", "b", "/status/source", "failed");
    t.await_line("raise limits.watches");
    assert_eq!(
        until(|| t.proxy.watches("plains"), |watches| watches.len() >= 2).len(),
        2
    );
    t.delete("things", "a");
    t.expect("things", "b", "/status/source", "watching");
}

#[test]
fn a_file_that_is_too_large_or_too_slow_to_compile_is_refused() {
    let t = Test::started();
    std::fs::File::create(t.file("large.wasm"))
        .unwrap()
        .set_len(257 << 20)
        .unwrap();
    t.await_line("larger than 256 MiB");
    t.put("slow.yaml", "limits: {compileTime: 1ms}");
    t.put("slow.wasm", distinct(&example("ledger"), &unique("build")));
    t.await_line("raise limits.compileTime");
}

#[test]
fn a_thousand_objects_are_handled_within_16_gib_of_address_space() {
    let mut t = Test::new();
    t.prelude = "ulimit -v 16777216;";
    t.bypass_proxy();
    t.load_example("echo", "echo");
    (0..1000).for_each(|n| _ = t.create("widgets", &format!("w{n}"), spec(json!({ "n": n }))));
    t.start();
    t.await_lines("handled", 1000);
    until_eq(
        || {
            t.list("widgets", &t.namespace)
                .iter()
                .filter(|w| w["status"]["echo"] == w["spec"]["n"])
                .count()
        },
        1000,
    );
}

#[test]
fn a_host_with_little_address_space_still_runs_many_instances() {
    let mut t = Test::new();
    t.prelude = "ulimit -v 16000000;";
    t.load(json!({"handlers": {"id": "wait", "on": "daemon", "resource": "things", "do": [["loop", 60_000, []]]}}));
    t.start();
    (0..20).for_each(|n| drop(t.create("things", &format!("t{n}"), json!({}))));
    t.await_calls("wait", 20);
    assert_eq!(t.lines("WARN"), [Value::Null; 0]);
}

#[test]
fn calls_do_not_queue_behind_a_register_that_waits() {
    let mut t = Test::new();
    // One after another, these would outlast the test's patience.
    (0..60).for_each(|n| drop(t.create("things", &format!("t{n}"), json!({}))));
    let daemon =
        json!({"id": "wait", "on": "daemon", "resource": "things", "do": [["loop", 60_000, []]]});
    t.load(json!({"register": "wait", "handlers": daemon}));
    t.start();
    assert_eq!(t.await_calls("wait", 60).len(), 60);
}

#[test]
fn an_idle_plugin_gives_up_its_code_pages_and_runs_again() {
    let t = Test::with_example("echo");
    for name in ["first", "second"] {
        t.create("widgets", name, spec(json!({"n": 1})));
        t.expect("widgets", name, "/status/echo", 1);
        until(
            || t.resident_code_kib(),
            |code| !code.is_empty() && code.iter().all(|kib| *kib == 0),
        );
    }
}

#[test]
fn a_log_that_nobody_reads_stops_neither_the_work_nor_a_shutdown() {
    let mut t = Test::new();
    // Standard error becomes a pipe that the host itself holds open.
    t.prelude = r#"mkfifo "$PIPE"; exec 2<>"$PIPE";"#;
    t.variables
        .push(("PIPE", t.dir.join("pipe").display().to_string()));
    let steps = json!([["as", "text", ["text", 4000]], ["repeat", 5, [["print", "$/text"]]], ["patch", {"status": {"done": true}}]]);
    t.load(json!({"handlers": {"id": "h", "on": "reconcile", "resource": "things", "do": steps}}));
    t.spawn();
    for name in (0..10).map(|n| format!("t{n}")) {
        t.create("things", &name, json!({}));
        t.expect("things", &name, "/status/done", true);
    }
    t.stop();
}

#[test]
fn a_filter_that_costs_too_much_is_refused_and_holds_up_nothing() {
    let on = |id: &str, cel: &str| json!({"id": id, "on": "reconcile", "resource": "things", "filters": {"cel": cel}});
    let t = Test::with_handlers(json!([
        on(
            "loops",
            "object.spec.all.all(a, object.spec.all.all(b, a + b >= 0))"
        ),
        on(
            "doubles",
            &format!("size(['x']{}[0]) > 0", ".map(a, a + a)".repeat(31))
        ),
        on("cheap", "object.spec.all.exists(a, a == 9999.0)"),
    ]));
    t.create(
        "things",
        "a",
        spec(json!({"all": Vec::from_iter(0..10_000)})),
    );
    t.await_calls("cheap", 1);
    assert_eq!(t.await_lines("cost", 2).len(), 2);
    assert!(t.calls("loops").is_empty() && t.calls("doubles").is_empty());
    assert!(t.usage().peak_kib < 1 << 20);
}

#[test]
fn past_the_caches_limit_the_largest_watch_is_closed_and_the_others_go_on() {
    let mut t = Test::new();
    t.flags.push("--max-cache-size=2Mi".into());
    t.load_example("echo", "echo");
    t.load(json!({"cache": "things"}));
    t.start();
    (0..6).for_each(|n| {
        _ = t.create(
            "things",
            &format!("t{n}"),
            spec(json!({"text": "x".repeat(500_000)})),
        )
    });
    t.await_line("raise --max-cache-size");
    until(|| t.proxy.watches("things"), Vec::is_empty);
    t.create("widgets", "w", spec(json!({"n": 1})));
    t.expect("widgets", "w", "/status/echo", 1);
}

#[test]
fn writable_folders_are_held_to_their_size() {
    let t = Test::started();
    let dir = tempfile::tempdir().unwrap();
    let settings = json!({"limits": {"folderSize": "1Mi"}, "folders": [{"path": dir.path(), "mountPath": "/data", "writable": true}]});
    let write = |file: &str| json!(["write", file, "$/text"]);
    let answers = t.answers(
        settings,
        json!([
            ["as", "text", ["text", 600_000]],
            write("/data/a"),
            write("/data/a"),
            write("/data/b")
        ]),
    );
    assert_eq!(answers[1..3], [Value::Null, Value::Null]);
    assert_refused(&answers[3], "I/O error");
    t.await_line("limits.folderSize");
}

#[test]
fn http_requests_past_their_rate_are_slowed() {
    let t = Test::started();
    let mock = Mock::start();
    let settings = json!({"limits": {"httpRequestsPerSecond": 2}, "allowedHosts": [mock.url]});
    assert_eq!(
        t.answers(settings, json!([["repeat", 8, [["http", mock.url]]]]))[0]["status"],
        200
    );
    t.await_line("raise limits.httpRequestsPerSecond");
}
