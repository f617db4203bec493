//! What a test can do to one host.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use super::{Lab, Outcome, Running};

/// A host of a [`Lab`]. Scripts run as its root, in bash with `-e` and `pipefail`.
#[derive(Clone)]
pub struct Host<'a> {
    lab: &'a Lab,
    name: String,
}

impl<'a> Host<'a> {
    pub(super) fn new(lab: &'a Lab, name: &str) -> Self {
        Self { lab, name: name.into() }
    }

    /// Its host name, which is also its Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The address that its name resolves to.
    #[track_caller]
    pub fn address(&self) -> String {
        let status = self.lab.status();
        let node = status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == self.name()).unwrap();
        node["addresses"][0].as_str().unwrap().into()
    }

    /// Runs a script that has to succeed, and returns its output without the final line breaks.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).success()
    }

    /// Runs a script that may fail.
    pub fn try_run(&self, script: &str) -> Outcome {
        self.spawn(script).wait()
    }

    /// Starts a script and leaves it running.
    pub fn spawn(&self, script: &str) -> Running {
        self.spawn_with_input(script, "")
    }

    fn spawn_with_input(&self, script: &str, input: &str) -> Running {
        // The script leads a process group, and says its id first so that the group can be killed.
        let command = self.exec(&["setsid", "bash", "-eo", "pipefail", "-c", &format!("echo $$; {script}")]);
        let killer = self.exec(&["bash", "-c", r#"kill -KILL -- "-$0""#]);
        Running::on_a_host(format!("on {}: {script}", self.name), command, input, killer)
    }

    fn exec(&self, words: &[&str]) -> Command {
        let mut command = self.lab.command(&format!("exec {} --", self.name));
        command.args(words);
        command
    }

    /// Writes a file, and the directories above it.
    #[track_caller]
    pub fn write(&self, path: &str, content: &str) {
        self.spawn_with_input(&format!("mkdir -p \"$(dirname '{path}')\"; cat >'{path}'"), content).wait().success();
    }

    /// The exact text of a file.
    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        let outcome = self.try_run(&format!("cat '{path}'"));
        outcome.success();
        outcome.stdout
    }

    /// Runs kubectl as the administrator, on a host that has `admin.conf`.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.run(&format!("kubectl {arguments}"))
    }

    /// Runs a script that prints JSON, such as `kubectl get nodes -o json`.
    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        let output = self.run(script);
        match serde_json::from_str(&output) {
            Ok(value) => value,
            Err(error) => panic!("`{script}` printed no JSON ({error}):\n{output}"),
        }
    }

    /// Switches kubelet, kubeadm and kubectl to another version. A running kubelet is not restarted.
    #[track_caller]
    pub fn use_version(&self, version: &str) {
        self.run(&format!("cd /opt/kubernetes/{version}; ln -sf \"$PWD\"/* /usr/bin/"));
    }

    /// Makes `kubeadm` a link to our binary. The real ones stay in `/opt/kubernetes`.
    #[track_caller]
    pub fn stand_in_for_kubeadm(&self) {
        self.run("ln -sf /usr/local/bin/kubewright /usr/bin/kubeadm; kubeadm version | grep Kubewright");
    }

    /// Runs a dry run, which must change no file outside its temporary directory and start no unit. Returns its output.
    #[track_caller]
    pub fn rehearse(&self, script: &str) -> String {
        // systemd starts a kubelet that has no configuration every 10 s, and it is active for a moment each time.
        self.run("[[ -e /var/lib/kubelet/config.yaml ]] || systemctl stop kubelet");
        let state = r"
            find /etc /root /run /srv /tmp /usr/local /var/lib -regextype egrep \
                -regex '/(run|var/lib)/(containerd|log|systemd)|/etc/kubernetes/tmp/kubeadm-[a-z]+-dryrun[0-9]+' -prune \
                -o -regex '/etc/kubernetes(/tmp)?' -o -type d -printf '%p %m\n' -o -printf '%p %m %s %C@\n' | sort
            systemctl list-units --plain --no-legend --state=active 'kube*'";
        let (before, output, after) = (self.run(state), self.run(script), self.run(state));
        let [before, after] = [&before, &after].map(|state| state.lines().collect::<BTreeSet<_>>());
        let changed: Vec<_> = before.symmetric_difference(&after).collect();
        assert!(changed.is_empty(), "`{script}` changed {changed:#?}");
        output
    }

    /// Takes its power away.
    #[track_caller]
    pub fn off(&self) {
        self.switch("off");
    }

    /// Boots it again, and waits for containerd.
    #[track_caller]
    pub fn on(&self) {
        self.switch("on");
    }

    /// Partitions it from the other hosts.
    #[track_caller]
    pub fn cut(&self) {
        self.switch("cut");
    }

    /// Slows it down about ten times, and delays its packets.
    #[track_caller]
    pub fn slow(&self) {
        self.switch("slow");
    }

    /// Ends its partition and its slowness.
    #[track_caller]
    pub fn mend(&self) {
        self.switch("mend");
    }

    #[track_caller]
    fn switch(&self, subcommand: &str) {
        self.lab.sandbox(&format!("{subcommand} {}", self.name)).success();
    }
}
