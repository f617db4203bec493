//! The ways to get a client.

use std::path::Path;

use host::proxy::Proxies;

use super::{
    Api,
    kubeconfig::{self, Reason},
};
use crate::{Error, Result, error::root_cause};

/// A server and the credentials for it. Nothing has been dialled yet.
#[derive(Clone)]
pub struct Access(kube::Config);

impl Access {
    /// What the current context of a kubeconfig file names.
    pub async fn from_file(path: &Path) -> Result<Self> {
        let directory = path.parent().unwrap_or(path);
        let load = || kubeconfig::load(&kubeconfig::read(path)?, directory, &Proxies::from_environment());
        Self::new(load(), path.display())
    }

    /// What the current context of a kubeconfig held in memory names. `source` is for errors.
    pub async fn from_text(text: &str, source: &str) -> Result<Self> {
        Self::new(kubeconfig::load(text.as_bytes(), Path::new(""), &Proxies::from_environment()), source)
    }

    /// No credentials, and the host's own CA bundle as trust.
    pub async fn anonymous(server: &str) -> Result<Self> {
        Self::new(kubeconfig::for_server(parse_url(server)?, None, &Proxies::from_environment()), server)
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

    /// Makes the client.
    pub fn client(self) -> Result<Api> {
        let server = self.0.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = super::transport::client(self.0)
            .map_err(|error| Error::Credentials { source_name: server.clone(), cause: root_cause(&error) })?;
        Ok(Api::new(client, server))
    }

    fn new(loaded: Result<kube::Config, Reason>, source: impl ToString) -> Result<Self> {
        loaded
            .map(Self)
            .map_err(|cause| Error::Credentials { source_name: source.to_string(), cause: cause.to_string() })
    }
}

fn parse_url(server: &str) -> Result<http::Uri> {
    server.parse().map_err(|_| Error::BadUrl(server.to_owned()))
}
