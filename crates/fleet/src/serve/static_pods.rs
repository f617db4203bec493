//! Seeing a control plane through the start of another kubelet.
//!
//! A kubelet of another minor version may give every static pod a new UID. It then starts each pod beside its old copy,
//! where it finds its port taken and backs off, some time after the Node has reported Ready.

use std::{collections::BTreeSet, time::Duration};

use host::cri::{ContainerState, PodSandbox, Runtime};
use node::{Failure, Result, kubelet::KubeletMonitor, manifest::Manifest, probe::Probe};
use render::{Node, paths::ADMIN_CONF, pods::Component};

/// Enough for etcd to hand its leadership over.
const GRACE: Duration = Duration::from_secs(2);

/// The control plane's pods before the kubelet's restart.
pub struct StaticPods {
    runtime: Runtime,
    old: Vec<PodSandbox>,
}

impl StaticPods {
    pub async fn note(node: &Node) -> Result<Self> {
        let runtime = Runtime::connect(&node.cri_socket).await?;
        Ok(Self { old: own_pods(&runtime, node).await?, runtime })
    }

    /// Returns once each component runs in the pod that the new kubelet wants, and is ready.
    pub async fn settle(mut self, node: &Node, timeout: Duration) -> Result {
        let look = async || {
            self.make_way(node).await?;
            self.check(node).await
        };
        KubeletMonitor::default().until("the control plane to be ready", timeout, look).await
    }

    /// Once the kubelet has begun to replace the pods, ends the old ones, and then the new ones' back-off.
    async fn make_way(&mut self, node: &Node) -> Result {
        let now = own_pods(&self.runtime, node).await?;
        let is_replaced = |old: &PodSandbox| now.iter().any(|pod| pod.name == old.name && pod.uid != old.uid);
        let replaced = Vec::from_iter(self.old.extract_if(.., |old| is_replaced(old)));
        let containers = self.runtime.containers().await?;
        let is_old = |it: &&host::cri::Container| replaced.iter().any(|old| old.uid == it.pod.uid);
        let stops = containers.iter().filter(is_old).map(|it| self.runtime.stop_container(&it.id, GRACE));
        // The kubelet may have removed a container meanwhile.
        futures::future::join_all(stops).await;
        if !replaced.is_empty() && self.old.is_empty() {
            node::kubelet::restart()?;
        }
        Ok(())
    }

    async fn check(&self, node: &Node) -> Result {
        let api = node::pods::local_client(ADMIN_CONF).await?.with_timeout(GRACE);
        let listed = api.json(&format!("/api/v1/nodes/{}/proxy/pods", node.registered_name())).await?;
        let wanted = listed["items"].as_array().into_iter().flatten().filter_map(|pod| pod["metadata"]["uid"].as_str());
        let (wanted, containers) = (BTreeSet::from_iter(wanted), self.runtime.containers().await?);
        for manifest in Component::ALL.into_iter().filter_map(|component| Manifest::read(component).transpose()) {
            let manifest = manifest?;
            let own = containers
                .iter()
                .filter(|it| it.name == manifest.component.name() && it.pod.namespace == "kube-system");
            let running = Vec::from_iter(own.filter(|it| it.state == ContainerState::Running));
            if running.is_empty() || running.iter().any(|it| !wanted.contains(it.pod.uid.as_str())) {
                return Err(Failure::new(format!("{} does not run in its new pod yet", manifest.component)));
            } else if let Some(probe) = Probe::of(&manifest, &api).await? {
                probe.ask().await?;
            }
        }
        Ok(())
    }
}

async fn own_pods(runtime: &Runtime, node: &Node) -> Result<Vec<PodSandbox>> {
    let names = Component::ALL.map(|component| component.pod_name(&node.registered_name()));
    Ok(runtime.pod_sandboxes().await?.into_iter().filter(|pod| pod.ready && names.contains(&pod.name)).collect())
}
