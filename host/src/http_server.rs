//! HTTP/1.1 on any listener, with bounds on what idle or slow clients can hold.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::Full;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MOST_READERS: usize = 256;
const READER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Request = http::Request<hyper::body::Incoming>;
pub(crate) type Response = http::Response<Full<Bytes>>;

pub(crate) trait Listener: Send + Sync + 'static {
    type Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static;

    fn next(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn next(&self) -> io::Result<TcpStream> {
        let (stream, _) = self.accept().await?;
        stream.set_nodelay(true).map(|()| stream)
    }
}

pub(crate) fn reply(status: StatusCode, kind: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(
        "x-content-type-options",
        HeaderValue::from_static("nosniff"),
    );
    response
}

pub(crate) fn text(status: StatusCode, line: &str) -> Response {
    reply(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

pub(crate) fn json(status: StatusCode, value: &impl serde::Serialize) -> Response {
    reply(
        status,
        "application/json",
        serde_json::to_string(value).unwrap_or_default(),
    )
}

/// Gives each connection a task, until `closing`; and then waits for those.
pub(crate) async fn accept<L: Listener, F: Future<Output = ()> + Send + 'static>(
    listener: L,
    most: usize,
    closing: &CancellationToken,
    serve: impl Fn(L::Stream) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = closing.cancelled() => break,
            Some(_) = connections.join_next() => {}
            stream = listener.next(), if connections.len() < most => match stream {
                Ok(stream) => drop(connections.spawn(serve(stream))),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// `idle_timeout` is for a request's head, and so also for a connection that is idle.
pub(crate) async fn serve_connection<F: Future<Output = Response> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    idle_timeout: Duration,
    closing: CancellationToken,
    answer: impl Fn(Request) -> F + Send,
) {
    let service = hyper::service::service_fn(move |request| {
        futures::FutureExt::map(answer(request), Ok::<_, Infallible>)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(idle_timeout)
        .max_buf_size(64 * 1024);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if closing
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}

/// Never ends.
pub(crate) async fn read_only<F: Future<Output = Response> + Send + 'static>(
    listener: impl Listener,
    answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> String {
    let guarded = move |request: Request| {
        let answering =
            matches!(*request.method(), Method::GET | Method::HEAD).then(|| answer(request));
        async {
            futures::future::OptionFuture::from(answering)
                .await
                .unwrap_or_else(|| {
                    text(
                        StatusCode::METHOD_NOT_ALLOWED,
                        "this port only reads; use GET",
                    )
                })
        }
    };
    endpoint(listener, guarded).await
}

/// The same for any method.
pub(crate) async fn endpoint<F: Future<Output = Response> + Send + 'static>(
    listener: impl Listener,
    answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> String {
    let never = CancellationToken::new();
    accept(listener, MOST_READERS, &never, |stream| {
        serve_connection(stream, READER_TIMEOUT, never.clone(), answer.clone())
    })
    .await;
    "an endpoint".into()
}
