//! Whether etcd survives the removal of a member.

use super::Health;

/// What removing one member would do.
#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    /// The others carry on.
    Safe,
    /// It is the only voter: there is nobody to carry on, and nothing to remove it from.
    LastMember,
    /// Too few voters answer for etcd to agree on any change.
    NoQuorum,
    /// etcd works now, and would stop.
    CostsQuorum,
}

/// Judges the removal of the member `id` from `members`.
pub fn review_removal(members: &[Health], id: u64) -> Removal {
    let voters: Vec<_> = members.iter().filter(|health| !health.member.learner).collect();
    let others: Vec<_> = voters.iter().copied().filter(|health| health.member.id != id).collect();
    if others.is_empty() {
        Removal::LastMember
    } else if !has_majority(&voters) {
        Removal::NoQuorum
    } else if !has_majority(&others) {
        Removal::CostsQuorum
    } else {
        Removal::Safe
    }
}

fn has_majority(voters: &[&Health]) -> bool {
    voters.iter().filter(|health| health.status.is_ok()).count() > voters.len() / 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::{Member, Status};

    /// One letter a member: `U`p or `d`own voters, and `l`earners.
    fn cluster(letters: &str) -> Vec<Health> {
        let health = |(id, letter)| Health {
            member: Member { id, learner: letter == 'l', ..Member::default() },
            status: if letter == 'd' { Err("down".to_owned()) } else { Ok(Status::default()) },
        };
        (0..).zip(letters.chars()).map(health).collect()
    }

    #[test]
    fn removing_the_first_member() {
        for (letters, verdict) in [
            ("U", Removal::LastMember),
            ("d", Removal::LastMember),
            ("Ul", Removal::LastMember),
            ("lU", Removal::Safe),
            ("UU", Removal::Safe),
            ("dU", Removal::NoQuorum),
            ("Ud", Removal::NoQuorum),
            ("UUU", Removal::Safe),
            ("dUU", Removal::Safe),
            ("UUd", Removal::CostsQuorum),
            ("UUdl", Removal::CostsQuorum),
            ("ddU", Removal::NoQuorum),
            ("UUUd", Removal::Safe),
            ("UUUdd", Removal::CostsQuorum),
            ("dUUUd", Removal::Safe),
        ] {
            assert_eq!(review_removal(&cluster(letters), 0), verdict, "{letters}");
        }
    }
}
