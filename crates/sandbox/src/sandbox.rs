//! A sandbox's directory, and the commands that act on it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Serialize;

use crate::cache::Cache;
use crate::error::At;
use crate::host::{self, Host};
use crate::hub::{self, Hub};
use crate::progress::in_parallel;
use crate::spec::Node;
use crate::{Error, IpFamily, Name, Progress, Result, Role, Slowness, Spec, Version};
use crate::{boot, cluster, disk, files, images, network, programs, slow, tool};

const HOME_VARIABLE: &str = "KUBEWRIGHT_SANDBOX_DIR";
const DEFAULT_HOME: &str = "/var/lib/kubewright-sandbox";

/// A sandbox by name, which need not exist yet.
pub struct Sandbox {
    name: Name,
    /// Holds the cache and all sandboxes.
    home: PathBuf,
    progress: Progress,
}

/// What `status` reports.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The sandbox's name.
    pub name: String,
    /// The version that it was started with.
    pub kubernetes_version: Version,
    /// The kubeconfig for the machine, if `up` made a cluster.
    pub kubeconfig: Option<PathBuf>,
    /// A kubectl that runs on the machine.
    pub kubectl: PathBuf,
    /// The directory that hosts see as `/shared`.
    pub shared: PathBuf,
    /// The hosts, control planes first.
    pub nodes: Vec<NodeStatus>,
}

/// What `status` reports of a host.
#[derive(Debug, Serialize)]
pub struct NodeStatus {
    /// Its host name and Node name.
    pub name: String,
    /// What `up` makes of it.
    pub role: Role,
    /// Its addresses, first the one that its name resolves to.
    pub addresses: Vec<IpAddr>,
    /// Whether it has power.
    pub running: bool,
    /// Whether it is cut off from the others.
    pub cut: bool,
    /// Whether it is slowed down.
    pub slow: bool,
}

impl Sandbox {
    /// Finds the place of a sandbox. Only root may use one.
    pub fn named(name: Name, progress: Progress) -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Err(Error::NotRoot);
        }
        // The hosts' root is a stranger to the machine's, and has to read what is made here.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        Self::locate(name, progress)
    }

    fn locate(name: Name, progress: Progress) -> Result<Self> {
        let home = std::env::var_os(HOME_VARIABLE).filter(|home| !home.is_empty()).unwrap_or(DEFAULT_HOME.into());
        let home = std::path::absolute(&home).at("find", &home)?;
        Ok(Self { name, home, progress })
    }

    /// Starts the hosts and, unless they are to stay bare, a cluster on them.
    pub fn up(&self, spec: &Spec) -> Result<()> {
        spec.check()?;
        self.check_machine(spec)?;
        let lock = self.lock()?;
        if self.dir().exists() {
            return Err(Error::Exists(self.name.to_string()));
        }
        let cache = Cache { dir: self.home.join("cache"), progress: self.progress };
        let fetched = programs::fetch(&cache, spec)?;

        let start = || {
            files::write(&self.dir().join("spec.json"), serde_json::to_vec(spec).at("write", self.dir())?)?;
            disk::create_common(&self.dir(), spec, &fetched)?;
            Hub(self).start(spec)?;
            let images = images::catalogue(&fetched);
            let store = cache.entry("images", &format!("{:?} {images:?}", fetched.debian), |store| {
                self.progress.step("Building images (first run only)", || self.fill_store(spec, &images, store))
            })?;
            let hosts = self.hosts(spec);
            self.progress.step("Booting the hosts", || {
                in_parallel(&hosts, |host| {
                    disk::create_host(&host.disk(), spec, &host.node, Some(&store))?;
                    host.power_on(spec)
                })
            })?;
            // From here on `down` and `off` may step in, which makes the rest fail.
            drop(lock);
            if spec.bare {
                return Ok(());
            }
            let kubeconfig = cluster::create(spec, &hosts, Hub(self).port()?.unwrap_or_default(), self.progress)?;
            self.hand_over(&kubeconfig)
        };
        start().map_err(|cause| Error::Unfinished { name: self.name.to_string(), cause: Box::new(cause) })
    }

    /// Ends and removes all that is there of the sandbox. Says whether anything was.
    pub fn down(&self) -> Result<bool> {
        let _lock = self.lock()?;
        let existed = self.dir().exists();
        let halted = in_parallel(&files::list(&self.dir().join("hosts"))?, |dir| host::halt(dir));
        Hub(self).stop().and(halted)?;
        files::remove(&self.dir())?;
        Ok(existed)
    }

    /// Describes the sandbox and its hosts.
    pub fn status(&self) -> Result<Status> {
        let spec = self.spec()?;
        let describe = |host: Host| NodeStatus {
            addresses: spec.ip_family.of_hosts().iter().map(|ip| ip.address(host.node.number)).collect(),
            running: host.pid().is_some(),
            cut: host.is_cut(),
            slow: host.is_slow(),
            role: host.node.role,
            name: host.node.name,
        };
        Ok(Status {
            name: self.name.to_string(),
            kubernetes_version: spec.kubernetes_version,
            kubeconfig: Some(self.dir().join("kubeconfig")).filter(|path| path.exists()),
            kubectl: self.dir().join(format!("releases/{}/kubectl", spec.kubernetes_version)),
            shared: self.dir().join(crate::spec::SHARED),
            nodes: self.hosts(&spec).into_iter().map(describe).collect(),
        })
    }

    /// Replaces this process with a command on a host.
    pub fn exec(&self, node: &str, words: &[OsString]) -> Result<Infallible> {
        Err(self.host(node)?.command(words)?.stdin(Stdio::inherit()).exec()).at("run", "nsenter")
    }

    /// Imports an image archive on every host. All have to be on, so that none is left without it.
    pub fn load(&self, archive: &Path) -> Result<()> {
        let hosts = self.hosts(&self.spec()?);
        if let Some(off) = hosts.iter().find(|host| host.pid().is_none()) {
            return Err(Error::Off(off.node.name.clone()));
        }
        if !archive.metadata().at("read", archive)?.is_file() {
            return Err(Error::Invalid(format!("{} is not a regular file", archive.display())));
        }
        in_parallel(&hosts, |host| {
            let mut import = host.command(&["ctr", "--namespace", "k8s.io", "images", "import", "-"])?;
            import.stdin(File::open(archive).at("read", archive)?);
            tool::run(&format!("importing {} on {}", archive.display(), host.node.name), &mut import).map(drop)
        })
    }

    /// Takes a host's power away. Its disk is kept.
    pub fn off(&self, node: &str) -> Result<()> {
        let _lock = self.lock()?;
        self.host(node)?.power_off()
    }

    /// Boots a host that is off, also after the machine itself was restarted.
    pub fn on(&self, node: &str) -> Result<()> {
        let _lock = self.lock()?;
        let (spec, host) = (self.spec()?, self.host(node)?);
        if Hub(self).pid().is_none() {
            // Hosts of a hub that has gone cannot be connected to a new one.
            self.hosts(&spec).iter().try_for_each(Host::power_off)?;
            Hub(self).start(&spec)?;
        }
        if host.pid().is_some() { Ok(()) } else { host.power_on(&spec) }
    }

    /// Partitions a host from all others.
    pub fn cut(&self, node: &str) -> Result<()> {
        let _lock = self.lock()?;
        self.host(node)?.set_cut(true)
    }

    /// Slows a host down until it is mended or loses its power.
    pub fn slow(&self, node: &str, slowness: Slowness) -> Result<()> {
        let _lock = self.lock()?;
        self.host(node)?.slow_down(slowness)
    }

    /// Ends a host's partition and its slowness.
    pub fn mend(&self, node: &str) -> Result<()> {
        let _lock = self.lock()?;
        let host = self.host(node)?;
        host.speed_up()?;
        host.set_cut(false)
    }

    /// Keeps a host slow. Only [`Sandbox::slow`] starts a process for this, as `sandbox throttle NODE`.
    pub fn run_throttle(name: Name, progress: Progress, node: &str, slowness: Slowness) -> Result<Infallible> {
        let sandbox = Self::locate(name, progress)?;
        slow::throttle(&sandbox.host(node)?.group()?, node, slowness)
    }

    /// Is the sandbox's hub. Only [`Sandbox::up`] and [`Sandbox::on`] start a process for this, as `sandbox hub`.
    pub fn run_hub(name: Name, progress: Progress) -> Result<Infallible> {
        hub::serve(&Self::locate(name, progress)?.spec()?)
    }

    /// Is a host's first process. Only [`Sandbox::up`] and [`Sandbox::on`] start one for this, as `sandbox boot NODE`.
    pub fn run_boot(&self, node: &str) -> Result<Infallible> {
        let builder = Node::builder();
        let host = if node == builder.name { Host::new(self, builder) } else { self.host(node)? };
        boot::run(&self.dir(), &host.disk(), node)
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.home.join("sandboxes").join(self.name.to_string())
    }

    /// Appends a call of the sandbox's own copy of this program, and keeps the caller's environment from it.
    pub(crate) fn call_self<'c>(&self, command: &'c mut Command, subcommand: &str) -> &'c mut Command {
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env(HOME_VARIABLE, &self.home).current_dir("/").arg(self.dir().join(disk::OWN_COPY));
        command.args([subcommand, "--name", &self.name.to_string()])
    }

    fn check_machine(&self, spec: &Spec) -> Result<()> {
        tool::require(&["ip", "nsenter", "setpriv", "setsid", "unshare"])?;
        disk::kubewright()?;
        if spec.ip_family != IpFamily::Ipv4 && !network::kernel_has_ipv6() {
            return Err(Error::Invalid("this kernel has no IPv6".into()));
        }
        let unfit = |why: String| Error::Invalid(format!("{why}; set {HOME_VARIABLE} to another directory"));
        if self.home.to_str().is_none_or(|home| home.contains([',', ':', '\\'])) {
            return Err(unfit(format!("overlayfs cannot take the path {}", self.home.display())));
        }
        files::create_dir(&self.home)?;
        for dir in self.home.canonicalize().at("find", &self.home)?.ancestors() {
            if dir.metadata().at("read", dir)?.permissions().mode() & 0o001 == 0 {
                return Err(unfit(format!("the hosts' unprivileged user cannot pass through {}", dir.display())));
            }
        }
        Ok(())
    }

    /// The builder is a host of this sandbox, so that `down` finds it after a kill.
    fn fill_store(&self, spec: &Spec, images: &[images::Image], store: &Path) -> Result<()> {
        let builder = Host::new(self, Node::builder());
        disk::create_host(&builder.disk(), spec, &builder.node, None)?;
        builder.power_on(spec)?;
        images.iter().try_for_each(|image| image.build_on(&builder))?;
        builder.run("stopping containerd", &["systemctl", "stop", "kubelet", "containerd"])?;
        builder.power_off()?;
        std::fs::rename(builder.disk().join(disk::STORE), store).at("move the images to", store)?;
        builder.remove()
    }

    /// Writes the kubeconfig for whoever asked for the sandbox, which under sudo is not root.
    fn hand_over(&self, kubeconfig: &str) -> Result<()> {
        let path = self.dir().join("kubeconfig");
        files::write_secret(&path, kubeconfig)?;
        let caller = std::env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
        std::os::unix::fs::chown(&path, caller, None).at("hand over", &path)
    }

    fn lock(&self) -> Result<File> {
        let waiting = || self.progress.say("Waiting for another command on this sandbox");
        files::lock(&self.home.join("locks").join(self.name.to_string()), waiting)
    }

    fn spec(&self) -> Result<Spec> {
        let path = self.dir().join("spec.json");
        let text = files::read(&path)?.ok_or_else(|| Error::NoSandbox(self.name.to_string()))?;
        serde_json::from_str(&text).at("read", &path)
    }

    fn hosts(&self, spec: &Spec) -> Vec<Host<'_>> {
        spec.nodes().into_iter().map(|node| Host::new(self, node)).collect()
    }

    fn host(&self, name: &str) -> Result<Host<'_>> {
        let hosts = self.hosts(&self.spec()?);
        let known = hosts.iter().map(|host| host.node.name.clone()).collect();
        hosts.into_iter().find(|host| host.node.name == name).ok_or(Error::NoHost { name: name.into(), known })
    }
}
