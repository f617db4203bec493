//! etcd's quorum, members and alarms, asked of etcd itself.

use cluster::etcd::Health;
use features::maintenance;
use node::{Result, etcd::EtcdConnection, manifest::Manifest};
use render::pods::Component;

use super::Finding;

const RESTORE: &str = "bring its members back or, if they are lost, run 'kubewright etcd snapshot restore FILE'";

pub async fn check() -> Result<Vec<Finding>> {
    let EtcdConnection { etcd, endpoints, local_member } = EtcdConnection::from_this_host()?;
    let members = match etcd.health(&endpoints).await {
        Ok(members) => members,
        Err(error) => return Ok(vec![Finding::failure(format!("no etcd member answers: {error}"), RESTORE)]),
    };
    let mut findings = judge(&members);
    // Listing alarms needs a quorum.
    if let Some(leader) = members.iter().find(|health| health.leads()).and_then(Health::voting_endpoint) {
        let in_use = members.iter().filter_map(|health| Some(health.status.as_ref().ok()?.in_use)).max().unwrap_or(0);
        if let Some(quota) = maintenance::quota()?.filter(|quota| maintenance::is_nearly_full(in_use, *quota)) {
            let usage = etcd.usage(leader).await?;
            let size = |bytes: u64| maintenance::mebibytes(bytes.try_into().unwrap_or(i64::MAX));
            let largest =
                Vec::from_iter(usage.iter().take(3).map(|(resource, bytes)| format!("{resource} {}", size(*bytes))));
            let (in_use, quota) = (maintenance::mebibytes(in_use), maintenance::mebibytes(quota));
            findings.push(Finding::warning(
                format!(
                    "etcd uses {in_use} of its quota of {quota}; besides history, most goes to {}",
                    largest.join(", ")
                ),
                format!("delete objects and run 'kubewright etcd defrag', or {}", cluster::RAISE_QUOTA),
            ));
        }
        for (id, alarm) in etcd.alarms(leader).await? {
            let member = members.iter().find(|health| health.member.id == id);
            let name = member.map_or_else(|| format!("{id:x}"), |health| health.member.label());
            findings.push(Finding::failure(
                format!("etcd takes no writes: its member {name} has raised the alarm {alarm}"),
                match alarm {
                    "NOSPACE" if local_member.is_some() => {
                        format!("run 'kubewright etcd defrag'; if live data fills the quota, {}", cluster::RAISE_QUOTA)
                    }
                    "NOSPACE" => format!("raise each member's --quota-backend-bytes, then run: {}", disarm(leader)?),
                    _ => format!("take {name} out of etcd, join it again with no data, and run: {}", disarm(leader)?),
                },
            ));
        }
    }
    Ok(findings)
}

/// The command that ends etcd's alarms, with the API server's credentials.
fn disarm(endpoint: &str) -> Result<String> {
    let server = Manifest::read(Component::ApiServer)?;
    let option = |(option, flag)| Some(format!(" --{option} {}", server.as_ref()?.flag(flag)?));
    let tls = [("cacert", "etcd-cafile"), ("cert", "etcd-certfile"), ("key", "etcd-keyfile")].map(option);
    Ok(format!("etcdctl --endpoints {endpoint}{} alarm disarm", String::from_iter(tls.into_iter().flatten())))
}

fn judge(members: &[Health]) -> Vec<Finding> {
    let voters = members.iter().filter(|health| !health.member.learner);
    let (all, answering) = (voters.clone().count(), voters.clone().filter(|health| health.status.is_ok()).count());
    let has_leader = voters.clone().any(|health| health.status.as_ref().is_ok_and(|status| status.leader != 0));
    let has_quorum = answering > all / 2 && has_leader;
    let mut findings = Vec::new();
    if !has_quorum {
        findings.push(Finding::failure(format!("etcd has no quorum: {answering} of {all} members answer"), RESTORE));
    }
    let version = |health: &Health| health.status.as_ref().ok()?.version.parse::<config::Version>().ok();
    let newest = members.iter().filter_map(version).max();
    for health in members {
        if let Some((own, newest)) =
            version(health).zip(newest.as_ref()).filter(|(own, newest)| own.series() < newest.series())
        {
            findings.push(Finding::warning(
                format!("the etcd member {} runs {own}, and another runs {newest}", health.member),
                format!("run 'kubewright upgrade node' on {}", health.member.label()),
            ));
        }
    }
    for Health { member, status } in members {
        let name = member.label();
        let remove = format!("if that host is gone for good, run 'kubewright node remove {name}'");
        match status {
            _ if member.learner => findings.push(Finding::warning(
                format!("the etcd member {member} is still a learner, and no other can join"),
                format!("run its 'kubewright join' again; {remove}"),
            )),
            Err(why) => findings.push(Finding::failure(
                format!("the etcd member {member} is down: {why}"),
                format!("run 'kubewright doctor' on {name}; {}", if has_quorum { &remove } else { RESTORE }),
            )),
            Ok(status) if status.leader == 0 && has_quorum => findings.push(Finding::failure(
                format!("the etcd member {member} is cut off from its leader"),
                format!("check the network between etcd's peer ports, and run 'kubewright doctor' on {name}"),
            )),
            Ok(_) => {}
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use cluster::etcd::{Member, Status};

    use super::*;

    #[test]
    fn members_are_judged_together_and_alone() {
        let member = |state| Health {
            member: Member { learner: state == 'l', ..Member::default() },
            status: if state == 'd' {
                Err("silent".into())
            } else {
                Ok(Status { leader: u64::from(state == 'f'), ..Status::default() })
            },
        };
        // Following, dead, alone or learning.
        for (states, expected) in [
            ("fff", &[][..]),
            ("ffd", &["is down"]),
            ("ffa", &["cut off"]),
            ("fl", &["still a learner"]),
            ("add", &["no quorum: 1 of 3", "is down", "is down"]),
            ("aaa", &["no quorum: 3 of 3"]),
        ] {
            let found = judge(&states.chars().map(member).collect::<Vec<_>>());
            assert_eq!(found.len(), expected.len(), "{states}");
            assert!(found.iter().zip(expected).all(|(finding, text)| finding.cause.contains(text)), "{found:?}");
        }
    }
}
