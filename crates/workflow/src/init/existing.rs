//! The phases of `init`, for a cluster that exists already and is to be served from this host.

use config::{Documents, Kind, yaml};
use features::snapshot::Contents;
use node::Result;
use render::Node;
use serde_json::json;

use super::{Init, Options, phases};
use crate::{Run, Selection, context::RunContext, phase::Schedule};

impl Init {
    /// `run` gives this host's name, address and runtime. All else is as on the node that `saved` describes.
    pub(crate) fn for_existing(run: &Run, saved: &Contents) -> Result<Self> {
        // Only the node is resolved: a newer kubeadm may have stored settings that a user's file could not have.
        let cluster = json!(saved.cluster);
        let basics = ["apiVersion", "kind", "kubernetesVersion"].map(|key| (key, &cluster[key]));
        let basics = json!(std::collections::BTreeMap::from(basics));
        let mut documents = Documents::parse("the snapshot", yaml::to_string(&basics).as_bytes())?;
        let endpoint = saved.node.api_endpoint()?;
        documents.set(Kind::Init, "localAPIEndpoint.bindPort", endpoint.bind_port, "the snapshot");
        if host::net::local_addresses()?.contains(&endpoint.advertise_address) {
            let address = endpoint.advertise_address.to_string();
            documents.set(Kind::Init, "localAPIEndpoint.advertiseAddress", address, "the snapshot");
        }
        let registration =
            ["name", "criSocket", "ignorePreflightErrors"].map(|name| format!("nodeRegistration.{name}"));
        for field in registration.iter().map(String::as_str).chain(["localAPIEndpoint.advertiseAddress"]) {
            if let Some((value, origin)) =
                run.documents.get(Kind::Init, field).zip(run.documents.origin(Kind::Init, field))
            {
                documents.set(Kind::Init, field, value.clone(), &origin.to_string());
            }
        }
        let mut resolved = documents.init(&node::facts::for_config(&documents, Kind::Init)?)?;
        resolved.cluster = saved.cluster.clone();
        let run = Run { program: run.program, documents, phase: None, report: run.report.clone() };
        let mut init = Self::new(&run, &resolved, Options::default())?;
        (init.cluster, init.kubelet.document, init.extras) =
            (saved.cluster.clone(), saved.kubelet.clone(), saved.extras.clone());
        // The host may have etcd's data, or the remains of a first try.
        init.context.resuming = true;
        Ok(init)
    }

    pub(crate) fn context(&self) -> &RunContext {
        &self.context
    }

    pub(crate) fn node_mut(&mut self) -> &mut Node {
        &mut self.context.node
    }

    /// Runs phases by name, in this order.
    pub(crate) async fn run_phases(&mut self, names: &[&str]) -> Result {
        let tree = phases();
        for name in names {
            let schedule = Schedule::new(&tree, &Selection::Only((*name).to_owned()))?;
            self.prepare(&schedule)?;
            schedule.run(self).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, rc::Rc};

    use super::*;

    struct Silent;

    impl node::Report for Silent {
        fn say(&self, _: &str) {}
        fn warn(&self, _: &str) {}
    }

    /// A static pod such as kube-vip mounts them, and the runtime makes a directory of a path that is missing.
    #[test]
    fn every_kubeconfig_is_written_before_the_kubelet_starts() {
        let tree = phases();
        let order = Schedule::new(&tree, &Selection::AllBut(Vec::new())).unwrap().paths();
        let before: Vec<_> = order.iter().take_while(|path| *path != "kubelet-start").map(String::as_str).collect();
        assert!(before.contains(&"kubeconfig/admin") && before.contains(&"kubeconfig/super-admin"), "{order:?}");
    }

    #[test]
    fn a_configuration_from_a_newer_kubeadm_is_taken_as_it_is() {
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/format-1/snapshot.tar");
        let mut saved = features::snapshot::Snapshot::open(&sample).unwrap().contents.unwrap();
        saved.cluster.feature_gates.insert("NotInventedYet".into(), true);
        let mut documents = Documents::default();
        documents.set(Kind::Init, "localAPIEndpoint.advertiseAddress", "192.0.2.1", "a flag");
        documents.set(Kind::Init, "nodeRegistration.criSocket", "unix:///absent.sock", "a flag");
        let run = Run { program: crate::Program::Kubewright, documents, phase: None, report: Rc::new(Silent) };
        assert_eq!(Init::for_existing(&run, &saved).unwrap().cluster, saved.cluster);
    }
}
