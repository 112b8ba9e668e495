//! The command line. Flags and their variables are part of the public surface.

use clap::{Args, Parser, Subcommand, ValueEnum};
use kopje_cluster::Client;
use kopje_engine::is_dns_label;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

/// Runs Kubernetes operators written as WebAssembly components.
///
/// The cluster is the one that KUBECONFIG names, or else that of ~/.kube/config or of the pod.
#[derive(Parser)]
#[command(name = "kopje", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the plugins in a directory, and follow its changes
    #[command(after_help = "Examples:\n  kopje run --plugins ./plugins\n  \
        kopje run --plugins /etc/kopje --namespace shop --namespace billing --log-format json")]
    Run(RunOptions),
    /// Take a removed plugin's records and finalizers off its objects
    ///
    /// Its delete handlers do not run. Remove the plugin from every host first, or it puts them back.
    #[command(after_help = "Examples:\n  kopje retire ledger --dry-run\n  kopje retire ledger")]
    Retire(RetireOptions),
    /// Compile the component on standard input; `run` starts this as a child
    #[command(hide = true)]
    Compile,
}

#[derive(Args)]
pub(crate) struct RunOptions {
    /// The directory that holds NAME.wasm, and optionally NAME.yaml, for each plugin
    #[arg(long, env = "KOPJE_PLUGINS", value_name = "DIR")]
    pub(crate) plugins: PathBuf,
    /// Watch this namespace where a subscription names none; repeatable [default: all]
    #[arg(long, short, env = "KOPJE_NAMESPACE", value_name = "NS", value_delimiter = ',', value_parser = dns_label)]
    pub(crate) namespace: Vec<String>,
    #[command(flatten)]
    pub(crate) state: StateOptions,
    /// How many objects are worked on at once
    #[arg(long, env = "KOPJE_WORKERS", value_name = "N", default_value = "64")]
    pub(crate) workers: NonZeroUsize,
    /// Refuse plugins whose YAML has neither grants nor a serviceAccount
    #[arg(long, env = "KOPJE_REQUIRE_GRANTS")]
    pub(crate) require_grants: bool,

    /// Share the plugins with other replicas, through one Lease for each
    #[arg(long, env = "KOPJE_LEADER_ELECT")]
    pub(crate) leader_elect: bool,

    /// How long a plugin waits for a replica that has died; the holder stops after two thirds of it
    #[arg(long, env = "KOPJE_LEASE_DURATION", value_name = "TIME", default_value = "15s", value_parser = lease_duration)]
    pub(crate) lease_duration: Duration,

    /// How lines are written to standard error; RUST_LOG=debug shows more of them
    #[arg(long, env = "KOPJE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
}

#[derive(Args)]
pub(crate) struct RetireOptions {
    /// The plugin's name, as in its finalizer kopje.dev/NAME
    #[arg(value_parser = dns_label)]
    pub(crate) name: String,
    /// List the objects, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) state: StateOptions,
}

#[derive(Args)]
pub(crate) struct StateOptions {
    /// Where compiled code and last good versions are kept [default: kopje in the user's cache folder]
    #[arg(long, env = "KOPJE_STATE_DIR", value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,
    /// The namespace of the host's own ConfigMaps and Leases [default: the pod's, or the kubeconfig context's]
    #[arg(long, env = "KOPJE_STATE_NAMESPACE", value_name = "NS", value_parser = dns_label)]
    pub(crate) state_namespace: Option<String>,
}

impl StateOptions {
    pub(crate) fn namespace(&self, client: &Client) -> String {
        self.state_namespace.clone().unwrap_or_else(|| client.default_namespace().into())
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    /// For people
    Text,
    /// One object per line
    Json,
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.to_owned()).ok_or("use at most 63 lower-case letters, digits and `-`")
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let is_valid = |time: &Duration| (3..=3600).contains(&time.as_secs()) && time.subsec_nanos() == 0;
    humantime::parse_duration(text).ok().filter(is_valid).ok_or("use whole seconds from 3s to 1h")
}
