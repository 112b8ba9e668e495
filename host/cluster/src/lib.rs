//! The API server: requests, discovery, watches, Events and Leases. The only user of kube.
//!
//! kube supplies the kubeconfig's format, TLS and authentication. Deadlines, retries and the
//! list-and-watch loop are our own, so that no failure is silent and no object is decoded more than
//! it must be.

mod config;
mod escaping;
mod outage;
mod pacer;

mod transport;
mod wire;

mod client;

mod discovery;
mod events;
mod resumption;

mod watch;

mod leases;

pub use client::{Client, RequestCounts};
pub use config::{ConnectError, is_loopback, proxy_of_environment};
pub use discovery::Discovery;
pub use escaping::as_yaml;
pub use events::EventPoster;
pub use leases::{LeaseState, Leases};
pub use watch::{WatchSink, watch};
