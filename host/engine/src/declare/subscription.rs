//! A checked subscription. Those made at load and at run time differ only in having a source.

use super::declaration::SubscriptionSpec;
use super::handler::{Cause, FieldTest, Handler};
use crate::data::expression::Expression;
use crate::data::namespaces::Namespaces;
use crate::data::object::{Object, Reference};
use crate::data::path::FieldReader;
use crate::data::resource_name::ResourceName;
use crate::data::selector::Selector;
use crate::settings::Settings;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// These are tested under the lock that all plugins share.
const MOST_FIELD_TESTS: usize = 16;
const MOST_FIELD_VALUES: usize = 256;

/// `HANDLER[@SOURCE-UID][/KEY]`. It is also the key of the subscription's entries in records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct SubscriptionId(Arc<str>);

impl SubscriptionId {
    pub(crate) fn new(handler: &str, source: Option<&str>, key: &str) -> Self {
        let source = source.map(|uid| format!("@{uid}")).unwrap_or_default();
        let slash = if key.is_empty() { "" } else { "/" };
        Self(format!("{handler}{source}{slash}{key}").into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn handler(&self) -> &str {
        self.0.split(['@', '/']).next().unwrap_or_default()
    }

    pub(crate) fn source(&self) -> Option<&str> {
        Some(self.0.split('/').next()?.split_once('@')?.1)
    }

    pub(crate) fn key(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, key)| key)
    }

    pub(crate) fn with_handler(&self, handler: &str) -> Self {
        Self::new(handler, self.source(), self.key())
    }
}

impl fmt::Display for SubscriptionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug)]
pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) spec: SubscriptionSpec,
    /// None if it only fills the cache.
    pub(crate) handler: Option<Arc<Handler>>,
    pub(crate) source: Option<Reference>,
    /// Empty for a timer or daemon of the plugin itself.
    pub(crate) resources: Vec<ResourceName>,
    pub(crate) namespaces: Namespaces,
    pub(crate) labels: Selector,
    fields: Vec<FieldTest>,
    pub(crate) expressions: Vec<Expression>,
    pub(crate) owner: Option<OwnerName>,
}

#[derive(Debug)]
pub(crate) struct OwnerName {
    pub(crate) name: ResourceName,
    /// Written `./NAME`: in the group and version of the child.
    pub(crate) relative: bool,
}

impl Subscription {
    pub(crate) fn check(
        key: &str,
        spec: &SubscriptionSpec,
        handler: Option<&Arc<Handler>>,
        source: Option<&Reference>,
    ) -> Result<Self, String> {
        if key.len() > 253 || key.contains(char::is_control) {
            return Err(
                "a subscription's key is at most 253 bytes, without control characters".into(),
            );
        }
        if spec.fields.len() > MOST_FIELD_TESTS
            || spec
                .fields
                .iter()
                .map(|test| test.values.len())
                .sum::<usize>()
                > MOST_FIELD_VALUES
        {
            return Err(format!(
                "it has more than {MOST_FIELD_TESTS} filters on fields, or {MOST_FIELD_VALUES} \
                 values in them; use CEL or a predicate"
            ));
        }
        if let Some(setting) = spec
            .unknown
            .keys()
            .chain(spec.fields.iter().flat_map(|test| test.unknown.keys()))
            .next()
        {
            return Err(format!(
                "it has the setting {setting:?}, which needs a newer kopje"
            ));
        }
        let mut resources = spec
            .resources
            .iter()
            .map(|name| ResourceName::parse(name))
            .collect::<Result<Vec<_>, _>>()?;
        if resources.is_empty() {
            resources = handler
                .map(|handler| handler.resources.clone())
                .unwrap_or_default();
        }
        let owner = spec.owned_by.as_deref().map(|text| {
            let relative = text.strip_prefix("./");
            ResourceName::parse(relative.unwrap_or(text)).map(|name| OwnerName {
                name,
                relative: relative.is_some(),
            })
        });
        let subscription = Self {
            id: SubscriptionId::new(
                handler.map_or("", |h| &h.id),
                source.map(|source| source.uid.as_str()),
                key,
            ),
            spec: spec.clone(),
            handler: handler.cloned(),
            source: source.cloned(),
            resources,
            namespaces: Namespaces::parse(&spec.namespaces, &spec.namespace_labels)?,
            labels: Selector::all_of(&spec.labels)?,
            fields: FieldTest::check_all(&spec.fields)?,
            expressions: spec
                .cel
                .iter()
                .map(|source| Expression::compile(source))
                .collect::<Result<_, _>>()?,
            owner: owner.transpose()?,
        };
        subscription.check_combination()?;
        Ok(subscription)
    }

    fn check_combination(&self) -> Result<(), String> {
        let needs_no_object = |h: &Arc<Handler>| {
            h.has_only(&[
                Cause::Timer,
                Cause::Daemon,
                Cause::Startup,
                Cause::Cleanup,
                Cause::Probe,
            ])
        };
        let is_for_plugin =
            self.handler.as_ref().is_some_and(needs_no_object) && self.source.is_none();
        if self.resources.is_empty() && (!is_for_plugin || self.has_filters()) {
            return Err(
                "it names no resource; give it one, such as pods or widgets.example.com".into(),
            );
        }
        if self.triggers(Cause::Convert)
            && (self.has_filters()
                || !self.spec.names.is_empty()
                || !self.spec.namespaces.is_empty())
        {
            return Err(
                "a convert handler is called for every object of its resource, so it takes no \
                 filters"
                    .into(),
            );
        }
        if self.webhook().is_some()
            && (self.spec.server_side || self.spec.cluster_watch || self.spec.metadata_only)
        {
            return Err("a webhook has no watch, so it takes no options for one".into());
        }
        if !self.labels.is_empty()
            && self
                .handler
                .as_ref()
                .is_some_and(|h| h.admission.reviews_a_stand_in())
        {
            return Err(
                "a request on that subresource does not show the object's labels; read the object \
                 in the handler"
                    .into(),
            );
        }
        if self.spec.server_side && self.labels.is_empty() {
            return Err("only label selectors are applied on the server, and it has none".into());
        }
        let watched = self.handler.iter().flat_map(|handler| &handler.fields);
        let mut paths = self.fields.iter().map(|test| &test.path).chain(watched);
        match paths.find(|path| self.spec.metadata_only && path.keys()[0] != "metadata") {
            Some(path) => Err(format!("it watches metadata only, so it cannot see {path}")),
            None => Ok(()),
        }
    }

    /// Whether an object can stop matching and match again.
    pub(crate) fn has_filters(&self) -> bool {
        !self.labels.is_empty()
            || !self.fields.is_empty()
            || self.has_late_filters()
            || self.owner.is_some()
            || self.source.is_some()
            || matches!(self.namespaces, Namespaces::Followed { .. })
    }

    /// CEL and predicates run on the plugin's own workers, so that a slow one stalls no watch.
    pub(crate) fn has_late_filters(&self) -> bool {
        !self.expressions.is_empty() || self.spec.predicate
    }

    /// The filters that need neither discovery nor a worker.
    pub(crate) fn accepts(&self, object: &Object, fields: &FieldReader<'_>) -> bool {
        (self.spec.names.is_empty() || self.spec.names.iter().any(|name| name == object.name()))
            && self.labels.matches(|key| object.label(key))
            && self
                .fields
                .iter()
                .all(|test| test.accepts(&fields.get(&test.path)))
    }

    /// Whether a change of status alone leaves it nothing to do on an object that it still matches.
    pub(crate) fn ignores_status(&self) -> bool {
        !self.has_late_filters()
            && self.handler.as_ref().is_none_or(|handler| {
                !handler.has(Cause::Index)
                    && handler
                        .fields
                        .iter()
                        .all(|field| field.keys()[0] != "status")
            })
    }

    /// The filter that `accepts` fails on. It names no value, which could be the object's or the
    /// config's.
    pub(crate) fn rejection(&self, object: &Object) -> Option<String> {
        if !self.spec.names.is_empty() && self.spec.names.iter().all(|name| name != object.name()) {
            return Some("the name filter".into());
        }
        let fields = FieldReader::new(object.json());
        let by_field = || {
            self.fields
                .iter()
                .find(|test| !test.accepts(&fields.get(&test.path)))
        };
        let by_label = self
            .labels
            .first_unmet(|key| object.label(key))
            .map(|key| format!("the label filter on {key}"));
        by_label.or_else(|| by_field().map(|test| format!("the field filter on {}", test.path)))
    }

    /// Whether its namespaces are chosen as they come and go, by its own filters or the host's.
    pub(crate) fn follows_namespaces(&self, host: &Settings) -> bool {
        match self.namespaces {
            Namespaces::Followed { .. } => true,
            Namespaces::Default => !host.patterns.is_empty() && !self.resources.is_empty(),
            Namespaces::Named(_) => false,
        }
    }

    pub(crate) fn webhook(&self) -> Option<Cause> {
        self.handler.as_ref()?.webhook()
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.handler
            .as_ref()
            .is_some_and(|handler| handler.is_durable())
    }

    pub(crate) fn triggers(&self, cause: Cause) -> bool {
        self.handler
            .as_ref()
            .is_some_and(|handler| handler.has(cause))
    }
}

impl From<&str> for SubscriptionId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}
