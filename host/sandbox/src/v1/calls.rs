//! The interface `calls`.

use super::bindings::kopje::plugin::calls::{self, Difference, Values};
use super::bindings::kopje::plugin::types::Reference;
use crate::instance::Host;
use crate::mailbox::OWN_CALL;
use kopje_engine::{
    ApiCall, ApiError, Call, ChildSpec, Condition, Scope, Severity, SubscriptionSpec,
};
use std::sync::Arc;
use std::time::Duration;
use wasmtime::component::Resource;
use wasmtime::{Result, format_err};

type Answer<T> = Result<T, Resource<ApiError>>;

type Handle = Resource<calls::Call>;

/// A `values` handle holds its scope, as its position here, and its call's id above that.
const SCOPES: [Scope; 2] = [Scope::Object, Scope::Plugin];
/// Sleeping for no time at all would otherwise renew a spinning daemon's budget for ever.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

const BACKLOG_POLL: Duration = Duration::from_millis(20);

impl Host {
    fn call(&self, call: &Handle) -> Result<Arc<Call>> {
        self.call_of(call.rep())
            .ok_or_else(|| format_err!("it uses a call that has ended"))
    }

    fn call_of_values(&self, values: &Resource<Values>) -> Result<Arc<Call>> {
        self.call(&Resource::new_borrow(values.rep() >> 1))
    }
}

fn scope(values: &Resource<Values>) -> Scope {
    SCOPES[values.rep() as usize % SCOPES.len()]
}

impl calls::Host for Host {}

impl calls::HostValues for Host {
    fn get(&mut self, values: Resource<Values>, key: String) -> Result<Option<String>> {
        Ok(self.call_of_values(&values)?.value(scope(&values), &key))
    }

    fn set(
        &mut self,
        values: Resource<Values>,
        key: String,
        value: Option<String>,
    ) -> Result<Answer<()>> {
        let result = self
            .call_of_values(&values)?
            .set_value(scope(&values), &key, None, value.as_deref())
            .map(drop);
        self.answer(result)
    }

    fn replace(
        &mut self,
        values: Resource<Values>,
        key: String,
        expected: Option<String>,
        value: Option<String>,
    ) -> Result<Answer<bool>> {
        let result = self.call_of_values(&values)?.set_value(
            scope(&values),
            &key,
            Some(expected.as_deref()),
            value.as_deref(),
        );
        self.answer(result)
    }

    fn keys(&mut self, values: Resource<Values>) -> Result<Vec<String>> {
        Ok(self.call_of_values(&values)?.value_keys(scope(&values)))
    }

    fn drop(&mut self, _: Resource<Values>) -> Result<()> {
        Ok(())
    }
}

impl calls::HostCall for Host {
    fn handler(&mut self, call: Handle) -> Result<String> {
        Ok(self.call(&call)?.handler().into())
    }

    fn cause(&mut self, call: Handle) -> Result<String> {
        Ok(self.call(&call)?.cause().into())
    }

    fn event(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self.call(&call)?.event().map(Into::into))
    }

    fn object(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self
            .call(&call)?
            .object()
            .map(|object| object.json().into()))
    }

    fn reference(&mut self, call: Handle) -> Result<Option<Reference>> {
        Ok(self.call(&call)?.reference().map(Into::into))
    }

    fn old_input(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self.call(&call)?.old_input().map(ToString::to_string))
    }

    fn new_input(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self.call(&call)?.new_input().map(ToString::to_string))
    }

    fn differences(&mut self, call: Handle) -> Result<Vec<Difference>> {
        let text = |value: Option<serde_json::Value>| value.map(|value| value.to_string());
        let differences = self.call(&call)?.differences().into_iter();
        Ok(differences
            .map(|found| Difference {
                path: found.path,
                old: text(found.old),
                new: text(found.new),
            })
            .collect())
    }

    fn attempt(&mut self, call: Handle) -> Result<u32> {
        Ok(self.call(&call)?.attempt())
    }

    fn started(&mut self, call: Handle) -> Result<u64> {
        Ok(self
            .call(&call)?
            .started()
            .as_millisecond()
            .max(0)
            .unsigned_abs())
    }

    fn idempotency_key(&mut self, call: Handle) -> Result<String> {
        Ok(self.call(&call)?.idempotency_key())
    }

    fn subscription_key(&mut self, call: Handle) -> Result<String> {
        Ok(self.call(&call)?.subscription_key().into())
    }

    fn params(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self.call(&call)?.params().map(ToString::to_string))
    }

    fn source_reference(&mut self, call: Handle) -> Result<Option<Reference>> {
        Ok(self
            .call(&call)?
            .source_reference()
            .cloned()
            .map(Into::into))
    }

    fn source(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self
            .call(&call)?
            .source()
            .map(|object| object.json().into()))
    }

    fn parent_reference(&mut self, call: Handle) -> Result<Option<Reference>> {
        Ok(self
            .call(&call)?
            .parent_reference()
            .cloned()
            .map(Into::into))
    }

    async fn parent(&mut self, call: Handle) -> Result<Answer<Option<String>>> {
        let result = self
            .call(&call)?
            .parent()
            .await
            .map(|parent| parent.map(|object| object.json().into()));
        self.answer(result)
    }

    fn patch(&mut self, call: Handle, patch: String) -> Result<()> {
        self.call(&call)?.patch(&patch);
        self.weigh(call.rep())
    }

    fn set_result(&mut self, call: Handle, value: String) -> Result<()> {
        self.call(&call)?.set_result(&value);
        self.weigh(call.rep())
    }

    fn set_condition(
        &mut self,
        call: Handle,
        kind: String,
        status: Option<bool>,
        reason: String,
        message: String,
    ) -> Result<()> {
        self.call(&call)?.set_condition(Condition {
            kind,
            status,
            reason,
            message,
        });
        self.weigh(call.rep())
    }

    fn observe_generation(&mut self, call: Handle) -> Result<()> {
        self.call(&call).map(|call| call.observe_generation())
    }

    fn post_event(
        &mut self,
        call: Handle,
        warning: bool,
        reason: String,
        note: String,
    ) -> Result<()> {
        self.call(&call)
            .map(|call| call.post_event(warning, &reason, &note))
    }

    async fn send(&mut self, call: Handle, request: Resource<ApiCall>) -> Result<Answer<String>> {
        let asked = self.take_builder(request)?;
        self.builder_bytes = self
            .builder_bytes
            .saturating_sub(asked.body.as_ref().map_or(0, String::len));
        let result = self.call(&call)?.request(asked).await;
        self.answer(result)
    }

    fn declare_child(&mut self, call: Handle, child: Resource<ChildSpec>) -> Result<Answer<()>> {
        let spec = self.take_builder(child)?;
        let result = self.call(&call)?.declare_child(&spec);
        self.weigh(call.rep())?;
        self.answer(result)
    }

    async fn child_state(
        &mut self,
        call: Handle,
        resource: String,
        name: String,
    ) -> Result<Answer<String>> {
        let result = self.call(&call)?.child_state(&resource, &name).await;
        self.answer(result)
    }

    fn child_name(&mut self, call: Handle, suffix: String) -> Result<String> {
        Ok(self.call(&call)?.child_name(&suffix))
    }

    fn subscribe(
        &mut self,
        call: Handle,
        key: String,
        subscription: Resource<SubscriptionSpec>,
    ) -> Result<Answer<()>> {
        let spec = self.take_builder(subscription)?;
        let result = self.call(&call)?.subscribe(&key, spec);
        self.answer(result)
    }

    fn unsubscribe(&mut self, call: Handle, key: String) -> Result<()> {
        self.call(&call).map(|call| call.unsubscribe(&key))
    }

    fn subscription_state(&mut self, call: Handle, key: String) -> Result<Option<String>> {
        Ok(self.call(&call)?.subscription_state(&key).map(Into::into))
    }

    fn step(&mut self, call: Handle, name: String) -> Result<Option<String>> {
        Ok(self.call(&call)?.step(&name))
    }

    fn finish_step(&mut self, call: Handle, name: String, value: String) -> Result<Answer<()>> {
        let result = self.call(&call)?.finish_step(&name, &value);
        self.answer(result)
    }

    fn memo(&mut self, call: Handle) -> Result<Resource<Values>> {
        Ok(Resource::new_own(call.rep() << 1))
    }

    fn store(&mut self, call: Handle) -> Result<Resource<Values>> {
        Ok(Resource::new_own(call.rep() << 1 | 1))
    }

    fn add_row(&mut self, call: Handle, key: String, value: String) -> Result<()> {
        self.call(&call)?.add_row(key, value);
        self.weigh(call.rep())
    }

    fn lookup(&mut self, call: Handle, index: String, key: String) -> Result<Answer<Vec<String>>> {
        let result = self.call(&call)?.lookup(&index, Some(&key));
        self.answer(result)
    }

    fn index_keys(&mut self, call: Handle, index: String) -> Result<Answer<Vec<String>>> {
        let result = self.call(&call)?.lookup(&index, None);
        self.answer(result)
    }

    fn set_matched(&mut self, call: Handle, matched: bool) -> Result<()> {
        self.call(&call).map(|call| call.set_matched(matched))
    }

    fn admission_request(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self.call(&call)?.admission_request().map(Into::into))
    }

    fn old_object(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self
            .call(&call)?
            .old_object()
            .map(|object| object.json().into()))
    }

    fn warn_requester(&mut self, call: Handle, message: String) -> Result<()> {
        self.call(&call).map(|call| call.warn_requester(&message))
    }

    fn deny(&mut self, call: Handle, message: String) -> Result<()> {
        self.call(&call).map(|call| call.deny(&message, None))
    }

    fn deny_with_code(&mut self, call: Handle, message: String, code: u16) -> Result<()> {
        self.call(&call).map(|call| call.deny(&message, Some(code)))
    }

    fn target_version(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self.call(&call)?.target_version().map(Into::into))
    }

    fn measure(
        &mut self,
        call: Handle,
        metric: String,
        value: f64,
        labels: Vec<String>,
    ) -> Result<()> {
        self.call(&call)
            .map(|call| call.measure(&metric, value, &labels))
    }

    async fn sleep(&mut self, call: Handle, length: u64) -> Result<bool> {
        let call = self.call(&call)?;
        let length = Duration::from_millis(length).max(SHORTEST_WAIT);
        if call.grace().is_none() {
            tokio::time::sleep(length).await;
            return Ok(true);
        }
        while call.is_backed_up() && call.stop_reason().is_none() {
            tokio::time::sleep(BACKLOG_POLL).await;
        }
        call.before_wait();
        let was_stopped = tokio::time::timeout(length, call.stopped()).await.is_ok();
        if !was_stopped {
            self.cpu_time.reset();
            self.renew_builder_budget();
        }
        Ok(!was_stopped)
    }

    fn stop_reason(&mut self, call: Handle) -> Result<Option<String>> {
        Ok(self
            .call(&call)?
            .stop_reason()
            .map(|reason| reason.name().into()))
    }

    fn flush(&mut self, call: Handle) -> Result<bool> {
        let daemon = self.call(&call)?;
        let is_backed_up = daemon.is_backed_up();
        if !is_backed_up {
            daemon.before_wait();
        }
        self.weigh(call.rep()).map(|()| !is_backed_up)
    }

    fn next_call(&mut self, _: Handle) -> Result<Option<Handle>> {
        Ok(self.mailbox.take_call().map(Resource::new_own))
    }

    fn next_notice(&mut self, _: Handle) -> Result<Option<u32>> {
        Ok(self.mailbox.take_notice())
    }

    fn id(&mut self, call: Handle) -> Result<u32> {
        Ok(call.rep())
    }

    fn is_cancelled(&mut self, call: Handle) -> Result<bool> {
        Ok(self.mailbox.is_cancelled(call.rep()))
    }

    fn enter(&mut self, call: Handle) -> Result<()> {
        Host::enter(self, call.rep());
        Ok(())
    }

    fn finish(&mut self, call: Handle) -> Result<()> {
        if self.mailbox.current() == call.rep() {
            Host::enter(self, OWN_CALL);
        }
        self.mailbox.finish(call.rep());
        self.weigh(OWN_CALL)
    }

    fn requeue_after(&mut self, call: Handle, delay: u64) -> Result<()> {
        self.call(&call)
            .map(|call| call.requeue_after(Duration::from_millis(delay)))
    }

    fn postpone(&mut self, call: Handle, reason: String, delay: u64) -> Result<()> {
        let severity = Severity::Postponed(Duration::from_millis(delay));
        self.call(&call)
            .map(|call| call.fail(Some(severity), reason))
    }

    fn set_kopf_settings(&mut self, call: Handle, settings: String) -> Result<()> {
        self.call(&call)
            .map(|call| call.set_kopf_settings(&settings))
    }

    fn resources(&mut self, call: Handle, all: bool) -> Result<String> {
        Ok(self.call(&call)?.resources(all))
    }

    fn forgotten(&mut self, call: Handle, uids: Vec<String>) -> Result<Vec<String>> {
        Ok(self.call(&call)?.forgotten(uids))
    }

    fn keep_rows(&mut self, call: Handle) -> Result<()> {
        self.call(&call).map(|call| call.keep_rows())
    }

    fn post_core_event(&mut self, call: Handle, event: String) -> Result<()> {
        self.call(&call).map(|call| call.post_core_event(&event))
    }

    fn fail(&mut self, call: Handle, message: String) -> Result<()> {
        self.call(&call).map(|call| call.fail(None, message))
    }

    fn fail_temporarily(
        &mut self,
        call: Handle,
        message: String,
        delay: Option<u64>,
    ) -> Result<()> {
        self.call(&call).map(|call| {
            call.fail(
                Some(Severity::Temporary(delay.map(Duration::from_millis))),
                message,
            )
        })
    }

    fn fail_permanently(&mut self, call: Handle, message: String) -> Result<()> {
        self.call(&call)
            .map(|call| call.fail(Some(Severity::Permanent), message))
    }

    fn fail_ignored(&mut self, call: Handle, message: String) -> Result<()> {
        self.call(&call)
            .map(|call| call.fail(Some(Severity::Ignored), message))
    }

    fn drop(&mut self, _: Handle) -> Result<()> {
        Ok(())
    }
}
