//! The command line. Its commands, flags, exit codes and JSON are part of the public surface.

mod check;
mod cluster_status;
mod diff;
mod inspect;
mod manifests;
mod pull;
mod push;
mod rbac;
mod retire;
mod retry;
mod run;
mod status;
mod why;

mod rollout;

use crate::options::RunOptions;
use crate::project::commands::{build, dev, new, test};
use crate::tooling::verdict::Verdict;
use crate::tooling::{log_queue, terminal};
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::path::PathBuf;
use std::process::ExitCode;

const AFTER_HELP: &str = "\
Examples:
  kopje new hello --lang python && cd hello && kopje dev
  kopje run --plugins ./dist

Exit codes:
  0  Done, and all is well
  1  The work could not be done
  2  The command line is wrong
  3  check found a plugin that would be refused, test a failure, or diff a change";

/// Runs Kubernetes operators written as WebAssembly components
#[derive(Parser)]
#[command(name = "kopje", version, after_help = AFTER_HELP, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a project with a CRD, a handler and a test
    #[command(after_help = "Examples:\n  kopje new hello\n  kopje new hello --lang python")]
    New(new::Options),

    /// Build a project's plugin, or a kopf operator, into the folder dist
    #[command(after_help = "Examples:\n  kopje build\n  kopje build operators/hello -o json")]
    Build(build::Options),

    /// Run a project on a local control plane, and swap it at every save
    #[command(
        after_help = "Examples:\n  kopje dev\n  kopje dev --context kind-test -- --namespace shop"
    )]
    Dev(dev::Options),

    /// Run scenarios, each on a local control plane of its own
    #[command(
        after_help = "Examples:\n  kopje test\n  kopje test --plugin dist/hello.wasm --crds \
                      crds.yaml tests/basic.yaml"
    )]
    Test(test::Options),

    /// Show a plugin's handlers, subscriptions and rights, with no cluster
    #[command(
        after_help = "Examples:\n  kopje inspect dist/hello.wasm\n  kopje inspect dist/hello.wasm \
                      -o json"
    )]
    Inspect(inspect::Options),

    /// Say which plugins in a directory `run` would refuse, with no cluster
    #[command(
        after_help = "Examples:\n  kopje check dist\n  kopje check /etc/kopje --require-grants \
                      --crds crds.yaml"
    )]
    Check(check::Options),

    /// Print the smallest Roles and ClusterRoles that a host needs for its plugins
    #[command(
        after_help = "Examples:\n  kopje rbac dist | kubectl apply -f -\n  kopje rbac dist \
                      --namespace shop --service-account operators/kopje --leader-elect"
    )]
    Rbac(rbac::Options),

    /// Show what a plugin would change in the cluster, and change nothing
    #[command(after_help = "Examples:\n  kopje diff dist/hello.wasm\n  kopje diff \
                            dist/hello.wasm --namespace shop -o json")]
    Diff(diff::Options),

    /// Put a plugin into an OCI registry
    #[command(after_help = "Example:\n  kopje push dist/hello.wasm \
                            oci://registry.example.com/team/hello:1")]
    Push(push::Options),

    /// Get a plugin from an OCI registry
    #[command(
        after_help = "Example:\n  kopje pull oci://registry.example.com/team/hello:1 plugins \
                      --public-key cosign.pub"
    )]
    Pull(pull::Options),

    /// Print a plugin's CRDs, ServiceAccount, least Roles and Plugin object
    #[command(
        after_help = "Example:\n  kopje manifests oci://registry.example.com/team/hello:1 --namespace shop | kubectl apply -f -"
    )]
    Manifests(manifests::Options),

    /// Run the plugins in a directory, and follow its changes
    #[command(
        after_help = "Examples:\n  kopje run --plugins ./plugins\n  kopje run --plugins \
                      /etc/kopje --namespace shop --leader-elect --metrics-bind-address :8080"
    )]
    Run(Box<RunOptions>),

    /// Show a running host's plugins, subscriptions, watches and failures
    #[command(
        after_help = "Examples:\n  kopje status\n  kopje status --namespace shop\n  kubectl exec deploy/kopje -- kopje status -o \
                      json"
    )]
    Status(status::Options),

    /// Say what each handler of a running host makes of an object
    #[command(after_help = "Examples:\n  kopje why widget/first\n  kopje why \
                            deployments.apps/web --namespace shop")]
    Why(why::Options),

    /// Run an object's failed and waiting handlers now
    #[command(after_help = "Example:\n  kopje retry widget/first --namespace shop")]
    Retry(retry::Options),

    /// Show, promote or abort the rollout of a plugin's new version
    #[command(
        after_help = "Examples:\n  kopje rollout status echo\n  kopje rollout promote web-app --namespace shop\n  kopje rollout abort echo"
    )]
    Rollout(rollout::Options),
    /// Take a removed plugin's records, finalizers and webhooks out of the cluster
    ///
    /// Its delete handlers do not run. Remove the plugin from every host first, or it puts them
    /// back.
    #[command(after_help = "Examples:\n  kopje retire ledger --dry-run\n  kopje retire ledger")]
    Retire(retire::Options),

    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(kopje completions bash)")]
    Completions { shell: clap_complete::Shell },

    /// Compile the component on standard input; a host starts this as a child
    #[command(hide = true)]
    Compile { cache_dir: Option<PathBuf> },
}

/// The whole of the program, given how its allocator wants the runtime set up.
pub fn main(tune: fn(&mut tokio::runtime::Builder)) -> ExitCode {
    let command = Cli::parse().command;
    let is_host = matches!(command, Command::Run(_));
    let result = match command {
        Command::Compile { cache_dir } => {
            return kopje_sandbox::serve_compilation(cache_dir.as_deref());
        }
        command => block_on(tune, command.run()),
    };
    match &result {
        Err(error) if is_host => tracing::error!("{error:#}"),
        Err(error) => eprintln!("error: {}", terminal::printable(&format!("{error:#}"))),
        Ok(_) => {}
    }
    log_queue::flush();
    result.map_or(ExitCode::FAILURE, |verdict| {
        if verdict == Verdict::Found {
            ExitCode::from(3)
        } else {
            ExitCode::SUCCESS
        }
    })
}

impl Command {
    async fn run(self) -> Result<Verdict> {
        match self {
            Self::Check(options) => return check::check(options).await,
            Self::Test(options) => return test::test(options).await,
            Self::Diff(options) => return diff::diff(options).await,
            Self::New(options) => new::new(&options)?,
            Self::Build(options) => build::build(&options)?,
            Self::Dev(options) => dev::dev(options).await?,
            Self::Inspect(options) => inspect::inspect(options).await?,
            Self::Rbac(options) => rbac::rbac(options).await?,
            Self::Push(options) => push::push(options).await?,
            Self::Pull(options) => pull::pull(options).await?,
            Self::Run(options) => run::run(*options).await?,
            Self::Status(options) => status::status(options).await?,
            Self::Why(options) => why::why(options).await?,
            Self::Retry(options) => retry::retry(options).await?,
            Self::Rollout(options) => rollout::rollout(options).await?,
            Self::Manifests(options) => manifests::manifests(options).await?,
            Self::Retire(options) => retire::retire(options).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "kopje", &mut script);
                terminal::print(&String::from_utf8_lossy(&script));
            }
            Self::Compile { .. } => {}
        }
        Ok(Verdict::Fine)
    }
}

fn block_on(
    tune: fn(&mut tokio::runtime::Builder),
    command: impl Future<Output = Result<Verdict>>,
) -> Result<Verdict> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    tune(&mut builder);
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(Box::pin(command));
    // A read of a hung volume must not keep the process alive.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_has_every_command_and_flag_and_every_command_has_an_example() {
        Cli::command().debug_assert();
        let reference =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md"))
                .unwrap();
        for command in Cli::command()
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
        {
            let name = command.get_name();
            assert!(
                command
                    .get_after_help()
                    .is_some_and(|help| help.to_string().contains(&format!("kopje {name}"))),
                "{name}"
            );
            let section = reference
                .split(&format!("\n## kopje {name}\n"))
                .nth(1)
                .unwrap_or_else(|| panic!("{name} has no section"));
            let known = [
                reference.split("\n## kopje ").next().unwrap(),
                section.split("\n## ").next().unwrap(),
            ]
            .concat();
            for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
                assert!(
                    known.contains(&format!("`--{flag}")),
                    "the section on {name} lacks --{flag}"
                );
            }
        }
    }
}
