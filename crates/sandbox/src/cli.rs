//! The command line, which users reach as `kubewright sandbox`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::progress::Progress;
use crate::sandbox::{Sandbox, Status};
use crate::slow::Slowness;
use crate::{Debian, Error, IpFamily, Name, Programs, Role, Spec, Version};

/// Run a cluster of unprivileged hosts on this machine
#[derive(clap::Parser)]
#[command(name = "sandbox", bin_name = "kubewright sandbox", args_override_self = true)]
pub struct Args {
    /// Which sandbox; those of different names run side by side
    #[arg(long, global = true, default_value = "default")]
    name: Name,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start hosts, make a cluster of them, and print the path of its kubeconfig
    Up(Up),
    /// Remove the hosts and their disks
    Down,
    /// Show the hosts
    Status {
        /// Output format
        #[arg(short, long, value_enum, default_value_t = Format::Text)]
        output: Format,
    },
    /// Run a command as root on a host
    Exec {
        /// A host, such as cp-1 or worker-1
        node: String,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Import an image archive (docker save, or OCI) on every host
    Load {
        /// The archive
        #[arg(value_name = "IMAGE.tar")]
        archive: PathBuf,
    },
    /// Take a host's power away; its disk is kept
    Off(Node),
    /// Boot a host that is off
    On(Node),
    /// Partition a host from the others
    Cut(Node),
    /// Pause a host for most of each second, and delay its packets
    Slow(Slow),
    /// End a host's partition and its slowness
    Mend(Node),
    // The sandbox starts its own long-lived processes through these.
    #[command(hide = true)]
    Throttle(Slow),
    #[command(hide = true)]
    Hub,
    #[command(hide = true)]
    Boot(Node),
}

#[derive(clap::Args)]
struct Up {
    /// Number of control planes, named cp-1 and up
    #[arg(long, value_name = "N", default_value_t = 1)]
    control_planes: u8,
    /// Number of workers, named worker-1 and up; with none, pods run on the control planes
    #[arg(long, value_name = "N", default_value_t = 0)]
    workers: u8,
    /// A release of any supported minor version [default: 1.34.3]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
    /// More releases to put on the hosts, as for an upgrade
    #[arg(long, value_name = "VERSION,...", value_delimiter = ',')]
    extra_versions: Vec<Version>,
    /// Whose etcd and CoreDNS to run: packaged or release [default: release for a version that is named and downloaded]
    #[arg(long, value_name = "SOURCE")]
    programs: Option<Programs>,
    /// What the hosts run: trixie, with containerd 1.7, or testing, with containerd 2
    #[arg(long, value_name = "SUITE", default_value = "trixie")]
    debian: Debian,
    /// Addresses of pods and Services: ipv4, ipv6 or dual
    #[arg(long, value_name = "FAMILY", default_value = "ipv4")]
    ip_family: IpFamily,
    /// Leave out the pod network; nodes stay NotReady until one is installed
    #[arg(long)]
    no_cni: bool,
    /// Start the hosts only, with no cluster
    #[arg(long)]
    bare: bool,
}

#[derive(clap::Args)]
struct Node {
    /// A host, such as cp-1 or worker-1
    node: String,
}

#[derive(clap::Args)]
struct Slow {
    /// A host, such as cp-1 or worker-1
    node: String,
    /// The host runs for one part in this many of each second
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=100))]
    factor: u8,
    /// Milliseconds by which each packet is late, in either direction
    #[arg(long, value_name = "MS", default_value_t = 50)]
    delay: u16,
}

impl Slow {
    fn slowness(&self) -> Slowness {
        Slowness { factor: self.factor, delay: Duration::from_millis(self.delay.into()) }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Runs the command in this process's arguments. It starts no thread, since `exec` and `boot` enter namespaces.
pub fn main() -> ExitCode {
    match <Args as clap::Parser>::try_parse().map(run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            say(&format!("error: {error}"));
            ExitCode::FAILURE
        }
        Err(usage) => {
            usage.print().ok();
            ExitCode::from(u8::from(usage.use_stderr()))
        }
    }
}

fn run(args: Args) -> Result<(), Error> {
    let name = args.name;
    let sandbox = || Sandbox::named(name.clone(), Progress(say));
    match args.command {
        Command::Up(options) => up(&sandbox()?, &options)?,
        Command::Down if sandbox()?.down()? => say(&format!("Removed the sandbox {name}")),
        Command::Down => say(&format!("There is no sandbox named {name}")),
        Command::Status { output: Format::Text } => print(&describe(&sandbox()?.status()?))?,
        Command::Status { output: Format::Json } => print(&format!("{:#}", serde_json::json!(sandbox()?.status()?)))?,
        Command::Exec { node, command } => match sandbox()?.exec(&node, &command)? {},
        Command::Load { archive } => sandbox()?.load(&archive)?,
        Command::Off(Node { node }) => sandbox()?.off(&node)?,
        Command::On(Node { node }) => sandbox()?.on(&node)?,
        Command::Cut(Node { node }) => sandbox()?.cut(&node)?,
        Command::Slow(slow) => sandbox()?.slow(&slow.node, slow.slowness())?,
        Command::Mend(Node { node }) => sandbox()?.mend(&node)?,
        Command::Throttle(slow) => match Sandbox::run_throttle(name, Progress(say), &slow.node, slow.slowness())? {},
        Command::Hub => match Sandbox::run_hub(name, Progress(say))? {},
        Command::Boot(Node { node }) => match sandbox()?.run_boot(&node)? {},
    }
    Ok(())
}

fn up(sandbox: &Sandbox, options: &Up) -> Result<(), Error> {
    let &Up { control_planes, workers, kubernetes_version: asked, programs, debian, ip_family, no_cni, bare, .. } =
        options;
    sandbox.up(&Spec {
        control_planes,
        workers,
        kubernetes_version: asked.unwrap_or(Version::DEFAULT),
        extra_versions: options.extra_versions.clone(),
        programs: programs.or(asked.map(Programs::default_for)).unwrap_or_default(),
        debian,
        ip_family,
        cni: !no_cni,
        bare,
    })?;
    let Status { name, kubeconfig, kubectl, .. } = sandbox.status()?;
    let Some(kubeconfig) = kubeconfig else {
        say(&format!("The hosts are up. Try:\n  kubewright sandbox exec --name {name} cp-1 -- bash"));
        return Ok(());
    };
    let (kubectl, kubeconfig) = (kubectl.display(), kubeconfig.display());
    say(&format!("The cluster is up. Try:\n  {kubectl} --kubeconfig {kubeconfig} get nodes\nIts kubeconfig is:"));
    print(&kubeconfig.to_string())
}

fn describe(status: &Status) -> String {
    let row =
        |name: &str, role: &str, state: &str, addresses: &str| format!("{name:<11}{role:<15}{state:<9}{addresses}");
    let mut lines = vec![row("NAME", "ROLE", "STATE", "ADDRESSES")];
    for node in &status.nodes {
        let role = if node.role == Role::ControlPlane { "control-plane" } else { "worker" };
        let state = match (node.running, node.cut) {
            (true, false) if node.slow => "on,slow",
            (true, false) => "on",
            (true, true) => "on,cut",
            (false, false) => "off",
            (false, true) => "off,cut",
        };
        let addresses: Vec<String> = node.addresses.iter().map(ToString::to_string).collect();
        lines.push(row(&node.name, role, state, &addresses.join(",")));
    }
    lines.push(format!("\nKubernetes:  {}", status.kubernetes_version));
    lines.extend(status.kubeconfig.iter().map(|path| format!("Kubeconfig:  {}", path.display())));
    lines.push(format!("kubectl:     {}", status.kubectl.display()));
    lines.push(format!("/shared:     {}", status.shared.display()));
    lines.join("\n")
}

fn print(text: &str) -> Result<(), Error> {
    writeln!(std::io::stdout(), "{text}").map_err(|cause| Error::Io { action: "write", path: "stdout".into(), cause })
}

/// Progress that nobody reads any more is no reason to stop.
fn say(line: &str) {
    writeln!(std::io::stderr(), "{line}").ok();
}
