//! A sandbox that lives as long as a test.

use std::{path::Path, process::Command};

use serde_json::Value;

use super::{Host, Outcome, Running};

const DIAGNOSTICS: &str = r#"
    set +e
    journalctl --no-pager --quiet --unit=containerd | grep -A 20 -E 'panic: |fatal error: ' | cut -c-400
    for unit in kubelet 'kubewright*'; do journalctl --no-pager --quiet --lines=25 --unit="$unit" | cut -c-400; done
    for log in /var/log/pods/*/*/*.log; do [[ -f $log ]] && echo "== $log" && tail -n 4 "$log" | cut -c-400; done
    [[ $KUBECONFIG ]] && timeout 10 kubectl get nodes,pods --all-namespaces --output=wide
"#;

/// A sandbox, removed on drop. If the test is failing, the state of its hosts is printed first.
pub struct Lab {
    name: String,
}

impl Lab {
    /// Hosts with no cluster. The name has to differ from that of every other test.
    #[track_caller]
    pub fn bare(name: &str, control_planes: u8, workers: u8) -> Self {
        Self::up(name, &format!("--bare --control-planes {control_planes} --workers {workers}"))
    }

    /// A cluster with Ready nodes and working DNS.
    #[track_caller]
    pub fn cluster(name: &str, control_planes: u8, workers: u8) -> Self {
        Self::up(name, &format!("--control-planes {control_planes} --workers {workers}"))
    }

    /// Whatever these flags of `sandbox up` ask for, such as `--bare --workers 1 --kubernetes-version 1.33.4 --no-cni`.
    #[track_caller]
    pub fn up(name: &str, flags: &str) -> Self {
        let lab = Self::reserve(name);
        lab.sandbox(&format!("up --programs packaged {flags}")).success();
        lab
    }

    /// Like [`Lab::up`], with all programs downloaded from the `file://` mirror in `dir`.
    #[track_caller]
    pub fn from_mirror(name: &str, dir: &Path, flags: &str) -> Self {
        let lab = Self::reserve(name);
        let mut up = lab.command(&format!("up {flags}"));
        for project in ["kubernetes", "etcd", "coredns"] {
            let url = format!("file://{}", dir.join(project).display());
            up.env(format!("KUBEWRIGHT_SANDBOX_{}_URL", project.to_uppercase()), url);
        }
        Running::on_the_machine(up).wait().success();
        lab
    }

    /// A sandbox that is not up yet. What a killed run of the same test left behind is removed.
    #[track_caller]
    pub fn reserve(name: &str) -> Self {
        // Checkouts differ in the path of their binary, and may be tested side by side.
        let checkout =
            env!("CARGO_BIN_EXE_kubewright").bytes().fold(0u16, |sum, byte| sum.wrapping_mul(31) ^ u16::from(byte));
        let lab = Self { name: format!("e2e-{checkout:04x}-{name}") };
        lab.sandbox("down").success();
        lab
    }

    /// The sandbox's full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One of the hosts, such as `cp-1` or `worker-2`.
    pub fn host(&self, name: &str) -> Host<'_> {
        Host::new(self, name)
    }

    /// What `sandbox status` says.
    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.sandbox("status -o json").success()).unwrap()
    }

    /// Runs a subcommand of `sandbox`, given as words with spaces between them.
    pub fn sandbox(&self, arguments: &str) -> Outcome {
        Running::on_the_machine(self.command(arguments)).wait()
    }

    /// Like [`Lab::sandbox`], but not started.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubewright"));
        command.args(["sandbox", "--name", &self.name]).args(arguments.split_whitespace());
        command
    }

    fn diagnose(&self) {
        let status: Value = serde_json::from_str(&self.sandbox("status -o json").stdout).unwrap_or_default();
        for name in status["nodes"].as_array().into_iter().flatten().filter_map(|node| node["name"].as_str()) {
            let found = self.host(name).try_run(DIAGNOSTICS);
            eprintln!("\n===== {name} =====\n{}{}", found.stdout, found.stderr);
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.diagnose();
            if std::env::var_os("KUBEWRIGHT_E2E_KEEP").is_some() {
                eprintln!("kept the sandbox {}", self.name);
            } else {
                eprint!("{}", self.sandbox("down").stderr);
            }
        } else {
            self.sandbox("down").success();
        }
    }
}
