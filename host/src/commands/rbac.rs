//! `kopje rbac`.

use crate::load::context::LoadContext;
use crate::options::{RegistryOptions, TrustOptions, dns_label, namespace_patterns};
use crate::tooling::known_resources::CrdOptions;
use crate::tooling::local::Target;
use crate::tooling::roles::{Account, Deployment};
use crate::tooling::terminal::Output;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The plugin directory, or one plugin
    path: PathBuf,
    /// The account that the host runs as
    #[arg(long, value_name = "NS/NAME", default_value = "kopje/kopje", value_parser = account)]
    service_account: Account,
    /// As for `run`; repeatable
    #[arg(long, short, value_name = "NS", value_parser = namespace_patterns)]
    namespace: Vec<String>,
    /// As for `run` [default: the account's]
    #[arg(long, value_name = "NS", value_parser = dns_label)]
    state_namespace: Option<String>,
    /// As for `run`
    #[arg(long)]
    leader_elect: bool,
    /// As for `run` [default: the host is reached by URL]
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    webhook_service: Option<String>,
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    crds: CrdOptions,
    #[command(flatten)]
    output: Output,
}

fn account(text: &str) -> Result<Account, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME")?;
    Ok((dns_label(namespace)?, dns_label(name)?))
}

pub(super) async fn rbac(options: Options) -> Result<()> {
    let target = Target::new(&options.path)?;
    let state_namespace = options
        .state_namespace
        .unwrap_or_else(|| options.service_account.0.clone());
    let trust = TrustOptions {
        require_grants: false,
        registry: options.registry,
    };
    let plugins = target
        .load(&LoadContext {
            namespace: state_namespace.clone(),
            ..target.context(&trust)?
        })
        .await?;
    let deployment = Deployment {
        account: options.service_account,
        state_namespace,
        host: kopje_engine::Settings::scoped_to(&options.namespace),
        leader_elect: options.leader_elect,
        webhook_route: options.webhook_service.unwrap_or_else(|| "url".into()),
    };
    let objects = deployment.objects(
        &plugins,
        &options
            .crds
            .catalog(plugins.iter().map(|plugin| &*plugin.version))?,
    )?;
    if !options.namespace.is_empty() {
        eprintln!(
            "What a plugin subscribes to, makes or asks for at run time beyond those namespaces \
             needs Roles of its own."
        );
    }
    options.output.show_objects(&objects);
    Ok(())
}
