//! Joining and leaving a stacked etcd.

mod connection;
mod directories;
mod join;
pub mod learners;
mod remove;
pub mod versions;

use std::path::Path;

use cluster::etcd::{Etcd, Health, Member};
use host::files;
use render::{
    certificates::{ETCD_CA, ETCD_HEALTHCHECK_CLIENT},
    paths,
    pods::{Component, ETCD_CLIENT_PORT},
};
use serde::{Deserialize, Serialize};

use crate::{Result, manifest::Manifest};

pub use connection::EtcdConnection;
pub use directories::{Directories, on_host};
pub use join::{MemberAdd, check_members};
pub use remove::{MemberRemove, MemberRemoveOutcome, QUORUM_FLAG};

/// This host's etcd member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalEtcdMember {
    /// The URL by which other members know this one.
    pub peer_url: String,
    /// Client URLs at which members may answer, its own included.
    pub endpoints: Vec<String>,
    /// Where its data lies on the host.
    pub data_dir: String,
    /// The cluster's `certificatesDir`.
    pub certificates_dir: String,
}

impl LocalEtcdMember {
    /// What this host's etcd manifest says, if there is one.
    pub fn on_this_host() -> Result<Option<Self>> {
        Ok(Manifest::read(Component::Etcd)?.as_ref().map(Self::of))
    }

    /// What a manifest says.
    pub fn of(manifest: &Manifest) -> Self {
        let urls = |flag| manifest.flag(flag).unwrap_or_default().split(',').filter(|url| !url.is_empty());
        let mut endpoints: Vec<_> = urls("advertise-client-urls").map(str::to_owned).collect();
        let peers = urls("initial-cluster").filter_map(|entry| entry.split_once('=')?.1.rsplit_once(':'));
        let own_peer_url = urls("initial-advertise-peer-urls").next().unwrap_or_default();
        let others = peers.filter(|(host, _)| !own_peer_url.starts_with(&format!("{host}:")));
        endpoints.extend(others.map(|(host, _)| format!("{host}:{ETCD_CLIENT_PORT}")));
        Self {
            peer_url: own_peer_url.to_owned(),
            endpoints,
            data_dir: Directories::of(manifest)
                .map_or_else(|_| Directories::volume(manifest).to_owned(), |dirs| dirs.data),
            certificates_dir: manifest
                .host_path("etcd-certs")
                .map_or(paths::PKI_DIR.to_owned(), |dir| paths::join(dir, "..")),
        }
    }

    /// The URL at which this member serves clients.
    pub fn client_url(&self) -> &str {
        self.endpoints.first().map_or("", String::as_str)
    }

    /// Whether etcd has ever run here.
    pub fn has_data(&self) -> bool {
        has_data(&self.data_dir)
    }

    /// Fails if this member serves while another voter does not, because stopping it may then cost the quorum.
    pub async fn check_may_stop(&self) -> Result {
        // With no answer at all, this member does not serve either.
        let members = self.client()?.health(&self.endpoints).await.unwrap_or_default();
        let serves = members.iter().any(|health| health.member.has_peer_url(&self.peer_url) && health.status.is_ok());
        match dead_voters(&members).next().filter(|_| serves) {
            Some((member, why)) => Err(crate::Failure::new(format!(
                "etcd is not restarted while its member {member} does not answer: {why}"
            ))
            .line(retire_advice(member))),
            None => Ok(()),
        }
    }

    /// A client with this host's etcd certificates.
    pub fn client(&self) -> Result<Etcd> {
        let read = |name: &str, ending| files::read(format!("{}/{name}.{ending}", self.certificates_dir));
        let own = ETCD_HEALTHCHECK_CLIENT.base_name;
        Ok(Etcd::new(Some(&read(ETCD_CA.base_name, "crt")?), Some((&read(own, "crt")?, &read(own, "key")?))))
    }
}

/// Whether etcd has ever run with this data directory.
pub fn has_data(data_dir: &str) -> bool {
    Path::new(data_dir).join("member").exists()
}

/// A client for an external etcd, with the files that the API server uses.
pub fn external_client(etcd: &config::ExternalEtcd) -> Result<Etcd> {
    let read = |path: &str| (!path.is_empty()).then(|| files::read(path)).transpose();
    let (ca, certificate, key) = (read(&etcd.ca_file)?, read(&etcd.cert_file)?, read(&etcd.key_file)?);
    Ok(Etcd::new(ca.as_deref(), certificate.as_deref().zip(key.as_deref())))
}

fn add_endpoints(endpoints: &mut Vec<String>, members: &[Health]) {
    endpoints.extend(members.iter().flat_map(|health| health.member.client_urls.clone()));
    endpoints.sort();
    endpoints.dedup();
}

fn dead_voters(members: &[Health]) -> impl Iterator<Item = (&Member, &String)> {
    let voters = members.iter().filter(|health| !health.member.learner);
    voters.filter_map(|health| Some((&health.member, health.status.as_ref().err()?)))
}

fn retire_advice(member: &Member) -> String {
    let label = member.label();
    format!(
        "bring {label} back or, if its host is gone for good, run 'kubewright node remove {label}' on a control plane"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_names_its_member_and_where_the_others_may_be() {
        let command = [
            "etcd",
            "--advertise-client-urls=https://[fd00::2]:12379",
            "--initial-advertise-peer-urls=https://[fd00::2]:2380",
            "--initial-cluster=a=https://[fd00::1]:2380,b=https://[fd00::2]:2380",
        ];
        let volume = |name, path| json!({"name": name, "hostPath": {"path": path}});
        let volumes = [volume("etcd-certs", "/srv/pki/etcd"), volume("etcd-data", "/srv/data")];
        let pod = json!({"spec": {"containers": [{"command": command}], "volumes": volumes}});
        let local_member = LocalEtcdMember::of(&Manifest::of(Component::Etcd, &pod));
        assert_eq!(local_member.peer_url, "https://[fd00::2]:2380");
        assert_eq!(local_member.endpoints, ["https://[fd00::2]:12379", "https://[fd00::1]:2379"]);
        assert_eq!((&*local_member.data_dir, &*local_member.certificates_dir), ("/srv/data", "/srv/pki"));
    }
}
