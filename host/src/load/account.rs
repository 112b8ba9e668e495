//! Asks the API server what a plugin's service account may do, where no request of the plugin's
//! would show that.

use super::context::LoadContext;
use super::error::{LoadFailure, LoadFailureKind};
use kopje_cluster::Client;
use kopje_engine::{ApiError, Declaration, Request, Resource, Tenancy, Verb, Version, View};
use serde_json::{Value, json};
use std::sync::Arc;

const CONFIGURATIONS: [(&str, &str); 2] = [
    ("validate", "validatingwebhookconfigurations"),
    ("mutate", "mutatingwebhookconfigurations"),
];

/// The triggers of the webhooks that a kopf operator may serve with no grant. With no cluster to
/// ask, all that it declares.
///
/// kopf registers its own webhooks, so its account has the right to. Such an account can already
/// have any request sent to it, and a grant would protect nothing.
pub(super) async fn webhooks_of_account(
    context: &LoadContext,
    account: Option<&str>,
    declaration: &Declaration,
) -> Result<Vec<String>, LoadFailure> {
    let mut allowed = Vec::new();
    for (trigger, configurations) in CONFIGURATIONS {
        let mut handlers = declaration
            .handlers
            .iter()
            .filter(|one| one.kopf_id.is_some());
        let asked = json!({"group": "admissionregistration.k8s.io", "resource": configurations, "verb": "create"});
        if handlers.any(|one| one.triggers.iter().any(|name| name == trigger))
            && match &context.client {
                Some(client) => may(client, account, asked).await?,
                None => true,
            }
        {
            allowed.push(trigger.into());
        }
    }
    Ok(allowed)
}

/// What the account of a tenant's plugin allows it now. None for any other plugin.
pub(crate) async fn current_tenancy(
    context: &LoadContext,
    version: &Version,
) -> Result<Option<Tenancy>, LoadFailure> {
    let (Some(tenancy), Some(client), Some(engine)) =
        (version.tenancy(), &context.client, &context.engine)
    else {
        return Ok(version.tenancy().cloned());
    };
    let account = version.account();
    check_account(
        context,
        client,
        &tenancy.namespace,
        account.unwrap_or_default(),
    )
    .await?;
    let catalog = engine.catalog();

    let watched = version.watched_by_default(&catalog).unwrap_or_default();
    let everywhere = watched.iter().map(
        |resource| json!({"group": resource.group, "resource": resource.plural, "verb": "watch"}),
    );
    let sees_all = !watched.is_empty() && may_all(client, account, everywhere.collect()).await?;

    let mut reviews = Vec::new();
    for review in version.reviews(&catalog) {
        let Ok(verbs) = review.verbs() else { continue };
        let ask = |verb| {
            json!({
                "group": review.resource.group,
                "resource": review.resource.plural,
                "subresource": review.subresource,
                "namespace": tenancy.namespace,
                "verb": verb,
            })
        };
        if !reviews.contains(&review)
            && may_all(client, account, verbs.iter().map(ask).collect()).await?
        {
            reviews.push(review);
        }
    }
    Ok(Some(Tenancy {
        sees_all,
        reviews,
        ..tenancy.clone()
    }))
}

/// Bindings outlive their account, and impersonation would go on using them.
async fn check_account(
    context: &LoadContext,
    client: &Client,
    namespace: &str,
    user: &str,
) -> Result<(), LoadFailure> {
    let name = user.rsplit(':').next().unwrap_or_default();
    let accounts = View::metadata(Resource::built_in("", "serviceaccounts", "ServiceAccount"));
    match client
        .send(&Request::new(Verb::Get, &accounts, namespace, name))
        .await
    {
        Err(error) if error.code == 404 => {
            let why = format!("the ServiceAccount {namespace}/{name} does not exist; create it");
            return Err(LoadFailure::new(LoadFailureKind::Temporary, why));
        }
        Err(error) if error.code != 403 => return Err(unanswered(&error)),
        _ => {}
    }
    let ask = || async {
        match review(
            client,
            None,
            "authentication.k8s.io",
            "SelfSubjectReview",
            json!({}),
        )
        .await
        {
            // Kubernetes 1.27 does not serve it.
            Err(error) if error.code != 404 => Err(unanswered(&error)),
            answer => Ok(answer.unwrap_or_default()["userInfo"]["username"]
                .as_str()
                .unwrap_or_default()
                .to_owned()),
        }
    };
    if context.own_user.get_or_try_init(ask).await? == user {
        return Err(LoadFailure::permanent(
            "a Plugin cannot run as the host's own account; name another",
        ));
    }
    Ok(())
}

fn unanswered(error: &ApiError) -> LoadFailure {
    let (kind, fix) = match error.code {
        403 => (
            LoadFailureKind::Temporary,
            "; let the host impersonate the account",
        ),
        _ => (LoadFailureKind::Outage, ""),
    };
    LoadFailure::new(
        kind,
        format!("it cannot be told what its account may do: {error}{fix}"),
    )
}

async fn may_all(
    client: &Client,
    account: Option<&str>,
    questions: Vec<Value>,
) -> Result<bool, LoadFailure> {
    for asked in questions {
        if !may(client, account, asked).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn may(client: &Client, account: Option<&str>, asked: Value) -> Result<bool, LoadFailure> {
    let body = json!({"spec": {"resourceAttributes": asked}});
    let answer = review(
        client,
        account,
        "authorization.k8s.io",
        "SelfSubjectAccessReview",
        body,
    )
    .await;
    Ok(answer.map_err(|error| unanswered(&error))?["allowed"] == true)
}

/// Returns the status of the review.
async fn review(
    client: &Client,
    account: Option<&str>,
    group: &str,
    kind: &str,
    body: Value,
) -> Result<Value, ApiError> {
    let resource = Resource::built_in(group, &(kind.to_lowercase() + "s"), kind);
    let resource = Resource {
        namespaced: false,
        ..Arc::unwrap_or_clone(resource)
    };
    let view = View {
        account: account.map(Into::into),
        ..View::whole(resource.into())
    };
    let request = Request {
        body: Some(body.to_string()),
        ..Request::new(Verb::Create, &view, "", "")
    };
    let answer = client.send(&request).await?;
    Ok(serde_json::from_str::<Value>(&answer.body).unwrap_or_default()["status"].take())
}
