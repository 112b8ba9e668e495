//! The `kopje` command: joins the engine to a cluster, a sandbox and a directory of plugins.

mod cli;
mod discovery;
mod driver;
mod election;
mod footprints;
mod logging;
mod memory;
mod orphans;
mod plugins;
mod retire;
mod run;
mod state_dir;
mod world;

use clap::Parser;
use cli::{Cli, Command};
use std::process::ExitCode;

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(options) => {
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
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    memory::release_promptly(&mut builder);
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(command);
    // A read of a hung volume must not keep the process alive.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
