//! What `config print` and `config migrate` write.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::{Documents, HostFacts, Kind, Problems, PullPolicy, Release, Timeouts, Token, path, yaml};

/// One that is reserved for documentation.
const ANY_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PLACEHOLDER_TOKEN: &str = "abcdef.0123456789abcdef";

/// The subject of `config print *-defaults`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defaults {
    /// An `InitConfiguration` and a `ClusterConfiguration`. Component documents are left to the caller.
    Init,
    /// A `JoinConfiguration`.
    Join,
    /// A `ResetConfiguration`.
    Reset,
    /// An `UpgradeConfiguration`.
    Upgrade,
}

impl Defaults {
    /// The documents, with kubeadm's placeholders for the token and the addresses. Only `Join` uses `hostname`, and it
    /// fails if that cannot name a Node. `Init` names the first version of `release`.
    pub fn print(self, hostname: &str, release: &Release) -> Result<String, Problems> {
        let host =
            HostFacts { hostname: hostname.to_owned(), ipv4: Some(Ipv4Addr::new(1, 2, 3, 4)), ..HostFacts::default() };
        let mut documents = Documents::default();
        let mut printed = match self {
            Self::Init => {
                documents.set(Kind::Init, "bootstrapTokens[0].token", PLACEHOLDER_TOKEN, "");
                let init = documents.init(&HostFacts { hostname: "node".to_owned(), ..host })?;
                let mut cluster = json!(init.cluster);
                path::set(&mut cluster, "kubernetesVersion", format!("1.{}.0", release.minor).into());
                vec![json!(init.init), cluster]
            }
            Self::Join => {
                let discovery = json!({
                    "apiServerEndpoint": "kube-apiserver:6443",
                    "token": PLACEHOLDER_TOKEN,
                    "unsafeSkipCAVerification": true,
                });
                documents.set(Kind::Join, "discovery.bootstrapToken", discovery, "");
                vec![json!(documents.join(&host)?)]
            }
            Self::Reset => vec![json!(documents.reset(&host)?)],
            Self::Upgrade => vec![upgrade_defaults()],
        };
        // Null, unlike an empty list, keeps the taint of a control plane that is made from this file.
        printed.iter_mut().filter_map(|document| document.pointer_mut("/nodeRegistration/taints")).for_each(|taints| {
            *taints = Value::Null;
        });
        Ok(stream(&printed))
    }
}

fn upgrade_defaults() -> Value {
    let node = json!({
        "certificateRenewal": true,
        "etcdUpgrade": true,
        "imagePullPolicy": PullPolicy::default(),
        "imagePullSerial": true,
    });
    json!({
        "apiVersion": Kind::Upgrade.api_version(),
        "kind": Kind::Upgrade,
        "apply": node,
        "node": node,
        "diff": {},
        "plan": {"etcdUpgrade": true},
        "timeouts": Timeouts::default(),
    })
}

/// The result of [`Documents::migrate`]. It has no `Debug`, since the text holds tokens.
#[derive(Clone, PartialEq, Eq)]
pub struct Migrated {
    /// The new file.
    pub yaml: String,
    /// The kinds of the old file that, as with kubeadm, the new one does not have. The caller should say so.
    pub left_out: Vec<Kind>,
}

impl HostFacts {
    /// These facts, with a made-up address if the host has none: for work whose result does not show the address.
    pub fn with_any_address(&self) -> Self {
        Self { ipv4: self.ipv4.or(self.ipv6.is_none().then_some(ANY_ADDRESS)), ..self.clone() }
    }
}

impl Documents {
    /// `config migrate`: the file's kubeadm documents in v1beta4, with every default filled in for this host, and its
    /// `UpgradeConfiguration` and `Extras` as written. `new_token` is asked once for each bootstrap token that has no value.
    pub fn migrate<E: From<Problems>>(
        &self,
        host: &HostFacts,
        mut new_token: impl FnMut() -> Result<Token, E>,
    ) -> Result<Migrated, E> {
        self.validate(host)?;
        let (routed, mut migrated) = (&host.with_any_address(), Vec::new());
        // With no default route, the address stays open for the host that runs the file.
        let reopen = |kind, at: &str, mut document: Value| {
            let written = self.get(kind, at).cloned().unwrap_or_else(|| Ipv4Addr::UNSPECIFIED.to_string().into());
            if routed != host && path::get(&document, at).is_some_and(|found| *found == ANY_ADDRESS.to_string()) {
                path::set(&mut document, at, written);
            }
            document
        };
        if self.has(Kind::Init) || self.has(Kind::Cluster) {
            let mut init = self.init(routed)?;
            for token in init.init.bootstrap_tokens.iter_mut().filter(|token| token.token.is_none()) {
                token.token = Some(new_token()?);
            }
            migrated.extend([
                reopen(Kind::Init, "localAPIEndpoint.advertiseAddress", json!(init.init)),
                json!(init.cluster),
            ]);
        }
        if self.has(Kind::Join) {
            let join = self.join(routed)?;
            let mut document = reopen(Kind::Join, "controlPlane.localAPIEndpoint.advertiseAddress", json!(join));
            if join.control_plane.is_none() && self.get(Kind::Join, "nodeRegistration.taints").is_none() {
                path::set(&mut document, "nodeRegistration.taints", Value::Null);
            }
            migrated.push(document);
        }
        if self.has(Kind::Reset) {
            migrated.push(json!(self.reset(host)?));
        }
        migrated.extend([Kind::Upgrade, Kind::Extras].into_iter().filter_map(|kind| self.get(kind, "").cloned()));
        let left_out = [Kind::Kubelet, Kind::KubeProxy, Kind::Fleet].into_iter().filter(|&kind| self.has(kind));
        Ok(Migrated { yaml: stream(&migrated), left_out: left_out.collect() })
    }
}

fn stream(documents: &[Value]) -> String {
    documents.iter().map(yaml::to_string).collect::<Vec<_>>().join("---\n")
}
