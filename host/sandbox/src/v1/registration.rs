//! The interface `registration`. It only collects; the engine checks.

use super::bindings::kopje::plugin::registration::{self, Handler, Metric, Registry};
use crate::instance::Host;
use kopje_engine::{Declaration, FieldTestSpec, HandlerSpec, MetricSpec, SubscriptionSpec};
use serde_json::Value;
use std::time::Duration;
use wasmtime::component::Resource;
use wasmtime::{Result, bail, format_err};

const MOST_HANDLERS: usize = 1000;

impl Host {
    fn declaration(&mut self, bytes: usize) -> Result<&mut Declaration> {
        self.hold(bytes)?;
        self.declaration.as_mut().ok_or_else(|| {
            format_err!(
                "it declares something outside register; handlers are fixed when a version loads"
            )
        })
    }

    fn edit_handler(
        &mut self,
        handler: &Resource<Handler>,
        bytes: usize,
        change: impl FnOnce(&mut HandlerSpec),
    ) -> Result<()> {
        let spec = self
            .declaration(bytes)?
            .handlers
            .get_mut(handler.rep() as usize);
        spec.map(change)
            .ok_or_else(|| format_err!("it uses a handler that it has not declared"))
    }

    fn metric_spec(&mut self, metric: &Resource<Metric>, bytes: usize) -> Result<&mut MetricSpec> {
        let spec = self
            .declaration(bytes)?
            .metrics
            .get_mut(metric.rep() as usize);
        spec.ok_or_else(|| format_err!("it uses a metric that it has not declared"))
    }

    pub(super) fn edit<T: 'static>(
        &mut self,
        builder: &Resource<T>,
        bytes: usize,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        self.hold(bytes)?;
        change(self.table.get_mut(builder)?);
        Ok(())
    }

    pub(super) fn parse(&mut self, json: &str) -> Result<Value> {
        self.hold(kopje_engine::json_weight(json))?;
        serde_json::from_str(json).map_err(|error| {
            format_err!("it passes a selector, value or parameters that are not JSON: {error}")
        })
    }

    fn field_test(
        &mut self,
        path: String,
        values: &[String],
        negated: bool,
    ) -> Result<FieldTestSpec> {
        self.hold(path.len())?;
        Ok(FieldTestSpec {
            path,
            values: values
                .iter()
                .map(|value| self.parse(value))
                .collect::<Result<_>>()?,
            negated,
            unknown: serde_json::Map::new(),
        })
    }
}

impl registration::Host for Host {}

impl registration::HostRegistry for Host {
    fn name(&mut self, _: Resource<Registry>, name: String) -> Result<()> {
        self.declaration(name.len())
            .map(|declaration| declaration.name = name)
    }

    fn version(&mut self, _: Resource<Registry>, version: String) -> Result<()> {
        self.declaration(version.len())
            .map(|declaration| declaration.version = version)
    }

    fn handler(&mut self, _: Resource<Registry>, id: String) -> Result<Resource<Handler>> {
        let handlers = &mut self.declaration(id.len())?.handlers;
        if handlers.len() == MOST_HANDLERS {
            bail!("it declares more than {MOST_HANDLERS} handlers");
        }
        handlers.push(HandlerSpec {
            id,
            ..HandlerSpec::default()
        });
        Ok(Resource::new_own(handlers.len() as u32 - 1))
    }

    fn subscribe(
        &mut self,
        _: Resource<Registry>,
        key: String,
        subscription: Resource<SubscriptionSpec>,
    ) -> Result<()> {
        let spec = self.take_builder(subscription)?;
        self.declaration(key.len() + size_of_val(&spec))
            .map(|declaration| declaration.subscriptions.push((key, spec)))
    }

    fn needs(&mut self, _: Resource<Registry>, resource: String, verbs: Vec<String>) -> Result<()> {
        let bytes = resource.len()
            + verbs
                .iter()
                .map(|verb| verb.len() + size_of_val(verb))
                .sum::<usize>();
        self.declaration(bytes)
            .map(|declaration| declaration.needs.push((resource, verbs)))
    }

    fn retired(&mut self, _: Resource<Registry>, id: String) -> Result<()> {
        self.declaration(id.len())
            .map(|declaration| declaration.retired.push(id))
    }

    fn resident(&mut self, _: Resource<Registry>) -> Result<()> {
        self.declaration(0)
            .map(|declaration| declaration.is_resident = true)
    }

    fn event_loop(&mut self, _: Resource<Registry>) -> Result<()> {
        self.declaration(0)
            .map(|declaration| declaration.has_event_loop = true)
    }

    fn metric(
        &mut self,
        _: Resource<Registry>,
        name: String,
        kind: String,
        help: String,
    ) -> Result<Resource<Metric>> {
        let metrics = &mut self
            .declaration(name.len() + kind.len() + help.len() + size_of::<MetricSpec>())?
            .metrics;
        metrics.push(MetricSpec {
            name,
            kind,
            help,
            ..MetricSpec::default()
        });
        Ok(Resource::new_own(metrics.len() as u32 - 1))
    }

    fn fail(&mut self, _: Resource<Registry>, mut message: String) -> Result<()> {
        message.truncate(message.floor_char_boundary(4096));
        self.refusal = Some(message);
        Ok(())
    }

    fn drop(&mut self, _: Resource<Registry>) -> Result<()> {
        Ok(())
    }
}

impl registration::HostMetric for Host {
    fn label(&mut self, metric: Resource<Metric>, name: String) -> Result<()> {
        self.metric_spec(&metric, name.len())
            .map(|spec| spec.labels.push(name))
    }

    fn bucket(&mut self, metric: Resource<Metric>, bound: f64) -> Result<()> {
        self.metric_spec(&metric, 0)
            .map(|spec| spec.buckets.push(bound))
    }

    fn drop(&mut self, _: Resource<Metric>) -> Result<()> {
        Ok(())
    }
}

impl registration::HostHandler for Host {
    fn trigger(&mut self, handler: Resource<Handler>, cause: String) -> Result<()> {
        self.edit_handler(&handler, cause.len(), |spec| spec.triggers.push(cause))
    }

    fn resource(&mut self, handler: Resource<Handler>, name: String) -> Result<()> {
        self.edit_handler(&handler, name.len(), |spec| spec.resources.push(name))
    }

    fn field(&mut self, handler: Resource<Handler>, path: String) -> Result<()> {
        self.edit_handler(&handler, path.len(), |spec| spec.fields.push(path))
    }

    fn old_value(
        &mut self,
        handler: Resource<Handler>,
        path: String,
        values: Vec<String>,
        negated: bool,
    ) -> Result<()> {
        let test = self.field_test(path, &values, negated)?;
        self.edit_handler(&handler, 0, |spec| spec.old_tests.push(test))
    }

    fn new_value(
        &mut self,
        handler: Resource<Handler>,
        path: String,
        values: Vec<String>,
        negated: bool,
    ) -> Result<()> {
        let test = self.field_test(path, &values, negated)?;
        self.edit_handler(&handler, 0, |spec| spec.new_tests.push(test))
    }

    fn optional(&mut self, handler: Resource<Handler>) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| spec.optional = true)
    }

    fn formerly(&mut self, handler: Resource<Handler>, id: String) -> Result<()> {
        self.edit_handler(&handler, id.len(), |spec| spec.formerly.push(id))
    }

    fn reads(&mut self, handler: Resource<Handler>, index: String) -> Result<()> {
        self.edit_handler(&handler, index.len(), |spec| spec.reads.push(index))
    }

    fn owns(&mut self, handler: Resource<Handler>, resource: String) -> Result<()> {
        self.edit_handler(&handler, resource.len(), |spec| spec.owns.push(resource))
    }

    fn errors(&mut self, handler: Resource<Handler>, severity: String) -> Result<()> {
        self.edit_handler(&handler, severity.len(), |spec| {
            spec.errors = Some(severity)
        })
    }

    fn backoff(&mut self, handler: Resource<Handler>, first: u64, longest: u64) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| {
            spec.backoff = Some((Duration::from_millis(first), Duration::from_millis(longest)))
        })
    }

    fn attempts(&mut self, handler: Resource<Handler>, limit: u32) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| spec.attempts = Some(limit))
    }

    fn timeout(&mut self, handler: Resource<Handler>, limit: u64) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| {
            spec.timeout = Some(Duration::from_millis(limit))
        })
    }

    fn interval(&mut self, handler: Resource<Handler>, length: u64) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| {
            spec.interval = Some(Duration::from_millis(length))
        })
    }

    fn sharp(&mut self, handler: Resource<Handler>) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| spec.sharp = true)
    }

    fn cron(&mut self, handler: Resource<Handler>, pattern: String) -> Result<()> {
        self.edit_handler(&handler, pattern.len(), |spec| spec.cron = Some(pattern))
    }

    fn idle(&mut self, handler: Resource<Handler>, length: u64) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| {
            spec.idle = Some(Duration::from_millis(length))
        })
    }

    fn initial_delay(&mut self, handler: Resource<Handler>, length: u64) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| {
            spec.initial_delay = Some(Duration::from_millis(length))
        })
    }

    fn grace(&mut self, handler: Resource<Handler>, length: u64) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| {
            spec.grace = Some(Duration::from_millis(length))
        })
    }

    fn operation(&mut self, handler: Resource<Handler>, name: String) -> Result<()> {
        self.edit_handler(&handler, name.len(), |spec| spec.operations.push(name))
    }

    fn subresource(&mut self, handler: Resource<Handler>, name: String) -> Result<()> {
        self.edit_handler(&handler, name.len(), |spec| spec.subresource = Some(name))
    }

    fn asynchronous(&mut self, handler: Resource<Handler>) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| spec.is_async = true)
    }

    fn as_in_kopf(&mut self, handler: Resource<Handler>, id: String) -> Result<()> {
        self.edit_handler(&handler, id.len(), |spec| spec.kopf_id = Some(id))
    }

    fn fail_open(&mut self, handler: Resource<Handler>) -> Result<()> {
        self.edit_handler(&handler, 0, |spec| spec.fails_open = true)
    }

    fn drop(&mut self, _: Resource<Handler>) -> Result<()> {
        Ok(())
    }
}

impl registration::HostSubscription for Host {
    fn new(&mut self, handler: String) -> Result<Resource<SubscriptionSpec>> {
        let bytes = handler.len();
        self.add_builder(
            SubscriptionSpec {
                handler,
                ..SubscriptionSpec::default()
            },
            bytes,
        )
    }

    fn resource(&mut self, subscription: Resource<SubscriptionSpec>, name: String) -> Result<()> {
        self.edit(&subscription, name.len(), |spec| spec.resources.push(name))
    }

    fn namespace(
        &mut self,
        subscription: Resource<SubscriptionSpec>,
        pattern: String,
    ) -> Result<()> {
        self.edit(&subscription, pattern.len(), |spec| {
            spec.namespaces.push(pattern)
        })
    }

    fn namespace_labels(
        &mut self,
        subscription: Resource<SubscriptionSpec>,
        selector: String,
    ) -> Result<()> {
        let selector = self.parse(&selector)?;
        self.edit(&subscription, 0, |spec| {
            spec.namespace_labels.push(selector)
        })
    }

    fn name(&mut self, subscription: Resource<SubscriptionSpec>, name: String) -> Result<()> {
        self.edit(&subscription, name.len(), |spec| spec.names.push(name))
    }

    fn labels(&mut self, subscription: Resource<SubscriptionSpec>, selector: String) -> Result<()> {
        let selector = self.parse(&selector)?;
        self.edit(&subscription, 0, |spec| spec.labels.push(selector))
    }

    fn field(
        &mut self,
        subscription: Resource<SubscriptionSpec>,
        path: String,
        values: Vec<String>,
        negated: bool,
    ) -> Result<()> {
        let test = self.field_test(path, &values, negated)?;
        self.edit(&subscription, 0, |spec| spec.fields.push(test))
    }

    fn cel(&mut self, subscription: Resource<SubscriptionSpec>, expression: String) -> Result<()> {
        self.edit(&subscription, expression.len(), |spec| {
            spec.cel.push(expression)
        })
    }

    fn owned_by(
        &mut self,
        subscription: Resource<SubscriptionSpec>,
        resource: String,
    ) -> Result<()> {
        if self.table.get(&subscription)?.owned_by.is_some() {
            return Err(format_err!(
                "a subscription has one owner filter; make a subscription for each owner"
            ));
        }
        self.edit(&subscription, resource.len(), |spec| {
            spec.owned_by = Some(resource)
        })
    }

    fn predicate(&mut self, subscription: Resource<SubscriptionSpec>) -> Result<()> {
        self.edit(&subscription, 0, |spec| spec.predicate = true)
    }

    fn params(&mut self, subscription: Resource<SubscriptionSpec>, params: String) -> Result<()> {
        let params = self.parse(&params)?;
        self.edit(&subscription, 0, |spec| {
            spec.params = Some(params).filter(|params| !params.is_null())
        })
    }

    fn cluster_watch(&mut self, subscription: Resource<SubscriptionSpec>) -> Result<()> {
        self.edit(&subscription, 0, |spec| spec.cluster_watch = true)
    }

    fn server_side(&mut self, subscription: Resource<SubscriptionSpec>) -> Result<()> {
        self.edit(&subscription, 0, |spec| spec.server_side = true)
    }

    fn metadata_only(&mut self, subscription: Resource<SubscriptionSpec>) -> Result<()> {
        self.edit(&subscription, 0, |spec| spec.metadata_only = true)
    }

    fn drop(&mut self, subscription: Resource<SubscriptionSpec>) -> Result<()> {
        self.take_builder(subscription).map(drop)
    }
}
