//! `kopje retry`.

use crate::options::ClusterOptions;
use crate::tooling::object_argument::ObjectArgument;
use crate::tooling::terminal::Output;
use anyhow::{Context, Result, anyhow};
use kopje_cluster::Discovery;
use kopje_engine::{PAUSED, RETRY_ANNOTATION, Request, Verb, View};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    object: ObjectArgument,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn retry(
    Options {
        object,
        cluster,
        output,
    }: Options,
) -> Result<()> {
    let client = cluster.connect().await?;
    let subject = object.subject(client.default_namespace());
    let catalog = Discovery::new(client.clone()).read().await?;
    let resource = catalog
        .find(&subject.resource)
        .map_err(|why| anyhow!(why))?;
    let resource = resource.with_context(|| {
        format!(
            "the API server does not serve {:?}; check the name",
            subject.resource
        )
    })?;
    let name = format!("{}/{}", resource.kind, subject.name);

    let now = jiff::Timestamp::now().to_string();
    let request = Request {
        body: Some(json!({"metadata": {"annotations": {RETRY_ANNOTATION: now}}}).to_string()),
        ..Request::new(
            Verb::MergePatch,
            &View::metadata(resource),
            &subject.namespace,
            &subject.name,
        )
    };
    let patched = client
        .send(&request.with("fieldManager", "kopje-retry"))
        .await;
    let patched: Value = serde_json::from_str(
        &patched
            .with_context(|| format!("{name} cannot be annotated"))?
            .body,
    )?;
    if patched["metadata"]["annotations"][PAUSED] == "true" {
        eprintln!("warning: it has the annotation {PAUSED}, so nothing runs until that is removed");
    }
    output.show(&json!({"object": name, "requestedAt": now}), |_| {
        format!(
            "The failed and waiting handlers of {name} run now. `kopje why` shows how they end."
        )
    });
    Ok(())
}
