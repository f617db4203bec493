//! The phases that write files, and the add-ons' manifests, for every file in `configs`.
//!
//! `$VERSION` in such a file stands for the Kubernetes version. Its comments may say:
//!
//! - `# before: SCRIPT`, to prepare the host. `$CONFIG` is the file.
//! - `# differs: ID...`, the rows of `docs/kubeadm.md` that it is there to show. No others are allowed.
//!   `# differs in VERSION: ID...` is for one version alone.
//! - `# refused by kubeadm: VERSION...` and `# refused by kubewright: VERSION...`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::describe::{self, BEGIN, COLLECT, Described};
use super::{Tool, allowed, shared};
use crate::harness::{CURRENT, Host, Lab, PREVIOUS};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/differential");

/// With this in the kubelet's place, `kubelet-start` has a unit to start and no control plane comes up.
const IDLE_KUBELET: &str = "[Service]\nExecStart=\nExecStart=/usr/bin/sleep infinity\n";

const WIPE: &str = "
    systemctl stop kubelet systemd-resolved 2>/dev/null || true
    rm -rf /etc/kubernetes /etc/pki /var/lib/{etcd,kubelet,kubewright} /srv/*";

const INIT: &str = "kubeadm init --config $CONFIG --skip-phases=preflight,wait-control-plane,upload-config,upload-certs,\
    mark-control-plane,bootstrap-token,kubelet-finalize,addon,show-join-command";

/// Patches are reported on the same stream, and kubeadm prints a patched Deployment on the line of its `---`.
const ADD_ONS: &str = r"for name in coredns kube-proxy; do
    echo ---; kubeadm init phase addon $name --config $CONFIG --print-manifest
done | sed '/^\[patches]/d; s/^---a/---\na/' >$OUT/add-ons.yaml";

/// No file, and each phase by itself with its flags.
const BY_FLAGS: &str = r#"
    version="--kubernetes-version $VERSION" pki="--cert-dir /srv/pki" mirror="--image-repository m.example.com"
    endpoint="--apiserver-advertise-address 10.77.0.50 --control-plane-endpoint lb.example.com:8443"
    port="--apiserver-bind-port 7443" services="--service-cidr 10.40.0.0/16" pods="--pod-network-cidr 10.1.0.0/16"
    kubeadm init phase certs all $version $pki $endpoint $services --service-dns-domain corp.internal \
        --apiserver-cert-extra-sans a.example.com,10.1.2.3 --apiserver-cert-extra-sans b.example.com
    kubeadm init phase kubeconfig all $version $pki $endpoint $port --node-name first
    kubeadm init phase etcd local $pki $mirror
    kubeadm init phase control-plane all $version $pki $endpoint $port $services $pods $mirror
    kubeadm init phase kubelet-start $mirror --node-name first --cri-socket unix:///run/other.sock
    {
        kubeadm init phase addon coredns --print-manifest $version $mirror $services --service-dns-domain corp.internal
        echo ---
        kubeadm init phase addon kube-proxy --print-manifest $version $mirror $endpoint $port $pods
    } >$OUT/add-ons.yaml"#;

#[test]
fn of_the_current_version_are_kubeadms() {
    compare_all("files-current", CURRENT);
}

fn compare_all(lab: &str, version: &str) {
    let lab = Lab::bare(lab, 1, 0);
    let host = lab.host("cp-1");
    host.use_version(version);
    host.write("/etc/systemd/system/kubelet.service.d/90-idle.conf", IDLE_KUBELET);
    host.run("systemctl daemon-reload");
    upload(&host, &Path::new(HERE).join("patches"), "/shared/patches");

    let (shared, cases) = (shared(&lab), Case::all(version));
    let [kubeadm, ours] = Tool::BOTH.map(|tool| {
        tool.install(&host);
        cases.iter().map(|case| case.run(&host, &shared, tool)).collect::<Vec<_>>()
    });

    let (mut complaints, mut accepted, mut compared) = (Vec::new(), 0, 0);
    for (case, results) in cases.iter().zip(kubeadm.into_iter().zip(ours)) {
        let found = match results {
            (Ok(kubeadm), Ok(ours)) if case.refusers().is_empty() => {
                (accepted, compared) = (accepted + 1, compared + kubeadm.len());
                assert!(kubeadm.contains_key("/etc/kubernetes/manifests/kube-apiserver.yaml"), "{}", case.name);
                allowed::judge(kubeadm, ours, &[case.rows(), vec!["printed-manifest"]].concat())
            }
            (kubeadm, ours) => case.judge_refusals(kubeadm.err(), ours.err()),
        };
        complaints.extend(found.iter().map(|complaint| format!("{}: {complaint}", case.name)));
    }
    println!(
        "{version}: {} cases, {accepted} accepted by both, {compared} files, directories and objects",
        cases.len()
    );
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
    assert!(accepted > 25);
}

struct Case<'a> {
    name: String,
    version: &'a str,
    config: String,
    commands: String,
}

impl<'a> Case<'a> {
    fn all(version: &'a str) -> Vec<Self> {
        let from_file = |entry: std::io::Result<fs::DirEntry>| {
            let path = entry.unwrap().path();
            let config = fs::read_to_string(&path).unwrap().replace("$VERSION", version);
            let name = path.file_stem().unwrap().to_str().unwrap().into();
            Self { name, version, config, commands: format!("{INIT}\n{ADD_ONS}") }
        };
        let mut cases: Vec<_> = fs::read_dir(Path::new(HERE).join("configs")).unwrap().map(from_file).collect();
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        cases.push(Self { name: "flags".into(), version, config: String::new(), commands: BY_FLAGS.into() });
        cases
    }

    /// What the tool leaves, or what it said in failing.
    fn run(&self, host: &Host, shared: &Path, tool: Tool) -> Result<Described, String> {
        let Self { name, version, config, commands } = self;
        let (out, before) = (format!("{tool:?}/{name}"), self.comments("before").join("\n"));
        let outcome = host.try_run(&format!(
            "VERSION={version} CONFIG=/run/config.yaml OUT=/shared/{out}; mkdir -p $OUT
            cat >$CONFIG <<'END'\n{config}END
            {WIPE}\n{BEGIN}\n{before}
            trap 'exit {REFUSED}' ERR\n{commands}\ntrap - ERR
            systemctl is-active kubelet\n{COLLECT}"
        ));
        if outcome.status == REFUSED {
            return Err(outcome.stderr);
        }
        outcome.success();
        let (out, mut found) = (shared.join(&out), describe::files(&shared.join(&out)));
        let add_ons = config::yaml::from_slice_all(&fs::read(out.join("add-ons.yaml")).unwrap()).unwrap();
        found.extend(describe::objects(add_ons.into_iter().filter(Value::is_object)));
        Ok(found)
    }

    fn judge_refusals(&self, kubeadm: Option<String>, ours: Option<String>) -> Vec<String> {
        let said = [("kubeadm", kubeadm), ("kubewright", ours)];
        let refusers: Vec<_> = said.iter().filter(|(_, said)| said.is_some()).map(|(tool, _)| *tool).collect();
        match (refusers.len(), self.rows().as_slice()) {
            _ if refusers != self.refusers() => {
                vec![format!("should be refused by {:?}, but: {:#}", self.refusers(), json!(said))]
            }
            (2, _) => Vec::new(),
            (_, [id]) if allowed::is_listed(id) => Vec::new(),
            _ => vec![format!("only {refusers:?} refuses it, and it names no row of docs/kubeadm.md")],
        }
    }

    fn rows(&self) -> Vec<&str> {
        [self.words("differs"), self.words(&format!("differs in {}", self.version))].concat()
    }

    fn refusers(&self) -> Vec<&'static str> {
        let refuses = |tool: &&str| self.words(&format!("refused by {tool}")).contains(&self.version);
        ["kubeadm", "kubewright"].into_iter().filter(refuses).collect()
    }

    fn comments(&self, key: &str) -> Vec<&str> {
        self.config.lines().filter_map(|line| line.strip_prefix(&format!("# {key}: "))).collect()
    }

    fn words(&self, key: &str) -> Vec<&str> {
        self.comments(key).into_iter().flat_map(str::split_whitespace).collect()
    }
}

/// The exit status that tells a tool's failure from one of the script around it.
const REFUSED: i32 = 99;

fn upload(host: &Host, directory: &Path, to: &str) {
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let (path, to) = (entry.path(), format!("{to}/{}", entry.file_name().display()));
        if path.is_dir() { upload(host, &path, &to) } else { host.write(&to, &fs::read_to_string(path).unwrap()) }
    }
}

mod soak {
    use super::*;

    #[test]
    fn of_the_previous_version_are_kubeadms() {
        compare_all("files-previous", PREVIOUS);
    }
}
