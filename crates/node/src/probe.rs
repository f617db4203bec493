//! Asking a health endpoint.

use std::time::Duration;

use cluster::{Access, Api};
use render::pods::Component;

use crate::{Result, manifest::Manifest};

/// As in the probes that the kubelet makes.
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

/// A health endpoint.
pub struct Probe {
    api: Api,
    path: String,
}

impl Probe {
    /// The endpoint at `url`. Its certificate is not checked: components sign their own.
    pub async fn new(url: &str) -> Result<Self> {
        let (server, path) = split_url(url);
        Ok(Self::through(&Access::unverified(server).await?.direct().client()?, path))
    }

    /// Succeeds if the answer is good.
    pub async fn ask(&self) -> cluster::Result<()> {
        self.api.text(&self.path).await.map(drop)
    }

    /// The URL that it asks.
    pub fn url(&self) -> String {
        format!("{}{}", self.api.server(), self.path)
    }

    fn through(api: &Api, path: &str) -> Self {
        Self { api: api.with_timeout(PROBE_TIMEOUT), path: path.to_owned() }
    }

    /// A component's readiness endpoint, if it has one. `api` is for this host's API server.
    pub async fn of(manifest: &Manifest, api: &Api) -> Result<Option<Self>> {
        Ok(match (manifest.component, render::pods::readiness_url(manifest.component, &manifest.pod)) {
            (Component::ApiServer, url) => {
                Some(Self::through(api, url.as_deref().map_or("/readyz", |url| split_url(url).1)))
            }
            (_, Some(url)) => Some(Self::new(&url).await?),
            (_, None) => None,
        })
    }
}

/// Splits a URL before its path.
pub fn split_url(url: &str) -> (&str, &str) {
    url.match_indices('/').nth(2).map_or((url, "/"), |(at, _)| url.split_at(at))
}

/// The host and port of a URL, as they are written.
pub fn authority(url: &str) -> &str {
    split_url(url).0.rsplit('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[tokio::test]
    async fn a_slow_host_gets_seconds_to_answer() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let probe = Probe::new(&format!("http://{}/healthz", listener.local_addr().unwrap())).await.unwrap();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            std::thread::sleep(Duration::from_secs(3));
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").unwrap();
        });
        probe.ask().await.unwrap();
    }
}
