//! `selfhosting`: moving this host's API server, controller manager and scheduler into DaemonSets, and back.

mod pivot;
mod plan;
mod revert;
mod status;
pub(crate) mod with_static_pods;

use std::time::Duration;

use cluster::{Access, Api};
use config::Timeouts;
use node::{Failure, Report, Result, lease::DisruptionLease};
use render::{paths::ADMIN_CONF, pods::Component};

pub(crate) use pivot::follow_cluster;
pub use pivot::pivot;
pub use revert::{recover, revert};
pub use status::{ComponentStatus, State, Status, status};

/// Present while the node's static pods are to become self-hosted again. Every `reset` empties this directory.
const MARKER: &str = "/etc/kubernetes/manifests/.self-hosted-again.json";

/// What `pivot` and `revert` are started with.
pub struct Options<'a> {
    /// An administrator's kubeconfig.
    pub kubeconfig: &'a str,
    /// Whether to go on without asking.
    pub yes: bool,
    /// Where output goes.
    pub report: &'a dyn Report,
}

impl<'a> Options<'a> {
    async fn acquire_lease(&self, api: &Api, node: &render::Node) -> Result<DisruptionLease<'a>> {
        let holder = format!("{} (selfhosting)", node.registered_name());
        DisruptionLease::acquire(api, self.kubeconfig, &holder, start_timeout(), self.report).await
    }

    fn confirm(&self, lock: &mut Option<host::lock::Lock>) -> Result {
        match self.yes
            || crate::run::confirm_unlocked(lock, self.report, "[selfhosting] Are you sure you want to proceed?")?
        {
            true => Ok(()),
            false => Err(Failure::new("aborted; nothing was changed")),
        }
    }
}

/// Takes a host that is being reset out of the DaemonSets and their Secrets, through whichever API server is left.
pub(crate) async fn leave() -> Result {
    let node = &node::this_node::read()?.name;
    let access = Access::from_file(std::path::Path::new(ADMIN_CONF)).await?;
    let members = node::api_servers::Members::load().unwrap_or_default();
    let others = members.addresses().filter_map(|address| access.clone().at(&format!("https://{address}")).ok());
    let working = |way: Access| {
        Box::pin(async move {
            let api: Api = way.client()?.with_timeout(Duration::from_secs(3));
            api.get(&cluster::ObjectRef::node(node)).await.map(|_| api)
        })
    };
    let (api, _) = futures::future::select_ok(others.chain([access.clone()]).map(working)).await?;
    features::selfhosting::objects::release(&api, node, &Component::KUBERNETES).await
}

/// Keeps the node on static pods after an interrupted change.
fn stay_static() -> Result {
    Ok(host::files::remove(MARKER).map(drop)?)
}

fn patience() -> Duration {
    Timeouts::default().kubernetes_api_call.as_std()
}

fn start_timeout() -> Duration {
    Timeouts::default().control_plane_component_health_check.as_std()
}

fn require_control_plane() -> Result<std::net::SocketAddr> {
    node::pods::local_api_server().ok_or_else(|| {
        Failure::new(format!("{} is missing or names no address", Component::ApiServer.manifest_path()))
            .line("run the command as root on a control plane")
    })
}
