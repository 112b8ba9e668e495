//! The `web-app` example as kube-rs recommends it: a `Controller` that `owns` its three kinds of
//! children, and applies each on the server at every reconcile.

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::runtime::controller::{Action, Config, Controller};
use kube::runtime::watcher;
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

type Context = (Client, ApiResource);

async fn apply<K>(
    app: &DynamicObject,
    (client, resource): &Context,
    mut child: Value,
) -> Result<K, kube::Error>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug,
{
    child["apiVersion"] = K::api_version(&()).into();
    child["kind"] = K::kind(&()).into();
    child["metadata"] =
        json!({"name": app.name_any(), "ownerReferences": [app.controller_owner_ref(resource)]});
    let api = Api::<K>::namespaced(client.clone(), &app.namespace().unwrap_or_default());
    api.patch(
        &app.name_any(),
        &PatchParams::apply("web-app").force(),
        &Patch::Apply(child),
    )
    .await
}

async fn reconcile(app: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let (spec, name) = (&app.data["spec"], app.name_any());
    let labels = json!({"examples.kopje.dev/web-app": name});
    let container = json!({"name": "web", "image": spec["image"], "envFrom": [{"configMapRef": {"name": name}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    apply::<ConfigMap>(&app, &context, json!({"data": spec["settings"]})).await?;
    apply::<Service>(
        &app,
        &context,
        json!({"spec": {"selector": labels, "ports": [{"port": 80}]}}),
    )
    .await?;
    let wanted = json!({"spec": {"replicas": spec["replicas"], "selector": {"matchLabels": labels}, "template": template}});
    let deployment = apply::<Deployment>(&app, &context, wanted).await?;

    let available = deployment
        .status
        .and_then(|status| status.available_replicas)
        .unwrap_or(0);
    let is_ready = Some(i64::from(available)) >= spec["replicas"].as_i64();
    let message = format!("{available} of {} available", spec["replicas"]);
    let condition = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "message": message});
    let status = json!({"observedGeneration": app.metadata.generation, "conditions": [condition]});
    if app.data["status"] != status {
        let api = Api::<DynamicObject>::namespaced_with(
            context.0.clone(),
            &app.namespace().unwrap_or_default(),
            &context.1,
        );
        api.patch_status(
            &name,
            &PatchParams::default(),
            &Patch::Merge(json!({ "status": status })),
        )
        .await?;
    }
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk("examples.kopje.dev", "v1", "WebApp"));
    let apps = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let retry = |_, _: &kube::Error, _| Action::requeue(Duration::from_secs(1));
    Controller::new_with(apps, watcher::Config::default(), resource.clone())
        .owns(
            Api::<ConfigMap>::all(client.clone()),
            watcher::Config::default(),
        )
        .owns(
            Api::<Service>::all(client.clone()),
            watcher::Config::default(),
        )
        .owns(
            Api::<Deployment>::all(client.clone()),
            watcher::Config::default(),
        )
        .with_config(Config::default().concurrency(32))
        .run(reconcile, retry, Arc::new((client, resource)))
        .for_each(|_| async {})
        .await;
    Ok(())
}
