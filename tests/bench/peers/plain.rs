//! The echo workload as most would write it with kube-rs: a `Controller` on `DynamicObject`, with
//! a bound on its concurrency, without which each object of a backlog would open a connection.
//!
//! Its arguments are the resource's plural and kind.

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::controller::{Action, Config, Controller};
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;

async fn reconcile(
    widget: Arc<DynamicObject>,
    context: Arc<(Client, ApiResource)>,
) -> Result<Action, kube::Error> {
    let status = json!({"echo": widget.data["spec"]["n"], "version": "1"});
    if widget.data["status"] != status {
        let api = Api::<DynamicObject>::namespaced_with(
            context.0.clone(),
            &widget.namespace().unwrap_or_default(),
            &context.1,
        );
        api.patch_status(
            &widget.name_any(),
            &PatchParams::default(),
            &Patch::Merge(json!({ "status": status })),
        )
        .await?;
    }
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let kind = GroupVersionKind::gvk("examples.kopje.dev", "v1", &arguments[2]);
    let client = Client::try_default().await?;
    let resource = ApiResource::from_gvk_with_plural(&kind, &arguments[1]);
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let controller = Controller::new_with(api, watcher::Config::default(), resource.clone())
        .with_config(Config::default().concurrency(32));
    let retry = |_, _: &kube::Error, _| Action::requeue(Duration::from_secs(1));
    controller
        .run(reconcile, retry, Arc::new((client, resource)))
        .for_each(|_| async {})
        .await;
    Ok(())
}
