//! kopje's decisions: which handler runs for which object and when, and what is written afterwards.
//!
//! The engine has no I/O, runtime or clock of its own. It reaches out through [`Io`] and [`Guest`],
//! and hands its futures to a driver through [`Engine::poll`], so tests run it on a simulated clock
//! and crash it between any two effects.
//!
//! The modules are listed lowest first, and each imports only from the groups before its own.
//! `state` takes watch events to a queue. A `pass` takes one object from there through its `call`s
//! to one commit, as `plan` decides. An `answer` is a call outside all that, for a webhook or a
//! probe.

mod data;
mod log;
mod settings;
pub mod status;
mod time;

mod api;

mod declare;

mod stored;

mod ports;

mod retire;
mod work;

mod gate;
mod plan;
mod state;

mod client;
mod evaluation;

mod call;

mod abandoned;
mod answer;
mod lifecycle;
mod pass;
mod version;

mod engine;

#[cfg(test)]
mod fuzz;

pub use answer::configuration::Webhook;
pub use answer::probes::Probe;
pub use api::error::ApiError;
pub use api::event::{CoreEvent, KubernetesEvent};
pub use api::raw::{ByteStream, RawBody, RawRequest, RawResponse, StreamedRead};
pub use api::request::{Request, Response, Verb};
pub use api::watch::{WatchEvent, WatchId, WatchKey};
pub use call::guest::{Guest, InstanceCalls};
pub use call::handle::Call;
pub use call::requests::ApiCall;
pub use call::values::Scope;
pub use data::catalog::Catalog;
pub use data::decode::{Undecodable, WatchLine};
pub use data::json::{Difference, merge, merge_patch, weight as json_weight};
pub use data::namespaces::{NamespacePatterns, is_dns_label};
pub use data::object::{Object, PAUSED, Page, PageMetadata, RETRY_ANNOTATION, Reference};
pub use data::redactor::Redactor;
pub use data::resource::{Resource, View};
pub use data::selector::check_selector;
pub use declare::access::Grant;
pub use declare::declaration::{
    Declaration, FieldTestSpec, HandlerSpec, MetricSpec, SubscriptionSpec,
};
pub use declare::kopf::KopfTakeover;
pub use declare::manifest::{InvalidDeclaration, Manifest, PluginSettings};
pub use declare::policy::Rights;
pub use declare::quotas::Quotas;
pub use declare::retry::Severity;
pub use declare::rollout::Share;
pub use declare::tenancy::{Review, Tenancy};
pub use engine::{Effect, Engine};
pub use lifecycle::{StartError, Started, Stopped};
pub use log::{Level, Report};
pub use ports::api::Api;
pub use ports::io::Io;
pub use ports::observer::{Observer, Span, TraceOrigin};
pub use ports::role::{Lease, Role};
pub use retire::Marked;
pub use settings::Settings;
pub use stored::footprint::{FOOTPRINT_PREFIX, Footprint, FootprintEdit, Place};
pub use stored::reserved::{
    PLUGIN_LEASE_PREFIX, REPLICA_LEASE_PREFIX, WEBHOOK_PREFIX, is_reserved, reserved_prefixes,
};
pub use time::Backoff;
pub use version::Version;
pub use work::child::ChildSpec;
pub use work::output::Condition;
pub use work::rollout::{Deletions, Rollback, RolloutOrder, RolloutReport};
pub use work::stop::StopReason;
