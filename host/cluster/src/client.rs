//! Sends requests within deadlines, and replaces the connections and the credentials that stop
//! working.

use crate::config::{ConnectError, Origin, unusable};
use crate::outage::{Outage, read_readiness};
use crate::pacer::Pacer;
use crate::transport::{Pool, Transport};
use crate::wire::{read_to_http, status_error, to_http, warning_text};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use http::header::{RETRY_AFTER, WARNING};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use kopje_engine::{ApiError, ByteStream, Request, Response, StreamedRead, Verb};
use kube::client::Body;
use parking_lot::{Mutex, MutexGuard};
use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

pub(crate) const DEADLINE: Duration = Duration::from_secs(30);
/// The API server gives up on a list after a minute.
const LIST_DEADLINE: Duration = Duration::from_secs(70);
const LARGEST_RESPONSE: usize = 512 * 1024 * 1024;
/// A request refused with 429 was not carried out, so it is safe to send again whatever its verb.
const THROTTLED_RETRIES: usize = 2;
const LONGEST_THROTTLED_WAIT: Duration = Duration::from_secs(2);
/// Of a pool, and of credentials.
const SHORTEST_LIFE: Duration = Duration::from_secs(5);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);

/// However many requests fail.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

const RECOVERY_POLL: Duration = Duration::from_secs(1);

/// A connection pool to the API server. Clones share it.
#[derive(Clone)]
pub struct Client {
    origin: Arc<Origin>,
    /// As first read. The server and the namespace never change.
    first: Arc<Transport>,
    current: Arc<Mutex<Current>>,
    pub(crate) outage: Arc<Outage>,
    pub(crate) pacer: Arc<Pacer>,
    counts: Arc<Mutex<RequestCounts>>,
}

/// By method and status. The status is 0 where no answer came.
pub type RequestCounts = HashMap<(Method, u16), u64>;

struct Current {
    transport: Arc<Transport>,
    read: Instant,
    pool: Pool,
    pooled: Instant,
}

impl Current {
    fn new(transport: Arc<Transport>) -> Self {
        Self {
            pool: transport.new_pool(),
            transport,
            read: Instant::now(),
            pooled: Instant::now(),
        }
    }
}

impl Client {
    /// Without a file, reads `KUBECONFIG` or its default, or else the pod's service account. It
    /// sends nothing yet.
    pub async fn connect(file: Option<&Path>, context: Option<&str>) -> Result<Self, ConnectError> {
        let origin = Origin {
            file: file.map(Into::into),
            context: context.map(Into::into),
        };
        let read = move || {
            origin.read().and_then(|(config, origin)| {
                Ok((Arc::new(Transport::new(config)?), Arc::new(origin)))
            })
        };
        let (first, origin) = spawn_blocking(read).await.map_err(unusable)??;
        let current = Arc::new(Mutex::new(Current::new(first.clone())));
        let pacer = Arc::new(Pacer::new());
        Ok(Self {
            origin,
            first,
            current,
            outage: Arc::default(),
            pacer,
            counts: Arc::default(),
        })
    }

    /// A client whose requests no others can hold up.
    #[must_use]
    pub fn with_own_connections(&self) -> Self {
        let current = Arc::new(Mutex::new(Current::new(self.current().transport.clone())));
        Self {
            current,
            pacer: Arc::new(Pacer::new()),
            ..self.clone()
        }
    }

    /// Whether the API server is known to serve no request.
    pub fn is_down(&self) -> bool {
        *self.outage.is_on.borrow()
    }

    /// Changes with [`Self::is_down`].
    pub fn outages(&self) -> tokio::sync::watch::Receiver<bool> {
        self.outage.is_on.subscribe()
    }

    /// All requests so far.
    pub fn request_counts(&self) -> RequestCounts {
        self.counts.lock().clone()
    }

    /// The API server's address.
    pub fn server(&self) -> String {
        self.first.config.cluster.cluster_url.to_string()
    }

    /// Whether the kubeconfig itself impersonates someone, which would override a plugin's account.
    pub fn impersonates(&self) -> bool {
        self.first.config.cluster.auth_info.impersonate.is_some()
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        &self.first.config.cluster.default_namespace
    }

    fn current(&self) -> MutexGuard<'_, Current> {
        self.current.lock()
    }

    pub(crate) fn unused_pool(&self) -> Pool {
        self.current().transport.new_pool()
    }

    /// After silence on one connection, the pool's others are likely dead too.
    pub(crate) fn renew_pool(&self) {
        let mut current = self.current();
        if current.pooled.elapsed() >= SHORTEST_LIFE {
            current.pool = current.transport.new_pool();
            current.pooled = Instant::now();
        }
    }

    /// After a 401, the kubeconfig, a file that it names or a credential program may have something
    /// newer.
    pub(crate) async fn renew_credentials(&self) {
        {
            let mut current = self.current();
            if current.read.elapsed() < SHORTEST_LIFE {
                return;
            }
            current.read = Instant::now();
        }
        let client = self.clone();
        let renew = move || {
            let (config, _) = client.origin.read().ok()?;
            (config.cluster.cluster_url == client.first.config.cluster.cluster_url).then_some(())?;
            let renewed = Current::new(Arc::new(Transport::new(config).ok()?));
            *client.current() = renewed;
            Some(())
        };
        _ = spawn_blocking(renew).await;
    }

    /// Says that a fresh change is being written, so that backlogs give way for a moment.
    pub fn note_fresh_write(&self) {
        self.pacer.note_fresh_write();
    }

    /// Sends a request and reads its whole response, within a deadline.
    pub async fn send(&self, request: &Request) -> Result<Response, ApiError> {
        let result = match request.is_backlog {
            true => {
                self.pacer
                    .pace(request.view.resource.to_string(), self.send_now(request))
                    .await
            }
            false => self.send_now(request).await,
        };
        match result {
            Err(error) => Err(self.classify(error).await),
            // A write that lands is proof, whatever `/readyz` says.
            Ok(response) if request.verb.writes() && self.is_down() => {
                self.outage.end();
                Ok(response)
            }
            Ok(response) => Ok(response),
        }
    }

    /// Sends a read. Only the start of its response has a deadline.
    pub async fn stream(&self, read: &StreamedRead) -> Result<ByteStream, ApiError> {
        let opened = timeout(LIST_DEADLINE, self.open(read_to_http(read)?)).await;
        match opened.unwrap_or_else(|_| Err(self.silence(LIST_DEADLINE))) {
            Ok(response) => {
                let chunks = response.into_body().into_data_stream();
                Ok(chunks
                    .map_ok(Vec::from)
                    .map_err(|error| unreachable(&error))
                    .boxed())
            }
            Err(error) => Err(self.classify(error).await),
        }
    }

    async fn send_now(&self, request: &Request) -> Result<Response, ApiError> {
        let deadline = if request.verb == Verb::List {
            LIST_DEADLINE
        } else {
            DEADLINE
        };
        let mut retries = 0;
        loop {
            match self.exchange(to_http(request)?, deadline).await {
                Ok((head, body)) => {
                    let warnings = head
                        .headers
                        .get_all(WARNING)
                        .iter()
                        .filter_map(warning_text)
                        .collect();
                    let body = String::from_utf8(body.into())
                        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
                    return Ok(Response {
                        body,
                        warnings,
                        is_created: head.status == http::StatusCode::CREATED,
                    });
                }
                Err(ApiError {
                    code: 429,
                    retry_after: Some(wait),
                    ..
                }) if wait <= LONGEST_THROTTLED_WAIT && retries < THROTTLED_RETRIES => {
                    retries += 1;
                    sleep(wait).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) async fn exchange(
        &self,
        request: http::Request<Body>,
        deadline: Duration,
    ) -> Result<(http::response::Parts, Bytes), ApiError> {
        let exchange = async {
            let (head, body) = self.open(request).await?.into_parts();
            Ok((head, read_body(body).await?))
        };
        timeout(deadline, exchange)
            .await
            .unwrap_or_else(|_| Err(self.silence(deadline)))
    }

    pub(crate) fn silence(&self, deadline: Duration) -> ApiError {
        self.renew_pool();
        ApiError::unreachable(format!(
            "the API server did not answer within {} s",
            deadline.as_secs()
        ))
    }

    /// Returns a successful response before its body has been read. The caller sets the deadline.
    pub(crate) async fn open(
        &self,
        request: http::Request<Body>,
    ) -> Result<http::Response<Incoming>, ApiError> {
        let client = self.current().pool.clone();
        let method = request.method().clone();
        let response = client.oneshot(request).await;
        let status = response
            .as_ref()
            .map_or(0, |response| response.status().as_u16());
        *self.counts.lock().entry((method, status)).or_default() += 1;
        let response = response.map_err(|error| unreachable(&*error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        if head.status == http::StatusCode::UNAUTHORIZED {
            self.renew_credentials().await;
        }
        let mut error = status_error(head.status.as_u16(), &read_body(body).await?);
        let asked = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        error.retry_after = asked.map(|seconds| Duration::from_secs(seconds.min(300)));
        Err(error)
    }
}

pub(crate) async fn read_body(body: Incoming) -> Result<Bytes, ApiError> {
    Limited::new(body, LARGEST_RESPONSE)
        .collect()
        .await
        .map(|body| body.to_bytes())
        .map_err(|error| unreachable(&*error))
}

pub(crate) fn unreachable(error: &dyn Error) -> ApiError {
    let cause = std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error);
    ApiError::unreachable(format!("the API server cannot be reached: {cause}"))
}

/// Outages.
impl Client {
    /// Says in the error whether it is part of an outage.
    pub(crate) async fn classify(&self, error: ApiError) -> ApiError {
        ApiError {
            is_outage: error.is_transient() && self.check_for_outage().await,
            ..error
        }
    }

    /// Whether the API server is down, having asked it unless that was just done.
    pub async fn check_for_outage(&self) -> bool {
        let failed = Instant::now();
        let mut probed = self.outage.probed.lock().await;
        if !self.is_down() && probed.is_none_or(|at| at + PROBE_INTERVAL < failed) {
            let probe = self.probe().await;
            *probed = Some(Instant::now());
            if let Err(why) = probe {
                tracing::warn!(
                    "the API server is down, so handlers wait and their attempts do not count: \
                     {why}"
                );
                self.outage.is_on.send_replace(true);
                tokio::spawn(self.clone().await_recovery());
            }
        }
        self.is_down()
    }

    async fn await_recovery(self) {
        while self.is_down() {
            sleep(RECOVERY_POLL).await;
            if self.probe().await.is_ok() {
                self.outage.end();
            }
        }
    }

    /// On a connection of its own, since those in the pool may be dead.
    async fn probe(&self) -> Result<(), String> {
        let ask = async {
            let request = http::Request::get("/readyz")
                .body(Body::empty())
                .expect("the path is valid");
            let (head, body) = self
                .unused_pool()
                .oneshot(request)
                .await
                .map_err(|error| unreachable(&*error))?
                .into_parts();
            Ok::<_, ApiError>((head.status, read_body(body).await?))
        };
        let answer = timeout(PROBE_DEADLINE, ask)
            .await
            .map_err(|_| "it does not answer")?;
        let (status, body) = answer.map_err(|error| error.message)?;
        if status == http::StatusCode::UNAUTHORIZED {
            self.renew_credentials().await;
        }
        read_readiness(status, &String::from_utf8_lossy(&body))
    }
}
