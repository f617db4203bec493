//! The ways to get a client.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};

use super::Api;
use crate::{Error, Result, error::root_cause};

/// A server and the credentials for it. Nothing has been dialled yet.
#[derive(Clone)]
pub struct Access(kube::Config);

impl Access {
    /// What the current context of a kubeconfig file names.
    pub async fn from_file(path: &Path) -> Result<Self> {
        let source = path.display().to_string();
        Self::from_parsed(Kubeconfig::read_from(path), &source).await
    }

    /// What the current context of a kubeconfig held in memory names. `source` is for errors.
    pub async fn from_text(text: &str, source: &str) -> Result<Self> {
        Self::from_parsed(Kubeconfig::from_yaml(text), source).await
    }

    /// No credentials, and the host's own CA bundle as trust.
    pub async fn anonymous(server: &str) -> Result<Self> {
        parse_url(server)?;
        // A kubeconfig is the only way to have the library apply HTTPS_PROXY and NO_PROXY.
        let text = serde_json::json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": server}}],
        });
        Self::from_text(&text.to_string(), server).await
    }

    /// No credentials, and no check of who answers: for what is verified in another way, or is only a health probe.
    pub async fn unverified(server: &str) -> Result<Self> {
        let mut access = Self::anonymous(server).await?;
        access.0.accept_invalid_certs = true;
        // With no roots at all, the library would insist on loading the host's.
        access.0.root_cert = Some(Vec::new());
        Ok(access)
    }

    /// The same credentials for another server, which is dialled directly and checked under its own address.
    pub fn at(mut self, server: &str) -> Result<Self> {
        self.0.cluster_url = parse_url(server)?;
        self.0.tls_server_name = None;
        Ok(self.direct())
    }

    /// Uses no proxy, as is right for a server on this host.
    pub fn direct(mut self) -> Self {
        self.0.proxy_url = None;
        self
    }

    /// Checks the server's certificate for `name` rather than for the address that is dialled.
    pub fn named(mut self, name: &str) -> Self {
        self.0.tls_server_name = Some(name.to_owned());
        self
    }

    /// Verifies the server, against just these DER certificates.
    pub fn trusting(mut self, roots: Vec<Vec<u8>>) -> Self {
        self.0.accept_invalid_certs = false;
        self.0.root_cert = Some(roots);
        self
    }

    /// Makes the client. Key and certificate files are read now.
    pub fn client(self) -> Result<Api> {
        let server = self.0.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = super::transport::client(self.0)
            .map_err(|error| Error::Credentials { source_name: server.clone(), cause: root_cause(&error) })?;
        Ok(Api::new(client, server))
    }

    async fn from_parsed(parsed: Result<Kubeconfig, kube::config::KubeconfigError>, source: &str) -> Result<Self> {
        let unusable = |error: kube::config::KubeconfigError| {
            // A parser's message quotes the line at fault, which may hold a key or a token.
            let cause = root_cause(&error).lines().next().unwrap_or_default().to_owned();
            Error::Credentials { source_name: source.to_owned(), cause }
        };
        let options = KubeConfigOptions::default();
        kube::Config::from_custom_kubeconfig(parsed.map_err(unusable)?, &options).await.map(Self).map_err(unusable)
    }
}

fn parse_url(server: &str) -> Result<http::Uri> {
    server.parse().map_err(|_| Error::BadUrl(server.to_owned()))
}
