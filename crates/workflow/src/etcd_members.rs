//! `etcd members`: who is in etcd, and how they are.

use cluster::etcd::Health;
use node::{Result, etcd::EtcdConnection};

/// etcd's members, and what they have raised.
pub struct Listing {
    /// Every member with its health.
    pub members: Vec<Health>,
    /// Each alarm, with the id of the member that raised it, or why etcd does not list them.
    pub alarms: Result<Vec<(u64, &'static str)>, String>,
}

/// Asks etcd. It needs no API server, and no quorum.
pub async fn list() -> Result<Listing> {
    let connection = EtcdConnection::from_this_host()?;
    let mut members = connection.etcd.health(&connection.endpoints).await?;
    members.sort_by_key(|health| health.member.label());
    // Listing alarms takes a quorum. With no leader, every member is unhealthy anyway.
    let alarms = match members.iter().find(|health| health.leads()).and_then(Health::voting_endpoint) {
        Some(leader) => connection.etcd.alarms(leader).await.map_err(|error| error.to_string()),
        None => Ok(Vec::new()),
    };
    Ok(Listing { members, alarms })
}

impl Listing {
    /// Why a member is not healthy. One member's alarm stops them all.
    pub fn problem(&self, health: &Health) -> Option<String> {
        let label = |id: u64| {
            let found = self.members.iter().find(|health| health.member.id == id);
            found.map_or_else(|| format!("{id:x}"), |health| health.member.label())
        };
        match (&health.status, &self.alarms) {
            (Err(why), _) => Some(why.clone()),
            (Ok(status), _) if status.leader == 0 => Some("it has no leader".to_owned()),
            (_, Err(why)) => Some(format!("etcd does not list its alarms: {why}")),
            (_, Ok(alarms)) => {
                let (id, alarm) = alarms.iter().find(|(id, _)| *id == health.member.id).or(alarms.first())?;
                Some(format!("it takes no writes, as {} has raised the alarm {alarm}", label(*id)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use cluster::etcd::{Member, Status};

    use super::*;

    #[test]
    fn an_alarm_makes_every_member_unhealthy() {
        let member = |(id, name): (u64, &str)| Health {
            member: Member { id, name: name.into(), ..Member::default() },
            status: Ok(Status { leader: 1, ..Status::default() }),
        };
        let mut listing = Listing { members: [(1, "a"), (2, "b")].map(member).into(), alarms: Ok(Vec::new()) };
        assert_eq!(listing.problem(&listing.members[0]), None);
        listing.alarms = Ok(vec![(2, "NOSPACE")]);
        for health in &listing.members {
            assert!(listing.problem(health).unwrap().ends_with("b has raised the alarm NOSPACE"));
        }
    }
}
