//! What a provisioner puts on a bare host so that it boots into a node, and the formats that provisioners read.

mod formats;
mod units;

use config::{BootstrapToken, ClusterConfiguration, Documents, Kind, Token, yaml};
pub use formats::Tree;
use pki::Certificate;
use serde_json::{Value, json};
pub use units::{INIT_UNIT, kubelet_drop_in};

use crate::{
    Node, Result,
    certificates::CA,
    kubeconfig::{Credentials, Kubeconfig},
    kubelet, paths,
};

/// The configuration that the first control plane runs `init` with.
pub const INIT_CONFIG: &str = "/etc/kubewright/init.yaml";
/// The patches that it names.
pub const PATCHES_DIR: &str = "/etc/kubewright/patches";

/// The checksums of the keys that `init` has to wait for, as `sha256sum` writes them.
const AWAITED_KEYS: &str = "/etc/kubewright/keys.sha256";
const OWN_DIR: &str = "/etc/kubewright";

/// One host's files and services. It has no `Debug`, since it holds keys.
#[derive(Clone, Default)]
pub struct Set {
    files: Vec<File>,
    units: Vec<Unit>,
}

/// A file of a [`Set`].
#[derive(Clone)]
pub struct File {
    /// Its absolute path on the host.
    pub path: String,
    /// Its content.
    pub text: String,
    /// Whether root alone may read it.
    pub private: bool,
}

/// A service that starts with the host.
#[derive(Clone)]
struct Unit {
    name: &'static str,
    /// `None` if the host's image has it.
    text: Option<String>,
}

/// What lets a worker's kubelet find the cluster and ask for its certificate. A key has no place in it.
#[derive(Clone, Copy)]
pub struct BootstrapCredentials<'a> {
    /// The cluster's URL.
    pub server: &'a str,
    /// Its CA.
    pub ca: &'a Certificate,
    /// The bootstrap token.
    pub token: &'a Token,
}

impl Set {
    /// The first control plane: `config` from [`init_config`], the keys and patches in `files`, and the unit that runs
    /// `init` on them.
    pub fn control_plane(config: String, mut files: Vec<File>) -> Self {
        files.extend([File::private(INIT_CONFIG, config), units::pending_init(), units::kubelet_drop_in()]);
        Self { files, units: vec![units::kubelet(), units::init()] }
    }

    /// Moves a control plane's private keys to a set of their own. `init` then waits until all of them have arrived.
    pub fn take_keys(&mut self) -> Self {
        let files: Vec<_> = self.files.extract_if(.., |file| file.path.ends_with(".key")).collect();
        let sums = files.iter().map(|file| format!("{}  {}\n", pki::sha256_hex(&file.text), file.path));
        self.files.push(File::private(AWAITED_KEYS, sums.collect::<String>()));
        Self { files, units: Vec::new() }
    }

    /// A worker that needs no program but the kubelet. `document` is the cluster's KubeletConfiguration.
    pub fn worker(
        cluster: &ClusterConfiguration,
        node: &Node,
        document: &Value,
        credentials: BootstrapCredentials,
    ) -> Result<Self> {
        let BootstrapCredentials { server, ca, token } = credentials;
        let (ca, token) = (ca.to_pem(), token.expose());
        let (release, name, user) = (cluster.release(), &cluster.cluster_name, "tls-bootstrap-token-user");
        let bootstrap = Kubeconfig::new(release, name, server, ca.as_bytes(), user, Credentials::Token(&token));
        let mut files = vec![
            File::public(CA.cert_path(cluster), ca),
            File::private(paths::BOOTSTRAP_KUBELET_CONF, bootstrap.to_yaml()),
            File::public(paths::KUBELET_CONFIG, yaml::to_string(&kubelet::node_config(cluster, node, document)?)),
            File::public(paths::KUBELET_FLAGS_ENV, kubelet::flags_env(cluster, node)?),
            units::kubelet_drop_in(),
            units::resolver_drop_in(),
        ];
        let instance = kubelet::instance_config(cluster, node);
        files.extend(instance.map(|text| File::public(paths::KUBELET_INSTANCE_CONFIG, text)));
        Ok(Self { files, units: vec![units::kubelet()] })
    }

    /// The directories that have to exist with mode 0700, each after its parent.
    ///
    /// A `certificatesDir` outside Kubernetes' own directories is not one of them: it may be `/etc/ssl`.
    fn private_directories(&self) -> Vec<String> {
        let is_ours = |directory: &&str| {
            [paths::KUBERNETES_DIR, OWN_DIR].iter().any(|own| std::path::Path::new(directory).starts_with(own))
        };
        let secrets = self.files.iter().filter(|file| file.private);
        let holders = secrets.filter_map(|file| Some(file.path.rsplit_once('/')?.0)).filter(is_ours);
        let mut directories: Vec<_> =
            holders.chain([paths::MANIFESTS_DIR, paths::KUBELET_DIR]).map(Into::into).collect();
        directories.sort();
        directories.dedup();
        directories
    }
}

impl File {
    /// One that anyone may read.
    pub fn public(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { path: path.into(), text: text.into(), private: false }
    }

    /// One that holds a secret, or may.
    pub fn private(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { private: true, ..Self::public(path, text) }
    }

    /// Its permission bits.
    pub fn mode(&self) -> u32 {
        if self.private { 0o600 } else { 0o644 }
    }
}

/// The documents that `init` reads, as they were written. What they leave out is for the host to fill in.
pub fn init_config(documents: &Documents) -> String {
    let kinds = [Kind::Init, Kind::Cluster, Kind::Kubelet, Kind::KubeProxy, Kind::Extras];
    let found = kinds.into_iter().filter_map(|kind| documents.get(kind, ""));
    found.map(yaml::to_string).collect::<Vec<_>>().join("---\n")
}

/// A configuration that holds nothing but `token`, for `token create --config`.
pub fn token_config(token: &BootstrapToken) -> String {
    yaml::to_string(&json!({"apiVersion": Kind::Init.api_version(), "kind": Kind::Init, "bootstrapTokens": [token]}))
}
