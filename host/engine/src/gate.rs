//! The gate: the one way out for all that is done on a plugin's behalf.
//!
//! Here a request is checked against the plugin's rights, takes on its account and waits for its
//! rate limit, and a write needs its Lease. Log lines and Events are rate-limited here too.

use crate::api::error::ApiError;
use crate::api::event::KubernetesEvent;
use crate::api::raw::{ByteStream, StreamedRead};
use crate::api::request::{Request, Response};
use crate::declare::handler::Cause;
use crate::log::{Level, Report};
use crate::ports::api::Api;
use crate::ports::io::Io;
use crate::ports::log::Log;
use crate::ports::observer::{Span, TraceOrigin};
use crate::ports::role::NOT_LEADER;
use crate::stored::footprint::FootprintEdit;
use crate::stored::reserved::refuse_reserved;
use crate::work::rate_limits::EVENTS_PER_SECOND;
use crate::work::version::RunningVersion;
use futures::future::BoxFuture;
use jiff::Timestamp;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

/// Counted for a log line's time and fields.
const LINE_OVERHEAD: usize = 200;

/// Whose rights a request needs. Either way it is sent as the plugin's account, if it has one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Authority {
    /// What a handler asked for or declared.
    Plugin,
    /// The host's own bookkeeping: reads that the host makes for itself, and writes of the record
    /// alone.
    Host,
}

#[derive(Clone)]
pub(crate) struct Gate {
    io: Arc<dyn Io>,
    version: Arc<RunningVersion>,
    span: Option<Arc<dyn Span>>,
    /// Whether it serves a webhook or a probe, whose requests have a rate limit of their own.
    is_for_webhooks: bool,
    requests: Arc<OutageTracker>,
}

#[derive(Default)]
struct OutageTracker {
    met_outage: AtomicBool,
    /// The requests that are under way, or were dropped before their answer.
    unanswered: AtomicUsize,
}

/// The API server as one authority reaches it.
pub(crate) struct GatedApi<'a>(&'a Gate, Authority);

impl Api for GatedApi<'_> {
    fn send(&self, request: Request) -> BoxFuture<'static, Result<Response, ApiError>> {
        Box::pin(self.0.clone().send(request, self.1))
    }
}

impl Gate {
    pub(crate) fn new(io: &Arc<dyn Io>, version: &Arc<RunningVersion>) -> Self {
        Self {
            io: io.clone(),
            version: version.clone(),
            span: None,
            is_for_webhooks: false,
            requests: Arc::default(),
        }
    }

    pub(crate) fn for_webhooks(self) -> Self {
        Self {
            is_for_webhooks: true,
            ..self
        }
    }

    /// A gate whose calls and requests belong to a new trace.
    pub(crate) fn tracing(&self, origin: impl Fn() -> TraceOrigin) -> Self {
        let observer = self.version.observer.as_ref();
        Self {
            span: observer.and_then(|observer| observer.trace(&origin)),
            ..self.clone()
        }
    }

    /// A gate whose requests belong to a call in this one's trace.
    pub(crate) fn calling(&self, handler: &str, cause: Cause) -> Self {
        Self {
            span: self
                .span
                .as_ref()
                .map(|span| span.call(handler, cause.name())),
            ..self.clone()
        }
    }

    pub(crate) fn end_span(&self, failure: Option<&str>) {
        if let Some(span) = &self.span {
            span.end(failure);
        }
    }

    pub(crate) fn api(&self, authority: Authority) -> GatedApi<'_> {
        GatedApi(self, authority)
    }

    /// Whether the plugin may make this request. A caller asks early if it answers from the cache,
    /// or does something before it sends the request.
    pub(crate) fn authorize(&self, request: &Request) -> Result<(), ApiError> {
        refuse_reserved(request.resource(), &request.name)?;
        self.version.policy.permits_request(request)
    }

    async fn send(self, mut request: Request, authority: Authority) -> Result<Response, ApiError> {
        if authority == Authority::Plugin {
            self.authorize(&request)?;
        }
        request.view.account.clone_from(&self.version.account);
        let verb = request.verb.right();
        let span = self.span.as_ref().map(|span| span.request(&request));
        request.traceparent = span.as_ref().map(|span| span.header());

        self.requests.unanswered.fetch_add(1, Ordering::Relaxed);
        let result = self.send_rate_limited(request).await;
        self.requests.unanswered.fetch_sub(1, Ordering::Relaxed);

        let error = result.as_ref().err();
        if let Some(span) = span {
            span.end(error.map(|error| error.reason.as_str()));
        }
        self.note_end(verb, error);
        result
    }

    /// A read of the plugin's own, whose body it takes as that comes.
    pub(crate) async fn stream(&self, mut read: StreamedRead) -> Result<ByteStream, ApiError> {
        let (verb, account) = match &mut read {
            StreamedRead::Objects(request) => {
                self.authorize(request)?;
                (request.verb.right(), &mut request.view.account)
            }
            StreamedRead::Path(_, account) => ("get", account),
        };
        account.clone_from(&self.version.account);
        self.wait_for_rate_limit().await?;
        let result = self.io.stream(read).await;
        self.note_end(verb, result.as_ref().err());
        result
    }

    fn note_end(&self, verb: &'static str, error: Option<&ApiError>) {
        if error.is_some_and(|error| error.is_outage) {
            self.requests.met_outage.store(true, Ordering::Relaxed);
        }
        if let Some(observer) = &self.version.observer {
            observer.request_ended(verb, error);
        }
    }

    pub(crate) fn is_api_down(&self) -> bool {
        self.io.is_api_down()
    }

    async fn send_rate_limited(&self, request: Request) -> Result<Response, ApiError> {
        self.wait_for_rate_limit().await?;
        if !request.verb.writes() {
            return self.io.send(request).await;
        }
        let sent = self
            .version
            .role
            .guard(async { self.io.send(request).await })
            .await;
        sent.unwrap_or_else(|| Err(ApiError::unreachable(NOT_LEADER)))
    }

    async fn wait_for_rate_limit(&self) -> Result<(), ApiError> {
        let limits = &self.version.rate_limits;
        let limiter = if self.is_for_webhooks {
            &limits.webhook_requests
        } else {
            &limits.requests
        };
        let excess = || {
            let limit = self.version.quotas.requests_per_second;
            format!(
                "it makes more than {limit} requests a second; read from the cache, or raise \
                 limits.requestsPerSecond in its YAML"
            )
        };
        let now = self.now();
        let Some(wait) = limiter.reserve(1, now) else {
            return Err(ApiError::new(429, "TooManyRequests", excess()));
        };
        if !wait.is_zero() {
            if limiter.is_complaint_due(now) {
                self.warn(format!("the plugin is slowed, since {}", excess()));
            }
            self.io.sleep(wait).await;
        }
        Ok(())
    }

    /// Whether a request has failed in an outage of the API server since this was last asked.
    pub(crate) fn take_outage(&self) -> bool {
        self.requests.met_outage.swap(false, Ordering::Relaxed)
    }

    /// Whether a request is left without an answer, and the API server is why.
    pub(crate) async fn is_stuck_in_outage(&self) -> bool {
        self.requests.unanswered.load(Ordering::Relaxed) > 0 && self.io.probe_api().await
    }

    pub(crate) async fn edit_footprint(&self, edit: FootprintEdit) -> Result<(), ApiError> {
        let edited = self
            .io
            .edit_footprint(&self.version.name, edit, self.version.role.clone())
            .await;
        edited.map_err(|why| ApiError {
            is_outage: self.io.is_api_down(),
            ..ApiError::unreachable(why)
        })
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.io.now()
    }

    pub(crate) fn sleep(&self, length: Duration) -> BoxFuture<'static, ()> {
        self.io.sleep(length)
    }

    pub(crate) fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        self.io.compute(work);
    }

    pub(crate) fn rediscover(&self) -> BoxFuture<'static, ()> {
        self.io.rediscover()
    }

    pub(crate) fn logs(&self, level: Level) -> bool {
        self.io.logs(level)
    }

    /// Not rate-limited, since it says that a limit is reached.
    fn warn(&self, message: String) {
        self.io.report(self.version.report(Level::Warn, message));
    }
}

impl Log for Gate {
    fn report(&self, report: Report) {
        if !self.logs(report.level) {
            return;
        }
        // Two limits, so that a plugin's own lines cannot crowd out those about its failures.
        let limits = &self.version.rate_limits;
        let limiter = if report.is_guests {
            &limits.guest_log
        } else {
            &limits.host_log
        };
        let now = self.now();
        if limiter
            .reserve(report.message.len() + LINE_OVERHEAD, now)
            .is_some()
        {
            self.io.report(report);
        } else if limiter.is_complaint_due(now) {
            self.warn(format!(
                "log lines are dropped, since the plugin causes more than {} KiB of them a \
                 second; log less, or raise limits.logPerSecond in its YAML",
                self.version.quotas.log_per_second >> 10
            ));
        }
    }

    fn post_event(&self, mut event: KubernetesEvent) {
        // The note has the plugin's words, so a tenant's goes only where its account may post.
        event.is_hosts &= self.version.tenancy.is_none();
        if !self.version.role.may_write() {
            return;
        }
        let limiter = &self.version.rate_limits.events;
        let now = self.now();
        if limiter.reserve(1, now).is_some() {
            self.io.post_event(event);
        } else if limiter.is_complaint_due(now) {
            self.warn(format!(
                "Events are dropped, since the plugin causes more than {EVENTS_PER_SECOND} a \
                 second; post fewer"
            ));
        }
    }
}
