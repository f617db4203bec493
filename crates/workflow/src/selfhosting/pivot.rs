//! `selfhosting pivot`. Writes each component's record in turn, and waits for the agent to hand its port over.

use cluster::{Api, Deadline, stored::Stored};
use features::selfhosting::{self, ComponentContainers, objects, rollout};
use host::{cri::Runtime, files, systemd};
use node::{
    Failure, Report, Result,
    pki::{Pki, PkiDirectories},
    self_hosted::Record,
};
use render::{Node, certificates::CA, pods::Component, selfhosting::name};

use super::{
    Options, patience,
    plan::{Move, Plan},
    require_control_plane, revert, start_timeout,
};

const COSTS: &str = "[selfhosting] This host's API server, controller manager and scheduler will be restarted as pods of DaemonSets.
[selfhosting] They will need the agent to start, and kubeadm and Cluster API cannot manage the cluster until it is reverted.";
const KEYS_IN_ETCD: &str = "[selfhosting] WARNING: The cluster's CA key and service account key will lie in etcd and its backups. \
    Whoever may read Secrets or create pods in kube-system can take them.";

/// Makes this host's control plane self-hosted, or finishes doing so.
pub async fn pivot(in_secrets: bool, options: Options<'_>) -> Result {
    require_control_plane()?;
    let mut lock = crate::lock_host(options.report)?;
    let api = node::admin::connect(options.kubeconfig, patience()).await?;
    carry_out(&api, &node::this_node::read()?, in_secrets, options, &mut lock).await
}

/// Self-hosts a newly joined control plane if any other is self-hosted. The caller holds the host's lock.
pub async fn follow_cluster(api: &Api, node: &Node, report: &dyn Report) -> Result {
    let own = node.registered_name();
    if objects::nodes(api).await?.iter().all(|(other, hosted)| *other == own || hosted.is_empty()) {
        return Ok(());
    }
    let options = Options { kubeconfig: render::paths::ADMIN_CONF, yes: true, report };
    carry_out(api, node, false, options, &mut None).await.map_err(|failure| {
        failure.line("this node has joined; with --skip-phases=selfhosting it keeps its static pods")
    })
}

pub(super) async fn carry_out(
    api: &Api,
    node: &Node,
    in_secrets: bool,
    options: Options<'_>,
    lock: &mut Option<host::lock::Lock>,
) -> Result {
    let (report, address, node_name) = (options.report, require_control_plane()?.ip(), node.registered_name());
    let stored = Stored::fetch(api).await?;
    let plan = Plan::make(api, &stored, &node_name, address, in_secrets).await?;
    check_agent(&stored)?;
    report.warn(COSTS);
    plan.uses_secrets().then(|| report.warn(KEYS_IN_ETCD));
    plan.differences.iter().for_each(|line| report.warn(&format!("[selfhosting] WARNING: {line}")));
    options.confirm(lock)?;

    // Restart the agent: one started from an older binary has no checkpointer.
    if !selfhosting::is_self_hosted() && systemd::state(features::agent::UNIT.name)?.exists() {
        systemd::restart(features::agent::UNIT.name)?;
    }
    features::agent::install(api, node, &stored.cluster, &stored.extras, patience(), report).await?;
    let runtime = Runtime::connect(&node.cri_socket).await?;
    let lease = options.acquire_lease(api, node).await?;
    let work = async {
        // The agent would give the port to a pod of an earlier template, which an earlier run or a change may have left.
        for Move { record, .. } in &plan.moves {
            if !Record::exists(record.component()) && record.checkpoint.is_none() {
                rollout::replace_pods(api, record.component(), &node_name, Deadline::after(start_timeout())).await?;
            }
        }
        // All at once, while the static controller manager and scheduler are there to place the pods.
        for Move { record, daemon_set } in &plan.moves {
            objects::enrol(api, &record.origin, daemon_set).await?;
        }
        for Move { record, .. } in &plan.moves {
            // Skip components that were handed over before: the agent manages them, and may need the Lease.
            if !Record::exists(record.component()) || record.checkpoint.is_none() || record.leaving {
                lease.confirm().await?;
                hand_over(&runtime, record, report).await?;
            }
        }
        Ok(())
    };
    let result: Result = lease.hold_during(work).await;
    if let Err(failure) = result {
        return Err(undo(api, node, &runtime, failure, &options).await);
    }
    for component in Component::KUBERNETES {
        until_serving(&runtime, component).await?;
    }
    report.say(&format!("[selfhosting] The control plane of {node_name} is self-hosted"));
    let nodes = objects::nodes(api).await?.into_iter();
    let rest: Vec<_> = nodes.filter(|(_, hosted)| hosted.is_empty()).map(|(other, _)| other).collect();
    if !rest.is_empty() {
        report.say(&format!(
            "[selfhosting] These still have static pods; run the same command on each: {}",
            rest.join(", ")
        ));
    }
    Ok(())
}

fn check_agent(stored: &Stored) -> Result {
    let refusal =
        |why: &str| Err(Failure::new("a self-hosted control plane needs the agent; nothing was changed").line(why));
    if !node::kubelet::is_managed()? {
        return refusal("the agent has to be a systemd unit beside the kubelet's, and there is no such unit here");
    }
    let ca = Pki::new(&stored.cluster, PkiDirectories::of(&stored.cluster)).load_ca(&CA)?;
    if ca.authority.is_none() && !files::exists(features::agent::KUBECONFIG)? {
        let (group, file) = (render::objects::AGENTS_GROUP, features::agent::KUBECONFIG);
        return refusal(&format!(
            "with no CA key it has no identity: put a kubeconfig for the group {group} at {file}"
        ));
    }
    Ok(())
}

async fn hand_over(runtime: &Runtime, planned: &Record, report: &dyn Report) -> Result {
    let component = planned.component();
    {
        let _lock = selfhosting::lock().await?;
        let record = Record::load(component)?.unwrap_or_else(|| planned.clone());
        Record { leaving: false, ..record }.store()?;
    }
    report.say(&format!("[selfhosting] Moving {component} to the DaemonSet {}", name(component)));
    let _busy = report.busy(&format!("Waiting for {}", name(component)));
    if planned.checkpoint.is_none() {
        let pod = until_serving(runtime, component).await?;
        report.say(&format!("[selfhosting] {pod} is ready"));
    }
    Ok(())
}

/// Returns the pod's name.
async fn until_serving(runtime: &Runtime, component: Component) -> Result<String> {
    let (deadline, mut agent_seen) = (Deadline::after(start_timeout() * 3 / 2), Deadline::after(patience() / 2));
    let health = node::probe::Probe::new(&format!("http://{}/livez", features::agent::ADDRESS)).await?;
    loop {
        let record =
            Record::load(component)?.ok_or_else(|| Failure::new(format!("the record of {component} is gone")))?;
        let containers = ComponentContainers::take(runtime, component).await?;
        if let Some(parent) = containers.parent().filter(|parent| record.serving.as_ref() == Some(&parent.id)) {
            return Ok(parent.pod.name.clone());
        }
        if let Some(rejected) = record
            .rejected
            .as_ref()
            .filter(|rejected| containers.gate().is_some_and(|gate| gate.pod.uid == rejected.uid))
        {
            return Err(Failure::new(format!("{} has failed", rejected.pod)).line(&rejected.reason));
        }
        if health.ask().await.is_ok() {
            agent_seen = Deadline::after(agent_seen.limit());
        } else if agent_seen.passed() {
            return Err(Failure::new("the agent has stopped").line("see 'journalctl -u kubewright-agent'"));
        }
        if deadline.passed() {
            let absent = || {
                format!(
                    "it has no pod that waits on this node: see 'kubectl -n kube-system describe ds {}'",
                    name(component)
                )
            };
            return Err(Failure::new(format!("{} was not ready after {:?}", name(component), deadline.limit()))
                .line(record.obstacle.or(record.rejected.map(|rejected| rejected.reason)).unwrap_or_else(absent)));
        }
        tokio::time::sleep(cluster::POLL * 4).await;
    }
}

/// Makes every component that has not got as far as serving a plain static pod again.
async fn undo(api: &Api, node: &Node, runtime: &Runtime, failure: Failure, options: &Options<'_>) -> Failure {
    let undo = async {
        let mut undone = Vec::new();
        for component in Component::KUBERNETES {
            match Record::load(component)? {
                Some(record) if record.serving.is_some() => continue,
                Some(_) => revert::make_static(runtime, node, component, options).await?,
                None => {}
            }
            undone.push(component);
        }
        revert::withdraw(api, &node.registered_name(), &undone, options.report).await?;
        Ok::<_, Failure>(undone.iter().map(|component| component.name()).collect::<Vec<_>>().join(", "))
    };
    match undo.await {
        Ok(undone) => failure
            .line(format!("these run as static pods, as before: {undone}"))
            .line("fix it and run the same command again, or run 'kubewright selfhosting revert'"),
        Err(again) => {
            failure.line(format!("going back failed too: {again}")).line("run 'kubewright selfhosting recover'")
        }
    }
}
