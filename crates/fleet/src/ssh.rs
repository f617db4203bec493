//! Reaching a host through the system's `ssh`: one process, and one connection, for all requests.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
};

use config::FleetHost;
use node::{Failure, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{OnceCell, mpsc},
    task::JoinSet,
};

use crate::{
    Spec,
    hosts::{Session, Transport},
    programs::{self, Arch, Programs},
    protocol::{self, Call, Hello, Reply, Request},
};

/// All that a host's shell ever gets. It names the architecture, reads the digest and size of the binary for that,
/// takes the binary unless it has it, and runs it.
const BOOTSTRAP: &str = "set -e; umask 022; export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin; \
    cd /; echo; echo kubewright-arch $(uname -m); read -r sum size; f=/opt/kubewright/fleet/$sum; \
    test -x $f || { mkdir -p ${f%/*}; echo kubewright-send; head -c $size >$f.$$; \
    echo \"$sum  $f.$$\" | sha256sum -c >&2; chmod 755 $f.$$; sync $f.$$; mv $f.$$ $f; }; exec $f node serve";
const AS_ROOT: &str = r#"test $(id -u) = 0 && exec sh -c "$0"; exec sudo -n sh -c "$0""#;
/// Prompts from many connections at once could not be told apart, so a host's key has to be known beforehand.
const OPTIONS: [&str; 4] = ["BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "RemoteCommand=none"];

/// The real transport.
pub struct Ssh<'a> {
    spec: &'a Spec,
    /// For each architecture, the binary and the line that announces it.
    binaries: [OnceCell<(PathBuf, String)>; 2],
}

pub struct Connection {
    hello: Hello,
    arch: Arch,
    input: Arc<tokio::sync::Mutex<ChildStdin>>,
    calls: Arc<Mutex<Calls>>,
    /// They read the replies and send the heartbeats, and end with this.
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    open: BTreeMap<u64, mpsc::UnboundedSender<Reply>>,
    /// Why the connection has ended.
    end: Option<Failure>,
}

impl<'a> Ssh<'a> {
    /// Connects to nothing yet.
    pub fn new(spec: &'a Spec) -> Self {
        // Each host takes three descriptors, and the usual soft limit is 1,024.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
        Self { spec, binaries: Default::default() }
    }

    fn command(&self, host: &FleetHost) -> Command {
        let (own, common, mut ssh) = (&host.ssh, &self.spec.fleet.ssh, Command::new("ssh"));
        ssh.arg("-T").args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        ssh.args(own.user.as_ref().or(common.user.as_ref()).iter().flat_map(|user| ["-l", user]));
        ssh.args(own.port.or(common.port).map(|port| format!("-p{port}")));
        if let Some(key) = own.identity_file.as_ref().or(common.identity_file.as_ref()) {
            ssh.arg("-i").arg(self.spec.path(key));
        }
        ssh.args(["--", &host.address, &format!("sh -c '{AS_ROOT}' '{BOOTSTRAP}'")]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        ssh
    }

    /// Gives nothing if the connection ends first.
    async fn greet(
        &self,
        input: &mut ChildStdin,
        output: &mut BufReader<ChildStdout>,
    ) -> Result<Option<(Arch, Hello)>> {
        // A login script may print anything before ours starts.
        let arch = loop {
            let Some(line) = next_line(output).await else { return Ok(None) };
            if let Some(machine) = line.strip_prefix("kubewright-arch ") {
                break Arch::of_machine(machine)?;
            }
        };
        let describe = async || {
            let path = Programs::of(self.spec).kubewright(arch)?;
            let line = format!("{} {}\n", programs::digest(&path).await?, path.metadata()?.len());
            Ok::<_, Failure>((path, line))
        };
        let (binary, announcement) = self.binaries[arch as usize].get_or_try_init(describe).await?;
        input.write_all(announcement.as_bytes()).await.ok();
        let mut line = next_line(output).await;
        if line.as_deref() == Some("kubewright-send") {
            send_file(binary, input).await.ok();
            line = next_line(output).await;
        }
        match line.map(|line| serde_json::from_str::<Hello>(&line)) {
            Some(Ok(hello)) if hello.protocol == protocol::VERSION => Ok(Some((arch, hello))),
            Some(_) => Err(Failure::new(format!("{} is of another release than this kubewright", binary.display()))),
            None => Ok(None),
        }
    }
}

impl Transport for Ssh<'_> {
    type Session = Connection;

    async fn connect(&self, host: &FleetHost) -> Result<Connection> {
        let mut child =
            self.command(host).spawn().map_err(|error| Failure::new(format!("could not run ssh: {error}")))?;
        let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(Failure::new("ssh has no pipes"));
        };
        let (mut output, mut tasks) = (BufReader::new(output), JoinSet::new());
        let (said, last_words) = tokio::sync::oneshot::channel();
        tasks.spawn(async move { drop(said.send(errors(child).await)) });
        let Some((arch, hello)) = self.greet(&mut input, &mut output).await? else {
            drop(input);
            return Err(explain("could not connect", &last_words.await.unwrap_or_default()));
        };

        let (input, calls) = (Arc::new(tokio::sync::Mutex::new(input)), Arc::<Mutex<Calls>>::default());
        let (heartbeats, replies) = (input.clone(), calls.clone());
        tasks.spawn(async move {
            while heartbeats.lock().await.write_all(b"\n").await.is_ok() {
                tokio::time::sleep(protocol::SILENCE / 6).await;
            }
        });
        tasks.spawn(async move {
            while let Some(line) = next_line(&mut output).await {
                let Ok((id, reply)) = serde_json::from_str::<(u64, Reply)>(&line) else { continue };
                lock(&replies).open.get(&id).map(|caller| caller.send(reply));
            }
            let end = explain("the connection was lost", &last_words.await.unwrap_or_default());
            *lock(&replies) = Calls { end: Some(end), ..Calls::default() };
        });
        Ok(Connection { hello, arch, input, calls, _tasks: tasks })
    }
}

impl Session for Connection {
    fn identity(&self) -> &str {
        &self.hello.identity
    }

    fn arch(&self) -> Arch {
        self.arch
    }

    async fn call(&self, request: Request, payload: Option<&Path>, heard: &dyn Fn(Reply)) -> Result<Value> {
        let (sender, mut replies) = mpsc::unbounded_channel();
        let id = {
            let mut calls = lock(&self.calls);
            calls.end.clone().map_or(Ok(()), Err)?;
            calls.last_id += 1;
            let id = calls.last_id;
            calls.open.insert(id, sender);
            id
        };
        {
            // If a write fails, the reader finds out why.
            let mut input = self.input.lock().await;
            input.write_all((serde_json::to_string(&Call { id, request })? + "\n").as_bytes()).await.ok();
            if let Some(path) = payload {
                send_file(path, &mut input).await?;
            }
        }
        while let Some(reply) = replies.recv().await {
            if let Reply::Done(result) = reply {
                lock(&self.calls).open.remove(&id);
                return result.map_err(Failure::new);
            }
            heard(reply);
        }
        Err(lock(&self.calls).end.clone().unwrap_or_else(|| Failure::new("the connection was lost")))
    }
}

fn lock(calls: &Mutex<Calls>) -> std::sync::MutexGuard<'_, Calls> {
    calls.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn next_line(output: &mut BufReader<ChildStdout>) -> Option<String> {
    let mut line = Vec::new();
    output.read_until(b'\n', &mut line).await.ok().filter(|length| *length > 0)?;
    Some(String::from_utf8_lossy(&line).trim_end().to_owned())
}

async fn send_file(path: &Path, input: &mut ChildStdin) -> Result {
    let send = async {
        let mut file = BufReader::with_capacity(1 << 18, tokio::fs::File::open(path).await?);
        tokio::io::copy_buf(&mut file, input).await
    };
    send.await.map(drop).map_err(|error| Failure::new(format!("could not send {}: {error}", path.display())))
}

/// What `ssh` and the host write to standard error, once `ssh` has ended.
async fn errors(mut child: Child) -> String {
    let (mut bytes, mut errors) = (Vec::new(), child.stderr.take());
    let read = async {
        if let Some(errors) = &mut errors {
            while errors.read_buf(&mut bytes).await.is_ok_and(|length| length > 0) {}
        }
    };
    // A master connection that `ControlPersist` has left running keeps the pipe open.
    let ended = async {
        child.wait().await.ok();
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    };
    tokio::select! {
        () = read => {}
        () = ended => {}
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn explain(what: &str, errors: &str) -> Failure {
    let fixes = [
        ("IDENTIFICATION HAS CHANGED", "the host's key is not the known one: find out why before you replace it"),
        ("Host key verification failed", "connect once with ssh, and check the key that it shows"),
        ("sudo:", "the user has to be root, or to have sudo without a password"),
        ("GLIBC_", "use the static build of kubewright, which runs on any distribution"),
    ];
    let lines =
        Vec::from_iter(errors.lines().map(str::trim).filter(|line| !line.is_empty() && !line.ends_with(": OK")));
    let fix = fixes.into_iter().find(|(sign, _)| errors.contains(sign)).map(|(_, fix)| fix);
    Failure::new(what).lines(&lines[lines.len().saturating_sub(3)..]).lines(fix)
}
