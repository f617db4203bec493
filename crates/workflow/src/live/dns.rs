//! Asking the cluster's DNS one question, from the host.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use tokio::net::UdpSocket;

/// As long as the C library's resolver waits.
const PATIENCE: Duration = Duration::from_secs(5);

/// A name that every cluster's DNS knows.
pub fn api_service_name(cluster: &config::ClusterConfiguration) -> String {
    format!("kubernetes.default.svc.{}", cluster.networking.dns_domain)
}

/// Whether a ready DNS pod answers this host at its own address, which shows that the pod network works.
pub async fn any_pod_answers(api: &cluster::Api, question: &str) -> node::Result<bool> {
    let pods = api.list(&cluster::ObjectRef::system("Pod", ""), &[("labelSelector", "k8s-app=kube-dns")]).await?;
    let ready = pods.iter().filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
    let asked = ready.filter_map(|pod| pod["status"]["podIP"].as_str()?.parse().ok()).map(|pod| answers(pod, question));
    Ok(futures::future::join_all(asked).await.contains(&true))
}

/// Whether `server` has an address of its own family for `name`.
pub async fn answers(server: IpAddr, name: &str) -> bool {
    let ask = async {
        let any: IpAddr = if server.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await.ok()?;
        socket.connect((server, 53)).await.ok()?;
        socket.send(&question(name, server.is_ipv6())?).await.ok()?;
        let mut reply = [0; 512];
        socket.recv(&mut reply).await.ok()?;
        // The header's result code, and its count of answers.
        let [_, _, _, code, _, _, high, low, ..] = reply;
        Some(code & 0x0f == 0 && [high, low] != [0, 0])
    };
    tokio::time::timeout(PATIENCE, ask).await.ok().flatten().unwrap_or(false)
}

/// A query as RFC 1035 lays it out: one question, of type A or AAAA and class IN.
fn question(name: &str, ipv6: bool) -> Option<Vec<u8>> {
    let mut packet = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.').filter(|label| !label.is_empty()) {
        packet.push(label.len().try_into().ok()?);
        packet.extend(label.bytes());
    }
    packet.extend([0, 0, if ipv6 { 28 } else { 1 }, 0, 1]);
    Some(packet)
}
