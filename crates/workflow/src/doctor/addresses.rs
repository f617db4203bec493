//! This node's own address, and the cluster's virtual IP.

use std::net::SocketAddr;

use cluster::tls::presented;
use features::virtual_ip;
use node::Result;

use super::{DoctorContext, Finding};

pub fn own() -> Result<Vec<Finding>> {
    let finding = |address| {
        Finding::failure(
            format!("this node was set up with {address}, which its host no longer has"),
            "kubewright node change-address",
        )
    };
    Ok(Vec::from_iter(crate::address::lost()?.map(finding)))
}

/// The virtual IP's holder, if the cluster has a virtual IP. If nobody holds that, the finding.
pub async fn virtual_ip_holder(context: &DoctorContext) -> Option<Result<String, Finding>> {
    let (virtual_ip, own) = (context.stored.as_ref()?.extras.virtual_ip.as_ref()?, node::pods::local_api_server()?);
    let unheld = |why: String| Finding::failure(why, "run 'kubewright doctor' on each control plane");
    Some(match virtual_ip::other_holder(virtual_ip).await {
        Ok(Some(mac)) => Ok(node_at(context, SocketAddr::new(virtual_ip.address, own.port()))
            .await
            .unwrap_or(virtual_ip::describe(mac))),
        Ok(None) if host::net::is_here(virtual_ip.address) => Ok(context.node.registered_name()),
        Ok(None) => Err(unheld(format!("nobody holds the virtual IP {}", virtual_ip.address))),
        Err(failure) => Err(unheld(failure.to_string())),
    })
}

/// The control plane whose certificate is presented at `address`, unless that has several Nodes' names.
async fn node_at(context: &DoctorContext, address: SocketAddr) -> Option<String> {
    let certificate = presented(&address.into()).await.ok()?;
    let nodes = context.api.as_ref().ok()?.list(&cluster::ObjectRef::node(""), &[]).await.ok()?;
    let mut covered = nodes.iter().map(crate::live::servers::name).filter(|name| certificate.covers(name));
    covered.next().filter(|_| covered.next().is_none()).map(str::to_owned)
}
