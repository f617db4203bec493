//! One host: its power, its cable, and running commands on it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::error::At;
use crate::hub::{Hub, ip_in, read_log};
use crate::network::BRIDGE;
use crate::progress::{Look, wait};
use crate::spec::Node;
use crate::{Error, Result, Sandbox, Slowness, Spec, cgroup, files, network, process, slow, tool};

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin";
/// The record of the process that keeps a host slow.
const THROTTLE: &str = "throttle";
/// Moves the shell into the cgroup that is its first argument, and runs the others.
const ENTER_GROUP: &str = r#"echo $$ >"$0/cgroup.procs" && exec "$@""#;
const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";

/// A host's records lie beside its disk and belong to the machine's root, so the host cannot change them.
pub struct Host<'a> {
    sandbox: &'a Sandbox,
    pub node: Node,
    dir: PathBuf,
}

impl<'a> Host<'a> {
    pub fn new(sandbox: &'a Sandbox, node: Node) -> Self {
        Self { sandbox, dir: sandbox.dir().join("hosts").join(&node.name), node }
    }

    pub fn disk(&self) -> PathBuf {
        self.dir.join("disk")
    }

    pub fn pid(&self) -> Option<i32> {
        process::recorded(&self.dir.join("pid"))
    }

    pub fn is_cut(&self) -> bool {
        self.dir.join("cut").exists()
    }

    pub fn is_slow(&self) -> bool {
        process::recorded(&self.dir.join(THROTTLE)).is_some()
    }

    /// The cgroup of a host that is on.
    pub fn group(&self) -> Result<PathBuf> {
        files::read(&self.dir.join("cgroup"))?.map(PathBuf::from).ok_or_else(|| Error::Off(self.node.name.clone()))
    }

    /// Boots the host and waits until its containerd answers.
    pub fn power_on(&self, spec: &Spec) -> Result<()> {
        // A host that shut itself down leaves its group and cable behind.
        self.power_off()?;
        let group = cgroup::path_for(&self.dir)?;
        files::write(&self.dir.join("cgroup"), group.as_os_str().as_encoded_bytes())?;
        cgroup::create(&group)?;

        let (hub, log) = (Hub(self.sandbox), self.dir.join("log"));
        let failed = || Error::Start { what: self.node.name.clone(), log: read_log(&log) };
        let mut command = Command::new("setsid");
        // The group has to be entered first: it becomes the root of the cgroup namespace.
        command.args(["sh", "-c", ENTER_GROUP]).arg(&group);
        command.args(["nsenter", "--target", &hub.running()?.to_string(), "--user", "--net"]);
        command.args(["unshare", "--cgroup", "--ipc", "--mount", "--net", "--pid", "--uts", "--fork"]);
        self.sandbox.call_self(&mut command, "boot").arg(&self.node.name);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log).at("create", &log)?);
        let mut child = command.spawn().at("run", "setsid")?;

        let pid = first_line(&mut child).and_then(|line| line.parse().ok()).ok_or_else(failed)?;
        process::record(&self.dir.join("pid"), pid)?;
        hub.ip(&[network::cable_command(&self.node, pid), self.plug_command()])?;
        ip_in(pid, &network::host_commands(spec, &self.node))?;
        process::release(&mut child).map_err(|_| failed())?;

        let what = format!("containerd on {}", self.node.name);
        wait(&what, Duration::from_secs(120), Duration::from_millis(50), || {
            self.pid().ok_or_else(failed)?;
            // Until systemd runs, the process still sees the machine's files.
            let booted = read_log(Path::new(&format!("/proc/{pid}/comm"))) == "systemd\n";
            let up = booted && has_file(pid, "/run/containerd/containerd.sock");
            Ok(if up { Look::Done } else { Look::NotYet(read_log(&log)) })
        })?;
        self.run(&what, &["ctr", "--connect-timeout=60s", "version"]).map(drop)
    }

    /// Pulls the plug: no process gets to shut down, and no peer is told.
    pub fn power_off(&self) -> Result<()> {
        if self.dir.join("cgroup").exists() {
            self.speed_up()?;
            // The cable may be gone already, with the host or the hub.
            Hub(self.sandbox).ip(&[format!("link delete {}", self.node.name)]).ok();
        }
        halt(&self.dir)
    }

    /// Takes the host off the bridge or puts it back. Its own link stays up, and the choice outlasts a reboot.
    pub fn set_cut(&self, cut: bool) -> Result<()> {
        let marker = self.dir.join("cut");
        if cut { files::write(&marker, "") } else { files::remove(&marker) }?;
        self.pid().map_or(Ok(()), |_| Hub(self.sandbox).ip(&[self.plug_command()]))
    }

    /// Starts the process that pauses the host and delays its packets.
    pub fn slow_down(&self, slowness: Slowness) -> Result<()> {
        self.pid().ok_or_else(|| Error::Off(self.node.name.clone()))?;
        self.speed_up()?;
        let (hub, log) = (Hub(self.sandbox), self.dir.join("throttle.log"));
        cgroup::delegate_freezer(&self.group()?)?;
        let mut command = Command::new("setsid");
        command.args(["nsenter", "--target", &hub.running()?.to_string(), "--user", "--net"]);
        self.sandbox.call_self(&mut command, "throttle").arg(&self.node.name);
        command.args([format!("--factor={}", slowness.factor), format!("--delay={}", slowness.delay.as_millis())]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log).at("create", &log)?);
        let mut child = command.spawn().at("run", "setsid")?;
        process::record(&self.dir.join(THROTTLE), child.id().cast_signed())?;
        hub.ip(&[slow::link_commands(&self.node.name), vec![self.plug_command()]].concat())?;
        let started = process::release(&mut child).ok().and_then(|()| first_line(&mut child));
        if started.is_none() {
            self.speed_up()?;
            return Err(Error::Start { what: format!("slowing {}", self.node.name), log: read_log(&log) });
        }
        Ok(())
    }

    /// Undoes [`Self::slow_down`], however far that got.
    pub fn speed_up(&self) -> Result<()> {
        let record = self.dir.join(THROTTLE);
        if !record.exists() {
            return Ok(());
        }
        process::kill(&record)?;
        // The group and the links may be gone already, with the host or the hub.
        self.group().and_then(|group| cgroup::freeze(&group, false)).ok();
        Hub(self.sandbox).ip(&[format!("link delete {}", slow::bridge_port(&self.node.name))]).ok();
        Hub(self.sandbox).ip(&[self.plug_command()]).ok();
        files::remove(&record)
    }

    fn plug_command(&self) -> String {
        let name = if self.is_slow() { slow::bridge_port(&self.node.name) } else { self.node.name.clone() };
        if self.is_cut() { format!("link set {name} nomaster") } else { format!("link set {name} master {BRIDGE}") }
    }

    /// A command that runs as the host's root, with none of the machine's environment.
    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Result<Command> {
        let pid = self.pid().ok_or_else(|| Error::Off(self.node.name.clone()))?;
        let mut command = Command::new(if self.is_slow() { "sh" } else { "nsenter" });
        if self.is_slow() {
            // Only what is in the host's group is paused with it.
            command.args(["-c", ENTER_GROUP]).arg(self.group()?).arg("nsenter");
        }
        command.args([
            "--target",
            &pid.to_string(),
            "--user",
            "--cgroup",
            "--ipc",
            "--mount",
            "--net",
            "--pid",
            "--uts",
        ]);
        command.args(["/usr/bin/env", "-i", "HOME=/root", PATH]);
        command.arg(format!("TERM={}", std::env::var("TERM").as_deref().unwrap_or("dumb")));
        if has_file(pid, ADMIN_CONF) {
            command.arg(format!("KUBECONFIG={ADMIN_CONF}"));
        }
        command.args(words).stdin(Stdio::null());
        Ok(command)
    }

    /// Runs a command to its end and returns its standard output.
    pub fn run(&self, what: &str, words: &[&str]) -> Result<String> {
        tool::run(what, &mut self.command(words)?)
    }

    pub fn remove(self) -> Result<()> {
        self.power_off()?;
        files::remove(&self.dir)
    }
}

/// Ends whatever the records in a host's directory name, however few of them were written.
pub fn halt(dir: &Path) -> Result<()> {
    process::kill(&dir.join(THROTTLE))?;
    let record = dir.join("cgroup");
    let group = files::read(&record)?.map(PathBuf::from);
    // A paused `exec` could not reap its command, and the host's first process would wait for that.
    group.iter().for_each(|group| _ = cgroup::freeze(group, false));
    // The kernel kills the rest of a PID namespace with its first process, and the mounts go with them.
    process::kill(&dir.join("pid"))?;
    group.iter().try_for_each(|group| cgroup::remove(group))?;
    files::remove(&record)
}

fn first_line(child: &mut Child) -> Option<String> {
    BufReader::new(child.stdout.take()?).lines().next()?.ok()
}

fn has_file(pid: i32, path: &str) -> bool {
    Path::new(&format!("/proc/{pid}/root{path}")).symlink_metadata().is_ok()
}
