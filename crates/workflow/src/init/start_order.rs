//! Starting a new control plane in the order in which it comes up soonest. Only a whole `init` does.
//!
//! The kubelet and etcd start as soon as they have their keys. An API server then answers for a second or two before it
//! has made the rights of the controller manager and the scheduler. They are [`HeldBack`] for that pause, which takes
//! work from later phases instead.

use std::{convert::Infallible, path::Path, time::Duration};

use cluster::{Api, Deadline};
use host::files;
use jiff::Timestamp;
use ops::{Failure, Result};
use pki::{SigningRequest, Validity};
use render::{certificates::CA, objects, paths, pods::Component};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Init, extras, node};
use crate::{
    Program,
    phase::Schedule,
    steps::{
        control_plane::{self, HeldBack},
        kubelet,
    },
};

/// The kubelet takes most of a second to get to its first pod, so it goes ahead even of etcd's keys.
const FIRST: [&str; 9] = [
    "certs",
    "certs/ca",
    "kubeconfig",
    "kubeconfig/kubelet",
    "kubelet-start",
    "certs/etcd-ca",
    "certs/etcd-server",
    "certs/etcd-peer",
    "etcd/local",
];
/// What a head start may take before it is given up.
const PATIENCE: Duration = Duration::from_secs(2);
/// An API server sets about the standard roles one second after it first answers, however fast its host is. A pod that
/// is released a little before that finds them made, as the kubelet waits 0.3 s for any pod's volumes.
const RELEASE_AFTER: Duration = Duration::from_millis(900);
/// A host that takes longer from the API server's manifest to its open port gets no head starts: they would slow that
/// server down further while its timeout runs.
const SLOW_START: Duration = Duration::from_secs(12);
/// The controller manager's default.
const SIGNING_DURATION: Duration = Duration::from_hours(365 * 24);

/// What has been moved out of its phase.
#[derive(Default)]
pub struct StartOrder {
    pub held: HeldBack,
    starting: Vec<Component>,
    /// Whether the kubelet has its renewing certificate and the balancer already.
    pub kubelet_is_final: bool,
    pub agent_runs: bool,
}

/// Starts the kubelet and etcd ahead of the other keys, and the API server ahead of the kubeconfigs.
///
/// Files that someone has supplied are all checked before anything starts, and kubeadm's callers get its order of lines.
/// So does a host with another static pod: kube-vip's mounts a kubeconfig, and the runtime would make a directory there.
pub fn arrange(init: &Init, schedule: &mut Schedule<Init>) -> Result {
    let is_new = files::list(&init.cluster.certificates_dir)?.is_empty() && !has_static_pods(paths::MANIFESTS_DIR)?;
    if is_new && init.context.program == Program::Kubewright && init.context.will_run("wait-control-plane") {
        schedule.advance(|path| path.starts_with("certs") || path.starts_with("control-plane"));
        for first in FIRST.iter().rev() {
            schedule.advance(|path| path == *first);
        }
    }
    Ok(())
}

/// The kubelet reads every file that is not hidden. Its own package brings one that is.
fn has_static_pods(directory: impl AsRef<Path>) -> Result<bool> {
    let files = files::list(directory)?;
    Ok(files.iter().filter_map(|file| file.file_name()).any(|name| !name.as_encoded_bytes().starts_with(b".")))
}

/// Waits for the control plane, and starts the components that were held back.
pub async fn wait(init: &mut Init) -> Result {
    let (context, cluster) = (&init.context, &init.cluster);
    if init.start_order.held.is_empty() {
        return control_plane::wait(context, cluster).await;
    }
    let (_, mut done) =
        futures::try_join!(control_plane::wait_for(context, &[Component::ApiServer]), beside_the_server(init))?;
    init.start_order.held.release(context, cluster)?;
    done.starting = control_plane::awaited(cluster).to_vec();
    done.starting.retain(|component| *component != Component::ApiServer);
    let can_go_on = done.agent_runs && context.will_run("show-join-command");
    init.start_order = done;
    if can_go_on { Ok(()) } else { wait_for_the_rest(init).await }
}

/// Waits for the components that [`wait`] has left starting. No phase before the last needs them.
pub async fn wait_for_the_rest(init: &mut Init) -> Result {
    let starting = std::mem::take(&mut init.start_order.starting);
    if starting.is_empty() { Ok(()) } else { control_plane::keep_waiting_for(&init.context, &starting).await }
}

/// The wait that runs beside this has the deadline.
async fn beside_the_server(init: &Init) -> Result<StartOrder> {
    let (context, cluster) = (&init.context, &init.cluster);
    let kubelet_is_final = init.extras.balancer.enabled
        && context.will_run("kubelet-finalize/enable-client-cert-rotation")
        && context.will_run("kubelet-finalize/balancer")
        && ops::kubelet::is_managed()?;
    let wants_agent = context.will_run("kubelet-finalize/agent") && ops::agent::is_needed(&init.extras);

    // From opening its port until it answers, the server keeps only one core busy.
    while let Some(address) = ops::pods::local_api_server()
        && tokio::net::TcpStream::connect(address).await.is_err()
    {
        sleep(cluster::POLL).await;
    }
    let written = files::modified(Component::ApiServer.manifest_path()).unwrap_or_default();
    if Timestamp::now().duration_since(written).unsigned_abs() > SLOW_START {
        return Ok(StartOrder::default());
    }
    if kubelet_is_final {
        kubelet::launch_balancer(&context.node.cluster_url(cluster)?, &CA.cert_path(cluster))?;
        node::use_rotating_certificate(context)?;
    }
    if wants_agent {
        ops::agent::prepare(&context.node, cluster, init.extras, &context.node.local_url()?)?;
    }
    let api = ops::pods::local_client(paths::ADMIN_CONF).await?;
    while api.text("/version").await.is_err_and(|error| error.status().is_none()) {
        sleep(cluster::POLL).await;
    }

    let release = Instant::now() + RELEASE_AFTER;
    let controllers = async {
        sleep_until(release).await;
        init.start_order.held.release(context, cluster)
    };
    let meanwhile = async {
        if kubelet_is_final {
            ops::balancer::until_open(context.patience()).await?;
            // This restart also ends the kubelet's own waits between tries.
            kubelet::connect_to_balancer(context).await?;
        }
        Ok(as_super_admin(init, wants_agent).await.inspect_err(|failure| tracing::debug!("{failure}")).is_ok())
    };
    let ((), all_done) = futures::try_join!(controllers, meanwhile)?;
    Ok(StartOrder { kubelet_is_final, agent_runs: wants_agent && all_done, ..StartOrder::default() })
}

/// Until the server is ready, nobody else has any rights. What fails here is left to its own phase.
async fn as_super_admin(init: &Init, wants_agent: bool) -> Result {
    let api = ops::pods::local_client(paths::SUPER_ADMIN_CONF).await?;
    create_accounts(init, &api).await?;
    if !init.context.will_run("upload-config/kubeadm") || !init.context.will_run("upload-config/kubelet") {
        return Err(Failure::new("the agent would find no configuration"));
    }
    // Ahead of the configuration, as `connect_with_rbac` expects.
    api.converge(&objects::cluster_admins()).await?;
    let others = objects::kubelet_config(&init.kubelet);
    futures::try_join!(cluster::stored::store_cluster(&api, None, &init.cluster), api.converge_all(&others))?;
    // The approver gives a node the API server's names only once it has the label.
    if init.context.will_run("mark-control-plane") {
        timeout(PATIENCE, control_plane::mark(&init.context, &api)).await.ok();
    }
    if wants_agent { extras::install_agent(init, &api).await } else { Ok(()) }
}

/// The controller manager starts no controller until each has an account, and its rate limit stretches the making of
/// those to five seconds. Nodes get their certificates from one of them.
async fn create_accounts(init: &Init, api: &Api) -> Result {
    let accounts = objects::controller_accounts(&init.cluster);
    let create = async || {
        api.text("/api/v1/namespaces/kube-system").await?;
        futures::future::try_join_all(accounts.iter().map(|account| api.create(account))).await
    };
    Deadline::after(PATIENCE).retry(create, |_| true).await?;
    Ok(())
}

/// Signs this kubelet's serving request once the agent has approved it, since a new controller manager takes seconds
/// to get to that. Whatever goes wrong leaves the signing to the controller manager.
pub async fn sign_for_kubelet(init: &Init) -> Infallible {
    let as_usual =
        !init.cluster.controller_manager.extra_args.iter().any(|arg| arg.name.starts_with("cluster-signing"));
    let api = init.api.as_ref().filter(|_| init.start_order.agent_runs && as_usual);
    let authority = api.and_then(|_| init.issuing.pki.load_ca(&CA).ok()?.authority);
    let Some((api, authority)) = api.zip(authority) else { return std::future::pending().await };
    let sign = |request: &SigningRequest| {
        let mut validity = Validity::starting(Timestamp::now(), SIGNING_DURATION)?;
        validity.not_after = validity.not_after.min(authority.certificate().validity().not_after);
        Ok(authority.sign_for_server(request, validity)?.to_pem())
    };
    let requester = format!("system:node:{}", init.context.node.registered_name());
    loop {
        if let Err(error) = cluster::serving::sign_approved(api, &requester, sign).await {
            tracing::debug!("could not sign the kubelet's request: {error}");
        }
        sleep(cluster::POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_file_that_the_kubelet_reads_is_a_static_pod() {
        let directory = tempfile::tempdir().unwrap();
        for (added, expected) in [(".kubelet-keep", false), ("kube-vip.yml", true)] {
            files::write(directory.path().join(added), "", files::PRIVATE).unwrap();
            assert_eq!(has_static_pods(&directory).unwrap(), expected, "{added}");
        }
    }
}
