//! Credentials and TLS, apart from the connections that use them, so that new connections run no
//! credential program.

use crate::config::{Config, ConnectError, content, unusable};
use http::header::USER_AGENT;
use http::{HeaderValue, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::middleware::{AuthLayer, ExtraHeadersLayer};
use kube::client::{Body, ConfigExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use std::sync::Arc;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};

/// Unlike `kube::Client`, it passes no request through a task of its own.
pub(crate) type Pool = BoxCloneSyncService<http::Request<Body>, http::Response<Incoming>, BoxError>;

pub(crate) struct Transport {
    pub(crate) config: Config,
    auth: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
    tls: rustls::ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Transport {
    /// Blocks, since it reads files and may run a credential program.
    pub(crate) fn new(mut config: Config) -> Result<Self, ConnectError> {
        config.cluster.headers.push((
            USER_AGENT,
            HeaderValue::from_static(concat!("kopje/", env!("CARGO_PKG_VERSION"))),
        ));
        let auth = config.cluster.auth_layer().map_err(unusable)?;
        let headers = config.cluster.extra_headers_layer().map_err(unusable)?;

        let mut for_tls = config.cluster.clone();
        let user = std::mem::take(&mut for_tls.auth_info);
        // A program that gave no token gives a certificate.
        for_tls.auth_info.exec = user.exec.filter(|_| auth.is_none());
        let mut tls = for_tls.rustls_client_config().map_err(unusable)?;
        let chain = content(
            user.client_certificate_data.as_deref(),
            user.client_certificate.as_deref(),
        )?;
        let key = content(
            user.client_key_data
                .as_ref()
                .map(ExposeSecret::expose_secret),
            user.client_key.as_deref(),
        )?;
        if let Some((chain, key)) = chain.zip(key) {
            // rustls would parse the certificate, and refuse version 1, which `openssl x509 -req`
            // makes.
            let chain = CertificateDer::pem_slice_iter(&chain)
                .collect::<Result<Vec<_>, _>>()
                .ok()
                .filter(|chain| !chain.is_empty());
            let key = PrivateKeyDer::from_pem_slice(&key)
                .map_err(|_| unusable("the client's key is not in PEM"))?;
            let key = tls
                .crypto_provider()
                .key_provider
                .load_private_key(key)
                .map_err(|_| {
                    unusable(
                        "the client's key is of an unknown kind; use RSA of 2048 bits or more, \
                         P-256, P-384 or Ed25519",
                    )
                })?;
            let identity = CertifiedKey::new(
                chain.ok_or_else(|| unusable("the client's certificate is not in PEM"))?,
                key,
            );
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        let server_name = config
            .cluster
            .tls_server_name
            .clone()
            .map(ServerName::try_from)
            .transpose()
            .map_err(unusable)?;
        Ok(Self {
            config,
            auth,
            headers,
            tls,
            server_name,
        })
    }

    /// It has no connection yet.
    pub(crate) fn new_pool(&self) -> Pool {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(self.config.cluster.connect_timeout);
        let builder = || {
            HttpsConnectorBuilder::new()
                .with_tls_config(self.tls.clone())
                .https_or_http()
        };
        let to_server = match self.server_name.clone() {
            Some(name) => builder().with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder(),
        };
        let to_server = to_server.enable_http1();
        match &self.config.proxy {
            None => self.pool_over(to_server.wrap_connector(tcp)),
            Some(proxy)
                if proxy
                    .uri()
                    .scheme_str()
                    .is_some_and(|scheme| scheme.starts_with("socks")) =>
            {
                let address = format!(
                    "socks5://{}:{}",
                    proxy.uri().host().unwrap_or_default(),
                    proxy.uri().port_u16().unwrap_or(1080)
                );
                let socks = SocksV5::new(
                    address
                        .parse::<Uri>()
                        .unwrap_or_else(|_| proxy.uri().clone()),
                    tcp,
                );
                let socks = proxy
                    .raw_auth()
                    .into_iter()
                    .fold(socks, |socks, (user, password)| {
                        socks.with_auth(user.into(), password.into())
                    });
                self.pool_over(to_server.wrap_connector(socks))
            }
            Some(proxy) => {
                let tunnel = Tunnel::new(
                    proxy.uri().clone(),
                    builder().enable_http1().wrap_connector(tcp),
                );
                self.pool_over(
                    to_server.wrap_connector(
                        proxy
                            .basic_auth()
                            .cloned()
                            .into_iter()
                            .fold(tunnel, Tunnel::with_auth),
                    ),
                )
            }
        }
    }

    fn pool_over(&self, connector: impl Connect + Clone + Send + Sync + 'static) -> Pool {
        let pool = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build::<_, Body>(connector);
        let layers = ServiceBuilder::new()
            .layer(self.config.cluster.base_uri_layer())
            .option_layer(self.auth.as_ref())
            .layer(&self.headers);
        Pool::new(layers.map_err(BoxError::from).service(pool))
    }
}
