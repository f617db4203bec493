//! The container runtime, through its CRI socket. Every call has a timeout.

mod calls;
mod containerd;
mod job;
mod log;
mod pods;

use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use k8s_cri::v1;
use k8s_cri::v1::image_service_client::ImageServiceClient;
use k8s_cri::v1::runtime_service_client::RuntimeServiceClient;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

pub use calls::blames_absent_runtime;
pub use job::Job;
pub use pods::{Container, ContainerState, PodSandbox};

use crate::{Error, Result};
use calls::{found, retry, root_cause, within};

/// The endpoint that is assumed when no runtime is found.
pub const DEFAULT_ENDPOINT: &str = "unix:///var/run/containerd/containerd.sock";
const KNOWN_ENDPOINTS: [&str; 3] =
    [DEFAULT_ENDPOINT, "unix:///var/run/crio/crio.sock", "unix:///var/run/cri-dockerd.sock"];

/// The kubelet's `runtimeRequestTimeout`. A busy runtime answers slowly, and has not failed.
const QUERY_TIMEOUT: Duration = Duration::from_mins(2);
/// For cheap status calls, which callers use to detect a hung runtime.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
/// CRI reports no progress, so a slow link cannot be told from a dead one.
const PULL_TIMEOUT: Duration = Duration::from_mins(30);
/// As in the kubelet. The default of 4 MiB is too little for the containers of a full node.
const MAX_MESSAGE: usize = 16 << 20;

/// The endpoint of the one runtime that listens on a well-known socket, or [`DEFAULT_ENDPOINT`] if none does.
pub fn detect_endpoint() -> Result<String> {
    detect_among(&KNOWN_ENDPOINTS)
}

/// A connection to a container runtime. Clones share it. Calls about pods wait for a runtime that restarts.
#[derive(Debug, Clone)]
pub struct Runtime {
    endpoint: String,
    channel: Channel,
}

/// Which runtime answers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    /// Such as `containerd`.
    pub name: String,
    /// The runtime's own version.
    pub version: String,
}

/// How a runtime is doing and how it is set up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuntimeStatus {
    /// Why it cannot run containers, if it cannot. A missing pod network is no such reason.
    pub not_ready: Option<String>,
    /// Whether it has a pod network.
    pub network_ready: bool,
    /// The pause image that it uses, if it tells.
    pub sandbox_image: Option<String>,
    /// `systemd` or `cgroupfs`, if it tells.
    pub cgroup_driver: Option<&'static str>,
    /// Whether it tells kubelets too, which then use that driver whatever their own settings say.
    pub dictates_cgroup_driver: bool,
}

impl Runtime {
    /// Connects to `unix:///path`, or to a bare path. Fails at once if no runtime listens there.
    pub async fn connect(endpoint: &str) -> Result<Self> {
        UnixStream::connect(required_path(endpoint)?).await.map_err(|error| no_answer(endpoint, error))?;
        Self::connect_lazily(endpoint)
    }

    /// Connects with the first call. Use this in the middle of a change, when the runtime may be restarting.
    pub fn connect_lazily(endpoint: &str) -> Result<Self> {
        let path = required_path(endpoint)?;
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            async move { UnixStream::connect(path).await.map(TokioIo::new) }
        });
        // The address only fills HTTP/2's authority header: the connector decides what is dialled.
        let target = Endpoint::from_static("http://localhost").connect_timeout(STATUS_TIMEOUT);
        Ok(Self { endpoint: endpoint.into(), channel: target.connect_with_connector_lazy(connector) })
    }

    /// The runtime's name and version.
    pub async fn version(&self) -> Result<Version> {
        let reply = within(STATUS_TIMEOUT, self.runtime().version(v1::VersionRequest::default())).await;
        let reply = reply.map_err(self.failed("tell its version"))?;
        Ok(Version { name: reply.runtime_name, version: reply.runtime_version })
    }

    /// The runtime's health and settings.
    pub async fn status(&self) -> Result<RuntimeStatus> {
        let reply = within(STATUS_TIMEOUT, self.runtime().status(v1::StatusRequest { verbose: true })).await;
        let mut status = read_status(&reply.map_err(self.failed("tell its status"))?);
        // Newer runtimes answer this question directly.
        let config = within(STATUS_TIMEOUT, self.runtime().runtime_config(v1::RuntimeConfigRequest {})).await;
        if let Some(linux) = config.ok().and_then(|config| config.linux) {
            status.cgroup_driver = Some(driver_name(linux.cgroup_driver() == v1::CgroupDriver::Systemd));
            status.dictates_cgroup_driver = true;
        }
        Ok(status)
    }

    /// Whether the runtime has an image.
    pub async fn has_image(&self, image: &str) -> Result<bool> {
        let request = v1::ImageStatusRequest { image: Some(image_spec(image)), verbose: false };
        let reply = found(within(QUERY_TIMEOUT, self.images().image_status(request)).await);
        Ok(reply.map_err(self.failed(format!("look for {image}")))?.is_some_and(|reply| reply.image.is_some()))
    }

    /// Pulls an image, trying a few times as registries drop connections, unless the registry has no such image.
    pub async fn pull_image(&self, image: &str) -> Result<()> {
        let pull = || async {
            let request = v1::PullImageRequest { image: Some(image_spec(image)), ..Default::default() };
            within(PULL_TIMEOUT, self.images().pull_image(request)).await
        };
        retry(pull).await.map(drop).map_err(self.failed(format!("pull {image}")))
    }

    fn runtime(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    fn images(&self) -> ImageServiceClient<Channel> {
        ImageServiceClient::new(self.channel.clone())
    }

    fn failed(&self, action: impl Into<String>) -> impl FnOnce(Status) -> Error {
        move |status| {
            let detail = match status.code() {
                Code::Unimplemented => format!("it does not serve CRI v1 ({})", status.message()),
                _ => root_cause(&status),
            };
            Error::Cri { endpoint: self.endpoint.clone(), action: action.into(), detail }
        }
    }
}

fn no_answer(endpoint: &str, cause: impl ToString) -> Error {
    Error::Cri { endpoint: endpoint.into(), action: "answer".into(), detail: cause.to_string() }
}

fn required_path(endpoint: &str) -> Result<PathBuf> {
    socket_path(endpoint).ok_or_else(|| no_answer(endpoint, "only unix:// endpoints are supported"))
}

fn socket_path(endpoint: &str) -> Option<PathBuf> {
    let path = Path::new(endpoint.strip_prefix("unix://").unwrap_or(endpoint));
    path.is_absolute().then(|| path.to_owned())
}

fn detect_among(endpoints: &[&str]) -> Result<String> {
    let listens = |endpoint: &str| socket_path(endpoint).is_some_and(|path| BlockingStream::connect(path).is_ok());
    let mut listening: Vec<String> = endpoints.iter().filter(|one| listens(one)).map(|one| (*one).into()).collect();
    if listening.len() > 1 {
        return Err(Error::ManyRuntimes(listening));
    }
    Ok(listening.pop().unwrap_or_else(|| DEFAULT_ENDPOINT.into()))
}

/// CRI-O checks its signature policy against `user_specified_image`, and creates no container without it.
fn image_spec(image: &str) -> v1::ImageSpec {
    v1::ImageSpec { image: image.into(), user_specified_image: image.into(), ..Default::default() }
}

fn driver_name(systemd: bool) -> &'static str {
    if systemd { "systemd" } else { "cgroupfs" }
}

fn read_status(reply: &v1::StatusResponse) -> RuntimeStatus {
    let condition = |name: &str| reply.status.as_ref()?.conditions.iter().find(|condition| condition.r#type == name);
    let config = reply.info.get("config").and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let setting = |pointer: &str| config.as_ref()?.pointer(pointer);
    let default_runtime = setting("/containerd/defaultRuntimeName").and_then(|name| name.as_str());
    let systemd =
        default_runtime.and_then(|name| setting(&format!("/containerd/runtimes/{name}/options/SystemdCgroup")));
    RuntimeStatus {
        not_ready: condition("RuntimeReady")
            .filter(|ready| !ready.status)
            .map(|ready| format!("{}: {}", ready.reason, ready.message)),
        network_ready: condition("NetworkReady").is_some_and(|ready| ready.status),
        sandbox_image: setting("/sandboxImage").and_then(|image| image.as_str()).map(str::to_owned),
        cgroup_driver: systemd.and_then(|systemd| systemd.as_bool()).map(driver_name),
        dictates_cgroup_driver: false,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn exactly_one_runtime_may_listen() {
        let dir = tempfile::tempdir().unwrap();
        let [a, b] = ["a", "b"].map(|name| format!("unix://{}/{name}", dir.path().display()));
        assert_eq!(detect_among(&[&a, &b]).unwrap(), DEFAULT_ENDPOINT);
        let _b = UnixListener::bind(dir.path().join("b")).unwrap();
        assert_eq!(detect_among(&[&a, &b]).unwrap(), b);
        let _a = UnixListener::bind(dir.path().join("a")).unwrap();
        assert!(matches!(detect_among(&[&a, &b]), Err(Error::ManyRuntimes(both)) if both == [a, b]));
    }

    #[tokio::test]
    async fn a_missing_socket_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let endpoint = format!("unix://{}/gone.sock", dir.path().display());
        let error = Runtime::connect(&endpoint).await.unwrap_err().to_string();
        assert!(error.contains(&endpoint) && error.contains("No such file"), "{error}");
        assert_eq!(socket_path("tcp://localhost:1"), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_runtime_times_out() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("silent.sock");
        let _listener = UnixListener::bind(&path).unwrap();
        let asked = async { Runtime::connect(path.to_str().unwrap()).await?.version().await };
        assert!(matches!(asked.await, Err(Error::Cri { .. })));
    }

    #[tokio::test(start_paused = true)]
    async fn a_runtime_that_stays_away_is_named_with_the_cause() {
        let dir = tempfile::tempdir().unwrap();
        let endpoint = format!("unix://{}/gone.sock", dir.path().display());
        let error = Runtime::connect_lazily(&endpoint).unwrap().containers().await.unwrap_err().to_string();
        assert!(error.contains(&endpoint) && error.contains("no answer within 60 s: No such file"), "{error}");
    }

    #[test]
    fn containerds_settings_are_read_from_its_status() {
        let config = r#"{"sandboxImage": "pause:3.10",
            "containerd": {"defaultRuntimeName": "runc", "runtimes": {"runc": {"options": {"SystemdCgroup": false}}}}}"#;
        let status =
            read_status(&v1::StatusResponse { info: [("config".into(), config.into())].into(), ..Default::default() });
        assert_eq!((status.sandbox_image.as_deref(), status.cgroup_driver), (Some("pause:3.10"), Some("cgroupfs")));
    }
}
