//! The reasons to refuse a restore.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use config::{Endpoint, Kind};
use ops::{Failure, Result, etcd::Seat, snapshot::Snapshot, watch::split_url};
use pki::Certificate;
use render::{
    certificates::{CA, ETCD_CA},
    paths,
    pods::etcd_peer_url,
};

use crate::Run;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The snapshot's data would not fit this host's keys, or is not this host's to restore.
pub fn refuse_other_cluster(snapshot: &Snapshot) -> Result {
    let Some(saved) = &snapshot.contents else { return Ok(()) };
    if saved.cluster.etcd.local().is_none() {
        return Err(Failure::new(
            "this snapshot is of an external etcd, whose members are not this command's to replace",
        )
        .line("'tar -xf' gives etcd.db for 'etcdutl snapshot restore', and the PKI under files/"));
    }
    let ca_file = CA.cert_path(&saved.cluster);
    let theirs = snapshot.files.get(&ca_file).map(|file| Certificate::chain_from_pem(&file.content)).transpose()?;
    let theirs: Vec<_> = theirs.iter().flatten().map(Certificate::pin).collect();
    for file in [ca_file.as_str(), paths::CA_CERT] {
        let own = ops::facts::ca_pins(file)?;
        if !own.is_empty() && !own.iter().any(|pin| theirs.contains(pin)) {
            return Err(Failure::new(format!("this host belongs to another cluster: {file} is not the snapshot's CA"))
                .line(
                    "restore on another host, or run 'kubewright reset' first, which deletes this node's keys and data",
                ));
        }
    }
    Ok(())
}

/// The snapshot's DaemonSets may not be those that the checkpoints are of, or may not exist.
pub fn refuse_self_hosted() -> Result {
    if !ops::selfhosting::is_self_hosted() {
        return Ok(());
    }
    Err(Failure::new("this host's control plane is self-hosted")
        .line("run 'kubewright selfhosting recover' first; with etcd down it fails, once the static pods are in place"))
}

/// A control plane keeps its name, address and runtime, and is not checked again.
pub fn refuse_node_flags(run: &Run) -> Result {
    if !run.documents.has(Kind::Init) {
        return Ok(());
    }
    Err(Failure::new("this host is a control plane already, and keeps its name, address and runtime")
        .line("leave out --node-name, --apiserver-advertise-address, --cri-socket and --ignore-preflight-errors"))
}

/// Old members that still run would be a second cluster with the same keys.
pub async fn refuse_living_members(snapshot: &Snapshot, seat: &Seat) -> Result {
    let mut urls: BTreeSet<_> = snapshot.contents.iter().flat_map(|saved| saved.peer_urls.clone()).collect();
    // It may have had other members since.
    let hosts = seat.endpoints.iter().filter_map(|url| endpoint(url)?.host().parse().ok());
    let remembered = ops::balancer::Members::load().unwrap_or_default();
    urls.extend(hosts.chain(remembered.addresses().map(|server| server.ip())).map(etcd_peer_url));
    if let Ok(etcd) = seat.client() {
        let members = etcd.members(&seat.endpoints).await.unwrap_or_default();
        urls.extend(members.into_iter().flat_map(|member| member.peer_urls));
    }
    let own = host::net::local_addresses()?;
    let is_own =
        |url: &str, at: &Endpoint| url == seat.peer_url || at.host().parse().is_ok_and(|ip: IpAddr| own.contains(&ip));
    let others = urls.iter().filter_map(|url| Some((url, endpoint(url)?))).filter(|(url, at)| !is_own(url, at));

    let ca_file = paths::join(&seat.certificates_dir, &format!("{}.crt", ETCD_CA.base_name));
    let saved_ca = snapshot.files.get(&ca_file).map(|file| file.content.clone());
    let roots = Certificate::chain_from_pem(saved_ca.or(host::files::read_optional(&ca_file)?).unwrap_or_default());
    let roots = roots.unwrap_or_default();
    let look = async |(url, at): (&String, Endpoint)| is_member(&at, &roots).await.then(|| url.clone());
    let living: Vec<_> = futures::future::join_all(others.map(look)).await.into_iter().flatten().collect();
    if living.is_empty() {
        return Ok(());
    }
    Err(Failure::new(format!("etcd members of this cluster still answer at {}", living.join(", ")))
        .line("restoring beside them would split the cluster in two")
        .line("on each, run 'systemctl disable --now kubelet' and stop its etcd container, or power the host off"))
}

/// A member without quorum serves no client, so this goes by its peer port. The address may be another cluster's by now.
async fn is_member(at: &Endpoint, roots: &[Certificate]) -> bool {
    let connect = tokio::net::TcpStream::connect((at.host(), at.port().unwrap_or(443)));
    if !matches!(tokio::time::timeout(CONNECT_TIMEOUT, connect).await, Ok(Ok(_))) {
        return false;
    }
    let is_foreign = |presented: Certificate| !roots.is_empty() && presented.verify_chain(&[], roots).is_err();
    !cluster::tls::presented(at).await.is_ok_and(is_foreign)
}

fn endpoint(url: &str) -> Option<Endpoint> {
    split_url(url).0.split_once("://")?.1.parse().ok()
}
