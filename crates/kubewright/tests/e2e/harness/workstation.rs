//! A user without root, on a host that reaches the others over SSH as a user with sudo.

use super::{CONFIG, Host, Outcome, Running};

/// The user's home, with the fleet's file in it.
pub const HOME: &str = "/home/operator";

/// Where `fleet` runs.
pub struct Workstation<'a>(pub Host<'a>);

impl<'a> Workstation<'a> {
    /// Starts sshd on `hosts`, and makes their keys known on `own`.
    pub fn new(own: Host<'a>, hosts: &[Host]) -> Self {
        own.run(&format!(
            "useradd --create-home --no-user-group operator; cd {HOME}; mkdir .ssh; ssh-keygen -qN '' -t ed25519 -f .ssh/id_ed25519
            cp .ssh/id_ed25519.pub /shared/; echo 'User admin' >.ssh/config
            echo \"* $(cat /etc/ssh/ssh_host_ed25519_key.pub)\" >.ssh/known_hosts; chown -R operator ."
        ));
        // Handing files to the hosts' root clears every set-user-ID bit.
        for host in hosts {
            host.run(
                "useradd --create-home --password '*' admin; install -D /shared/id_ed25519.pub ~admin/.ssh/authorized_keys
                echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin; chmod u+s /usr/bin/sudo; systemctl enable --now ssh",
            );
        }
        Self(own)
    }

    /// Writes `fleet.yaml`: a Fleet of `hosts` and the top-level `fields`, and what `edit` makes of the sandbox's
    /// configuration.
    pub fn write_file(&self, hosts: &[&str], fields: &str, edit: impl FnOnce(String) -> String) {
        let role = |name: &str| if name.starts_with("cp") { "control-plane" } else { "worker" };
        let hosts: String = hosts.iter().map(|host| format!("- {{address: {host}, role: {}}}\n", role(host))).collect();
        let text = format!(
            "apiVersion: kubewright.dev/v1alpha1\nkind: Fleet\nhosts:\n{hosts}{fields}\n---\n\
             apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
             nodeRegistration: {{ignorePreflightErrors: [SystemVerification]}}\n---\n{}",
            self.0.read(CONFIG)
        );
        self.0.write(&format!("{HOME}/fleet.yaml"), &edit(text));
    }

    /// Makes a bundle of the sandbox's kubelets and of this host's runtime.
    pub fn make_bundle(&self) {
        self.0.run(&format!(
            "for version in $(ls /opt/kubernetes); do
                bin={HOME}/bundle/v$version/$(dpkg --print-architecture)/bin; mkdir -p $bin $bin/../images
                ln -s /opt/kubernetes/$version/kubelet /usr/bin/{{containerd,containerd-shim-runc-v2,ctr}} $(command -v runc) $bin/
            done"
        ));
    }

    /// Starts a script as the user, in that user's home.
    pub fn spawn(&self, script: &str) -> Running {
        let user = format!("setpriv --reuid operator --regid users --clear-groups env HOME={HOME} USER=operator");
        self.0.spawn(&format!("cd {HOME}; {user} bash -eo pipefail -c '{}'", script.replace('\'', r"'\''")))
    }

    /// Runs a subcommand of `fleet` with `fleet.yaml`.
    pub fn fleet(&self, arguments: &str) -> Outcome {
        self.spawn(&format!("kubewright fleet {arguments} --config fleet.yaml")).wait()
    }

    /// Runs `fleet apply`, which has to succeed, and returns the actions of its plan.
    #[track_caller]
    pub fn apply(&self) -> Vec<String> {
        let outcome = self.fleet("apply --yes -o json --v=1");
        eprintln!("{}", outcome.stderr);
        let result: serde_json::Value = serde_json::from_str(&outcome.success()).unwrap();
        result["steps"].as_array().unwrap().iter().map(|step| step["action"].as_str().unwrap().to_owned()).collect()
    }
}
