//! Calls every import that `kopje:plugin@1.1.0` has added, with no SDK, and logs what each gave.

mod connect;
mod plain;
mod resident;

#[expect(unsafe_code, reason = "the canonical ABI passes pointers")]
mod bindings {
    wit_bindgen::generate!({ path: "../wit", world: "plugin" });

    use super::Witness;
    export!(Witness);
}

use bindings::kopje::plugin::calls::Call;
use bindings::kopje::plugin::registration::{Handler, Registry, Subscription};
use bindings::kopje::plugin::runtime::{self, Level};

const THINGS: &str = "things.test.kopje.dev";

struct Witness;

/// A handler on the Things that have its id as a label.
fn on_things(registry: &Registry, id: &str, triggers: &[&str]) -> Handler {
    let (handler, subscription) = (registry.handler(id), Subscription::new(id));
    triggers.iter().for_each(|cause| handler.trigger(cause));
    handler.resource(THINGS);
    subscription.labels(&format!("{id:?}"));
    registry.subscribe("", subscription);
    handler
}

/// Logs the cause, the object's name and these words, as one JSON string.
fn tell(call: &Call, words: &str) {
    let name = call.reference().map(|reference| reference.name).unwrap_or_default();
    runtime::log(Level::Info, &format!("note {:?}", format!("{} {name} {words}", call.cause()).trim()));
}

impl bindings::exports::kopje::plugin::guest::Guest for Witness {
    fn register(registry: &Registry) {
        registry.name("witness");
        registry.version(&std::env::var("VERSION").unwrap_or_else(|_| "1".into()));
        if runtime::config().contains("resident") { resident::register(registry) } else { plain::register(registry) }
    }

    fn handle(call: &Call) {
        let result = if call.cause() == "background" { resident::run_loop(call) } else { plain::handle(call) };
        if let Err(error) = result {
            call.fail_permanently(&format!("{} {} {}", error.code(), error.reason(), error.message()));
        }
    }
}
