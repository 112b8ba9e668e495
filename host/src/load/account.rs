//! The webhooks that a kopf operator may serve as its service account.
//!
//! kopf registers its own webhooks, so its account has the right to. Such an account can already
//! have any request sent to it, and a grant would protect nothing.

use super::context::LoadContext;
use super::error::{LoadFailure, LoadFailureKind};
use kopje_engine::{Declaration, Request, Resource, Verb, View};
use serde_json::{Value, json};

const CONFIGURATIONS: [(&str, &str); 2] = [
    ("validate", "validatingwebhookconfigurations"),
    ("mutate", "mutatingwebhookconfigurations"),
];

/// By their triggers. With no cluster to ask, all that it declares.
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
        if handlers.any(|one| one.triggers.iter().any(|name| name == trigger))
            && may_create(context, account, configurations).await?
        {
            allowed.push(trigger.into());
        }
    }
    Ok(allowed)
}

async fn may_create(
    context: &LoadContext,
    account: Option<&str>,
    resource: &str,
) -> Result<bool, LoadFailure> {
    let Some(client) = &context.client else {
        return Ok(true);
    };
    let view = View {
        account: account.map(Into::into),
        ..View::whole(Resource::built_in(
            "authorization.k8s.io",
            "selfsubjectaccessreviews",
            "SelfSubjectAccessReview",
        ))
    };
    let asked =
        json!({"group": "admissionregistration.k8s.io", "resource": resource, "verb": "create"});
    let request = Request {
        body: Some(json!({"spec": {"resourceAttributes": asked}}).to_string()),
        ..Request::new(Verb::Create, &view, "", "")
    };
    let answer = client.send(&request).await.map_err(|error| {
        let why = format!("it cannot be told whether its account may create {resource}: {error}");
        LoadFailure::new(LoadFailureKind::Temporary, why)
    })?;
    let review: Value = serde_json::from_str(&answer.body).unwrap_or_default();
    Ok(review["status"]["allowed"] == true)
}
