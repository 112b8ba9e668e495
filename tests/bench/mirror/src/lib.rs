//! The `echo` example for the resource that its config names, and also with durable handlers.

use kopje_sdk::{Context, Registry, Result, json};
use serde::Deserialize;

#[derive(Deserialize)]
struct Config {
    resource: String,
    version: String,
    #[serde(default)]
    durable: bool,
    /// Of the only object to handle.
    name: Option<String>,
}

#[derive(Deserialize)]
struct Object {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    n: i64,
}

kopje_sdk::plugin!(register);

fn register(on: &mut Registry) -> Result<()> {
    let Config {
        resource,
        version,
        durable,
        name,
    } = kopje_sdk::config()?;
    let echo = move |cx: &Context| {
        cx.patch()
            .status(json!({"echo": cx.object::<Object>()?.spec.n, "version": version}));
        Ok(())
    };
    let handler = if durable {
        on.create("echo", echo).and_update()
    } else {
        on.reconcile("echo", echo)
    }
    .resource(&resource);
    if let Some(name) = name {
        handler.name(&name);
    }
    Ok(())
}
