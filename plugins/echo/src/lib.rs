//! The smallest operator: it copies a Widget's `spec.n` into its status.

use kopje_sdk::{Context, Result, json};
use serde::Deserialize;

const VERSION: &str = if cfg!(feature = "broken") {
    "broken"
} else if cfg!(feature = "v2") {
    "2"
} else {
    "1"
};

#[derive(Deserialize)]
struct Widget {
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Spec {
    n: Option<i64>,
}

kopje_sdk::resource!(Widget, "widgets.examples.kopje.dev");

kopje_sdk::plugin!(|on| {
    on.version(VERSION);
    on.reconcile("echo", echo);
});

fn echo(widget: &Widget, cx: &Context) -> Result<()> {
    cx.patch()
        .status(json!({"echo": widget.spec.n, "version": VERSION}));
    if cfg!(feature = "broken") {
        return Err(kopje_sdk::Error::temporary(
            "this build is broken on purpose",
        ));
    }
    Ok(())
}
