//! The resident plugin, which has an event loop and follows kopf's rules.

use crate::bindings::kopje::plugin::calls::Call;
use crate::bindings::kopje::plugin::network;
use crate::bindings::kopje::plugin::registration::Registry;
use crate::bindings::kopje::plugin::types::Error;
use crate::{on_things, tell};

const KOPF_SETTINGS: &str = r#"{"selectors": [], "state": {"finalizer": "old.example.com/finalizer",
    "diffBase": [{"annotation": "old.example.com/last-handled-configuration"}],
    "progress": [{"annotation": "old.example.com"}]}}"#;

pub(crate) fn register(registry: &Registry) {
    registry.resident();
    registry.event_loop();
    registry.handler("startup").trigger("startup");
    let born = on_things(registry, "born", &["create", "update"]);
    born.as_in_kopf("born");
    born.asynchronous();
    on_things(registry, "waiting", &["daemon"]).asynchronous();
}

pub(crate) fn run_loop(background: &Call) -> Result<(), Error> {
    let mut daemons = Vec::new();
    let mut calls = 0;
    loop {
        network::wait(&[], &[], true, None)?;
        while let Some(call) = background.next_call() {
            call.enter();
            if call.cause() == "startup" {
                call.set_kopf_settings(KOPF_SETTINGS);
            } else {
                calls += 1;
                call.set_matched(true);
                tell(&call, &calls.to_string());
            }
            if call.cause() == "daemon" { daemons.push(call) } else { call.finish() }
        }
        while let Some(id) = background.next_notice() {
            for daemon in daemons.extract_if(.., |daemon| daemon.id() == id) {
                daemon.enter();
                tell(&daemon, &format!("{} {}", daemon.stop_reason().unwrap_or_default(), daemon.is_cancelled()));
                daemon.finish();
            }
        }
        background.enter();
    }
}
