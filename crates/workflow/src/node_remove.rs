//! `node remove`: retiring a host that is gone for good.

use std::time::Duration;

use cluster::{Address, etcd::Member};
use config::Timeouts;
use ops::{
    Failure, Report, Result,
    etcd::{Departed, Departure, QUORUM_FLAG, Reach, learners},
    serving::ledger,
};

const GRACE: Duration = Duration::from_secs(5);

/// Removes the etcd member, the Node and our records of `name`, which may also be the id of a member that has no name.
pub async fn run(name: &str, kubeconfig: &str, allow_quorum_loss: bool, report: &dyn Report) -> Result {
    let had_member = match remove_member(name, report).await? {
        Ok(had_member) => had_member,
        Err(failure) if allow_quorum_loss => {
            report.warn(&format!("[node] The etcd member stays, and {QUORUM_FLAG} lets the rest go on: {failure}"));
            true
        }
        Err(failure) => return Err(failure.line("nothing was removed")),
    };
    let api = ops::admin::connect(kubeconfig, Timeouts::default().kubernetes_api_call.as_std()).await?;
    learners::forget(&api, name).await?;
    ops::selfhosting::objects::release(&api, name, &render::pods::Component::KUBERNETES).await?;
    let had_node = api.delete(&Address::node(name)).await?;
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

/// Says whether there was such a member. The inner error is a refusal that the operator may override.
async fn remove_member(name: &str, report: &dyn Report) -> Result<Result<bool>> {
    let reach = Reach::from_this_host()?;
    // An external etcd's members are not nodes.
    let Some(seat) = &reach.seat else { return Ok(Ok(false)) };
    let is_target = |member: &Member| member.name == name || format!("{:x}", member.id) == name;
    let Some(member) = reach.etcd.members(&reach.endpoints).await?.into_iter().find(is_target) else {
        return Ok(Ok(false));
    };
    if member.has_peer_url(&seat.peer_url) {
        return Err(Failure::new(format!("{name} is this host"))
            .line("'kubewright reset' takes a host that is still there out of its cluster"));
    }
    let timeout = Timeouts::default().etcd_api_call.as_std();
    let departure = Departure {
        etcd: &reach.etcd,
        endpoints: reach.endpoints.clone(),
        is_target: &is_target,
        grace: GRACE,
        timeout,
        report,
    };
    match departure.carry_out().await {
        Departed::Gone => Ok(Ok(true)),
        Departed::Last => {
            Err(Failure::new(format!("{member} is etcd's only voting member, and holds the cluster's data")))
        }
        Departed::Unreachable(failure) | Departed::Refused(failure) => Ok(Err(failure)),
    }
}
