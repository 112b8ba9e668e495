//! End-to-end tests: the real binary and real components against a real API server.
//!
//! Run them with `cargo xtask test [FILTER]`, which builds and installs what they need. They share
//! one control plane; each has its own namespace, host and proxy. Most use `tests/puppet`, a plugin
//! that declares and does what its config says.

mod accounts;
mod authoring;
mod batch;
mod calls;
mod chart;
mod chart_values;
mod children;
mod compat;
mod diff;
mod durable;
mod embedding;
mod endurance;
mod failover;
mod grants;
mod health;
mod http;
mod inspecting;
mod kinds;
mod kubeconfigs;
mod limits;
mod loading;
mod metrics;
mod namespaces;
mod new_pods;
mod pausing;
mod pod_policy;
mod records;
mod recurring;
mod registries;
mod requests;
mod resident;
mod resources;
mod restores;
mod roles;
mod rollouts;
mod settings;
mod shipping;
mod soak;
mod status;
mod streams;
mod subscriptions;
mod support;
mod swapping;
mod takeover;
mod traces;
mod two_way;
mod watches;
mod webhooks;
mod writes;
