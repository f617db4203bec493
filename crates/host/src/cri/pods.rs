use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_cri::v1;
use tokio::time::Instant;
use tonic::Status;

use super::calls::{ask, found, retry};
use super::{QUERY_TIMEOUT, Runtime, containerd, log};
use crate::{Error, Result};

/// Stopping a pod runs its network plugin, which may wait for an API server that is gone.
const REMOVE_TIMEOUT: Duration = Duration::from_mins(1);
const REMOVAL_ROUNDS: usize = 10;
const PARALLEL_CALLS: usize = 16;

/// A pod as the runtime holds it. One pod has several over time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodSandbox {
    /// The runtime's id for it.
    pub id: String,
    /// The pod's name.
    pub name: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's UID. A static pod's is a hash of its manifest.
    pub uid: String,
    /// Whether it is running.
    pub ready: bool,
    /// The pod's annotations, with those that the kubelet adds.
    pub annotations: BTreeMap<String, String>,
}

impl PodSandbox {
    /// Whether it comes from a manifest on this host.
    pub fn is_static(&self) -> bool {
        self.annotations.get("kubernetes.io/config.source").is_some_and(|source| source == "file")
    }
}

/// One run of a container. A restart makes a new one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Container {
    /// The runtime's id for it.
    pub id: String,
    /// Its name in the pod.
    pub name: String,
    /// The pod that it belongs to.
    pub pod: PodSandbox,
    /// Its image.
    pub image: String,
    /// Where it is in its life.
    pub state: ContainerState,
    /// How many runs came before it in this pod.
    pub attempt: u32,
    /// Its exit code, once it has exited.
    pub exit_code: Option<i32>,
    /// The runtime's word for its state, such as `OOMKilled` or `StartError`.
    pub reason: String,
    /// The runtime's explanation, which is all there is when the program never started.
    pub message: String,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it started, if it has.
    pub started_at: Option<Timestamp>,
    /// When it exited, if it has.
    pub finished_at: Option<Timestamp>,
    /// Its log file.
    pub log_path: PathBuf,
}

/// Where a container is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are CRI's")]
pub enum ContainerState {
    Created,
    Running,
    Exited,
    Unknown,
}

impl Container {
    /// The last `lines` of its output, oldest first. A container that has no log yet has none.
    pub fn log_tail(&self, lines: usize) -> Result<Vec<String>> {
        log::tail(&self.log_path, lines)
    }
}

impl Runtime {
    /// Every pod sandbox, running or not.
    pub async fn pod_sandboxes(&self) -> Result<Vec<PodSandbox>> {
        self.sandboxes_labelled(HashMap::new()).await
    }

    /// Every container, running or not, newest first.
    pub async fn containers(&self) -> Result<Vec<Container>> {
        self.containers_labelled(HashMap::new()).await
    }

    /// The containers of the pods with this name, such as `kube-apiserver-<node>` in `kube-system`, newest first.
    ///
    /// Those of an earlier manifest are among them until the kubelet removes them: [`Container::pod`] tells them apart.
    pub async fn pod_containers(&self, namespace: &str, name: &str) -> Result<Vec<Container>> {
        let labels = [("io.kubernetes.pod.namespace", namespace), ("io.kubernetes.pod.name", name)];
        self.containers_labelled(labels.map(|(key, value)| (key.into(), value.into())).into()).await
    }

    /// Whether the container with this id is running.
    pub async fn is_running(&self, id: &str) -> Result<bool> {
        Ok(self.describe(id.into()).await?.is_some_and(|status| status.state() == v1::ContainerState::ContainerRunning))
    }

    /// Stops a container, killing it after `grace`. One that is gone or has exited is stopped already.
    pub async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        let timeout = i64::try_from(grace.as_secs()).unwrap_or(i64::MAX);
        let request = v1::StopContainerRequest { container_id: id.into(), timeout };
        let stop = async || self.runtime().stop_container(request.clone()).await;
        let reply = ask(grace.saturating_add(QUERY_TIMEOUT), stop).await;
        found(reply).map(drop).map_err(self.failed(format!("stop container {id}")))
    }

    /// Stops a pod sandbox and removes its containers. A kubelet that still wants the pod starts it anew, with no
    /// back-off, and collects the old sandbox.
    pub async fn empty_pod_sandbox(&self, pod: &PodSandbox) -> Result<()> {
        let empty = || async {
            self.stop_pod_sandbox(pod).await?;
            let filter = v1::ContainerFilter { pod_sandbox_id: pod.id.clone(), ..Default::default() };
            for container in self.list_containers(filter).await? {
                let remove = v1::RemoveContainerRequest { container_id: container.id };
                let removed = ask(REMOVE_TIMEOUT, async || self.runtime().remove_container(remove.clone()).await).await;
                found(removed).inspect_err(|status| self.delete_leaked_task(status.message()))?;
            }
            Ok(())
        };
        found(retry_while_busy(empty).await)
            .map(drop)
            .map_err(self.failed(format!("stop pod {}/{}", pod.namespace, pod.name)))
    }

    /// Stops and removes a pod sandbox with its containers. It waits for a container that is starting or being removed.
    ///
    /// While the kubelet runs, use [`Self::empty_pod_sandbox`]. A container that the kubelet is creating would outlive
    /// its sandbox, and containerd 2 crashes when it removes such a container (fixed by its commit c2dae310a).
    pub async fn remove_pod_sandbox(&self, pod: &PodSandbox) -> Result<()> {
        let remove = || async {
            self.stop_pod_sandbox(pod).await?;
            let remove = v1::RemovePodSandboxRequest { pod_sandbox_id: pod.id.clone() };
            let removed = ask(REMOVE_TIMEOUT, async || self.runtime().remove_pod_sandbox(remove.clone()).await).await;
            removed.inspect_err(|status| self.delete_leaked_task(status.message()))
        };
        found(retry_while_busy(remove).await)
            .map(drop)
            .map_err(self.failed(format!("remove pod {}/{}", pod.namespace, pod.name)))
    }

    /// Removes every pod, and returns how many there were. Stop the kubelet first, or it brings them back.
    ///
    /// A pod that cannot be removed does not spare the others. Success means that the runtime lists none now.
    pub async fn remove_all_pods(&self) -> Result<usize> {
        let (start, mut seen, mut last_round) = (Instant::now(), BTreeSet::new(), Ok(()));
        // What the kubelet asked for just before it stopped goes on: a sandbox can appear after the first listing.
        for _ in 0..REMOVAL_ROUNDS {
            let pods = self.pod_sandboxes().await?;
            if pods.is_empty() && self.settle_unlisted().await? {
                return Ok(seen.len());
            }
            seen.extend(pods.iter().map(|pod| pod.id.clone()));
            // Static pods go last: a network plugin may need the API server to release a pod's address.
            let (last, first): (Vec<_>, Vec<_>) = pods.into_iter().partition(PodSandbox::is_static);
            let mut outcomes = Vec::new();
            for batch in [first, last] {
                let removals = stream::iter(batch).map(|pod| async move { self.remove_pod_sandbox(&pod).await });
                outcomes.extend(removals.buffer_unordered(PARALLEL_CALLS).collect::<Vec<_>>().await);
            }
            last_round = outcomes.into_iter().collect::<Result<()>>();
            if last_round.is_err() && start.elapsed() > REMOVE_TIMEOUT {
                break;
            }
        }
        last_round?;
        let detail = "new ones keep appearing, so a kubelet must still be running".into();
        Err(Error::Cri { endpoint: self.endpoint.clone(), action: "remove all pods".into(), detail })
    }

    async fn stop_pod_sandbox(&self, pod: &PodSandbox) -> Result<(), Status> {
        let stop = v1::StopPodSandboxRequest { pod_sandbox_id: pod.id.clone() };
        ask(REMOVE_TIMEOUT, async || self.runtime().stop_pod_sandbox(stop.clone()).await).await.map(drop)
    }

    async fn list_containers(&self, filter: v1::ContainerFilter) -> Result<Vec<v1::Container>, Status> {
        let request = v1::ListContainersRequest { filter: Some(filter) };
        Ok(ask(QUERY_TIMEOUT, async || self.runtime().list_containers(request.clone()).await).await?.containers)
    }

    async fn describe(&self, container_id: String) -> Result<Option<v1::ContainerStatus>> {
        let request = v1::ContainerStatusRequest { container_id, verbose: false };
        let reply = found(ask(QUERY_TIMEOUT, async || self.runtime().container_status(request.clone()).await).await);
        Ok(reply.map_err(self.failed("describe a container"))?.and_then(|reply| reply.status))
    }

    async fn sandboxes_labelled(&self, label_selector: HashMap<String, String>) -> Result<Vec<PodSandbox>> {
        let filter = Some(v1::PodSandboxFilter { label_selector, ..Default::default() });
        let request = v1::ListPodSandboxRequest { filter };
        let reply = ask(QUERY_TIMEOUT, async || self.runtime().list_pod_sandbox(request.clone()).await).await;
        Ok(reply.map_err(self.failed("list pods"))?.items.into_iter().map(pod_sandbox).collect())
    }

    async fn containers_labelled(&self, labels: HashMap<String, String>) -> Result<Vec<Container>> {
        let filter = v1::ContainerFilter { label_selector: labels.clone(), ..Default::default() };
        let listed = self.list_containers(filter).await.map_err(self.failed("list containers"))?;
        // Listed second, so that a container lacks its sandbox only if both are being removed.
        let pods = self.sandboxes_labelled(labels).await?;
        let mut containers = Vec::new();
        for item in listed {
            let Some(pod) = pods.iter().find(|pod| pod.id == item.pod_sandbox_id) else { continue };
            containers.extend(self.describe(item.id).await?.map(|status| container(status, pod.clone())));
        }
        containers.sort_by_key(|container| std::cmp::Reverse(container.created_at));
        Ok(containers)
    }
}

async fn retry_while_busy<T, F: Future<Output = Result<T, Status>>>(call: impl Fn() -> F) -> Result<T, Status> {
    let start = Instant::now();
    loop {
        match retry(&call).await {
            Err(status) if containerd::is_busy(status.message()) && start.elapsed() < QUERY_TIMEOUT => {}
            outcome => return outcome,
        }
    }
}

fn pod_sandbox(sandbox: v1::PodSandbox) -> PodSandbox {
    let ready = sandbox.state() == v1::PodSandboxState::SandboxReady;
    let v1::PodSandboxMetadata { name, namespace, uid, .. } = sandbox.metadata.unwrap_or_default();
    PodSandbox { id: sandbox.id, name, namespace, uid, ready, annotations: sandbox.annotations.into_iter().collect() }
}

fn container(status: v1::ContainerStatus, pod: PodSandbox) -> Container {
    let time = |nanoseconds: i64| Timestamp::from_nanosecond(nanoseconds.into()).ok().filter(|_| nanoseconds > 0);
    let state = match status.state() {
        v1::ContainerState::ContainerCreated => ContainerState::Created,
        v1::ContainerState::ContainerRunning => ContainerState::Running,
        v1::ContainerState::ContainerExited => ContainerState::Exited,
        v1::ContainerState::ContainerUnknown => ContainerState::Unknown,
    };
    let v1::ContainerMetadata { name, attempt } = status.metadata.unwrap_or_default();
    Container {
        id: status.id,
        name,
        pod,
        image: status.image.unwrap_or_default().image,
        state,
        attempt,
        exit_code: (state == ContainerState::Exited).then_some(status.exit_code),
        reason: status.reason,
        message: status.message,
        created_at: time(status.created_at).unwrap_or_default(),
        started_at: time(status.started_at),
        finished_at: time(status.finished_at),
        log_path: status.log_path.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_removal_outlasts_only_the_kubelets_own_calls() {
        const STARTING: &str = "failed to set removing state: container is in starting state, can't be removed";
        const REMOVING: &str = "failed to set removing state: container is already in removing state";
        for (error, lasts, succeeds) in
            [(STARTING, 100, true), (REMOVING, 100, true), (STARTING, 200, false), ("no network plugin", 5, false)]
        {
            let start = Instant::now();
            let remove =
                || async { if start.elapsed().as_secs() < lasts { Err(Status::unknown(error)) } else { Ok(()) } };
            assert_eq!(retry_while_busy(remove).await.is_ok(), succeeds, "{error} for {lasts} s");
        }
    }
}
