//! The reasons to refuse a restore.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use config::{Documents, Endpoint, Kind, yaml};
use features::snapshot::Snapshot;
use node::{Failure, Result, etcd::LocalEtcdMember, manifest::Manifest, pods, probe::authority};
use pki::Certificate;
use render::{
    Node,
    certificates::{CA, ETCD_CA},
    paths,
    pods::{Component, etcd_peer_url},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const AS_NEW_HOST: &str = "to restore it under another name or address, run 'kubewright reset' first, which deletes \
    this node's keys and data; the snapshot has to be one that 'kubewright etcd snapshot save' wrote with its keys";

/// The snapshot's data would not fit this host's keys, or is not this host's to restore.
///
/// `is_ours` is whether the snapshot is known to be of this host's cluster, which may have replaced its CA since.
pub fn refuse_other_cluster(snapshot: &Snapshot, is_ours: bool) -> Result {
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
        let own = node::facts::ca_pins(file)?;
        if !is_ours && !own.is_empty() && !own.iter().any(|pin| theirs.contains(pin)) {
            return Err(Failure::new(format!("this host belongs to another cluster: {file} is not the snapshot's CA"))
                .line(
                    "restore on another host, or run 'kubewright reset' first, which deletes this node's keys and data",
                ));
        }
    }
    Ok(())
}

/// Refuses a self-hosted node: the snapshot's DaemonSets may be missing, or may not match the checkpoints.
pub fn refuse_self_hosted() -> Result {
    if !features::selfhosting::is_self_hosted() {
        return Ok(());
    }
    Err(Failure::new("this host's control plane is self-hosted")
        .line("run 'kubewright selfhosting recover' first; with etcd down it fails, once the static pods are in place"))
}

/// A control plane keeps its name, address and runtime, so a flag may only repeat them.
pub fn refuse_node_flags(flags: &Documents, node: &Node) -> Result {
    let given = |field| flags.get(Kind::Init, field).and_then(|value| value.as_str());
    let address = node.api_endpoint()?.advertise_address;
    let socket = |text: &str| text.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1);
    let differing = [
        given("nodeRegistration.name")
            .filter(|name| name.to_lowercase() != node.registered_name())
            .map(|_| format!("--node-name is not its name, {}", node.registered_name())),
        given("localAPIEndpoint.advertiseAddress")
            .filter(|text| text.parse() != Ok(address))
            .map(|_| format!("--apiserver-advertise-address is not its address, {address}")),
        given("nodeRegistration.criSocket")
            .filter(|text| socket(text) != socket(&node.cri_socket))
            .map(|_| format!("--cri-socket is not its runtime's, {}", node.cri_socket)),
    ];
    if differing.iter().all(Option::is_none) {
        return Ok(());
    }
    Err(Failure::new("this host is a control plane already, and keeps its name, address and runtime")
        .lines(differing.into_iter().flatten())
        .line(AS_NEW_HOST))
}

/// etcd would not start on an address that the host no longer has.
pub fn refuse_lost_address(etcd: &Manifest, own: &[IpAddr]) -> Result {
    let urls = ["listen-peer-urls", "listen-client-urls"].into_iter().filter_map(|flag| etcd.flag(flag));
    let mut addresses = urls.flat_map(|urls| urls.split(',')).filter_map(|url| endpoint(url)?.ip());
    match addresses.find(|ip| !ip.is_loopback() && !ip.is_unspecified() && !own.contains(ip)) {
        Some(lost) => Err(Failure::new(format!("etcd listens on {lost}, and this host no longer has that address"))
            .line("give it that address again")
            .line(AS_NEW_HOST)),
        None => Ok(()),
    }
}

/// etcd cannot open the data of a later minor version.
pub fn refuse_older_etcd(snapshot: &Snapshot, etcd: &Manifest) -> Result {
    let Some(saved) = snapshot.files.get(&Component::Etcd.manifest_path()) else { return Ok(()) };
    let saved = yaml::from_slice(&saved.content)?;
    let minor = |image| pods::tagged_version(image).map(|version| (version.major(), version.minor()));
    if minor(pods::image(&saved)).zip(minor(etcd.image())).is_none_or(|(saved, own)| saved <= own) {
        return Ok(());
    }
    Err(Failure::new(format!("the snapshot is from {}, whose data {} cannot open", pods::image(&saved), etcd.image()))
        .line("restore on a control plane that has been upgraded, or run 'kubewright reset' here first"))
}

/// Old members that still run would be a second cluster with the same keys.
pub async fn refuse_living_members(snapshot: &Snapshot, local_member: &LocalEtcdMember) -> Result {
    let mut urls: BTreeSet<_> = snapshot.contents.iter().flat_map(|saved| saved.peer_urls.clone()).collect();
    // The cluster may have gained members since the snapshot.
    let hosts = local_member.endpoints.iter().filter_map(|url| endpoint(url)?.host().parse().ok());
    let remembered = node::api_servers::Members::load().unwrap_or_default();
    urls.extend(hosts.chain(remembered.addresses().map(|server| server.ip())).map(etcd_peer_url));
    if let Ok(etcd) = local_member.client() {
        let members = etcd.members(&local_member.endpoints).await.unwrap_or_default();
        urls.extend(members.into_iter().flat_map(|member| member.peer_urls));
    }
    let own = host::net::local_addresses()?;
    let is_own = |url: &str, at: &Endpoint| {
        url == local_member.peer_url || at.host().parse().is_ok_and(|ip: IpAddr| own.contains(&ip))
    };
    let others = urls.iter().filter_map(|url| Some((url, endpoint(url)?))).filter(|(url, at)| !is_own(url, at));

    let ca_file = paths::join(&local_member.certificates_dir, &format!("{}.crt", ETCD_CA.base_name));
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

/// Probes the peer port, since a member without quorum serves no clients. Checks the certificate too, since another
/// cluster may have the address by now.
async fn is_member(at: &Endpoint, roots: &[Certificate]) -> bool {
    let connect = tokio::net::TcpStream::connect((at.host(), at.port().unwrap_or(443)));
    if !matches!(tokio::time::timeout(CONNECT_TIMEOUT, connect).await, Ok(Ok(_))) {
        return false;
    }
    let is_foreign = |presented: Certificate| !roots.is_empty() && presented.verify_chain(&[], roots).is_err();
    !cluster::tls::presented(at).await.is_ok_and(is_foreign)
}

fn endpoint(url: &str) -> Option<Endpoint> {
    authority(url).parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_may_only_repeat_what_a_control_plane_has() {
        let local_api_endpoint = Some(config::ApiEndpoint { advertise_address: [10, 0, 0, 1].into(), bind_port: 6443 });
        let node = Node { local_api_endpoint, ..node::this_node::named("a", "unix:///var/run/c.sock") };
        for (field, same, other) in [
            ("nodeRegistration.name", "A", "b"),
            ("localAPIEndpoint.advertiseAddress", "10.0.0.1", "10.0.0.2"),
            ("nodeRegistration.criSocket", "/run/c.sock", "unix:///run/d.sock"),
        ] {
            let is_refused = |value| {
                let mut flags = Documents::default();
                flags.set(Kind::Init, field, value, "--flag");
                refuse_node_flags(&flags, &node).is_err()
            };
            assert_eq!([same, other].map(is_refused), [false, true], "{field}");
        }
    }

    #[test]
    fn etcd_needs_the_address_that_it_listens_on() {
        let command = [
            "--listen-client-urls=https://127.0.0.1:2379,https://10.0.0.1:2379",
            "--listen-peer-urls=https://[::]:2380",
        ];
        let pod = json!({"spec": {"containers": [{"command": command}]}});
        let etcd = Manifest::of(Component::Etcd, &pod);
        assert_eq!(refuse_lost_address(&etcd, &[[10, 0, 0, 1].into()]), Ok(()));
        assert!(refuse_lost_address(&etcd, &[[10, 0, 0, 2].into()]).unwrap_err().to_string().contains("10.0.0.1"));
    }
}
