//! Taking a component from one manifest to the next, quickly, and with a working manifest on disk at every moment.
//!
//! A kubelet starts no static pod while another of that name is terminating, and then looks again only after 10 to 15
//! seconds. So the old pod is ended by a stand-in, which is its own manifest with one more annotation. The stand-in
//! takes that wait, and the new manifest, written once the old pod is gone, starts at once. If this process dies in
//! between, the stand-in starts.

use std::time::Duration;

use cluster::{Deadline, ObjectRef};
use config::yaml;
use host::{
    cri::{ContainerState, PodSandbox, Runtime},
    files::{self, Pending},
};
use jiff::Timestamp;
use render::{objects::KUBE_SYSTEM, pods::Component};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Restarter, drain::Drain, present, running};
use crate::{
    Result, kubelet,
    manifest::{STAND_IN, is_stand_in},
    watch::{Blame, Watch},
};

/// Enough for etcd to hand its leadership over.
const GRACE: Duration = Duration::from_secs(10);
/// How long the kubelet needs to release a pod's name after its sandbox has stopped, which cannot be observed. Too
/// short a wait costs only the kubelet's own retry delay. This is also longer than a leader's Lease renewal interval.
const LET_GO: Duration = Duration::from_millis(2200);
/// How long to wait for the old pod to end before restarting the kubelet, which ends no pod until it has reached an API
/// server. If the kubelet was only slow, the restart costs nothing but time.
const STUCK: Duration = Duration::from_secs(15);

/// A component whose pod has been told to end.
pub struct Stopped {
    ended: Ended,
    at: Instant,
    /// Its leader election Lease, if it was the leader.
    leader_lease: Option<Value>,
}

impl Default for Stopped {
    /// Stands for a component that could not be stopped, or has no usable manifest.
    fn default() -> Self {
        Self { ended: Ended::Never, at: Instant::now(), leader_lease: None }
    }
}

impl Restarter<'_> {
    /// Ends a component's pod, which then stays away for some ten seconds.
    pub(crate) async fn stop(&self, component: Component) -> Result<Stopped> {
        self.spare_virtual_ip(component).await;
        let ended = self.vacate(component).await?;
        let leader_lease = if ended == Ended::Now { self.own_lease(component).await } else { None };
        let at = Instant::now();
        // If this fails, the next pod only starts later.
        self.empty_ended_pods(component).await.ok();
        Ok(Stopped { ended, at, leader_lease })
    }

    /// A manifest that comes back has the same pod UID. If the kubelet finds an exited container of that UID, it backs
    /// off as after a crash, for up to five minutes.
    async fn empty_ended_pods(&self, component: Component) -> Result {
        let runtime = self.runtime()?;
        for pod in self.pods(&runtime, component).await?.iter().filter(|pod| !pod.ready) {
            runtime.empty_pod_sandbox(pod).await?;
        }
        Ok(())
    }

    /// Calls `write` to put the next manifest in place, and returns when the component is ready with it.
    pub(crate) async fn start(
        &self,
        component: Component,
        stopped: Stopped,
        write: &dyn Fn() -> Result,
        blame: Blame<'_>,
    ) -> Result {
        self.install(component, stopped, write).await?;
        tokio::select! {
            ready = self.until_replaced(component, blame) => return ready,
            started = self.until_stand_in_starts(component) => started?,
        }
        self.install(component, self.stop(component).await?, write).await?;
        self.until_replaced(component, blame).await
    }

    /// Waits for a component after an interrupted change. Restarts the component if it is in back-off, or if the
    /// kubelet does not end its old pod.
    pub(crate) async fn revive(&self, component: Component) -> Result {
        let mut watch = Watch::begin(self.node, &[component], &|_, _| None)?;
        watch.look().await?;
        let runtime = self.runtime()?;
        let is_stuck = running(&runtime, self.node, component).await?.is_none()
            && !self.ready_pods(&runtime, component).await?.is_empty();
        if !watch.any_backing_off() && !is_stuck {
            return self.until_ready(component).await;
        }
        let text = files::read(component.manifest_path())?;
        let write = || Ok(files::write(component.manifest_path(), &text, files::PRIVATE).map(drop)?);
        self.start(component, self.stop(component).await?, &write, &|_, _| None).await
    }

    async fn until_replaced(&self, component: Component, blame: Blame<'_>) -> Result {
        let mut watch = Watch::begin(self.node, &[component], blame)?.only_new_pods();
        watch.until_ready(&[component], self.api, self.timeout, self.report).await
    }

    /// Returns if the stand-in starts, as it may on a slow host. Left to the kubelet, ending it would take 30 seconds.
    async fn until_stand_in_starts(&self, component: Component) -> Result {
        let (runtime, name) = (self.runtime()?, component.pod_name(&self.node.registered_name()));
        let own = present(component)?.pod["metadata"]["annotations"][STAND_IN].as_str().map(str::to_owned);
        loop {
            let containers = runtime.pod_containers(KUBE_SYSTEM, &name).await?;
            let running = containers.iter().filter(|container| container.state == ContainerState::Running);
            if running.filter_map(|it| it.pod.annotations.get(STAND_IN)).any(|mark| Some(mark) != own.as_ref()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn install(&self, component: Component, stopped: Stopped, write: &dyn Fn() -> Result) -> Result {
        let Stopped { ended, at, leader_lease } = stopped;
        if ended == Ended::Now {
            tokio::time::sleep_until(at + LET_GO).await;
        }
        if let Some(mut lease) = leader_lease {
            // Release the Lease, or the next leader waits for it to expire. This fails if it was renewed meanwhile.
            lease["spec"]["holderIdentity"] = json!("");
            self.api.with_timeout(Duration::from_secs(2)).replace(&lease).await.ok();
        }
        if ended != Ended::Never {
            return write();
        }
        let runtime = self.runtime()?;
        let old = self.ready_pods(&runtime, component).await?;
        write()?;
        if kubelet::is_managed()? {
            kubelet::restart()?;
        }
        // If the manifest is the one that the old pod runs, the kubelet would keep that pod.
        for pod in &old {
            runtime.empty_pod_sandbox(pod).await?;
        }
        Ok(())
    }

    async fn ready_pods(&self, runtime: &Runtime, component: Component) -> Result<Vec<PodSandbox>> {
        Ok(self.pods(runtime, component).await?.into_iter().filter(|pod| pod.ready).collect())
    }

    async fn pods(&self, runtime: &Runtime, component: Component) -> Result<Vec<PodSandbox>> {
        let (mut pods, name) = (runtime.pod_sandboxes().await?, component.pod_name(&self.node.registered_name()));
        pods.retain(|pod| pod.name == name && pod.namespace == KUBE_SYSTEM);
        Ok(pods)
    }

    async fn vacate(&self, component: Component) -> Result<Ended> {
        let (runtime, mut manifest) = (self.runtime()?, present(component)?);
        let name = component.pod_name(&self.node.registered_name());
        let live = async || -> Result<Vec<String>> {
            Ok(self.ready_pods(&runtime, component).await?.into_iter().map(|pod| pod.uid).collect())
        };
        let old = live().await?;
        if old.is_empty() && is_stand_in(&manifest.pod) {
            return Ok(Ended::Earlier);
        }
        let drain = (component == Component::ApiServer).then(|| Drain::of(&manifest));
        if let Some(metadata) = manifest.pod.get_mut("metadata") {
            json_patch::merge(metadata, &json!({"annotations": {STAND_IN: Timestamp::now()}}));
        }
        let mut stand_in = Pending::update(component.manifest_path(), files::PRIVATE)?;
        stand_in.append(yaml::to_string(&manifest.pod).as_bytes())?;
        // After SIGTERM, a cluster's only server would empty the Service `kubernetes`, and each kube-proxy would
        // notice its return long after the outage. So that server is killed, unless it has work to finish.
        let kills = match &drain {
            Some(drain) => self.is_only_server().await && drain.is_needless(self.api).await,
            None => false,
        };
        let stop = async || -> Result {
            let mut containers = runtime.pod_containers(KUBE_SYSTEM, &name).await?;
            containers.retain(|it| it.state == ContainerState::Running && old.contains(&it.pod.uid));
            for container in containers {
                match &drain {
                    _ if kills => runtime.stop_container(&container.id, Duration::ZERO).await?,
                    Some(drain) if container.name == component.name() => drain.stop(&runtime, &container).await?,
                    _ => runtime.stop_container(&container.id, GRACE).await?,
                }
            }
            Ok(())
        };
        if kills {
            stop().await?;
        } else if let Some(drain) = &drain {
            drain.prepare(self.api).await;
        }
        stand_in.commit()?;
        stop().await?;
        let deadline = Deadline::after(STUCK);
        while live().await?.iter().any(|uid| old.contains(uid)) {
            // The kubelet may have restarted the old container before it saw the stand-in.
            stop().await?;
            if !deadline.pause().await {
                return Ok(Ended::Never);
            }
        }
        Ok(Ended::Now)
    }

    async fn is_only_server(&self) -> bool {
        cluster::api_servers(&self.api.with_timeout(Duration::from_secs(2)))
            .await
            .is_ok_and(|servers| servers.len() == 1)
    }

    /// The component's leader election Lease, if the process that has just been stopped held it.
    async fn own_lease(&self, component: Component) -> Option<Value> {
        // `holderIdentity` starts with the host name, which is only sure to be unique if it is also the Node's name.
        let host = host::net::hostname();
        if matches!(component, Component::Etcd | Component::ApiServer) || host != self.node.registered_name() {
            return None;
        }
        let address = ObjectRef::new("coordination.k8s.io/v1", "Lease", Some(KUBE_SYSTEM), component.name());
        let lease = self.api.with_timeout(Duration::from_secs(1)).get(&address).await.ok()??;
        lease["spec"]["holderIdentity"].as_str()?.starts_with(&format!("{host}_")).then_some(lease)
    }
}

/// When the old pod ended.
#[derive(Clone, Copy, PartialEq)]
enum Ended {
    Earlier,
    Now,
    Never,
}
