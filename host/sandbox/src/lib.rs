//! Compiles plugins and runs their calls within limits. The only user of wasmtime.
//!
//! A [`Sandbox`] turns bytes into a [`Program`], which is the engine's
//! [`Guest`](kopje_engine::Guest). The types generated from the WIT never leave `v1`.

mod allowed_host;
mod cgroup;
mod code;
mod cpu;
mod error;
mod limits;
mod mailbox;
mod quota;
mod stdio;

mod cache;
mod deadline;
mod inspect;
mod setup;

mod functions;
mod net;
mod plugin_files;

mod http;

mod compile;
mod instance;

mod filesystem;
mod v1;

mod factory;

mod resident;

mod program;

mod sandbox;

pub use allowed_host::AllowedHost;
pub use cgroup::MemoryLimit;
pub use compile::{Compiler, serve_compilation};
pub use error::LoadError;
pub use inspect::{is_kopf_operator, without_trailer};
pub use limits::Limits;
pub use program::Program;
pub use sandbox::Sandbox;
pub use setup::{ChooseProxy, Folder, Setup};
pub use stdio::GuestLog;
