//! The engine on a simulated clock, with every effect under the test's control.
//!
//! `server` models the little of Kubernetes that the engine relies on, `io` holds each request and
//! call until the `host` lets it go on. What the real API server does is shown in `tests/e2e`.

mod costs;
mod host;
mod io;
mod keeper;
mod liveness;
mod plugin;
mod properties;
mod replica;
mod rollouts;
mod rules;
mod server;
