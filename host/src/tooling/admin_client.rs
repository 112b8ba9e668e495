//! Asks a running host.

use crate::endpoints::socket::live_sockets;
use crate::options::ClusterOptions;
use crate::state_dir::StateDir;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::Method;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use kopje_cluster::Client;
use kopje_engine::ApiError;
use serde::de::DeserializeOwned;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct AdminOptions {
    /// The host's --admin-bind-address, or the path of its socket [default: the one host that uses
    /// the state folder, or with none those of the cluster]
    #[arg(long, env = "KOPJE_ADMIN", value_name = "ADDRESS")]
    pub(crate) admin: Option<String>,
    /// The host's state folder [default: kopje in the user's cache folder]
    #[arg(long, env = "KOPJE_STATE_DIR", value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,
}

impl AdminOptions {
    /// The cluster to ask, unless a host is named or runs on this machine.
    pub(crate) async fn cluster(&self) -> Result<Option<Client>> {
        let is_named = self.cluster.kubeconfig.is_some() || self.cluster.context.is_some();
        if is_named && self.admin.is_none() {
            return self.cluster.connect().await.map(Some);
        }
        let dir = StateDir::locate(self.state_dir.clone()).map(|state| state.admin());
        if self.admin.is_some() || dir.is_ok_and(|dir| !live_sockets(&dir).is_empty()) {
            return Ok(None);
        }
        // Without a kubeconfig, it is the socket that is missed.
        Ok(self.cluster.connect().await.ok())
    }

    /// To end a sentence on why the cluster gave no answer.
    pub(super) fn locally(&self) -> String {
        let missed = self.find_socket().err();
        missed.map(|why| format!(", and {why}")).unwrap_or_default()
    }

    /// Says why the cluster takes no query.
    pub(crate) fn refusal(&self, error: &ApiError) -> anyhow::Error {
        let locally = self.locally();
        match error.code {
            403 => {
                anyhow!("{error}; ask for create, get and delete on pluginqueries.kopje.dev there")
            }
            404 => anyhow!("the cluster lacks kopje's CRDs{locally}"),
            _ => anyhow!("the cluster cannot be asked ({error}){locally}"),
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path).await
    }

    pub(crate) async fn send<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        let address = self.admin.clone().map_or_else(|| self.find_socket(), Ok)?;
        let answer = async {
            match address.rsplit_once(':').unwrap_or(("", &address)) {
                _ if address.contains('/') => {
                    exchange(UnixStream::connect(&address).await?, method, path).await
                }
                ("", port) => {
                    exchange(
                        TcpStream::connect(format!("127.0.0.1:{port}")).await?,
                        method,
                        path,
                    )
                    .await
                }
                _ => exchange(TcpStream::connect(&address).await?, method, path).await,
            }
        };
        let answer = tokio::time::timeout(DEADLINE, answer)
            .await
            .unwrap_or_else(|_| bail!("it is silent"));
        let (status, body) = answer.with_context(|| {
            format!(
                "no host answers at {address}; check that it runs, and its --admin-bind-address"
            )
        })?;
        ensure!(
            status.is_success(),
            "{}",
            String::from_utf8_lossy(&body).trim()
        );
        serde_json::from_slice(&body)
            .with_context(|| format!("{address} is not a host's admin endpoint"))
    }

    fn find_socket(&self) -> Result<String> {
        let dir = StateDir::locate(self.state_dir.clone())?.admin();
        match &live_sockets(&dir)
            .iter()
            .map(|path| path.display().to_string())
            .collect::<Vec<_>>()[..]
        {
            [] => bail!(
                "no running host has a socket in {}; run this beside the host, with its \
                 --state-dir, or give --admin",
                dir.display()
            ),
            [one] => Ok(one.clone()),
            several => bail!(
                "several hosts are running; give one of these as --admin:\n{}",
                several.join("\n")
            ),
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    method: Method,
    path: &str,
) -> Result<(http::StatusCode, Bytes)> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let response = sender
        .send_request(
            http::Request::builder()
                .method(method)
                .uri(path)
                .header("host", "localhost")
                .body(Empty::<Bytes>::new())?,
        )
        .await?;
    Ok((
        response.status(),
        response.into_body().collect().await?.to_bytes(),
    ))
}
