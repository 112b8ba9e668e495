//! Work that must grow no faster than its input. Allocations are counted, since time would depend
//! on the machine.

use crate::host::{Host, Script};
use crate::plugin::{declare, handler};
use jiff::Timestamp;
use kopje_engine::{ApiError, Call, Declaration, Observer, Span, SubscriptionSpec, TraceOrigin};
use serde_json::json;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Each policy subscribes `mark` to the things that have its label, and `mark` annotates those.
fn with_policies() -> Host {
    let mut host = Host::new(1);
    let mut declaration: Declaration = declare(vec![
        handler("policy", &["reconcile"], "policies"),
        handler("mark", &["reconcile", "leave"], "things"),
    ]);
    declaration
        .subscriptions
        .retain(|(_, spec)| spec.handler == "policy");
    let script = |call: &Call| match call.source_reference() {
        Some(policy) => {
            call.patch(&json!({"metadata": {"annotations": {&policy.name: "applied"}}}).to_string())
        }
        None => {
            let labels = vec![crate::plugin::object_of(call)["spec"]["label"].clone()];
            call.subscribe(
                "things",
                SubscriptionSpec {
                    handler: "mark".into(),
                    labels,
                    ..SubscriptionSpec::default()
                },
            )
            .unwrap();
        }
    };
    host.load(
        &declaration,
        Arc::new(Script(host.io.clone(), Arc::new(script))),
    );
    host
}

fn put_policy(host: &Host, name: &str, label: &str) {
    host.io
        .state()
        .server
        .put("policies", name, &json!({"spec": {"label": label}}));
}

fn allocations_to_rest(host: &mut Host) -> u64 {
    allocation_counter::measure(|| host.run_for(Duration::from_secs(1))).count_total
}

#[test]
fn policies_that_select_the_same_objects_cost_in_proportion_to_their_number() {
    let [few, many] = [15, 120].map(|policies| {
        let mut host = with_policies();
        (0..policies).for_each(|n| put_policy(&host, &format!("p{n}"), "all"));
        host.run_for(Duration::from_secs(1));
        host.io
            .state()
            .server
            .put("things", "a", &json!({"metadata": {"labels": {"all": ""}}}));
        let allocations = allocations_to_rest(&mut host);
        let annotations =
            host.io.state().server.list("things")[0]["metadata"]["annotations"].clone();
        assert_eq!(annotations.as_object().unwrap().len(), policies + 1);
        allocations
    });
    assert!(
        many < 9 * few,
        "{few} for 15 policies, and {many} for eight times as many"
    );
}

#[test]
fn a_change_of_one_subscription_does_not_match_the_others_again() {
    let [alone, beside_many] = [1, 60].map(|others| {
        let mut host = with_policies();
        for n in 0..200 {
            host.io.state().server.put(
                "things",
                &format!("t{n}"),
                &json!({"metadata": {"labels": {"other": ""}}}),
            );
        }
        (0..others).for_each(|n| {
            put_policy(
                &host,
                &format!("p{n}"),
                if n < 10 { "other" } else { "none" },
            )
        });
        host.run_for(Duration::from_secs(1));
        put_policy(&host, "new", "nothing");
        allocations_to_rest(&mut host)
    });
    assert!(
        beside_many < 2 * alone,
        "{alone} beside one subscription, and {beside_many} beside 60"
    );
}

/// It labels each thing that has its name as a label, with this value.
fn load_marker(host: &mut Host, name: &str, value: &'static str) {
    let mut declaration = declare(vec![handler("mark", &["reconcile"], "things")]);
    declaration.name = name.into();
    declaration.subscriptions[0].1.labels = vec![name.into()];
    let script = move |call: &Call| call.patch(&json!({"status": {"by": value}}).to_string());
    host.load(
        &declaration,
        Arc::new(Script(host.io.clone(), Arc::new(script))),
    );
}

fn put_thing(host: &Host, name: &str, plugin: &str) {
    let thing = json!({"metadata": {"labels": {plugin: ""}}});
    host.io.state().server.put("things", name, &thing);
}

#[test]
fn a_change_costs_nothing_for_the_plugins_that_it_does_not_concern() {
    let [alone, beside_many] = [1, 100].map(|plugins| {
        let mut host = Host::new(1);
        (0..plugins).for_each(|n| load_marker(&mut host, &format!("p{n}"), "first"));
        host.run_for(Duration::from_secs(5));
        put_thing(&host, "a", "p0");
        let allocations = allocations_to_rest(&mut host);
        assert_eq!(
            host.io.state().server.list("things")[0]["status"]["by"],
            "first"
        );
        allocations
    });
    assert!(
        beside_many < alone + 50,
        "{alone} alone, and {beside_many} beside 99 others"
    );
}

#[test]
fn a_swap_takes_a_few_objects_at_each_poll_and_other_plugins_go_on_meanwhile() {
    let mut host = Host::new(1);
    load_marker(&mut host, "large", "first");
    load_marker(&mut host, "small", "first");
    (0..150).for_each(|n| put_thing(&host, &format!("t{n}"), "large"));
    host.run_for(Duration::from_secs(5));
    let marked = |host: &Host, by: &str| {
        let things = host.io.state().server.list("things");
        things
            .iter()
            .filter(|thing| thing["status"]["by"] == by)
            .count()
    };

    load_marker(&mut host, "large", "second");
    put_thing(&host, "other", "small");
    while host.step() {}
    assert_eq!((marked(&host, "first"), marked(&host, "second")), (151, 0));
    host.run_for(Duration::from_secs(1));
    assert_eq!((marked(&host, "first"), marked(&host, "second")), (1, 150));
}

#[test]
fn a_new_event_handler_has_each_object_listed_once_although_it_changes_during_the_resync() {
    let mut host = Host::new(1);
    load_marker(&mut host, "earlier", "first");
    (0..30).for_each(|n| put_thing(&host, &format!("t{n:02}"), "none"));
    host.run_for(Duration::from_secs(5));

    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let script = move |call: &Call| {
        let name = call.reference().unwrap().name;
        log.lock()
            .unwrap()
            .push(format!("{name} {}", call.event().unwrap()));
    };
    let declaration = declare(vec![handler("log", &["event"], "things")]);
    host.load(
        &declaration,
        Arc::new(Script(host.io.clone(), Arc::new(script))),
    );
    put_thing(&host, "t29", "edited");
    put_thing(&host, "t30", "added");
    host.run_for(Duration::from_secs(5));

    let mut seen = seen.lock().unwrap().clone();
    seen.sort();
    let listed = (0..30).map(|n| format!("t{n:02} listed"));
    assert_eq!(seen, Vec::from_iter(listed.chain(["t30 added".into()])));
}

/// In seconds, one for each pass.
#[derive(Default)]
struct QueueTimes(Mutex<Vec<i64>>);

impl Observer for QueueTimes {
    fn pass_began(&self, woken: Timestamp, now: Timestamp) {
        let seconds = now.duration_since(woken).as_secs();
        self.0.lock().unwrap().push(seconds);
    }

    fn pass_ended(&self, _: Duration) {}

    fn call_ended(&self, _: &str, _: &'static str, _: &'static str, _: Duration) {}

    fn request_ended(&self, _: &'static str, _: Option<&ApiError>) {}

    fn measure(&self, _: &str, _: f64, _: &[String]) -> Result<(), String> {
        Ok(())
    }

    fn trace(&self, _: &dyn Fn() -> TraceOrigin) -> Option<Arc<dyn Span>> {
        None
    }
}

/// Its handler copies `spec.n` to the status, and has done so for one thing.
fn with_echo(causes: &[&str]) -> (Host, Arc<QueueTimes>) {
    let mut host = Host::new(1);
    let script = |call: &Call| {
        let n = &crate::plugin::object_of(call)["spec"]["n"];
        call.patch(&json!({"status": {"n": n}}).to_string());
    };
    let guest = Arc::new(Script(host.io.clone(), Arc::new(script)));
    let times = Arc::new(QueueTimes::default());
    let version = Host::version(&declare(vec![handler("echo", causes, "things")]), guest);
    host.activate(&version.observed_by(times.clone()));
    put_number(&host, 0);
    host.run_for(Duration::from_secs(1));
    times.0.lock().unwrap().clear();
    (host, times)
}

fn put_number(host: &Host, n: usize) {
    let thing = json!({"spec": {"n": n}});
    host.io.state().server.put("things", "a", &thing);
}

#[test]
fn an_edit_takes_one_pass_whether_the_watch_or_the_answer_first_shows_its_result() {
    for causes in [&["reconcile"][..], &["create", "update"]] {
        let (mut host, times) = with_echo(causes);
        for n in 1..=20 {
            put_number(&host, n);
            host.run_for(Duration::from_secs(1));
            assert_eq!(host.io.state().server.list("things")[0]["status"]["n"], n);
        }
        assert_eq!(times.0.lock().unwrap().len(), 20, "{causes:?}");
    }
}

#[test]
fn an_edit_during_a_pass_counts_as_queued_from_when_the_watch_showed_it() {
    let (mut host, times) = with_echo(&["reconcile"]);
    for n in [1, 2] {
        put_number(&host, n);
        host.run_watches();
    }
    host.wait(Duration::from_secs(30));
    host.run_for(Duration::from_secs(1));
    assert_eq!(times.0.lock().unwrap()[..2], [0, 30]);
}
