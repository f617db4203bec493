//! Connecting a control plane to its etcd, stacked or external.

use cluster::etcd::Etcd;
use config::ExternalEtcd;
use render::{encryption, pods::Component};
use serde_json::Value;

use super::{LocalEtcdMember, external_client};
use crate::{Failure, Result, manifest::Manifest};

/// The etcd that this control plane uses.
pub struct EtcdConnection {
    /// A client for it.
    pub etcd: Etcd,
    /// Where its members may answer, this host's own first.
    pub endpoints: Vec<String>,
    /// This host's member, unless etcd is external.
    pub local_member: Option<LocalEtcdMember>,
}

impl EtcdConnection {
    /// What this host's manifests say. It needs no API server.
    pub fn from_this_host() -> Result<Self> {
        if let Some(local_member) = LocalEtcdMember::on_this_host()? {
            let remembered = crate::api_servers::Members::load().unwrap_or_default();
            let mut endpoints = local_member.endpoints.clone();
            endpoints.extend(remembered.addresses().map(|server| render::pods::etcd_client_url(server.ip())));
            return Ok(Self { etcd: local_member.client()?, endpoints, local_member: Some(local_member) });
        }
        let elsewhere = || Failure::new("this host is not a control plane").line("run the command on one that is");
        let api_server = Manifest::read(Component::ApiServer)?.ok_or_else(elsewhere)?;
        let flag = |name| api_server.flag(name).unwrap_or_default().to_owned();
        let external = ExternalEtcd {
            endpoints: flag("etcd-servers").split(',').map(str::to_owned).collect(),
            http_endpoints: Vec::new(),
            ca_file: flag("etcd-cafile"),
            cert_file: flag("etcd-certfile"),
            key_file: flag("etcd-keyfile"),
        };
        Ok(Self { etcd: external_client(&external)?, endpoints: external.endpoints, local_member: None })
    }

    /// A key whose value the EncryptionConfiguration `dropped` reads and `kept` does not. Asks the first member that answers.
    pub async fn unreadable_key(&self, kept: &Value, dropped: &Value) -> Result<Option<String>> {
        let (prefix, mut found) = (crate::pods::etcd_prefix()?, None);
        let mut visit = |resource: String, key: &str, value: &[u8]| {
            if found.is_none() && encryption::would_lose(kept, dropped, &resource, value) {
                found = Some(key.to_owned());
            }
        };
        let mut scanned = Err(Failure::new("etcd has no endpoint"));
        for endpoint in &self.endpoints {
            scanned = self.etcd.scan(endpoint, &prefix, &mut visit).await.map_err(Failure::from);
            if scanned.is_ok() {
                break;
            }
        }
        scanned.map(|()| found)
    }
}
