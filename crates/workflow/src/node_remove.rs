//! `node remove`: retiring a host that is gone for good.

use std::{path::Path, time::Duration};

use cluster::{Access, Api, Deadline, ObjectRef, etcd::Member};
use config::{Endpoint, Timeouts};
use features::serving::ledger;
use node::{
    Failure, Report, Result,
    etcd::{EtcdConnection, MemberRemove, MemberRemoveOutcome, QUORUM_FLAG, learners},
    lease::DisruptionLease,
};
use render::{objects::KUBEADM_CONFIG, paths};
use serde_json::Value;

/// How long members may be silent before they count as dead. Too short a time only leads to a refusal.
const GRACE: Duration = Duration::from_secs(5);

/// The flags of `node remove`.
pub struct Options<'a> {
    /// `--kubeconfig`. The user's own is never the default, as it may be for another cluster than this host's etcd.
    pub kubeconfig: Option<&'a str>,
    /// `--allow-quorum-loss`.
    pub allow_quorum_loss: bool,
    /// `--yes`.
    pub yes: bool,
}

/// Removes the etcd member, the Node and our records of `name`, which may also be the id of a member that has no name.
pub async fn run(name: &str, options: Options<'_>, report: &dyn Report) -> Result {
    let (connection, timeouts) = (EtcdConnection::from_this_host()?, Timeouts::default());
    let is_target = |member: &Member| member.name == name || format!("{:x}", member.id) == name;
    let mut removal = MemberRemove {
        etcd: &connection.etcd,
        endpoints: connection.endpoints.clone(),
        is_target: &is_target,
        lease: None,
        grace: GRACE,
        timeout: timeouts.etcd_api_call.as_std(),
        report,
    };
    let judge = |outcome| match outcome {
        MemberRemoveOutcome::Removed | MemberRemoveOutcome::NotListed => Ok(()),
        MemberRemoveOutcome::Last => Err(untouched(Failure::new(format!("{name} is etcd's only voting member")))),
        MemberRemoveOutcome::Refused(failure) | MemberRemoveOutcome::Unreachable(failure)
            if options.allow_quorum_loss =>
        {
            report.warn(&format!("[node] The etcd member stays, and {QUORUM_FLAG} lets the rest go on: {failure}"));
            Ok(())
        }
        MemberRemoveOutcome::Refused(failure) | MemberRemoveOutcome::Unreachable(failure) => Err(untouched(failure)),
    };
    let had_member = is_other_member(&connection, is_target, name).await.map_err(untouched)?;
    let mut removable = None;
    if had_member {
        removable = removal.check().await.map(Some).or_else(|outcome| judge(outcome).map(|()| None))?;
    }

    let kubeconfig = options.kubeconfig.unwrap_or(paths::ADMIN_CONF);
    let api = this_cluster(kubeconfig, timeouts.kubernetes_api_call.as_std(), report).await.map_err(untouched)?;
    if !options.yes {
        let sign = match &removable {
            Some(health) if health.status.is_ok() => Some("etcd member"),
            _ => {
                kubelet_answers(&api.get(&ObjectRef::node(name)).await?.unwrap_or_default()).await.then_some("kubelet")
            }
        };
        if let Some(sign) = sign {
            report.warn(&format!("[node] WARNING: {name} is not gone: its {sign} answers"));
            if !report.confirm(&format!("[node] Are you sure you want to remove {name} from the cluster?")) {
                return Err(untouched(
                    Failure::new(format!("the removal of {name} was not confirmed"))
                        .line(format!("run 'kubewright reset' on {name}, or add --yes")),
                ));
            }
        }
    }
    if removable.is_some() {
        let (holder, timeout) =
            (format!("{} (node remove)", host::net::hostname()), timeouts.upgrade_manifests.as_std());
        let lease = DisruptionLease::acquire(&api, kubeconfig, &holder, timeout, report).await.map_err(untouched)?;
        removal.lease = Some(&lease);
        judge(lease.hold_during(removal.carry_out()).await)?;
    }
    learners::forget(&api, name).await?;
    features::selfhosting::objects::release(&api, name, &render::pods::Component::KUBERNETES).await?;
    let had_node = api.delete(&ObjectRef::node(name)).await?;
    if had_node {
        report.say(&format!("[node] Deleted the Node {name}"));
    }
    // The approver does this too, but there may be none running, and a declared entry may never have had a Node.
    let had_addresses = ledger::forget(&api, name).await?;
    if !had_member && !had_node && !had_addresses {
        return Err(Failure::new(format!("there is no Node and no etcd member called {name:?}"))
            .line("'kubectl get nodes' and 'kubewright etcd members' list them"));
    }
    Ok(())
}

fn untouched(failure: Failure) -> Failure {
    failure.line("nothing was removed")
}

/// Whether etcd lists such a member. This host's own is an error.
async fn is_other_member(connection: &EtcdConnection, is_target: impl Fn(&Member) -> bool, name: &str) -> Result<bool> {
    // An external etcd's members are not nodes.
    let Some(local_member) = &connection.local_member else { return Ok(false) };
    let members =
        Deadline::after(GRACE).retry(async || connection.etcd.members(&connection.endpoints).await, |_| true).await?;
    match members.into_iter().find(is_target) {
        Some(member) if member.has_peer_url(&local_member.peer_url) => {
            Err(Failure::new(format!("{name} is this host"))
                .line("'kubewright reset' takes a host that is still there out of its cluster"))
        }
        found => Ok(found.is_some()),
    }
}

/// A client from `kubeconfig`, if that leads to the same cluster as this host's kubelet does.
async fn this_cluster(kubeconfig: &str, patience: Duration, report: &dyn Report) -> Result<Api> {
    let _busy = report.busy("Waiting for the API");
    let api = node::admin::connect(kubeconfig, patience).await?;
    let uid = async |api: Api| {
        let config = api.get(&ObjectRef::system("ConfigMap", KUBEADM_CONFIG)).await?;
        Ok::<_, Failure>(config.map(|config| config["metadata"]["uid"].clone()))
    };
    let theirs = uid(api.clone()).await?;
    // Any one of these may be down, or have an expired certificate.
    let mut ways = Vec::new();
    ways.extend(Access::from_file(Path::new(paths::KUBELET_CONF)).await.and_then(Access::client));
    if node::pods::local_api_server().is_some() {
        for identity in [paths::KUBELET_CONF, paths::ADMIN_CONF] {
            ways.extend(node::pods::local_client(identity).await);
        }
    }
    let unknown = || Failure::new(format!("cannot tell whether {kubeconfig} is for this host's cluster"));
    if ways.is_empty() {
        return Err(unknown().line(format!("{} cannot be used", paths::KUBELET_CONF)));
    }
    let own = futures::future::select_ok(ways.into_iter().map(|way| Box::pin(uid(way.with_retry(patience))))).await;
    if own.map_err(|cause| unknown().line(cause))?.0 != theirs {
        return Err(Failure::new(format!("{kubeconfig} leads to {}, which is not this host's cluster", api.server()))
            .line("run the command on a control plane of that cluster, or name another --kubeconfig"));
    }
    Ok(api)
}

/// A Node stays Ready for a while after its host has gone, and for longer in a snapshot, so the host itself is asked.
async fn kubelet_answers(node: &Value) -> bool {
    let mut addresses = node["status"]["addresses"].as_array().into_iter().flatten();
    let ip = addresses.find(|it| it["type"] == "InternalIP").and_then(|it| it["address"].as_str()?.parse().ok());
    let port = node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64().and_then(|it| it.try_into().ok());
    let at =
        ip.zip(port).and_then(|(ip, port)| std::net::SocketAddr::new(ip, port).to_string().parse::<Endpoint>().ok());
    match at.filter(|_| cluster::nodes::is_ready(node)) {
        Some(at) => cluster::tls::presented(&at).await.is_ok(),
        None => false,
    }
}
