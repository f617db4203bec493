//! Whether a host is fit to become a node: kubeadm's checks under kubeadm's names, each with its fix.
//!
//! Checks that need more than the host (`KubernetesVersion`, `ExternalEtcdVersion`, `ImagePull`) are the caller's, who
//! makes a [`Finding`] of each and passes it through the same [`Ignored`].

mod probes;
mod proxy;
mod sets;
mod system;

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use futures::future::join_all;

pub use probes::ASIDE;
pub use sets::{ControlPlane, Etcd, Join, Listeners, Node};

use crate::net::Family;

/// One thing to check.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Check {
    /// This process runs as root.
    IsPrivilegedUser,
    /// There are at least this many CPUs.
    NumCpu(usize),
    /// There are at least this many MiB of memory.
    Mem(u64),
    /// No swap is on.
    Swap,
    /// Nothing listens on this TCP port, at this address or else at any.
    Port(u16, Option<IpAddr>),
    /// There is no such file.
    FileAvailable(PathBuf),
    /// This directory is missing or empty.
    DirAvailable(PathBuf),
    /// This file begins with this text.
    FileContent(PathBuf, &'static str),
    /// This program is on `PATH`.
    FileExisting(&'static str),
    /// This file, with which the API server reaches an external etcd, exists.
    ExternalEtcdClientCertificates(PathBuf),
    /// This node name resolves.
    Hostname(String),
    /// The kubelet's unit exists and is enabled.
    ServiceKubelet,
    /// The installed kubelet is version 1.N, with N in this range.
    KubeletVersion(RangeInclusive<u64>),
    /// firewalld is not running, as it might close these ports.
    Firewalld(Vec<u16>),
    /// The container runtime at this endpoint is ready.
    Cri(String),
    /// The container runtime at this endpoint tells the kubelet its cgroup driver.
    ContainerRuntimeVersion(String),
    /// The kernel has the version, options and cgroup controllers that Kubernetes needs.
    SystemVerification {
        /// cgroup v1 is an error if the installed kubelet is of this minor version or a later one.
        cgroup_v1_fails_from: u64,
    },
    /// HTTPS to this host does not go through a proxy.
    HttpProxy(String),
    /// HTTPS to this subnet, given as its address and prefix length, does not go through a proxy.
    HttpProxyCidr(IpAddr, u8),
}

/// Something wrong with the host. It displays as kubeadm's `[ERROR Name]: message`, without the fix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// The check's name, as `--ignore-preflight-errors` takes it.
    pub name: String,
    /// Whether it stops the command.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub fix: String,
}

/// Whether a finding stops the command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// It does.
    Error,
    /// It is only reported.
    Warning,
}

/// The checks named by `--ignore-preflight-errors` and `ignorePreflightErrors`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ignored(Vec<String>);

/// Runs checks side by side, each once, and returns all that they found in their order. Ignored errors are warnings.
pub async fn run(checks: &[Check], ignored: &Ignored) -> Vec<Finding> {
    // Two probes of one port would find each other.
    let distinct =
        checks.iter().enumerate().filter(|(at, check)| !checks.iter().take(*at).any(|other| other == *check));
    let running: Vec<_> = distinct.map(|(_, check)| check.findings()).collect();
    join_all(running).await.into_iter().flatten().map(|finding| ignored.apply(finding)).collect()
}

impl Check {
    /// That the kernel forwards packets of this family.
    pub fn forwarding(family: Family) -> Self {
        let path = match family {
            Family::V4 => "/proc/sys/net/ipv4/ip_forward",
            Family::V6 => "/proc/sys/net/ipv6/conf/default/forwarding",
        };
        Self::FileContent(path.into(), "1")
    }

    /// The name that kubeadm gives this check.
    pub fn name(&self) -> String {
        let with_path = |kind: &str, path: &Path| format!("{kind}-{}", path.to_string_lossy().replace('/', "-"));
        match self {
            Self::IsPrivilegedUser => "IsPrivilegedUser".into(),
            Self::NumCpu(_) => "NumCPU".into(),
            Self::Mem(_) => "Mem".into(),
            Self::Swap => "Swap".into(),
            Self::Port(port, _) => format!("Port-{port}"),
            Self::FileAvailable(path) => with_path("FileAvailable", path),
            Self::DirAvailable(path) => with_path("DirAvailable", path),
            Self::FileContent(path, _) => with_path("FileContent", path),
            Self::FileExisting(program) => format!("FileExisting-{program}"),
            Self::ExternalEtcdClientCertificates(_) => "ExternalEtcdClientCertificates".into(),
            Self::Hostname(_) => "Hostname".into(),
            Self::ServiceKubelet => "Service-Kubelet".into(),
            Self::KubeletVersion(_) => "KubeletVersion".into(),
            Self::Firewalld(_) => "Firewalld".into(),
            Self::Cri(_) => "CRI".into(),
            Self::ContainerRuntimeVersion(_) => "ContainerRuntimeVersion".into(),
            Self::SystemVerification { .. } => "SystemVerification".into(),
            Self::HttpProxy(_) => "HTTPProxy".into(),
            Self::HttpProxyCidr(..) => "HTTPProxyCIDR".into(),
        }
    }

    /// Whether a node that is already set up, wholly or in part, fails this check. A resumed run leaves these out.
    pub fn expects_fresh_host(&self) -> bool {
        matches!(self, Self::Port(..) | Self::FileAvailable(_) | Self::DirAvailable(_))
    }

    async fn findings(&self) -> Vec<Finding> {
        let (check, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let outcome =
            tokio::task::spawn_blocking(move || check.probe(&runtime).map_err(|error| error.to_string())).await;
        let problems = outcome.unwrap_or_else(|error| Err(error.to_string())).unwrap_or_else(|message| {
            vec![Problem::error(message, "the check itself could not run: fix that, or ignore it by name")]
        });
        let finding = |Problem { severity, message, fix }| Finding { name: self.name(), severity, message, fix };
        problems.into_iter().map(finding).collect()
    }

    fn probe(&self, runtime: &tokio::runtime::Handle) -> crate::Result<Vec<Problem>> {
        let problem = match self {
            Self::IsPrivilegedUser => probes::privileged_user(),
            Self::NumCpu(least) => probes::cpus(*least),
            Self::Mem(least) => probes::memory(*least),
            Self::Swap => probes::swap()?,
            Self::Port(port, address) => probes::port(*port, *address),
            Self::FileAvailable(path) => probes::file_available(path)?,
            Self::DirAvailable(path) => probes::dir_available(path)?,
            Self::FileContent(path, content) => probes::file_content(path, content)?,
            Self::FileExisting(program) => probes::program(program),
            Self::ExternalEtcdClientCertificates(path) => probes::etcd_client_file(path)?,
            Self::Hostname(name) => probes::hostname(name),
            Self::ServiceKubelet => probes::kubelet_service(),
            Self::KubeletVersion(minors) => probes::kubelet_version(minors),
            Self::Firewalld(ports) => probes::firewalld(ports),
            Self::Cri(endpoint) => runtime.block_on(probes::container_runtime(endpoint)),
            Self::ContainerRuntimeVersion(endpoint) => runtime.block_on(probes::runtime_config(endpoint)),
            Self::SystemVerification { cgroup_v1_fails_from } => return system::verify(*cgroup_v1_fails_from),
            Self::HttpProxy(host) => proxy::Settings::from_environment().check_host(host),
            Self::HttpProxyCidr(address, length) => proxy::Settings::from_environment().check_subnet(*address, *length),
        };
        Ok(Vec::from_iter(problem))
    }
}

impl Ignored {
    /// Takes names in any letter case, and `all`. Unknown names are no error, as one list serves many versions.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(names.into_iter().map(|name| name.as_ref().trim().to_lowercase()).collect())
    }

    /// Whether errors of this check are ignored.
    pub fn contains(&self, check: &str) -> bool {
        self.0.iter().any(|name| name == "all" || *name == check.to_lowercase())
    }

    /// Turns an ignored error into a warning.
    pub fn apply(&self, finding: Finding) -> Finding {
        if self.contains(&finding.name) { Finding { severity: Severity::Warning, ..finding } } else { finding }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "ERROR" } else { "WARNING" };
        write!(f, "[{severity} {}]: {}", self.name, self.message)
    }
}

/// A finding that has yet to get its check's name.
#[derive(Debug)]
struct Problem {
    severity: Severity,
    message: String,
    fix: String,
}

impl Problem {
    fn error(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), fix: fix.into() }
    }

    fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message, fix) }
    }
}
