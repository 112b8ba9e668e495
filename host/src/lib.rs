//! Runs Kubernetes operators written as WebAssembly components.
//!
//! Most people want the `kopje` command. [`Host`] runs the same host inside another tokio program:
//!
//! ```no_run
//! # async fn example() -> Result<(), kopje::Error> {
//! let stop = async { _ = tokio::signal::ctrl_c().await };
//! kopje::Host::new("plugins").namespace("shop").run_until(stop).await
//! # }
//! ```
//!
//! With `default-features = false`, such a program does not compile the command line or the project
//! tools.

#![cfg_attr(
    not(feature = "cli"),
    expect(
        dead_code,
        reason = "a few of the host's functions serve only the commands"
    )
)]

// Lowest first: a module imports only from those before it.
mod address;
mod blocking;
mod http_server;
mod logging;
mod plugin_object;
mod rollout_record;
mod state_dir;
mod tls;
mod yaml;

mod discovery;
mod oci;
mod options;
mod telemetry;

mod election;
mod footprints;
mod load;
mod reflector;

mod host_io;
mod status;

mod driver;
mod endpoints;
mod orphans;
mod webhooks;

mod supervisor;

mod resources;
mod sources;

mod serve;

mod embedding;

#[cfg(feature = "cli")]
mod tooling;

#[cfg(feature = "cli")]
mod project;

#[cfg(feature = "cli")]
mod commands;

pub use embedding::{Error, Host};

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use commands::main as __command_line;
