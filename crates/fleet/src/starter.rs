//! `fleet init`: a first file, from a list of hosts or from a running cluster.

use cluster::{Api, ObjectRef, stored::Stored};
use config::{Endpoint, FleetHost, Kind, Release, Role, yaml};
use node::{Failure, Result};
use render::objects::CONTROL_PLANE_LABELS;
use serde_json::{Value, json};

/// A file for a new cluster whose first `control_planes` hosts are its control planes.
pub fn from_hosts(addresses: &[String], control_planes: usize) -> Result<String> {
    let mut hosts = Vec::new();
    for (index, address) in addresses.iter().enumerate() {
        let role = if index < control_planes { Role::ControlPlane } else { Role::Worker };
        let (user, address) =
            address.rsplit_once('@').map_or((None, address.as_str()), |(user, rest)| (Some(user), rest));
        let host = FleetHost::at(address, role).map_err(Failure::new)?;
        let mut entry = json!({"address": host.address, "role": role});
        user.into_iter().for_each(|user| entry["ssh"]["user"] = json!(user));
        host.ssh.port.into_iter().for_each(|port| entry["ssh"]["port"] = json!(port));
        if addresses.len() == control_planes {
            entry["taints"] = json!([]);
        }
        hosts.push(entry);
    }
    let first = hosts.first().and_then(|host| host["address"].as_str()).unwrap_or_default();
    let endpoint = first.parse::<Endpoint>().map(|endpoint| endpoint.with_default_port(6443).to_string());
    let text = format!(
        "{}# A cluster needs a pod network. Download one, and list it here:\n# manifests: [kube-flannel.yml]\n---\n\
         apiVersion: {}\nkind: ClusterConfiguration\nkubernetesVersion: {}\n\
         # Nodes and users reach the API here. With several control planes, it should lead to any of them.\n\
         # With no load balancer, delete this field, and give an Extras document a virtualIP.\n\
         controlPlaneEndpoint: {}\nnetworking:\n  podSubnet: 10.244.0.0/16\n",
        fleet(hosts),
        Kind::Cluster.api_version(),
        Release::newest().kubeadm(),
        json!(endpoint.unwrap_or_default()),
    );
    config::Documents::parse("the new file", text.as_bytes())?.fleet()?;
    Ok(text)
}

/// A file that describes the cluster as it is, whichever tool made it.
pub async fn from_cluster(api: &Api) -> Result<String> {
    let (stored, nodes) = (Stored::fetch(api).await?, api.list(&ObjectRef::node(""), &[]).await?);
    let host = |node: &Value| {
        let ([label, _], name) = (CONTROL_PLANE_LABELS, &node["metadata"]["name"]);
        let internal =
            node["status"]["addresses"].as_array().and_then(|all| all.iter().find(|it| it["type"] == "InternalIP"));
        let role = if node["metadata"]["labels"][label].is_null() { Role::Worker } else { Role::ControlPlane };
        json!({"address": internal.map_or(name, |it| &it["address"]), "name": name, "role": role})
    };
    let mut hosts = Vec::from_iter(nodes.iter().map(host));
    hosts.sort_by_key(|host| host["role"] == Role::Worker.as_str());
    let documents = [json!(stored.cluster), json!(stored.extras)].map(|document| yaml::to_string(&document));
    Ok(format!("{}---\n{}", fleet(hosts), documents.join("---\n")))
}

fn fleet(hosts: Vec<Value>) -> String {
    format!("apiVersion: {}\nkind: Fleet\n{}", Kind::Fleet.api_version(), yaml::to_string(&json!({"hosts": hosts})))
}
