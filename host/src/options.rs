//! The flags of a host. They and their variables are part of the public surface.

use crate::address::Address;
use crate::state_dir;
use anyhow::{Result, anyhow};
use clap::{Args, FromArgMatches, ValueEnum};
use kopje_cluster::Client;
use kopje_engine::is_dns_label;
use kopje_engine::{NamespacePatterns, Settings};
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub(crate) struct RunOptions {
    /// The directory that holds NAME.wasm, and optionally NAME.yaml, for each plugin
    #[arg(
        long,
        env = "KOPJE_PLUGINS",
        value_name = "DIR",
        required_unless_present = "plugin_resources"
    )]
    pub(crate) plugins: Option<PathBuf>,
    /// Watch this namespace, or those of a pattern such as 'team-*,!team-test', where a
    /// subscription names none; repeatable [default: all]
    #[arg(long, short, env = "KOPJE_NAMESPACE", value_name = "NS", value_parser = namespace_patterns)]
    pub(crate) namespace: Vec<String>,
    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,

    #[command(flatten)]
    pub(crate) state: StateOptions,
    /// How many objects are worked on at once
    #[arg(long, env = "KOPJE_WORKERS", value_name = "N", default_value = "64")]
    pub(crate) workers: NonZeroUsize,

    /// The most that cached objects may take; past it the largest watch is closed [default: 80% of
    /// a container's memory limit]
    #[arg(long, env = "KOPJE_MAX_CACHE_SIZE", value_name = "SIZE", value_parser = size)]
    pub(crate) max_cache_size: Option<u64>,
    #[command(flatten)]
    pub(crate) trust: TrustOptions,

    /// Share the plugins with other replicas, through one Lease for each
    #[arg(long, env = "KOPJE_LEADER_ELECT")]
    pub(crate) leader_elect: bool,

    /// How long a plugin waits for a replica that has died; the holder stops after two thirds of
    /// it
    #[arg(long, env = "KOPJE_LEASE_DURATION", value_name = "TIME", default_value = "15s", value_parser = lease_duration)]
    pub(crate) lease_duration: Duration,

    /// How lines are written to standard error; RUST_LOG=debug shows more of them
    #[arg(
        long,
        env = "KOPJE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub(crate) log_format: LogFormat,

    /// Serve /healthz and /readyz here, as :8081 or 127.0.0.1:8081 [default: off]
    #[arg(
        long,
        env = "KOPJE_HEALTH_PROBE_BIND_ADDRESS",
        value_name = "ADDRESS",
        help_heading = "Endpoints"
    )]
    pub(crate) health_probe_bind_address: Option<Address>,

    /// Serve /metrics here [default: off]
    #[arg(
        long,
        env = "KOPJE_METRICS_BIND_ADDRESS",
        value_name = "ADDRESS",
        help_heading = "Endpoints"
    )]
    pub(crate) metrics_bind_address: Option<Address>,

    /// Also answer `kopje status` here; on loopback unless it names a host [default: only a socket
    /// in the state folder]
    #[arg(
        long,
        env = "KOPJE_ADMIN_BIND_ADDRESS",
        value_name = "ADDRESS",
        help_heading = "Endpoints"
    )]
    pub(crate) admin_bind_address: Option<Address>,

    #[command(flatten)]
    pub(crate) webhooks: WebhookOptions,

    #[command(flatten)]
    pub(crate) resources: ResourceOptions,
}

impl RunOptions {
    /// From these flags alone, whatever the environment says.
    pub(crate) fn from_flags(flags: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let command =
            Self::augment_args(clap::Command::new("kopje run")).mut_args(|flag| flag.env(None));
        let matches = command
            .no_binary_name(true)
            .args_override_self(true)
            .try_get_matches_from(flags);
        let options = matches.and_then(|matches| Self::from_arg_matches(&matches));
        options.map_err(|error| {
            anyhow!(
                "{}",
                error
                    .to_string()
                    .trim_start_matches("error: ")
                    .split("\n\n")
                    .next()
                    .unwrap_or_default()
            )
        })
    }

    pub(crate) fn for_engine(&self) -> Settings {
        let cache_limit = self
            .max_cache_size
            .or_else(|| Some(kopje_sandbox::MemoryLimit::find()?.bytes / 5 * 4));
        let cache_limit = cache_limit.and_then(|bytes| bytes.try_into().ok());
        Settings {
            workers: self.workers.get(),
            cache_limit,
            ..Settings::scoped_to(&self.namespace)
        }
    }

    /// Tells hosts with different `--namespace`s apart.
    pub(crate) fn scope(&self) -> String {
        let names = Vec::from_iter(Settings::scoped_to(&self.namespace).namespaces);
        // The order of patterns matters.
        let namespaces = if names.is_empty() {
            self.namespace.join(" ")
        } else {
            names.join(",")
        };
        if namespaces.is_empty() {
            "all".into()
        } else {
            state_dir::short_digest(namespaces.as_bytes())
        }
    }
}

pub(crate) fn namespace_patterns(text: &str) -> Result<String, String> {
    NamespacePatterns::check(text).map(|()| text.into())
}

#[derive(Args, Default)]
pub(crate) struct ClusterOptions {
    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's own]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// The context in it [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
}

impl ClusterOptions {
    pub(crate) async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await?)
    }
}

/// Which plugins may load, and from where.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub(crate) struct TrustOptions {
    /// Refuse plugins whose YAML has neither grants nor a serviceAccount
    #[arg(long, env = "KOPJE_REQUIRE_GRANTS")]
    pub(crate) require_grants: bool,

    #[command(flatten)]
    pub(crate) registry: RegistryOptions,
}

#[derive(Clone, Args, Default)]
pub(crate) struct RegistryOptions {
    /// Accept only plugins that cosign has signed with the key of this PEM file; repeatable
    #[arg(
        long,
        env = "KOPJE_PUBLIC_KEY",
        value_name = "FILE",
        value_delimiter = ','
    )]
    pub(crate) public_key: Vec<PathBuf>,

    /// Reach this registry without TLS, as those on loopback are; repeatable
    #[arg(
        long,
        env = "KOPJE_PLAIN_HTTP",
        value_name = "HOST[:PORT]",
        value_delimiter = ','
    )]
    pub(crate) plain_http: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Webhooks")]
pub(crate) struct WebhookOptions {
    /// Serve webhooks on this port [default: off]
    #[arg(
        long,
        env = "KOPJE_WEBHOOK_PORT",
        value_name = "[HOST:]PORT",
        requires = "webhook-route"
    )]
    pub(crate) webhook_port: Option<Address>,

    /// The Service, in the state namespace, through which the API server reaches that port
    #[arg(
        long,
        env = "KOPJE_WEBHOOK_SERVICE",
        value_name = "NAME[:PORT]",
        group = "webhook-route",
        requires = "webhook_port"
    )]
    pub(crate) webhook_service: Option<String>,

    /// Or the URL; without a port in it, the one that is served
    #[arg(
        long,
        env = "KOPJE_WEBHOOK_URL",
        value_name = "URL",
        group = "webhook-route",
        requires = "webhook_port"
    )]
    pub(crate) webhook_url: Option<String>,

    /// Use and reload tls.crt, tls.key and ca.crt from here [default: make certificates, and share
    /// them in a Secret]
    #[arg(
        long,
        env = "KOPJE_WEBHOOK_CERT_PATH",
        value_name = "DIR",
        requires = "webhook_port"
    )]
    pub(crate) webhook_cert_path: Option<PathBuf>,

    /// How long the certificates that the host makes are valid
    #[arg(long, env = "KOPJE_WEBHOOK_CERT_LIFETIME", value_name = "TIME", default_value = "90d", value_parser = lifetime)]
    pub(crate) webhook_cert_lifetime: Duration,

    /// A ClusterRole that owns the webhook configurations, so that they are deleted with it
    #[arg(
        long,
        env = "KOPJE_WEBHOOK_OWNER",
        value_name = "NAME",
        requires = "webhook_port"
    )]
    pub(crate) webhook_owner: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Plugins as resources")]
pub(crate) struct ResourceOptions {
    /// Also run the cluster's Plugin and ClusterPlugin objects, and answer `kopje status` and
    /// `kopje why` through the API server
    #[arg(long, env = "KOPJE_PLUGIN_RESOURCES")]
    pub(crate) plugin_resources: bool,

    /// Run only those of them that match this label selector
    #[arg(long, env = "KOPJE_PLUGIN_SELECTOR", value_name = "LABELS", requires = "plugin_resources", value_parser = selector)]
    pub(crate) plugin_selector: Option<String>,

    #[command(flatten)]
    pub(crate) caps: TenantCaps,
}

/// The most that a Plugin may ask for.
#[derive(Args, Clone, Default)]
#[command(about = None, long_about = None)]
pub(crate) struct TenantCaps {
    /// A Plugin may be pulled from this registry, or from below this path in it; repeatable
    /// [default: any]
    #[arg(
        long,
        env = "KOPJE_TENANT_REGISTRY",
        value_name = "HOST[/PATH]",
        value_delimiter = ','
    )]
    pub(crate) tenant_registry: Vec<String>,

    /// A Plugin's allowedHosts must be within these; repeatable [default: none]
    #[arg(
        long,
        env = "KOPJE_TENANT_ALLOWED_HOST",
        value_name = "HOST",
        value_delimiter = ','
    )]
    pub(crate) tenant_allowed_host: Vec<kopje_sandbox::AllowedHost>,

    /// The highest value of one of a Plugin's limits, such as memory=256Mi; repeatable [default:
    /// the limit's default]
    #[arg(
        long,
        env = "KOPJE_TENANT_LIMIT",
        value_name = "KEY=VALUE",
        value_delimiter = ','
    )]
    pub(crate) tenant_limit: Vec<String>,
}

fn selector(text: &str) -> Result<String, String> {
    kopje_engine::check_selector(text).map(|()| text.into())
}

#[derive(Args)]
pub(crate) struct StateOptions {
    /// Where compiled code and last good versions are kept [default: kopje in the user's cache
    /// folder]
    #[arg(long, env = "KOPJE_STATE_DIR", value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,
    /// The namespace of the host's own ConfigMaps and Leases [default: the pod's, or the
    /// kubeconfig context's]
    #[arg(long, env = "KOPJE_STATE_NAMESPACE", value_name = "NS", value_parser = dns_label)]
    pub(crate) state_namespace: Option<String>,
}

impl StateOptions {
    pub(crate) fn namespace(&self, client: &Client) -> String {
        self.state_namespace
            .clone()
            .unwrap_or_else(|| client.default_namespace().into())
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    /// For people
    Text,
    /// One object per line
    Json,
}

pub(crate) fn dns_label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.to_owned())
        .ok_or("use at most 63 lower-case letters, digits and `-`")
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text
        .parse::<bytesize::ByteSize>()
        .ok()
        .map(|size| size.as_u64());
    bytes
        .filter(|bytes| *bytes >= 1 << 20)
        .ok_or("use a size of 1Mi or more, such as 512Mi")
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let is_valid =
        |time: &Duration| (3..=3600).contains(&time.as_secs()) && time.subsec_nanos() == 0;
    humantime::parse_duration(text)
        .ok()
        .filter(is_valid)
        .ok_or("use whole seconds from 3s to 1h")
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let is_valid = |time: &Duration| (20..=10 * 366 * 86_400).contains(&time.as_secs());
    humantime::parse_duration(text)
        .ok()
        .filter(is_valid)
        .ok_or("use a time from 20s to 10y")
}
