//! Repairing the nodes whose hosts have got new addresses, before anything else is planned.

use std::{collections::BTreeMap, net::IpAddr};

use node::{Failure, Result};

use super::{Outcome, StepOutcome};
use crate::{
    Spec,
    hosts::{AT_ONCE, Host, Hosts, Session, each},
    plan::{judge, other_clusters},
    protocol::{Need, Request},
};

pub struct Moves<'a, S> {
    hosts: &'a Hosts<'a, S>,
    /// Each host that has moved, with its old and its new address.
    moved: Vec<(&'a Host<'a, S>, IpAddr, IpAddr)>,
}

impl<'a, S: Session> Moves<'a, S> {
    pub fn find(hosts: &'a Hosts<'a, S>) -> Result<Option<Self>> {
        let mut moved = Vec::new();
        for (host, old) in hosts.reached.iter().filter_map(|host| Some((host, host.member()?.lost_address?))) {
            let candidates = host.spec.node_ips().into_iter().chain(host.state.default_addresses.clone());
            let new =
                candidates.filter(|it| host.state.addresses.contains(it)).find(|it| it.is_ipv4() == old.is_ipv4());
            let unknown = || host.blame(Failure::new(format!("it no longer has {old}: give it a nodeIP")));
            moved.push((host, old, new.ok_or_else(unknown)?));
        }
        if moved.is_empty() {
            return Ok(None);
        }
        judge(other_clusters(hosts))?;
        Ok(Some(Self { hosts, moved }))
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.moved.iter().map(|(host, old, new)| format!("{} has moved from {old} to {new}", host.label()))
    }

    /// The result of a dry run, which cannot see past this step.
    pub fn planned(&self, spec: &Spec) -> Outcome {
        let (hosts, details) = (self.moved.iter().map(|(host, ..)| host.label()).collect(), self.describe().collect());
        let step = StepOutcome {
            action: "changeAddress",
            description: "change addresses".into(),
            hosts,
            details,
            state: "planned",
        };
        Outcome {
            result: "planned",
            kubernetes_version: spec.version(),
            steps: vec![step],
            notes: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// All control planes go at once, since etcd's members need each other. Any node may name one as its endpoint.
    pub async fn carry_out(&self, spec: &Spec) -> Result {
        let of_control_planes = self.moved.iter().filter(|(host, ..)| host.spec.is_control_plane());
        let of_control_planes = BTreeMap::from_iter(of_control_planes.map(|(_, old, new)| (*old, *new)));
        let new_addresses =
            BTreeMap::from_iter(self.moved.iter().map(|(host, old, new)| (host.session.identity(), (*old, *new))));
        let change = async |host: &Host<S>| {
            let (own, mut others) = (new_addresses.get(host.session.identity()), of_control_planes.clone());
            others.retain(|old, _| own.is_none_or(|(own, _)| own != old));
            if host.member().is_none() || own.is_none() && others.is_empty() {
                return Ok(());
            } else if host.state.needs.contains(&Need::Kubewright) {
                let (files, kubelet, pause) = Default::default();
                host.ask(Request::Prepare { settings: spec.settings.clone(), files, kubelet, pause }).await?;
            }
            host.ask(Request::ChangeAddress { own: own.map(|(_, new)| *new), others }).await
        };
        for control_planes in [true, false] {
            let group = self.hosts.reached.iter().filter(|host| host.spec.is_control_plane() == control_planes);
            let results = each(group, AT_ONCE, async |host| change(host).await.map_err(|it| host.blame(it))).await;
            let failures = Vec::from_iter(results.into_iter().filter_map(Result::err));
            if !failures.is_empty() {
                return Err(Failure::new("not every address was changed").lines(failures));
            }
        }
        Ok(())
    }
}
