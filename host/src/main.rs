//! The `kopje` command: joins the engine to a cluster, a sandbox and a directory of plugins.

mod cli;
mod discovery;
mod driver;
mod election;
mod footprints;
mod logging;
mod orphans;
mod plugins;
mod retire;
mod run;
mod state_dir;
mod world;

use clap::Parser;
use cli::{Cli, Command};
use std::process::ExitCode;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(options) => {
            // By default what a burst has freed stays until the allocator is next busy, which an idle host never is.
            mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
            logging::start(options.log_format);
            block_on(run::run(options)).unwrap_or_else(|error| {
                tracing::error!("{error:#}");
                ExitCode::FAILURE
            })
        }
        Command::Retire(options) => block_on(retire::retire(options)).unwrap_or_else(|error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }),
        Command::Compile => kopje_sandbox::serve_compilation(),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_keep_alive(Duration::from_secs(1)).enable_all().build()?;
    let result = runtime.block_on(command);
    // A read of a hung volume must not keep the process alive.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
