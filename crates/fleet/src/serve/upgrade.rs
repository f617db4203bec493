//! One host's part in a rolling upgrade.

use std::time::Duration;

use cluster::{Api, Deadline, ObjectRef};
use config::Version;
use host::{files, systemd};
use node::{Failure, Report, Result, etcd::LocalEtcdMember, kubelet::KubeletMonitor, lease::DisruptionLease};
use render::{objects::KUBE_SYSTEM, paths};
use serde_json::{Value, json};

use super::{child::Child, kubelet::Kubelet, nodes, static_pods::StaticPods};
use crate::{
    plan::release,
    protocol::{Settings, UpgradePart},
};

/// On the Namespace `kube-system` from an upgrade's first step to its last, so that any later run finishes it.
const ANNOTATION: &str = "kubewright.dev/upgrading-to";
/// What `upgrade node` writes for the next kubelet, and our record of it.
const KUBELET_FILES: [&str; 4] =
    [paths::KUBELET_CONFIG, paths::KUBELET_FLAGS_ENV, paths::KUBELET_INSTANCE_CONFIG, node::engine::RECORD];

pub async fn is_under_way(api: &Api) -> Result<bool> {
    Ok(!api.get(&namespace()).await?.unwrap_or_default()["metadata"]["annotations"][ANNOTATION].is_null())
}

pub async fn control_plane(
    api: &Api,
    settings: &Settings,
    version: &Version,
    part: UpgradePart,
    report: &dyn Report,
) -> Result {
    let annotate =
        async |value: Value| api.merge(&namespace(), &json!({"metadata": {"annotations": {ANNOTATION: value}}})).await;
    let was_under_way = is_under_way(api).await?;
    annotate(json!(version)).await?;
    let apply = ["upgrade", "apply", &version.to_string(), "--yes"];
    let command = match part {
        UpgradePart::First => command(&apply, settings).flag("skip-phases", Some("addon")),
        UpgradePart::Further => upgrade_node(settings),
        UpgradePart::Last => command(&apply, settings),
    };
    let result = command.run(report).await;
    let has_ended = match (part, &result) {
        (UpgradePart::Last, Ok(_)) => true,
        (UpgradePart::First, Err(_)) if !was_under_way => {
            cluster::stored::cluster(api).await.is_ok_and(|stored| stored.kubernetes_version != *version)
        }
        _ => false,
    };
    let annotated = if has_ended { annotate(Value::Null).await.map(drop) } else { Ok(()) };
    result.and(Ok(annotated?))
}

/// Gives a drained node its new kubelet. If the Node does not become Ready with that, it gets the old one back.
pub async fn kubelet(settings: &Settings, version: &Version, timeout: Duration, report: &dyn Report) -> Result {
    let old_files = KUBELET_FILES.into_iter().map(files::read_optional).collect::<Result<Vec<_>, _>>()?;
    upgrade_node(settings).run(report).await?;
    let switch = Box::pin(switch(version, old_files, timeout, report));
    if node::pods::local_api_server().is_none() {
        return switch.await;
    }
    // The new kubelet may restart etcd.
    let (api, holder) =
        (node::admin::connect(paths::ADMIN_CONF, timeout).await?, format!("{} (fleet)", host::net::hostname()));
    let lease = DisruptionLease::acquire(&api, paths::ADMIN_CONF, &holder, timeout, report).await?;
    let work = async {
        if let Some(member) = LocalEtcdMember::on_this_host()? {
            Deadline::after(timeout).retry(async || member.check_may_stop().await, |_| true).await?;
        }
        switch.await
    };
    lease.hold_during(work).await
}

async fn switch(version: &Version, old_files: Vec<Option<Vec<u8>>>, timeout: Duration, report: &dyn Report) -> Result {
    let kubelet = Kubelet::find()?;
    let old_version = kubelet.version();
    kubelet.keep()?;
    report.say(&format!("starting the kubelet {version}"));
    let switch = async {
        kubelet.install(version)?;
        restart(Some(version), timeout).await
    };
    let Err(failure) = switch.await else { return kubelet.forget() };

    report.say("putting the old kubelet back");
    let undo = async {
        kubelet.put_back(old_version.as_ref())?;
        for (path, content) in KUBELET_FILES.into_iter().zip(old_files) {
            content.map(|content| files::write(path, content, files::PRIVATE)).transpose()?;
        }
        restart(kubelet.version().as_ref(), timeout).await
    };
    Err(match undo.await {
        Ok(()) => failure.line("the old kubelet was put back, and its Node is Ready"),
        Err(again) => failure.line(format!("putting the old kubelet back has not helped: {again}")),
    })
}

/// Returns once the kubelet is healthy, and its Node reports `version` and is Ready.
async fn restart(version: Option<&Version>, timeout: Duration) -> Result {
    let node = node::inputs::read()?;
    // A package may have changed the unit.
    systemd::daemon_reload()?;
    let pods = StaticPods::note(&node).await?;
    node::virtual_ip::hand_over().await;
    node::kubelet::restart_and_wait(&node, config::Timeouts::default().kubelet_health_check, &node::Silent).await?;
    if node.local_api_endpoint.is_some() {
        pods.settle(&node, timeout).await?;
    }
    let (api, address) =
        (node::admin::connect(paths::KUBELET_CONF, timeout).await?, ObjectRef::node(&node.registered_name()));
    // A package may have changed the unit's mode too.
    workflow::Permissions::find(cluster::stored::Stored::fetch(&api).await?.extras.profile)?.set(&node::Silent);
    let is_ready = async || {
        let found = api.get(&address).await?.unwrap_or_default();
        let reported = nodes::describe(&found).kubelet;
        if version.zip(reported.as_ref()).is_some_and(|(one, other)| release(one) != release(other)) {
            return Err(Failure::new("it still reports the other kubelet"));
        }
        nodes::obstacle(&found, false).map_or(Ok(()), |why| Err(Failure::new(why)))
    };
    KubeletMonitor::default().until("the Node to be Ready", timeout, is_ready).await
}

fn upgrade_node(settings: &Settings) -> Child {
    command(&["upgrade", "node"], settings).flag("skip-phases", Some("addon"))
}

fn command(words: &[&str], settings: &Settings) -> Child {
    Child::installed(words).ignoring(settings).config(settings.upgrade.clone())
}

fn namespace() -> ObjectRef {
    ObjectRef::new("v1", "Namespace", None, KUBE_SYSTEM)
}
