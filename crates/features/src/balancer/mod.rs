//! The node-local balancer's files, and putting it between the kubelet and the API.

mod choice;
mod probe;
mod proxy;
pub mod service;

use std::{net::SocketAddr, path::Path, time::Duration};

use cluster::{Access, Api, Deadline};
use host::files;
use jiff::Timestamp;
use node::{Failure, Result, api_servers::Members, kubelet, pods, state, units::Unit};
use render::{kubeconfig::Kubeconfig, paths::KUBELET_CONF};
use serde::{Deserialize, Serialize};

/// Where the balancer listens.
pub const ADDRESS: &str = "127.0.0.1:6445";
/// A SAN that every API server's certificate has. None has a loopback address.
const SERVER_NAME: &str = "kubernetes";
/// An API server answers this at once, whatever its state.
const PING: &str = "/livez/ping";

const SETTINGS_FILE: &str = "balancer.json";
/// Its service.
pub const UNIT: Unit = Unit {
    name: "kubewright-balancer",
    description: "Loopback proxy from the kubelet to every Kubernetes API server",
    arguments: "balancer",
    environment: None,
};
/// The unit holds a second copy of the endpoint, since nothing else on a worker says where its cluster is.
const ENDPOINT_VARIABLE: &str = "KUBEWRIGHT_BALANCER_ENDPOINT";

/// What `init` or `join` tells the balancer.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// This host's own API server.
    pub local: Option<SocketAddr>,
    /// The `host:port` that the cluster is known by.
    pub endpoint: String,
    /// The cluster's CA, which a reset removes.
    pub ca_file: String,
}

impl Settings {
    /// Reads them.
    pub fn load() -> Result<Self> {
        let unset =
            || Failure::new(format!("{}/{SETTINGS_FILE} does not exist: 'init' and 'join' write it", state::DIR));
        state::load(SETTINGS_FILE)?.ok_or_else(unset)
    }

    /// Brings `known` up to date from the file. A missing or damaged file is written again, from `known` or the host.
    pub fn refresh(known: &mut Option<Self>) -> Result {
        let stored = state::load_cache(SETTINGS_FILE);
        if let Ok(Some(stored)) = stored {
            *known = Some(stored);
            return Ok(());
        }
        *known = known.take().or_else(Self::of_this_host);
        stored?;
        let rebuilt = known.as_ref().ok_or_else(|| {
            Failure::new(format!("{}/{SETTINGS_FILE} is missing or damaged: using only known API servers", state::DIR))
        })?;
        state::store(SETTINGS_FILE, rebuilt)?;
        tracing::warn!("{}/{SETTINGS_FILE} was missing or damaged, and has been written again", state::DIR);
        Ok(())
    }

    fn of_this_host() -> Option<Self> {
        let endpoint = std::env::var(ENDPOINT_VARIABLE).ok()?;
        Some(Self { local: pods::local_api_server(), endpoint, ca_file: node::inputs::ca_file() })
    }
}

/// The balancer's URL.
pub fn url() -> String {
    format!("https://{ADDRESS}")
}

/// Makes a kubeconfig go through the balancer.
pub fn route(kubeconfig: &mut Kubeconfig) {
    kubeconfig.set_server(&url());
    kubeconfig.set_tls_server_name(Some(SERVER_NAME));
}

/// A client with the kubelet's certificate, for the API server at `address`, a `host:port`.
pub async fn as_kubelet(address: &str) -> cluster::Result<Api> {
    Access::from_file(Path::new(KUBELET_CONF)).await?.at(&format!("https://{address}"))?.named(SERVER_NAME).client()
}

/// Why a worker's balancer could not reach the server that `access` names, although its kubelet can.
///
/// The balancer dials directly with the TLS server name `kubernetes`, so it gets through neither a proxy nor an
/// endpoint that routes by SNI. A server that answers neither way is just down, which is not an obstacle.
pub async fn obstacle(access: Access, timeout: Duration) -> Result<Option<cluster::Error>> {
    let usual = access.clone().client()?.with_timeout(timeout);
    if usual.server() == url() {
        return Ok(None);
    }
    Ok(only_directly_unreachable(
        &usual,
        &access.at(usual.server())?.named(SERVER_NAME).client()?.with_timeout(timeout),
    )
    .await)
}

async fn only_directly_unreachable(usual: &Api, direct: &Api) -> Option<cluster::Error> {
    let silence = async |api: &Api| api.text(PING).await.err().filter(|error| error.status().is_none());
    silence(direct).await?;
    // The server may have come up in between.
    if silence(usual).await.is_none() { silence(direct).await } else { None }
}

/// Repairs the `kubelet.conf` of a kubelet that bootstraps through the balancer, and says whether it is such a file.
///
/// The kubelet leaves `tls-server-name` out of the file, but goes on using the one that it was started with.
pub fn restore_server_name() -> Result<bool> {
    let written = files::read_optional(KUBELET_CONF)?.and_then(|bytes| Kubeconfig::parse(&bytes).ok());
    let routed = written.is_some_and(|kubeconfig| kubeconfig.server() == url());
    if routed {
        route_kubelet()?;
    }
    Ok(routed)
}

/// Has the balancer run with `settings`.
pub fn launch(settings: &Settings) -> Result {
    let before = state::load_cache::<Settings>(SETTINGS_FILE)?;
    let new_settings = before.as_ref() != Some(settings);
    if new_settings {
        if before.is_some() {
            Members::forget()?;
        }
        state::store(SETTINGS_FILE, settings)?;
    }
    Unit { environment: Some(&format!("{ENDPOINT_VARIABLE}={}", settings.endpoint)), ..UNIT }.install(new_settings)
}

/// Returns once a request has passed through the balancer. A refusal counts, since an API server sent it.
pub async fn until_open(timeout: Duration) -> Result {
    let through = async || match as_kubelet(ADDRESS).await?.with_timeout(timeout).text(PING).await {
        Err(error) if error.status().is_none() => Err(error),
        _ => Ok(()),
    };
    Deadline::after(timeout).retry(through, cluster::Error::may_pass).await.map_err(|error| {
        let log = host::systemd::journal(UNIT.name, Timestamp::UNIX_EPOCH, 5).unwrap_or_default();
        Failure::new(format!("no API server answers through the node-local balancer: {error}"))
            .lines(log.iter().map(|line| format!("its log says: {line}")))
    })?;
    Ok(())
}

/// Points the kubelet at the balancer, which must be serving. Returns whether the kubelet had to be restarted.
pub fn connect_kubelet() -> Result<bool> {
    let stale = route_kubelet()?.is_yes() || !kubelet::is_current(KUBELET_CONF)?;
    if stale {
        kubelet::restart()?;
    }
    Ok(stale)
}

fn route_kubelet() -> Result<files::Changed> {
    node::kubeconfig::edit(render::paths::KUBELET_CONF, |kubeconfig| {
        route(kubeconfig);
        Ok(())
    })
}

/// Removes the service and its files, and says whether there was one.
pub fn remove() -> Result<bool> {
    let removed = UNIT.remove()?;
    state::remove(SETTINGS_FILE)?;
    Members::forget()?;
    Ok(removed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A client for a server that answers with 403, or for one that hangs up.
    async fn server(answers: bool) -> Api {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                if stream.read(&mut [0; 4096]).await.is_ok() && answers {
                    stream.write_all(b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n").await.unwrap();
                }
            }
        });
        Access::unverified(&url).await.unwrap().direct().client().unwrap()
    }

    #[tokio::test]
    async fn only_a_server_that_answers_the_kubelet_and_not_the_balancer_is_an_obstacle() {
        for (usual, direct, expected) in [(true, true, false), (true, false, true), (false, false, false)] {
            let found = only_directly_unreachable(&server(usual).await, &server(direct).await).await;
            assert_eq!(found.is_some(), expected, "{usual} {direct}");
        }
    }

    #[test]
    fn a_member_is_remembered_for_a_week_after_it_last_served() {
        let [a, b] = ["192.0.2.1:6443", "192.0.2.2:6443"].map(|text| text.parse().unwrap());
        let hour = |hours: i64| Timestamp::from_second(hours * 3600).unwrap();
        let mut members = Members::default();
        assert!(members.observe(&[a, b], hour(0)));
        assert!(!members.observe(&[a], hour(1)), "nothing to write down");
        members.observe(&[a], hour(100));
        members.observe(&[], hour(1000));
        assert_eq!(members.addresses().collect::<Vec<_>>(), [a, b]);
        assert!(members.observe(&[a], hour(1001)));
        assert_eq!(members.addresses().collect::<Vec<_>>(), [a]);
    }
}
