//! What a pass decides, tried on values alone.

use super::attempt::{begin_attempt, end_attempt};
use super::bookkeeping::{is_repair_due, lacks_finalizer};
use super::close::close;
use super::due::due_task;
use super::entries::open_entries;
use super::pass_plan::Plan;
use super::writes::{Write, note_failed_commit, yield_to_newer_edits};
use crate::api::error::ApiError;
use crate::api::event::KubernetesEvent;
use crate::data::json::merge;
use crate::data::object::Object;
use crate::data::resource::{Resource, View};
use crate::declare::declaration::{Declaration, HandlerSpec, SubscriptionSpec};
use crate::declare::handler::Cause;
use crate::declare::manifest::{Manifest, PluginSettings};
use crate::declare::retry::Severity;
use crate::log::Report;
use crate::ports::log::Log;
use crate::ports::role::Role;
use crate::stored::begun::begun_note;
use crate::work::job::Job;
use crate::work::key::{Presence, Priority, TrackKey};
use crate::work::output::{Failure, Output};
use crate::work::patch::Part;
use crate::work::progress::Progress;
use crate::work::rate_limits::RateLimits;
use crate::work::route::Route;
use crate::work::version::RunningVersion;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

struct NoLog;

impl Log for NoLog {
    fn report(&self, _: Report) {}

    fn post_event(&self, _: KubernetesEvent) {}
}

fn widget() -> Value {
    json!({"metadata": {"name": "first", "namespace": "shop", "uid": "u-1", "resourceVersion": "1"}, "spec": {"size": 1}})
}

fn with(object: &Value, patch: Value) -> Value {
    let mut object = object.clone();
    merge(&mut object, &patch);
    object
}

fn parse(object: &Value) -> Arc<Object> {
    Arc::new(Object::from_value(object).unwrap())
}

/// For a plugin with one handler on widgets.
fn job(triggers: &[&str], object: &Value) -> Job {
    let handler = HandlerSpec {
        id: "h".into(),
        triggers: triggers.iter().map(ToString::to_string).collect(),
        resources: vec!["widgets".into()],
        ..HandlerSpec::default()
    };
    let subscription = SubscriptionSpec {
        handler: "h".into(),
        ..SubscriptionSpec::default()
    };
    let declaration = Declaration {
        name: "p".into(),
        handlers: vec![handler],
        subscriptions: vec![(String::new(), subscription)],
        ..Declaration::default()
    };
    let manifest = Arc::new(Manifest::check(&declaration, PluginSettings::default(), "1").unwrap());
    let resource = Resource {
        plural: "widgets".into(),
        namespaced: true,
        has_status: true,
        ..Resource::default()
    };
    let view = View::whole(Arc::new(resource));
    let route = Route {
        view: view.clone(),
        ..Route::without_resource(&manifest.name, &manifest.subscriptions[0])
    };
    let limits = Arc::new(RateLimits::new(&manifest.quotas));
    let object = parse(object);
    Job {
        is_paused: false,
        version: RunningVersion::new(manifest, Role::Sole, None, limits, Arc::default()),
        beside: None,
        promoted: None,
        store: Default::default(),
        load: 1,
        epoch: 1,
        serial: 2,
        key: TrackKey::new(&view, &object),
        priority: Priority::Fresh,
        woken: NOW,
        object,
        presence: Presence::Watched,
        has_watched_view: false,
        orphans: false,
        may_be_stale: false,
        matched: vec![Arc::new(route)],
        progress: None,
        inbox: Default::default(),
        daemons: Vec::new(),
        drained: Vec::new(),
        begun: Vec::new(),
    }
}

fn open(job: &Job, progress: Progress) -> Plan<'_> {
    let mut plan = Plan::new(
        job,
        job.object.clone(),
        job.object.to_value().unwrap(),
        progress,
        &NoLog,
    );
    plan.matches.add(&job.matched[0], Some(true));
    open_entries(&mut plan);
    plan
}

/// Has the handler answer with `output` if it is due, and returns whether it was.
fn call(plan: &mut Plan<'_>, trigger: Cause, mut output: Output, now: Timestamp) -> bool {
    let (id, handler) = plan.matches.triggered(trigger).remove(0);
    let Some(task) = due_task(plan, trigger, &id, &handler, now) else {
        return false;
    };
    let Some(entry) = begin_attempt(plan, &task, plan.draft.digest(&handler), now) else {
        return false;
    };
    end_attempt(
        plan,
        &task,
        entry,
        plan.draft.patched().clone(),
        &mut output,
        now,
    );
    true
}

fn is_due(plan: &mut Plan<'_>, trigger: Cause) -> bool {
    call(plan, trigger, Output::default(), NOW)
}

fn patching(patch: Value) -> Output {
    let mut output = Output::default();
    output.edits.patches.push(patch);
    output
}

fn failing(severity: Severity) -> Output {
    let failure = Failure {
        severity,
        message: "no".into(),
        is_outage: false,
        is_childs: false,
    };
    Output {
        failure: Some(failure),
        ..Output::default()
    }
}

/// Applies each write as an API server would, and returns their patches.
fn write_all(plan: &mut Plan<'_>) -> Vec<(Part, Value)> {
    let mut sent = Vec::new();
    while let Some(write) = Write::next(plan, false, false) {
        let patch = write.patch.clone().unwrap();
        let written = parse(&with(plan.draft.stored(), patch.clone()));
        sent.push((write.part, patch));
        write.settle(plan, written, true, NOW).unwrap();
    }
    sent
}

/// The widget with the record of a finished `create`.
fn created(triggers: &[&str]) -> Value {
    let job = job(triggers, &widget());
    let mut plan = open(&job, Progress::default());
    assert!(is_due(&mut plan, Cause::Create));
    write_all(&mut plan);
    Value::clone(plan.draft.stored())
}

#[test]
fn create_is_not_due_again_after_a_restart() {
    let job = job(&["create"], &created(&["create"]));
    let mut plan = open(&job, Progress::default());
    assert!(!is_due(&mut plan, Cause::Create));
    assert!(write_all(&mut plan).is_empty());
}

#[test]
fn update_is_due_for_a_change_of_the_spec_and_not_of_the_status() {
    let triggers = ["create", "update"];
    for (edit, expected) in [
        (json!({"spec": {"size": 2}}), true),
        (json!({"status": {"seen": 1}}), false),
    ] {
        let job = job(&triggers, &with(&created(&triggers), edit));
        assert_eq!(
            is_due(&mut open(&job, Progress::default()), Cause::Update),
            expected
        );
    }
}

#[test]
fn a_handlers_own_patch_does_not_make_it_due_again() {
    let job = job(&["reconcile"], &widget());
    let mut plan = open(&job, Progress::default());
    assert!(call(
        &mut plan,
        Cause::Reconcile,
        patching(json!({"spec": {"size": 5}})),
        NOW
    ));
    assert!(!is_due(&mut plan, Cause::Reconcile));
}

#[test]
fn status_is_written_before_the_record_says_that_its_handler_has_finished() {
    let job = job(&["create"], &widget());
    let mut plan = open(&job, Progress::default());
    call(
        &mut plan,
        Cause::Create,
        patching(json!({"spec": {"colour": "red"}, "status": {"ready": true}})),
        NOW,
    );
    let [(Part::Status, status), (Part::Main, main)] = &write_all(&mut plan)[..] else {
        panic!("not two writes in that order")
    };
    assert_eq!(*status, json!({"status": {"ready": true}}));
    assert_eq!(main["spec"], json!({"colour": "red"}));
    assert!(
        main["metadata"]["annotations"]["kopje.dev/p"]
            .as_str()
            .unwrap()
            .contains(r#""created":true"#)
    );
}

#[test]
fn a_delete_handler_has_its_finalizer_put_on_and_taken_off_once_it_has_run() {
    let first = job(&["delete"], &widget());
    let mut plan = open(&first, Progress::default());
    assert!(lacks_finalizer(&plan));
    assert!(!is_due(&mut plan, Cause::Delete));
    assert_eq!(
        write_all(&mut plan)[0].1["metadata"]["finalizers"],
        json!(["kopje.dev/p"])
    );

    let deleting = with(
        plan.draft.stored(),
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
    );
    let second = job(&["delete"], &deleting);
    let mut plan = open(&second, Progress::default());
    assert!(is_due(&mut plan, Cause::Delete));
    write_all(&mut plan);
    assert_eq!(plan.draft.stored()["metadata"]["finalizers"], Value::Null);
}

#[test]
fn a_failed_attempt_waits_for_its_delay_and_asks_for_a_pass_then() {
    let job = job(&["reconcile"], &widget());
    let retry = NOW + SignedDuration::from_secs(30);
    let mut plan = open(&job, Progress::default());
    call(
        &mut plan,
        Cause::Reconcile,
        failing(Severity::Temporary(Some(Duration::from_secs(30)))),
        NOW,
    );
    let finish = close(plan, NOW);
    assert_eq!(finish.wake_at, Some(retry));

    let mut plan = open(&job, finish.progress);
    assert!(!call(
        &mut plan,
        Cause::Reconcile,
        Output::default(),
        retry - SignedDuration::from_secs(1)
    ));
    assert!(call(&mut plan, Cause::Reconcile, Output::default(), retry));
}

#[test]
fn a_permanent_failure_waits_for_an_edit() {
    let job = job(&["reconcile"], &widget());
    let mut plan = open(&job, Progress::default());
    call(
        &mut plan,
        Cause::Reconcile,
        failing(Severity::Permanent),
        NOW,
    );
    assert!(!call(
        &mut plan,
        Cause::Reconcile,
        Output::default(),
        Timestamp::MAX
    ));
    plan.take_object(parse(&with(&widget(), json!({"spec": {"size": 2}}))))
        .unwrap();
    assert!(is_due(&mut plan, Cause::Reconcile));
}

#[test]
fn a_patch_that_would_overwrite_a_newer_edit_is_dropped_and_its_handler_is_due_again() {
    let job = job(&["reconcile"], &widget());
    let mut plan = open(&job, Progress::default());
    call(
        &mut plan,
        Cause::Reconcile,
        patching(json!({"spec": {"size": 5}})),
        NOW,
    );
    plan.take_object(parse(&with(&widget(), json!({"spec": {"size": 9}}))))
        .unwrap();
    yield_to_newer_edits(&mut plan, NOW);
    assert!(write_all(&mut plan).is_empty());
    assert!(is_due(&mut plan, Cause::Reconcile));
}

#[test]
fn a_call_that_was_cut_off_a_round_ahead_of_the_record_is_made_once_the_record_catches_up() {
    let mut job = job(&["create", "update"], &widget());
    let entries = open(&job, Progress::default()).record.next.entries;
    let mut ahead = entries.into_values().next().unwrap();
    ahead.round += 1;
    job.begun = vec![begun_note("u-1", &ahead, Cause::Update)];

    let mut plan = open(&job, Progress::default());
    assert!(call(&mut plan, Cause::Create, Output::default(), NOW));
    let finish = close(plan, NOW);
    assert_eq!(finish.wake_at, Some(NOW));
    assert!(is_due(&mut open(&job, finish.progress), Cause::Update));
}

#[test]
fn an_outage_does_not_slow_the_repair_of_a_record() {
    let first = job(&["create"], &created(&["create"]));
    let progress = close(open(&first, Progress::default()), NOW).progress;
    let stripped = job(&["create"], &widget());
    let mut plan = open(&stripped, progress);
    assert!(is_repair_due(&mut plan, NOW));
    let outage = ApiError {
        is_outage: true,
        ..ApiError::unreachable("down")
    };
    note_failed_commit(&mut plan, &outage, NOW);
    assert!(is_repair_due(&mut plan, NOW));
    assert!(!is_repair_due(&mut plan, NOW));
}

#[test]
fn a_call_that_met_an_outage_has_a_next_run() {
    let job = job(&["reconcile"], &widget());
    let mut plan = open(&job, Progress::default());
    let mut output = failing(Severity::Temporary(None));
    output.failure.as_mut().unwrap().is_outage = true;
    call(&mut plan, Cause::Reconcile, output, NOW);
    let (id, handler) = plan.matches.triggered(Cause::Reconcile).remove(0);
    let finish = close(plan, NOW);
    assert!(finish.wake_at > Some(NOW));
    assert_eq!(finish.progress.next_run(&id, &handler), finish.wake_at);
}
