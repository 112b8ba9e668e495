//! What the dry runs came to, less the bookkeeping of Kubernetes and of the host, and with no
//! Secret's values.

use super::dry_run_io::{DryRunIo, Shadow};
use crate::logging::on_one_line;
use crate::tooling::terminal::difference;
use serde::Serialize;
use serde_json::{Value, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    summary: Summary,
    changes: Vec<Change>,
    abandoned: Vec<Abandoned>,
    other_writes: Vec<String>,
    problems: Vec<Problem>,
    /// False if the time ran out first.
    #[serde(rename = "complete")]
    is_complete: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum FailOn {
    /// Any change or problem
    Changes,
    /// A problem or an abandoned child that the version in --against does not have
    NewProblems,
    /// Only --max-deletions and --timeout
    Nothing,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    create: usize,
    update: usize,
    delete: usize,
    abandon: usize,
    problems: usize,
    new_problems: usize,
    /// Why it exits with 3.
    failures: Vec<&'static str>,
}

#[derive(Serialize)]
struct Abandoned {
    object: String,
    #[serde(rename = "new")]
    is_new: bool,
}

#[derive(Serialize)]
struct Change {
    object: String,
    action: &'static str,
    before: Value,
    after: Value,
}

#[derive(Serialize)]
struct Problem {
    object: String,
    handler: String,
    error: String,
    #[serde(rename = "new")]
    is_new: bool,
}

impl Report {
    pub(super) fn new(dry_run: &DryRunIo, abandoned: Vec<String>, is_complete: bool) -> Self {
        let notes = dry_run.notes();
        let changes = notes
            .shadows
            .iter()
            .filter_map(|((resource, namespace, name), shadow)| {
                let [before, after] = shown(resource, shadow);
                let action = if before.is_null() {
                    "create"
                } else if after.is_null() {
                    "delete"
                } else {
                    "update"
                };
                let kind = before
                    .get("kind")
                    .or(after.get("kind"))
                    .and_then(Value::as_str)
                    .unwrap_or(resource);
                let object = [kind, namespace, name]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join("/");
                (before != after).then_some(Change {
                    object,
                    action,
                    before,
                    after,
                })
            });
        let problems = notes
            .problems
            .clone()
            .into_iter()
            .map(|((object, handler), error)| Problem {
                object,
                handler,
                error,
                is_new: true,
            });
        let changes: Vec<Change> = changes.collect();
        let stays = |child: &String| {
            changes
                .iter()
                .all(|change| change.object != *child || change.action != "delete")
        };
        Self {
            summary: Summary::default(),
            abandoned: abandoned
                .into_iter()
                .filter(stays)
                .map(|object| Abandoned {
                    object,
                    is_new: true,
                })
                .collect(),
            changes,
            other_writes: Vec::from_iter(notes.others.clone()),
            problems: problems.collect(),
            is_complete,
        }
    }

    /// `old` is the report on the version that runs now.
    pub(super) fn compare_with(&mut self, old: &Self) {
        for problem in &mut self.problems {
            // A handler may have been renamed, so an object's problem is known by the object.
            let is_same = |known: &Problem| {
                known.object == problem.object
                    && (!known.object.is_empty() || known.handler == problem.handler)
            };
            problem.is_new = !old.problems.iter().any(is_same);
        }
        for child in &mut self.abandoned {
            child.is_new = old
                .abandoned
                .iter()
                .all(|known| known.object != child.object);
        }
    }

    /// Fills in the summary.
    pub(super) fn judge(&mut self, fail_on: FailOn, max_deletions: Option<usize>) {
        let count = |action| {
            self.changes
                .iter()
                .filter(|change| change.action == action)
                .count()
        };
        let evictions = self
            .other_writes
            .iter()
            .filter(|write| write.contains("/eviction of "))
            .count();
        let mut summary = Summary {
            create: count("create"),
            update: count("update"),
            delete: count("delete") + evictions,
            abandon: self.abandoned.iter().filter(|child| child.is_new).count(),
            problems: self.problems.len(),
            new_problems: self
                .problems
                .iter()
                .filter(|problem| problem.is_new)
                .count(),
            failures: Vec::new(),
        };
        let changes = self.changes.len() + self.other_writes.len() + summary.problems;
        let reasons = [
            (
                !self.is_complete,
                "it was still working, so there may be more; give a longer --timeout",
            ),
            (
                fail_on == FailOn::Changes && changes > 0,
                "it has changes or problems",
            ),
            (
                fail_on == FailOn::NewProblems && summary.new_problems > 0,
                "it has new problems",
            ),
            (
                fail_on != FailOn::Nothing && summary.abandon > 0,
                "it would abandon children",
            ),
            (
                max_deletions.is_some_and(|most| summary.delete > most),
                "it would delete more than --max-deletions",
            ),
        ];
        summary.failures = reasons
            .into_iter()
            .filter_map(|(holds, why)| holds.then_some(why))
            .collect();
        self.summary = summary;
    }

    pub(super) fn has_failed(&self) -> bool {
        !self.summary.failures.is_empty()
    }

    pub(super) fn as_text(&self) -> String {
        let changes = self.changes.iter().map(
            |Change {
                 object,
                 action,
                 before,
                 after,
             }| {
                difference(
                    [
                        &format!("{object} (live)"),
                        &format!("{object} (after the {action})"),
                    ],
                    before,
                    after,
                ) + "\n"
            },
        );
        let others = self
            .other_writes
            .iter()
            .map(|write| format!("It would also {write}\n"));
        let problems = self.problems.iter().map(
            |Problem {
                 object,
                 handler,
                 error,
                 is_new,
             }| {
                let about = [object.as_str(), handler]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .map(|part| format!("{part}: "));
                on_one_line(&format!(
                    "{}problem: {}{error}",
                    if *is_new { "" } else { "known " },
                    about.collect::<String>()
                )) + "\n"
            },
        );
        let abandoned = self.abandoned.iter().map(|Abandoned { object, is_new }| {
            let line = format!(
                "abandoned{}: {object} is no longer kept up, and is not deleted",
                if *is_new { "" } else { " already" }
            );
            on_one_line(&line) + "\n"
        });
        let details: String = problems
            .chain(abandoned)
            .chain(others)
            .chain(changes)
            .collect();
        format!("{}\n{details}", self.summary.as_text())
            .trim_end()
            .into()
    }
}

impl Summary {
    fn as_text(&self) -> String {
        let Self {
            create,
            update,
            delete,
            abandon,
            problems,
            new_problems,
            failures,
        } = self;
        let verdict = if failures.is_empty() {
            "Passed.".into()
        } else {
            format!("Failed: {}.", failures.join("; "))
        };
        format!(
            "It would create {create}, update {update} and delete {delete} objects. Nothing was changed.\n\
             Problems: {problems}, of which new: {new_problems}. Children abandoned: {abandon}.\n{verdict}\n"
        )
    }
}

fn shown(resource: &str, Shadow { live, would_be }: &Shadow) -> [Value; 2] {
    [
        (live, would_be, "(hidden, before)"),
        (would_be, live, "(hidden, after)"),
    ]
    .map(|(object, other, if_changed)| {
        let mut object = object.clone();
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            if let Some(annotations) = metadata
                .get_mut("annotations")
                .and_then(Value::as_object_mut)
            {
                annotations.retain(|key, _| !key.starts_with("kopje.dev/") && key != LAST_APPLIED);
            }
            metadata.retain(|key, value| {
                !["resourceVersion", "generation", "uid", "creationTimestamp"]
                    .contains(&key.as_str())
                    && *value != json!({})
            });
        }
        for part in ["data", "stringData"]
            .into_iter()
            .filter(|_| resource == "secrets")
        {
            for (key, value) in object
                .get_mut(part)
                .and_then(Value::as_object_mut)
                .into_iter()
                .flatten()
            {
                *value = if *value == other[part][key] {
                    "(hidden)"
                } else {
                    if_changed
                }
                .into();
            }
        }
        object
    })
}
