//! Where plugins come from: the plugin directory, the cluster's `Plugin` objects, and the registries
//! that those name.
//!
//! `directory` has the `scanner` list the files, and starts a `loader` for each NAME.wasm,
//! NAME.yaml or object. A loader fetches the plugin from its `source`, and hands it to the supervisor,
//! at once or through a `rollout`.

mod listing;

mod events;

mod refusal;
mod registry;
mod throttle;

mod file;
mod scanner;

mod source;

pub(crate) mod offline;
mod waiting;

mod running;

mod rollout;

mod plugin_file;

mod loader;

pub(crate) mod directory;
