//! What every test uses.

mod cluster;
mod databases;
mod endpoints;
mod host;
mod log;
mod mock;
mod process;
mod programs;
mod proxy;
mod registry;
mod tcp;
mod web;

pub(crate) use cluster::{Cluster, crd, crd_path, own_plane, shared_plane, strict_plane, unique};
pub(crate) use databases::{PASSWORD, Server, certificates};
pub(crate) use endpoints::{ADMIN, HEALTH, METRICS, web_client};
pub(crate) use host::Test;
pub(crate) use mock::Mock;
pub(crate) use process::Usage;
pub(crate) use programs::{Run, assert_has, binary, in_users_shell, kopje, tool};
pub(crate) use proxy::{Fault, Request, read_request};
pub(crate) use registry::Registry;
pub(crate) use serde_json::{Value, json};
pub(crate) use tcp::Listener;
pub(crate) use web::{Answer, serve, serve_with_tls};

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Far longer than anything takes, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_secs(100);

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Something that `cargo xtask test` leaves in the target folder.
pub(crate) fn built(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .parent()
        .unwrap()
        .join(path);
    assert!(
        path.exists(),
        "{} is missing; run the tests with `cargo xtask test`",
        path.display()
    );
    path
}

pub(crate) fn example(name: &str) -> Vec<u8> {
    std::fs::read(built(&format!("plugins/{name}.wasm"))).unwrap()
}

/// The same plugin as another build, by a custom section at its start.
pub(crate) fn distinct(wasm: &[u8], name: &str) -> Vec<u8> {
    let length = u8::try_from(name.len()).unwrap();
    [
        &wasm[..8],
        &[0, length + 1, length],
        name.as_bytes(),
        &wasm[8..],
    ]
    .concat()
}

/// Below the ephemeral range and that of control planes, so that nothing takes it while its server
/// is down.
pub(crate) fn spare_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..15_000));
    ports
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Looks until what it sees is wanted, and returns that.
#[track_caller]
pub(crate) fn until<T: Debug>(mut look: impl FnMut() -> T, is_wanted: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let seen = look();
        if is_wanted(&seen) {
            return seen;
        }
        assert!(
            start.elapsed() < PATIENCE,
            "gave up waiting; the last look showed {seen:#?}"
        );
        std::thread::sleep(Duration::from_millis(20).max(start.elapsed() / 20));
    }
}

#[track_caller]
pub(crate) fn until_eq<T: Debug + PartialEq<U>, U>(look: impl FnMut() -> T, wanted: U) {
    until(look, |seen| *seen == wanted);
}

/// One part of each value.
pub(crate) fn each(values: &[Value], pointer: &str) -> Value {
    values
        .iter()
        .map(|value| value.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// A plugin's record on an object; null if it has none.
pub(crate) fn record(object: &Value, plugin: &str) -> Value {
    let text = object["metadata"]["annotations"][format!("kopje.dev/{plugin}")].as_str();
    text.map(|text| serde_json::from_str(text).unwrap())
        .unwrap_or_default()
}

/// Whether an object has any plugin's record or finalizer.
pub(crate) fn is_marked(object: &Value) -> bool {
    let metadata = &object["metadata"];
    format!("{}{}", metadata["annotations"], metadata["finalizers"]).contains("\"kopje.dev/")
}

pub(crate) fn spec(spec: Value) -> Value {
    json!({ "spec": spec })
}

pub(crate) fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub(crate) fn pod(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}})
}

/// A grant in a plugin's YAML, on the groups that tests use.
pub(crate) fn grant(resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": ["", "test.kopje.dev", "coordination.k8s.io"], "resources": resources, "verbs": verbs})
}

/// Steps that note the answer or the error of each of these.
pub(crate) fn noting(actions: Value) -> Value {
    let actions = actions.as_array().unwrap().iter();
    actions
        .flat_map(|action| {
            [
                json!(["as", "answer", ["try", action]]),
                json!(["note", "$/answer"]),
            ]
        })
        .collect()
}

#[track_caller]
pub(crate) fn assert_refused(answer: &Value, fix: &str) {
    assert!(
        answer["error"]
            .as_str()
            .is_some_and(|error| error.contains(fix)),
        "{answer} lacks {fix:?}"
    );
}
