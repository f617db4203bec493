//! Which moves between versions etcd allows, after its upgrade guide.

use std::time::Duration;

use cluster::{Access, Deadline};
use config::Version;
use render::certificates::{ETCD_CA, ETCD_HEALTHCHECK_CLIENT};
use serde_json::json;

use super::Seat;
use crate::{Failure, Result, pods::tagged_version};

/// Earlier ones can leave a promoted learner recorded as a learner, on which 3.6 refuses to start.
const OLDEST_BEFORE_3_6: Version = Version::new(3, 5, 20);

/// The versions that the members run, once every voter answers. A restart beside a dead one may cost the quorum.
pub async fn of_healthy_members(seat: &Seat, patience: Duration) -> Result<Vec<Version>> {
    let etcd = seat.client()?;
    let look = async || {
        let members = etcd.health(&seat.endpoints).await?;
        if let Some((member, why)) = super::dead_voters(&members).next() {
            let failure = Failure::new(format!("the etcd member {member} does not answer: {why}"));
            return Err(failure.line(super::retire_advice(member)));
        }
        Ok(members.iter().filter_map(|health| health.status.as_ref().ok()?.version.parse().ok()).collect())
    };
    Deadline::after(patience).retry(look, |_| true).await
}

/// Why a member cannot be moved to `wanted` while the members run `running`, if it cannot.
pub fn obstacle(running: &[Version], wanted: &Version) -> Option<String> {
    let oldest = running.iter().min()?;
    if series(wanted) < series(oldest) {
        Some(format!("etcd cannot go back from {oldest} to {wanted}"))
    } else if series(wanted) > (oldest.major(), oldest.minor().saturating_add(1)) {
        Some(format!("etcd moves one minor version at a time, and so not from {oldest} to {wanted}"))
    } else if series(wanted) == (3, 6) && *oldest < OLDEST_BEFORE_3_6 {
        Some(format!("etcd {wanted} needs every member at {OLDEST_BEFORE_3_6} or later first, and one runs {oldest}"))
    } else {
        None
    }
}

/// The highest cluster version that any member announces. It advances when the last member has moved.
pub(crate) async fn of_cluster(seat: &Seat) -> Option<Version> {
    let file = |name: &str, ending| format!("{}/{name}.{ending}", seat.certificates_dir);
    let own = ETCD_HEALTHCHECK_CLIENT.base_name;
    let ask = async |url: &String| {
        let kubeconfig = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": file(ETCD_CA.base_name, "crt")}}],
            "users": [{"name": "it", "user": {"client-certificate": file(own, "crt"), "client-key": file(own, "key")}}],
        });
        let client = Access::from_text(&kubeconfig.to_string(), url).await.ok()?.direct().client().ok()?;
        let answer = client.hasty(Duration::from_secs(3)).json("/version").await.ok()?;
        tracing::info!("etcd at {url} has the cluster version {}", answer["etcdcluster"]);
        answer["etcdcluster"].as_str()?.parse().ok()
    };
    futures::future::join_all(seat.endpoints.iter().map(ask)).await.into_iter().flatten().max()
}

/// Whether a member that was moved from the image `old` to `new` must not go back.
pub(crate) fn must_stay(old: &str, new: &str, came_up: bool, announced: Option<&Version>) -> bool {
    let [from, to] = [old, new].map(|image| tagged_version(image).as_ref().map(series));
    let may_differ = old != new && (from.is_none() || from != to);
    may_differ && (came_up || announced.zip(from).is_some_and(|(announced, from)| series(announced) > from))
}

fn series(version: &Version) -> (u64, u64) {
    (version.major(), version.minor())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_moves_are_allowed() {
        for (running, wanted, refusal) in [
            ("3.5.16", "3.5.21", None),
            ("3.5.21", "3.5.16", None),
            ("3.5.21 3.6.5", "3.6.5", None),
            ("3.5.21 3.6.5", "3.5.21", None),
            ("3.5.21 3.5.19", "3.6.5", Some("one runs v3.5.19")),
            ("3.4.30", "3.6.5", Some("one minor version at a time")),
            ("3.6.5 3.6.5", "3.5.21", Some("cannot go back")),
        ] {
            let running: Vec<_> = running.split(' ').map(|text| text.parse().unwrap()).collect();
            let found = obstacle(&running, &wanted.parse().unwrap());
            assert_eq!(found.is_some(), refusal.is_some(), "{running:?} to {wanted}");
            assert!(found.unwrap_or_default().contains(refusal.unwrap_or_default()));
        }
    }

    #[test]
    fn a_member_never_goes_back_over_a_minor_version_that_may_have_taken_hold() {
        for (old, new, came_up, announced, stays) in [
            ("etcd:3.5.16-0", "etcd:3.5.21-0", true, Some("3.5.0"), false),
            ("etcd:3.5.21-0", "r:5000/etcd:3.6.5-0", false, None, false),
            ("etcd:3.5.21-0", "etcd:3.6.5-0", false, Some("3.5.0"), false),
            ("etcd:3.5.21-0", "etcd:3.6.5-0", false, Some("3.6.0"), true),
            ("etcd:3.5.21-0", "etcd:3.6.5-0", true, None, true),
            ("etcd:old", "etcd@sha256:00", true, None, true),
            ("etcd:own", "etcd:own", true, None, false),
        ] {
            let announced = announced.map(|text| text.parse().unwrap());
            assert_eq!(must_stay(old, new, came_up, announced.as_ref()), stays, "{old} to {new}");
        }
    }
}
