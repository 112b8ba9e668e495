//! A checked handler, and the causes for which one runs.

use super::admission::Admission;
use super::declaration::{FieldTestSpec, HandlerSpec};
use super::retry::RetryPolicy;
use super::schedule::Schedule;
use crate::data::input::check_watchable;
use crate::data::path::FieldPath;
use crate::data::resource_name::ResourceName;
use serde_json::Value;
use std::time::Duration;

const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const LONGEST_GRACE: Duration = Duration::from_secs(300);

/// Why a handler is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    Reconcile,
    Event,
    Create,
    Update,
    Delete,
    Leave,
    Resume,
    Timer,
    Daemon,
    Index,
    Startup,
    Cleanup,
    Probe,
    Validate,
    Mutate,
    Convert,
    Predicate,
    /// What a resident instance does outside any other call.
    Background,
}

impl Cause {
    const TRIGGERS: [Self; 16] = [
        Self::Reconcile,
        Self::Event,
        Self::Create,
        Self::Update,
        Self::Delete,
        Self::Leave,
        Self::Resume,
        Self::Timer,
        Self::Daemon,
        Self::Index,
        Self::Startup,
        Self::Cleanup,
        Self::Probe,
        Self::Validate,
        Self::Mutate,
        Self::Convert,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Reconcile => "reconcile",
            Self::Event => "event",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Leave => "leave",
            Self::Resume => "resume",
            Self::Timer => "timer",
            Self::Daemon => "daemon",
            Self::Index => "index",
            Self::Startup => "startup",
            Self::Cleanup => "cleanup",
            Self::Probe => "probe",
            Self::Validate => "validate",
            Self::Mutate => "mutate",
            Self::Convert => "convert",
            Self::Predicate => "predicate",
            Self::Background => "background",
        }
    }

    pub(crate) fn is_read_only(self) -> bool {
        matches!(self, Self::Index | Self::Predicate) || self.is_webhook_or_probe()
    }

    /// Whether someone waits for the call, which is then made at once, on any replica and outside
    /// any pass.
    pub(crate) fn is_webhook_or_probe(self) -> bool {
        matches!(
            self,
            Self::Probe | Self::Validate | Self::Mutate | Self::Convert
        )
    }

    fn parse(name: &str) -> Result<Self, String> {
        Self::TRIGGERS
            .into_iter()
            .find(|cause| cause.name() == name)
            .ok_or_else(|| {
                format!(
                    "trigger {name:?} is not one of {}; a newer kopje may have it",
                    Self::TRIGGERS.map(Self::name).join(", ")
                )
            })
    }
}

#[derive(Debug)]
pub(crate) struct Handler {
    pub(crate) id: String,
    /// Its place in the declaration, which is the order of running.
    pub(crate) position: usize,
    pub(crate) triggers: Vec<Cause>,
    pub(crate) resources: Vec<ResourceName>,
    /// Sorted, so that declaring them in another order is no change.
    pub(crate) fields: Vec<FieldPath>,
    old_tests: Vec<FieldTest>,
    new_tests: Vec<FieldTest>,
    optional: bool,
    pub(crate) formerly: Vec<String>,
    pub(crate) reads: Vec<String>,
    pub(crate) owns: Vec<ResourceName>,
    pub(crate) retry: RetryPolicy,
    pub(crate) schedule: Schedule,
    pub(crate) grace: Duration,
    pub(crate) admission: Admission,
    /// If it follows kopf's rules, its id in kopf. Empty for one that kopf would not have.
    pub(crate) kopf_id: Option<String>,
}

impl Handler {
    pub(crate) fn check(spec: &HandlerSpec, position: usize) -> Result<Self, String> {
        [&spec.id]
            .into_iter()
            .chain(&spec.formerly)
            .try_for_each(|id| check_id(id))?;
        let names = |texts: &[String]| {
            texts
                .iter()
                .map(|text| ResourceName::parse(text))
                .collect::<Result<_, _>>()
        };
        let mut fields = spec
            .fields
            .iter()
            .map(|text| FieldPath::parse(text))
            .collect::<Result<Vec<_>, _>>()?;
        let old_tests = FieldTest::check_all(&spec.old_tests)?;
        let new_tests = FieldTest::check_all(&spec.new_tests)?;
        fields.extend(
            old_tests
                .iter()
                .chain(&new_tests)
                .map(|test| test.path.clone()),
        );
        fields.iter().try_for_each(check_watchable)?;
        fields.sort();
        fields.dedup();
        let triggers = spec
            .triggers
            .iter()
            .map(|name| Cause::parse(name))
            .collect::<Result<Vec<_>, _>>()?;
        let handler = Self {
            id: spec.id.clone(),
            position,
            resources: names(&spec.resources)?,
            fields,
            old_tests,
            new_tests,
            optional: spec.optional,
            formerly: spec.formerly.clone(),
            reads: spec.reads.clone(),
            owns: names(&spec.owns)?,
            retry: RetryPolicy::check(spec)?,
            schedule: Schedule::check(spec, triggers.contains(&Cause::Timer))?,
            grace: spec.grace.unwrap_or(DEFAULT_GRACE),
            admission: Admission::check(
                spec,
                triggers.contains(&Cause::Validate) || triggers.contains(&Cause::Mutate),
            )?,
            kopf_id: spec.kopf_id.clone(),
            triggers,
        };
        handler.check_combination(spec)?;
        Ok(handler)
    }

    /// Stands for a resident instance's own code, in the log.
    pub(crate) fn background() -> Self {
        let spec = HandlerSpec {
            id: Cause::Background.name().into(),
            triggers: vec![Cause::Startup.name().into()],
            ..HandlerSpec::default()
        };
        let handler = Self::check(&spec, 0).expect("it is a plain startup handler");
        Self {
            triggers: vec![Cause::Background],
            ..handler
        }
    }

    fn check_combination(&self, spec: &HandlerSpec) -> Result<(), &'static str> {
        let is_lifecycle = self.has(Cause::Startup) || self.has(Cause::Cleanup);
        let mistakes = [
            (self.triggers.is_empty(), "it has no trigger"),
            (
                self.optional && !self.has(Cause::Delete),
                "only a delete handler can be optional",
            ),
            (
                self.tests_updates() && !self.has(Cause::Update),
                "tests on old and new values need an update trigger",
            ),
            (
                !self.owns.is_empty() && !self.has(Cause::Reconcile),
                "only a reconcile handler can own resources",
            ),
            (
                self.owns.iter().any(ResourceName::is_wildcard),
                "it cannot own a wildcard; name each resource",
            ),
            (
                self.triggers.len() > 1 && self.triggers.iter().any(|cause| cause.is_read_only()),
                "an index, probe or webhook handler can have no other trigger",
            ),
            (
                self.webhook().is_some() && !self.fields.is_empty(),
                "a webhook handler watches no fields; use a filter",
            ),
            (
                !self.reads.is_empty() && (is_lifecycle || self.has(Cause::Index)),
                "startup, cleanup and index handlers cannot read indexes, which are not complete \
                 when they run",
            ),
            // What does nothing today is refused, so that it can be given a meaning later.
            (
                spec.grace.is_some() && !self.has(Cause::Daemon),
                "only a daemon has a grace",
            ),
            (
                spec.initial_delay.is_some() && !self.has(Cause::Timer) && !self.has(Cause::Daemon),
                "only a timer or a daemon has an initial delay",
            ),
            (
                (spec.backoff.is_some() || spec.attempts.is_some() || spec.timeout.is_some())
                    && self.has_only(&[
                        Cause::Event,
                        Cause::Probe,
                        Cause::Validate,
                        Cause::Mutate,
                        Cause::Convert,
                    ]),
                "event, probe and webhook handlers are never retried, so they have no backoff, \
                 attempts or timeout",
            ),
            (
                is_lifecycle && !self.has_only(&[Cause::Startup, Cause::Cleanup]),
                "a startup or cleanup handler can have no trigger on objects",
            ),
            (
                self.grace > LONGEST_GRACE,
                "a daemon's grace is at most 5 minutes",
            ),
        ];
        mistakes
            .into_iter()
            .find(|(made, _)| *made)
            .map_or(Ok(()), |(_, mistake)| Err(mistake))
    }

    pub(crate) fn has(&self, trigger: Cause) -> bool {
        self.triggers.contains(&trigger)
    }

    /// Its trigger, if the API server calls it.
    pub(crate) fn webhook(&self) -> Option<Cause> {
        [Cause::Validate, Cause::Mutate, Cause::Convert]
            .into_iter()
            .find(|cause| self.has(*cause))
    }

    pub(crate) fn has_only(&self, triggers: &[Cause]) -> bool {
        self.triggers
            .iter()
            .all(|trigger| triggers.contains(trigger))
    }

    pub(crate) fn is_kopfs(&self) -> bool {
        self.kopf_id.is_some()
    }

    pub(crate) fn holds_finalizer(&self) -> bool {
        self.has(Cause::Delete) && !self.optional
    }

    /// Whether its subscriptions have entries in the record.
    pub(crate) fn is_durable(&self) -> bool {
        self.holds_finalizer()
            || [Cause::Create, Cause::Update, Cause::Leave]
                .into_iter()
                .any(|cause| self.has(cause))
    }

    pub(crate) fn field_names(&self) -> Vec<String> {
        self.fields.iter().map(ToString::to_string).collect()
    }

    fn tests_updates(&self) -> bool {
        !self.old_tests.is_empty() || !self.new_tests.is_empty()
    }

    /// An unknown old state passes, so that no change is missed.
    pub(crate) fn wants_update(&self, old: Option<&Value>, new: &Value) -> bool {
        let pass = |tests: &[FieldTest], input| {
            tests.iter().all(|test| test.accepts(test.path.get(input)))
        };
        old.is_none_or(|old| pass(&self.old_tests, old)) && pass(&self.new_tests, new)
    }
}

pub(crate) fn check_id(id: &str) -> Result<(), String> {
    if (1..=128).contains(&id.len())
        && id
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    {
        return Ok(());
    }
    Err(format!(
        "{id:?} is not a handler id; use 1 to 128 letters, digits, `-`, `_` and `.`"
    ))
}

#[derive(Debug)]
pub(crate) struct FieldTest {
    pub(crate) path: FieldPath,
    values: Vec<Value>,
    negated: bool,
}

impl FieldTest {
    pub(crate) fn check_all(specs: &[FieldTestSpec]) -> Result<Vec<Self>, String> {
        let check = |spec: &FieldTestSpec| {
            Ok(Self {
                path: FieldPath::parse(&spec.path)?,
                values: spec.values.clone(),
                negated: spec.negated,
            })
        };
        specs.iter().map(check).collect()
    }

    pub(crate) fn accepts(&self, value: &Value) -> bool {
        let equals =
            |other: &Value| other == value || (other.is_f64() && other.as_f64() == value.as_f64());
        self.values.iter().any(equals) != self.negated
    }
}
