//! Kubelet serving certificates: who owns which address, which CSR may be signed, and whether a kubelet has one.

pub(crate) mod approver;
mod facts;
pub mod ledger;
mod lookups;
mod name;
mod review;

use cluster::tls;
use config::Endpoint;
use node::{Failure, Result};
use pki::Certificate;
use serde_json::Value;

pub use facts::{NodeFacts, Nodes, Reserved};
pub use lookups::Lookups;
pub use name::Name;
pub use review::{Facts, of_a_node, questions, requesting_node, review};

/// Succeeds if the kubelet of this Node presents a certificate that an API server which trusts `roots` would accept.
pub async fn check_kubelet(node: &Value, roots: &[Certificate]) -> Result {
    let of_type = |kind: &str| node["status"]["addresses"].as_array()?.iter().find(|entry| entry["type"] == kind);
    let host = ["InternalIP", "ExternalIP", "Hostname"].into_iter().find_map(|kind| of_type(kind)?["address"].as_str());
    let host = host.ok_or_else(|| Failure::new("its Node has no address"))?;
    let port = node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64().unwrap_or(10250);
    let endpoint = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let certificate = tls::presented(&endpoint.parse::<Endpoint>()?).await?;
    certificate.verify_chain(&[], roots)?;
    if !certificate.covers(host) || !certificate.validity().contains(jiff::Timestamp::now()) {
        return Err(Failure::new(format!("its certificate has expired, or is not for {host}")));
    }
    Ok(())
}
