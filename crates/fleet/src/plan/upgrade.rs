//! The steps of a rolling upgrade, from wherever an earlier run stopped.

use config::{Version, check_kubelet_skew};

use super::{Action, Facts, Plan};
use crate::{
    hosts::{Host, Session},
    protocol::{ClusterState, UpgradePart},
};

/// A version without the suffix of a vendor's build.
pub fn release(version: &Version) -> (u64, u64, u64) {
    (version.major(), version.minor(), version.patch())
}

/// The stored version, unless a control plane is ahead of it, as after an interrupted `upgrade apply`.
pub fn newest<S: Session>(facts: &Facts<S>, cluster: &ClusterState) -> Version {
    let running = facts.hosts.control_planes().filter_map(|(_, host)| host.member()?.version.as_ref());
    running
        .chain([&cluster.configuration.kubernetes_version])
        .max_by_key(|it| release(it))
        .cloned()
        .unwrap_or(Version::new(0, 0, 0))
}

/// Finishes the release that the cluster is at, calls `settled`, and then moves on one minor version at a time.
///
/// A new configuration goes in between: an upgrade may need a flag taken out first, and `reconfigure` needs all control
/// planes at one version.
pub fn add_steps<S: Session>(
    plan: &mut Plan,
    facts: &Facts<S>,
    cluster: &ClusterState,
    settled: impl FnOnce(&mut Plan),
) {
    let (start, stored) = (newest(facts, cluster), &cluster.configuration.kubernetes_version);
    let is_newer = release(&plan.version) > release(&start);
    let route = if is_newer { facts.programs.route(&start, &plan.version) } else { Vec::new() };

    let is_behind = |host: &Host<S>| {
        let is_older = |version: &Version| release(version) < release(&start);
        host.member().is_some_and(|it| it.version.as_ref().is_some_and(is_older) || it.interrupted && cluster.upgrading)
    };
    let mut control_planes = facts.select(|host| host.spec.is_control_plane() && is_behind(host));
    let is_ahead =
        |host: &Host<S>| host.member().and_then(|it| it.version.as_ref()).map(release) > Some(release(stored));
    let first = facts.select(is_ahead).first().copied();
    control_planes.retain(|index| Some(*index) != first);
    let kubelets = facts.select(|host| {
        oldest_kubelet(facts, host).is_some_and(|own| match route.first() {
            Some(next) => check_kubelet_skew(own, next).is_err() && release(own) < release(&start),
            None => (facts.spec.version().is_some() || cluster.upgrading) && release(own) < release(&start),
        })
    });
    add_release(plan, &start, first, control_planes, kubelets, cluster.upgrading);
    settled(plan);

    for version in route {
        let mut all = facts.select(|host| host.spec.is_control_plane() && host.state.node.is_some()).into_iter();
        let kubelets =
            facts.select(|host| oldest_kubelet(facts, host).is_some_and(|own| release(own) < release(&version)));
        add_release(plan, &version, all.next(), all.collect(), kubelets, true);
    }
}

/// The add-ons come last: kube-proxy must not be newer than any API server, and its update has to wait until a while
/// after their restarts.
fn add_release(
    plan: &mut Plan,
    version: &Version,
    first: Option<usize>,
    further: Vec<usize>,
    kubelets: Vec<usize>,
    begun: bool,
) {
    let has_addons = begun || first.is_some() || !further.is_empty();
    plan.add(Action::FetchKubelet(version.clone()), kubelets.clone(), Vec::new());
    plan.add(Action::Upgrade(version.clone(), UpgradePart::First), Vec::from_iter(first), Vec::new());
    plan.add(Action::Upgrade(version.clone(), UpgradePart::Further), further, Vec::new());
    plan.add(Action::SwitchKubelet(version.clone()), kubelets, Vec::new());
    if has_addons {
        plan.add_for_cluster(Action::Upgrade(version.clone(), UpgradePart::Last), Vec::new());
    }
}

/// The older of a node's installed kubelet and the one that its Node reports.
fn oldest_kubelet<'a, S: Session>(facts: &Facts<'a, S>, host: &'a Host<S>) -> Option<&'a Version> {
    let reported = facts.node(host)?.kubelet.as_ref();
    host.state.kubelet.iter().chain(reported).min_by_key(|it| release(it))
}
