//! The keys `rollout` and `maxDeletions`.

use super::scalars::{Number, Percent, Wait};
use kopje_engine::Share;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

const MOST_STEPS: usize = 32;

/// Gives a new version some objects first, and rolls it back if it is worse than the old one.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Rollout {
    /// Each adds objects to those of the steps before it. After the last, the new version has all.
    #[serde(deserialize_with = "checked")]
    #[cfg_attr(test, schemars(with = "Vec<WrittenStep>"))]
    pub(super) steps: Vec<Step>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenStep {
    /// The share of all objects, chosen by their UIDs.
    percent: Option<Percent>,
    /// The objects with these labels, in place of a percent.
    selector: Option<LabelSelector>,
    /// How long it lasts at least. Without this it waits for `kopje rollout promote`.
    r#for: Option<Wait>,
    /// On how many objects the new version must have succeeded for the step to end by itself. By default 1.
    min_objects: Option<Number>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Requirement>>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    /// In, NotIn, Exists or DoesNotExist.
    operator: String,
    values: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "WrittenStep")]
pub(crate) struct Step {
    pub(crate) share: Share,
    /// None if it waits for a person.
    pub(crate) duration: Option<Duration>,
    pub(crate) min_objects: usize,
}

impl TryFrom<WrittenStep> for Step {
    type Error = String;

    fn try_from(step: WrittenStep) -> Result<Self, String> {
        let share = match (step.percent, step.selector) {
            (Some(percent), None) => Share::percent(percent.0),
            (None, Some(selector)) => Share::labels(&serde_json::json!(selector))?,
            _ => return Err("a step has either a percent or a selector".into()),
        };
        Ok(Self {
            share,
            duration: step.r#for.map(|time| time.0),
            min_objects: step.min_objects.map_or(1, |number| number.0),
        })
    }
}

fn checked<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Step>, D::Error> {
    let steps = Vec::deserialize(input)?;
    if (1..=MOST_STEPS).contains(&steps.len()) {
        return Ok(steps);
    }
    Err(serde::de::Error::custom(format!(
        "a rollout has 1 to {MOST_STEPS} steps; list them, or remove rollout"
    )))
}

/// How a version takes over from the one before it.
#[derive(Clone, Default)]
pub(crate) struct Strategy {
    pub(crate) steps: Vec<Step>,
    pub(crate) max_deletions: Option<usize>,
}

impl Strategy {
    pub(crate) fn is_plain_swap(&self) -> bool {
        self.steps.is_empty() && self.max_deletions.is_none()
    }
}
