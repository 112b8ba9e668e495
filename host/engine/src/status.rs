//! What the engine shows of itself. None of it holds an object's content or a plugin's config.
#![expect(
    missing_docs,
    reason = "docs/commands.md describes the fields, as the JSON that they become"
)]

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

macro_rules! shown {
    ($(pub struct $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $($fields)* }
    )*};
}

shown! {
    pub struct Overview {
        pub plugins: Vec<PluginOverview>,
        pub watches: Vec<WatchOverview>,
        pub caches: Vec<CacheOverview>,
    }

    pub struct PluginOverview {
        pub name: String,
        pub id: String,
        pub version: String,
        pub role: String,
        pub paused: bool,
        pub objects: usize,
        pub queued: usize,
        pub running: usize,
        pub daemons: usize,
        pub failing: usize,
        pub orphaned_entries: usize,
        pub collapsed_events: u64,
        pub subscription_states: BTreeMap<String, usize>,
        /// Of the subscriptions that it declares, the one in the worst state, unless all are watching.
        #[serde(skip)]
        pub hindrance: Option<SubscriptionOverview>,
        pub subscriptions: Vec<SubscriptionOverview>,
        pub failing_objects: Vec<FailingObject>,
    }

    pub struct SubscriptionOverview {
        pub handler: String,
        pub key: String,
        pub source: Option<String>,
        pub resources: Vec<String>,
        pub state: String,
        pub detail: Option<String>,
    }

    pub struct FailingObject {
        pub object: Option<String>,
        pub handler: Option<String>,
        pub cause: String,
        pub attempts: u32,
        pub since: Option<Timestamp>,
        pub next_at: Option<Timestamp>,
        pub error: String,
    }

    pub struct WatchOverview {
        pub resource: String,
        pub namespace: Option<String>,
        pub state: String,
        pub objects: usize,
        pub error: Option<String>,
    }

    pub struct CacheOverview {
        pub resource: String,
        pub objects: usize,
        pub bytes: usize,
    }

    pub struct Explanation {
        pub object: String,
        pub cached: bool,
        pub deleting: bool,
        pub owners: Vec<String>,
        pub declared_by: Option<String>,
        pub handlers: Vec<HandlerExplanation>,
    }

    pub struct HandlerExplanation {
        pub plugin: String,
        pub version: String,
        pub role: String,
        pub handler: String,
        pub key: String,
        pub source: Option<String>,
        pub matches: bool,
        pub rejected_by: Option<String>,
        pub last_run: Option<LastRun>,
        pub failing_since: Option<Timestamp>,
        pub next: String,
        pub next_at: Option<Timestamp>,
    }

    pub struct LastRun {
        pub at: Timestamp,
        pub cause: String,
        pub reason: String,
        pub outcome: String,
        pub error: Option<String>,
    }
}
