//! Which version changes etcd allows, according to its upgrade guides.

use std::{collections::BTreeSet, time::Duration};

use cluster::{Access, Deadline};
use config::{EtcdRelease, Version};
use render::certificates::{ETCD_CA, ETCD_HEALTHCHECK_CLIENT};
use serde_json::{Value, json};

use super::LocalEtcdMember;
use crate::{Delays, Failure, Report, Result, pods::tagged_version};

/// Earlier releases can leave a promoted learner recorded as a learner, and 3.6 then refuses to start.
const OLDEST_BEFORE_3_6: Version = Version::new(3, 5, 20);

/// A member, and the version that it runs.
#[derive(Clone, Debug)]
pub struct Running {
    /// Its name.
    pub name: String,
    /// The version that it reports.
    pub version: Version,
    /// Whether it is this host's.
    pub is_own: bool,
}

/// What has to happen before this host's member may move to another minor version.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The image tag of the patch release that it has to run first.
    pub step: Option<&'static str>,
    /// The other members that have yet to run that patch release.
    pub waits_for: Vec<String>,
}

/// The members' versions, once every voter answers. Restarting a member while another is down may cost the quorum.
pub async fn of_healthy_members(
    local_member: &LocalEtcdMember,
    timeout: Duration,
    report: &dyn Report,
) -> Result<Vec<Running>> {
    let (etcd, delays) = (local_member.client()?, Delays::new(report));
    let look = async || {
        let members = etcd.health(&local_member.endpoints).await?;
        if let Some((member, why)) = super::dead_voters(&members).next() {
            let advice = super::retire_advice(member);
            if !timeout.is_zero() {
                delays.note(format!("[etcd] Waiting up to {timeout:?} for the member {member} to answer: {advice}"));
            }
            return Err(Failure::new(format!("the etcd member {member} does not answer: {why}")).line(advice));
        }
        let running = members.iter().filter_map(|health| {
            let (name, is_own) = (health.member.label(), health.member.has_peer_url(&local_member.peer_url));
            Some(Running { name, version: health.status.as_ref().ok()?.version.parse().ok()?, is_own })
        });
        Ok(running.collect())
    };
    Deadline::after(timeout).retry(look, |_| true).await
}

/// Why etcd cannot move to `wanted`, if it cannot.
pub fn obstacle(members: &[Running], wanted: &Version) -> Option<String> {
    let oldest = members.iter().map(|member| &member.version).min()?;
    if wanted.series() < oldest.series() {
        Some(format!("etcd cannot go back from {oldest} to {wanted}"))
    } else if wanted.series() > (oldest.major(), oldest.minor().saturating_add(1)) {
        Some(format!("etcd moves one minor version at a time, and so not from {oldest} to {wanted}"))
    } else {
        None
    }
}

/// The safe way to `wanted`, which has no [`obstacle`].
pub fn route(members: &[Running], wanted: &Version) -> Route {
    let Some(tag) = EtcdRelease::find(wanted).map(|release| release.prerequisite_tag) else { return Route::default() };
    let behind = members.iter().filter(|member| Some(&member.version) < Version::of_tag(tag).as_ref());
    let (own, others): (Vec<_>, Vec<_>) = behind.partition(|member| member.is_own);
    // Once a member runs the new minor version, waiting would only keep the cluster on mixed versions for longer.
    let waited_for = others.into_iter().filter(|_| !has_begun(members, wanted));
    Route { step: own.first().map(|_| tag), waits_for: waited_for.map(|member| member.name.clone()).collect() }
}

/// Whether a member runs the minor version of `wanted` already.
pub fn has_begun(members: &[Running], wanted: &Version) -> bool {
    members.iter().any(|member| member.version.series() == wanted.series())
}

/// Whether `wanted` is known not to start on the data of these members, if their [`route`] is left out.
pub fn cannot_skip_step(members: &[Running], wanted: &Version) -> bool {
    wanted.series() == (3, 6) && members.iter().any(|member| member.version < OLDEST_BEFORE_3_6)
}

/// What the etcd at `url` says at `/version`, which needs no credentials where its authentication is on. An empty path
/// stands for a file that is not in use.
pub async fn ask(url: &str, ca_file: &str, cert_file: &str, key_file: &str) -> cluster::Result<Value> {
    let file = |path: &str| (!path.is_empty()).then(|| path.to_owned());
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": file(ca_file)}}],
        "users": [{"name": "it", "user": {"client-certificate": file(cert_file), "client-key": file(key_file)}}],
    });
    Access::from_text(&kubeconfig.to_string(), url).await?.direct().client()?.json("/version").await
}

/// The highest cluster version that any member announces. It advances when the last member has moved.
pub(crate) async fn of_cluster(local_member: &LocalEtcdMember, others: &BTreeSet<String>) -> Option<Version> {
    let file = |name: &str, ending| format!("{}/{name}.{ending}", local_member.certificates_dir);
    let own = ETCD_HEALTHCHECK_CLIENT.base_name;
    let announced = async |url: &String| {
        let answer = ask(url, &file(ETCD_CA.base_name, "crt"), &file(own, "crt"), &file(own, "key")).await.ok()?;
        tracing::info!("etcd at {url} has the cluster version {}", answer["etcdcluster"]);
        answer["etcdcluster"].as_str()?.parse().ok()
    };
    let urls = BTreeSet::from_iter(local_member.endpoints.iter().chain(others));
    futures::future::join_all(urls.into_iter().map(announced)).await.into_iter().flatten().max()
}

/// Whether a member that was moved from the image `old` to `new` must not go back.
pub(crate) fn must_stay(old: &str, new: &str, came_up: bool, announced: Option<&Version>) -> bool {
    let [from, to] = [old, new].map(|image| tagged_version(image).as_ref().map(Version::series));
    let may_differ = old != new && (from.is_none() || from != to);
    may_differ && (came_up || announced.zip(from).is_some_and(|(announced, from)| announced.series() > from))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first is this host's, and the others are named by their position.
    fn members(versions: &str) -> Vec<Running> {
        let member = |(index, version): (usize, &str)| Running {
            name: index.to_string(),
            version: version.parse().unwrap(),
            is_own: index == 0,
        };
        versions.split(' ').enumerate().map(member).collect()
    }

    #[test]
    fn which_moves_are_allowed() {
        for (running, wanted, refusal) in [
            ("3.5.16", "3.5.21", None),
            ("3.5.21", "3.5.16", None),
            ("3.5.21 3.6.5", "3.6.5", None),
            ("3.5.21 3.6.5", "3.5.21", None),
            ("3.4.30", "3.6.5", Some("one minor version at a time")),
            ("3.6.11 3.5.32", "3.7.0", Some("one minor version at a time")),
            ("3.6.5 3.6.5", "3.5.21", Some("cannot go back")),
        ] {
            let found = obstacle(&members(running), &wanted.parse().unwrap());
            assert_eq!(found.is_some(), refusal.is_some(), "{running} to {wanted}");
            assert!(found.unwrap_or_default().contains(refusal.unwrap_or_default()));
        }
    }

    #[test]
    fn every_member_runs_the_prerequisite_before_any_moves_on() {
        for (running, wanted, step, waits_for) in [
            ("3.5.21", "3.5.24", None, ""),
            ("3.5.21", "3.6.5", Some("3.5.32-0"), ""),
            ("3.5.31 3.5.24 3.5.32", "3.6.5", Some("3.5.32-0"), "1"),
            ("3.5.32 3.5.24 3.5.24", "3.6.5", None, "12"),
            ("3.5.33 3.5.32", "3.6.5", None, ""),
            ("3.5.21 3.5.21 3.6.5", "3.6.5", Some("3.5.32-0"), ""),
            ("3.6.5 3.6.5", "3.6.8", None, ""),
            ("3.6.8 3.6.8", "3.7.0", Some("3.6.11-0"), "1"),
            ("3.6.11 3.6.16", "3.7.0", None, ""),
        ] {
            let found = route(&members(running), &wanted.parse().unwrap());
            assert_eq!((found.step, &*found.waits_for.concat()), (step, waits_for), "{running} to {wanted}");
        }
        let must_step = |running| cannot_skip_step(&members(running), &Version::new(3, 6, 5));
        assert_eq!(["3.5.21 3.5.19", "3.5.20"].map(must_step), [true, false]);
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
