//! The library's client, on sockets that send at once.
//!
//! The library's default sockets leave Nagle's algorithm on. A connection's first request then waits 40 ms for the
//! server to acknowledge the end of the TLS handshake.

use std::time::Duration;

use hyper_util::{
    client::legacy::{Builder, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use tokio::time::timeout;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tower::{BoxError, ServiceBuilder, ServiceExt};

/// For TCP and TLS together. A slow host needs as long as kubeadm gives it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn client(mut config: kube::Config) -> kube::Result<kube::Client> {
    if config.proxy_url.is_some() {
        (config.default_retry, config.connect_timeout) = (false, Some(CONNECT_TIMEOUT));
        return config.try_into();
    }
    // This fails only if a provider is already installed.
    aws_lc_rs::default_provider().install_default().ok();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let connector = tls.map_future(|dial| Box::pin(async { timeout(CONNECT_TIMEOUT, dial).await? }));
    let pool = Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace))
}
