//! `selfhosting revert` and `recover`: back to static pods.

use std::{collections::BTreeSet, time::Duration};

use cluster::{Api, Deadline};
use features::selfhosting::{self, Capture, ComponentContainers, ask_ready, exit_summary, objects, rollout};
use host::cri::Runtime;
use jiff::Timestamp;
use node::{Failure, Report, Result, self_hosted::Record, watch::Watch};
use render::{Node, pods::Component, selfhosting::CHECKPOINT_ANNOTATION};

use super::{Options, patience, require_control_plane, start_timeout};

/// Soon after this the agent gives up on a revert whose static pod is not ready, in case this command was killed.
const STATIC_TIMEOUT: Duration = Duration::from_secs(240);

/// Makes this host's components static pods again, one at a time, and takes the node out of the DaemonSets.
pub async fn revert(options: Options<'_>) -> Result {
    require_control_plane()?;
    let (mut lock, report) = (crate::lock_host(options.report)?, options.report);
    let node = node::this_node::read()?;
    let offline = |failure: Failure| failure.line("with no API, use 'kubewright selfhosting recover'");
    let api = node::admin::connect(options.kubeconfig, Duration::from_secs(15))
        .await
        .map_err(offline)?
        .with_retry(patience());
    if selfhosting::is_self_hosted() {
        report.warn(
            "[selfhosting] This host's API server, controller manager and scheduler will be restarted as static pods.",
        );
        options.confirm(&mut lock)?;
        make_all_static(&api, &node, &options).await?;
    }
    super::stay_static()?;
    release(&api, &node, report).await
}

/// The node stays in the DaemonSets, whose pods wait at their gates.
pub(super) async fn make_all_static(api: &Api, node: &Node, options: &Options<'_>) -> Result {
    let runtime = Runtime::connect(&node.cri_socket).await?;
    let lease = options.acquire_lease(api, node).await?;
    let work = async {
        for component in Component::KUBERNETES.into_iter().rev().filter(|component| Record::exists(*component)) {
            lease.confirm().await?;
            make_static(&runtime, node, component, options).await?;
        }
        Ok::<_, Failure>(())
    };
    lease.hold_during(work).await
}

/// Makes the checkpoints this host's static pods, with no need of the API or the agent.
pub async fn recover(kubeconfig: &str, report: &dyn Report) -> Result {
    require_control_plane()?;
    let _lock = crate::lock_host(report)?;
    let node = node::this_node::read()?;
    let runtime = Runtime::connect(&node.cri_socket).await?;
    let managed = node::kubelet::is_managed()?;
    super::stay_static()?;
    {
        let _lock = selfhosting::lock().await?;
        for component in Component::KUBERNETES {
            let Some(record) = Record::load(component)? else { continue };
            let record = Record { leaving: true, ..record };
            record.store()?;
            ComponentContainers::take(&runtime, component).await?.fall_back(&runtime, &record).await?;
            record.remove()?;
            report.say(&format!("[selfhosting] Wrote {}", component.manifest_path()));
        }
    }
    // Until it has reached an API server once, a kubelet deletes no pods, and so cannot replace one.
    if managed && !node::kubelet::is_current(render::paths::KUBELET_CONF)? {
        node::kubelet::restart()?;
    }
    for component in Component::KUBERNETES {
        ComponentContainers::take(&runtime, component).await?.stop_checkpoints(&runtime).await?;
    }
    let local = node::pods::local_client(kubeconfig).await?;
    let mut watch = Watch::begin(&node, &Component::KUBERNETES, &|_, _| None)?;
    let later = |failure: Failure| {
        failure.line("the static pods are in place; when the API is back, 'kubewright selfhosting revert' tidies up")
    };
    watch.until_ready(&Component::KUBERNETES, &local, start_timeout(), report).await.map_err(later)?;
    release(&local.with_retry(patience()), &node, report).await.map_err(later)
}

/// Gives a component's port to a static pod for good. If that does not become ready, the DaemonSet's pod gets it back.
pub(super) async fn make_static(runtime: &Runtime, node: &Node, component: Component, options: &Options<'_>) -> Result {
    let (report, local) = (options.report, node::pods::local_client(options.kubeconfig).await?);
    report.say(&format!("[selfhosting] Moving {component} of {} to {}", node.name, component.manifest_path()));
    let record = {
        let _lock = selfhosting::lock().await?;
        let Some(mut record) = Record::load(component)? else { return Ok(()) };
        let containers = ComponentContainers::take(runtime, component).await?;
        // The serving pod may be newer than the checkpoint, so capture it first.
        if let Some(parent) = containers
            .parent()
            .filter(|parent| record.serving.as_ref() == Some(&parent.id) && !record.trusts(&parent.pod.uid))
            && let Ok(capture) = Capture::take(&local, &record, &parent.pod).await?
        {
            capture.keep(&mut record, parent)?;
        }
        record.leaving = true;
        record.store()?;
        containers.fall_back(runtime, &record).await?;
        record
    };
    let _busy = report.busy(&format!("Waiting for {component}"));
    let outcome = until_static(runtime, &record, &local).await;

    let _lock = selfhosting::lock().await?;
    let record = Record::load(component)?.unwrap_or(record);
    let containers = ComponentContainers::take(runtime, component).await?;
    match outcome {
        Ok(()) if record.leaving => record.remove(),
        Ok(()) => {
            Err(Failure::new(format!("the static pod of {component} took so long that the agent has replaced it")))
        }
        Err(failure) => {
            Record { leaving: false, ..record }.store()?;
            containers.withdraw(runtime).await?;
            Err(failure.line(format!("{component} stays self-hosted")))
        }
    }
}

/// Waits until one container of the static pod has answered, alone on its port, and is running afterwards.
async fn until_static(runtime: &Runtime, record: &Record, local: &Api) -> Result {
    let (component, manifest, deadline) = (record.component(), record.manifest(), Deadline::after(STATIC_TIMEOUT));
    let (since, mut answered, mut exits) = (Timestamp::now(), None, BTreeSet::new());
    loop {
        let containers = ComponentContainers::take(runtime, component).await?;
        let newest = containers.static_runs().find(|run| !run.pod.annotations.contains_key(CHECKPOINT_ANNOTATION));
        let running = newest.filter(|newest| containers.running().is_some_and(|running| running.id == newest.id));
        let answer = match running {
            Some(running) if answered.as_ref() == Some(&running.id) => return Ok(()),
            Some(_) => ask_ready(&manifest, local).await,
            None => Err(Failure::new("its container is not running")),
        };
        answered = running.filter(|_| answer.is_ok()).map(|running| running.id.clone());
        exits.extend(newest.filter(|run| run.finished_at >= Some(since)).map(|run| run.id.clone()));
        if exits.len() > 1 {
            return Err(
                Failure::new(format!("the static pod of {component} keeps exiting")).lines(newest.map(exit_summary))
            );
        }
        if !deadline.pause().await {
            let failure = Failure::new(format!("the static pod of {component} was not ready after {STATIC_TIMEOUT:?}"));
            return Err(failure.lines(answer.err()).lines(newest.map(exit_summary)));
        }
    }
}

/// Takes the node out of these components' DaemonSets, and ends its pods of them.
pub(super) async fn withdraw(api: &Api, node: &str, components: &[Component], report: &dyn Report) -> Result {
    objects::release(api, node, components).await?;
    // Delete the pods ourselves: the restarted controller manager may not have won leader election yet, and a pivot in
    // the meantime would mistake them for new pods.
    if let Err(failure) = rollout::remove_pods(api, components, node, Deadline::after(patience())).await {
        report.warn(&format!("[selfhosting] WARNING: {failure}"));
    }
    Ok(())
}

async fn release(api: &Api, node: &Node, report: &dyn Report) -> Result {
    withdraw(api, &node.name, &Component::KUBERNETES, report).await?;
    report.say(&format!("[selfhosting] The control plane of {} runs as static pods", node.name));
    let nodes = objects::nodes(api).await?.into_iter();
    let rest: Vec<_> = nodes.filter(|(_, hosted)| !hosted.is_empty()).map(|(other, _)| other).collect();
    report.say(&match rest.is_empty() {
        true => "[selfhosting] No node is self-hosted, and the DaemonSets and their Secrets are gone".to_owned(),
        false => {
            format!("[selfhosting] These are still self-hosted; run the same command on each: {}", rest.join(", "))
        }
    });
    Ok(())
}
