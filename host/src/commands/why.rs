//! `kopje why`.

use crate::logging::on_one_line;
use crate::resources::query::Question;
use crate::tooling::admin_client::AdminOptions;
use crate::tooling::cluster_query::Asked;
use crate::tooling::object_argument::ObjectArgument;
use crate::tooling::terminal::{Output, relative};
use anyhow::Result;
use kopje_engine::status::{Explanation, HandlerExplanation};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    object: ObjectArgument,
    #[command(flatten)]
    admin: AdminOptions,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn why(
    Options {
        object,
        admin,
        output,
    }: Options,
) -> Result<()> {
    let explanation = if let Some(client) = admin.cluster().await? {
        let subject = object.subject(client.default_namespace());
        let namespace = subject.namespace.clone();
        let asked = Asked::create(
            &client,
            &namespace,
            Question {
                object: Some(subject),
            },
        )
        .await;
        merged(
            asked
                .map_err(|error| admin.refusal(&error))?
                .answers(&admin)
                .await?,
        )
    } else {
        let subject = object.subject("default");
        let parameters = [
            ("resource", subject.resource),
            ("namespace", subject.namespace),
            ("name", subject.name),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .finish();
        admin.get(&format!("/why?{query}")).await?
    };
    output.show(&explanation, as_text);
    Ok(())
}

/// With what each plugin's leader says, or else one standby.
fn merged(mut answers: Vec<Explanation>) -> Explanation {
    let mut handlers = Vec::<HandlerExplanation>::new();
    for of_standbys in [false, true] {
        for answer in &answers {
            let known = if of_standbys {
                handlers.clone()
            } else {
                Vec::new()
            };
            let is_new = |one: &&HandlerExplanation| {
                (one.role == "standby") == of_standbys
                    && known.iter().all(|other| other.plugin != one.plugin)
            };
            handlers.extend(answer.handlers.iter().filter(is_new).cloned());
        }
    }
    handlers.sort_by(|a, b| a.plugin.cmp(&b.plugin));
    answers.sort_by_key(|answer| answer.cached);
    Explanation {
        handlers,
        ..answers.pop().unwrap_or_default()
    }
}

fn as_text(
    Explanation {
        object,
        cached,
        deleting,
        owners,
        declared_by,
        handlers,
    }: &Explanation,
) -> String {
    let state = match (cached, deleting) {
        (true, _) if handlers.is_empty() => {
            ": it is cached, as a child, a parent or for reading, and has no handler of its own"
        }
        _ if handlers.is_empty() => ": no handler on this host has a subscription to its resource",
        (false, _) => ", which is not in the host's cache; check its name and --namespace",
        (true, true) => ", which is being deleted",
        (true, false) => "",
    };
    let declared = declared_by.iter().map(|by| format!("  declared by {by}"));
    let ties = owners
        .iter()
        .map(|owner| format!("  owned by {owner}"))
        .chain(declared);
    let ties: String = ties.map(|line| on_one_line(&line) + "\n").collect();
    format!(
        "{}{state}\n{ties}{}",
        on_one_line(object),
        handlers.iter().map(of_handler).collect::<String>()
    )
}

fn of_handler(of: &HandlerExplanation) -> String {
    let key = if of.key.is_empty() {
        String::new()
    } else {
        format!(", under the key {:?}", of.key)
    };
    let source = of
        .source
        .as_ref()
        .map(|source| format!(" of {source}"))
        .unwrap_or_default();
    let last = of
        .last_run
        .as_ref()
        .map_or("not since the host started".into(), |run| {
            let error = run
                .error
                .as_ref()
                .map(|error| format!(": {error}"))
                .unwrap_or_default();
            format!(
                "{} {}, since {}; {}{error}",
                run.cause,
                relative(run.at),
                run.reason,
                run.outcome
            )
        });
    let lines = [
        format!("{}: handler {}{key}{source}", of.plugin, of.handler),
        format!(
            "  matches:   {}",
            of.rejected_by
                .as_ref()
                .map_or("yes".into(), |filter| format!("no, because of {filter}"))
        ),
        format!("  version:   {}", of.version),
        format!("  last ran:  {last}"),
        format!(
            "  next:      {}{}",
            of.next,
            of.next_at
                .map(|time| format!(", {}", relative(time)))
                .unwrap_or_default()
        ),
    ];
    let failing = of
        .failing_since
        .map(|since| format!("  failing:   since {since:.0}, {}", relative(since)));
    lines
        .iter()
        .chain(&failing)
        .fold("\n".into(), |text, line| text + &on_one_line(line) + "\n")
}
