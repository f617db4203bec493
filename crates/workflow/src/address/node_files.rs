//! The files of a node that name an address.

use std::path::PathBuf;

use features::agent::Settings;
use host::{cri::Runtime, files};
use jiff::Timestamp;
use node::{Failure, Result, pki::Pki, state};
use pki::CertSpec;
use render::{
    Node,
    certificates::{API_SERVER, ETCD_PEER, ETCD_SERVER, Entry},
    kubeconfig::Identity,
    objects::KUBE_SYSTEM,
    paths,
    pods::Component,
};

use super::Moves;

const STATE_FILES: [&str; 4] = ["journal.json", "agent.json", "balancer.json", "balancer-members.json"];
const BALANCER_UNIT: &str = "/etc/systemd/system/kubewright-balancer.service";

/// How the kubelet begins the copy of `/etc/hosts` that a pod on the host's network gets.
const HOSTS_COPY: &str = "# Kubernetes-managed hosts file (host network)";

/// What has yet to change.
pub struct Changes {
    texts: Vec<(String, String)>,
    certificates: Vec<(&'static Entry, CertSpec)>,
    /// Pods' copies of `/etc/hosts`, by which kube-proxy and the pod network may find the endpoint.
    hosts_copies: Vec<(PathBuf, String)>,
}

impl Changes {
    /// A node that has not moved itself keeps its manifests: they name others only as etcd's first peers.
    pub fn find(moves: &Moves, has_moved: bool) -> Result<Self> {
        let mut paths = Vec::from_iter(Identity::ALL.map(|identity| identity.path().to_owned()));
        paths
            .extend(STATE_FILES.map(|name| format!("{}/{name}", state::DIR)).into_iter().chain([BALANCER_UNIT.into()]));
        if has_moved {
            let kubelet = [paths::KUBELET_FLAGS_ENV, paths::KUBELET_CONFIG, node::engine::RECORD];
            paths.extend(kubelet.into_iter().chain(node::kubelet::USER_FLAGS).map(str::to_owned));
            paths.extend(Component::ALL.map(Component::manifest_path));
        }
        let mut texts = Vec::new();
        for path in paths {
            let Some(bytes) = files::read_optional(&path)? else { continue };
            let before = String::from_utf8(bytes).map_err(|_| Failure::new(format!("{path} is not text")))?;
            texts.extend(Some(moves.text(&before)).filter(|after| *after != before).map(|after| (path, after)));
        }
        let hosts_copy = |pod: PathBuf| {
            // The pod can write this file, so it may hold anything.
            let path = pod.join("etc-hosts");
            let before = String::from_utf8(files::read_limited(&path, 16 << 20).ok()?).ok()?;
            Some((path, moves.text(&before))).filter(|(_, after)| before.starts_with(HOSTS_COPY) && *after != before)
        };
        let pods = files::list(paths::join(paths::KUBELET_DIR, "pods"))?;
        // Old SANs stay for now, as etcd's members know each other by the old addresses until all have been told.
        Ok(Self {
            texts,
            hosts_copies: pods.into_iter().filter_map(hosts_copy).collect(),
            certificates: with_addresses(|spec| [spec.ip_addresses.clone(), moved(spec, moves)].concat())?,
        })
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        let certificates =
            self.certificates.iter().map(|(entry, _)| format!("issue the certificate {} again", entry.name));
        let hosts_copies = self.hosts_copies.first().map(|_| "rewrite the pods' copies of /etc/hosts".to_owned());
        certificates.chain(self.texts.iter().map(|(path, _)| format!("rewrite {path}"))).chain(hosts_copies)
    }

    /// Whether anything changes that a running program has read. The list of API servers corrects itself.
    pub fn has_files(&self) -> bool {
        self.texts.iter().any(|(path, _)| !path.ends_with("balancer-members.json"))
    }

    pub fn write(&self) -> Result {
        issue(&self.certificates)?;
        for (path, text) in &self.hosts_copies {
            // The pod may have ended since.
            files::overwrite(path, text.as_bytes())
                .or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?;
        }
        self.texts.iter().try_for_each(|(path, text)| Ok(files::write(path, text, files::PRIVATE).map(drop)?))
    }
}

pub fn drop_old_sans(moves: &Moves) -> Result {
    issue(&with_addresses(|spec| moved(spec, moves))?)
}

/// A kubelet that has reached no API server ends no pod, so it cannot be left to do this.
pub async fn stop_control_plane(node: &Node) -> Result {
    let runtime = Runtime::connect_lazily(&node.cri_socket)?;
    let names = Component::ALL.map(|component| component.pod_name(&node.registered_name()));
    for pod in
        runtime.pod_sandboxes().await?.iter().filter(|pod| pod.namespace == KUBE_SYSTEM && names.contains(&pod.name))
    {
        runtime.remove_pod_sandbox(pod).await?;
    }
    Ok(())
}

fn moved(spec: &CertSpec, moves: &Moves) -> Vec<std::net::IpAddr> {
    spec.ip_addresses.iter().map(|address| moves.address(*address)).collect()
}

/// The serving certificates that `addresses` changes. Fails if this host cannot sign one of them.
fn with_addresses(addresses: impl Fn(&CertSpec) -> Vec<std::net::IpAddr>) -> Result<Vec<(&'static Entry, CertSpec)>> {
    let (Some(pki), mut changed) = (own_pki()?, Vec::new()) else { return Ok(Vec::new()) };
    for entry in [&API_SERVER, &ETCD_SERVER, &ETCD_PEER] {
        let Some(spec) = pki.spec_on_disk(entry)? else { continue };
        let (mut ip_addresses, mut seen) = (addresses(&spec), std::collections::BTreeSet::new());
        ip_addresses.retain(|address| seen.insert(*address));
        let missing = ip_addresses.iter().find(|address| !spec.ip_addresses.contains(address));
        match (pki.key_path(entry.issuer.unwrap_or(entry)).exists(), missing) {
            (false, Some(address)) => {
                return Err(Failure::new(format!(
                    "{} lacks the SAN {address}, and its CA's key is not here",
                    pki.cert_path(entry).display()
                ))
                .line("have it issued for both the old and the new address, and run the command again"));
            }
            (true, _) if ip_addresses != spec.ip_addresses => changed.push((entry, CertSpec { ip_addresses, ..spec })),
            _ => {}
        }
    }
    Ok(changed)
}

fn issue(certificates: &[(&'static Entry, CertSpec)]) -> Result {
    let Some(pki) = own_pki()? else { return Ok(()) };
    certificates.iter().try_for_each(|(entry, spec)| Ok(pki.reissue(entry, spec, Timestamp::now())?))
}

fn own_pki() -> Result<Option<Pki>> {
    let settings = || Settings::load().map_or_else(Settings::provisional, Ok);
    Ok(node::pods::local_api_server().map(|_| settings()).transpose()?.map(|settings| settings.pki()))
}
