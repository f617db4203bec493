//! Builds a control plane on a new host, matching the snapshot's node as far as its name and address allow.

use config::yaml;
use features::{
    serving::ledger,
    snapshot::{Contents, Snapshot},
};
use host::files;
use jiff::Timestamp;
use node::{
    Failure, Result,
    pki::{Pki, PkiDirectories},
};
use render::{
    Node,
    certificates::CA,
    paths,
    pods::{Component, ManifestInputs},
};
use serde_json::{Value, json};

use super::relocate;
use crate::{
    Run,
    init::Init,
    journal::{Command, Journal},
};

/// Kubelet settings that are specific to a host, and are not carried over to another.
const OF_THE_HOST: [&str; 6] =
    ["cgroupDriver", "containerRuntimeEndpoint", "providerID", "resolvConf", "tlsCertFile", "tlsPrivateKeyFile"];

pub struct NewHost<'a> {
    snapshot: &'a Snapshot,
    saved: &'a Contents,
    init: Init,
}

impl<'a> NewHost<'a> {
    pub fn plan(run: &Run, snapshot: &'a Snapshot) -> Result<Self> {
        let Some(saved) = &snapshot.contents else {
            return Err(Failure::new("this host runs no etcd member, and the file holds etcd's database alone").line(
                "put the cluster's CAs and sa.key back, run 'kubewright init' with its configuration, and then \
                 restore with --allow-other-keys",
            ));
        };
        let mut init = Init::for_existing(run, saved)?;
        relocate::node(&saved.node, init.node_mut())?;
        let host = Self { snapshot, saved, init };
        Component::ALL.into_iter().try_for_each(|component| host.manifest(component).map(drop))?;
        Ok(host)
    }

    pub fn node(&self) -> &Node {
        &self.init.context().node
    }

    pub fn describe(&self) -> Result {
        let (context, before) = (self.init.context(), self.saved.node.cluster_url(&self.saved.cluster)?);
        for component in Component::ALL {
            if self.edited(component)?.is_some() {
                context.say(format!("[restore] {component} keeps the changes that were made to its manifest"));
            }
        }
        if before != self.node().cluster_url(&self.saved.cluster)? {
            context.report.warn(&format!(
                "[restore] WARNING: The cluster has no controlPlaneEndpoint, so its nodes and kube-proxy go on \
                 dialling {before}: give this host that address first"
            ));
        } else {
            context.say(format!("[restore] Other nodes come back once {before} leads to this host"));
        }
        Ok(())
    }

    /// What this host will run.
    pub fn manifest(&self, component: Component) -> Result<Value> {
        let rendered = self.rendered(component, self.node(), Vec::new())?;
        match self.edited(component)? {
            Some(edited) => relocate::pod(edited, &self.saved.node, self.node()),
            None => Ok(rendered),
        }
    }

    pub async fn check(&mut self) -> Result {
        self.init.run_phases(&["preflight"]).await
    }

    /// Call after writing the snapshot's files, whose certificates may have expired or belong to another node.
    pub async fn issue_certificates(&mut self) -> Result {
        let (pki, now) = (Pki::new(&self.saved.cluster, PkiDirectories::of(&self.saved.cluster)), Timestamp::now());
        for leaf in pki.leaves() {
            if pki.status(&leaf, now)?.and_then(|status| status.due).is_some_and(|due| due <= now) {
                pki.renew_leaf(&leaf, now)?;
            }
        }
        self.init.run_phases(&["certs", "kubeconfig"]).await
    }

    pub async fn start(&mut self) -> Result {
        for component in Component::KUBERNETES {
            let pod = self.manifest(component)?;
            let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten().map(|volume| &volume["hostPath"]);
            for directory in volumes.filter(|volume| volume["type"] == "Directory") {
                files::make_dir(directory["path"].as_str().unwrap_or("/"), 0o755)?;
            }
            files::write(component.manifest_path(), yaml::to_string(&pod), files::PRIVATE)?;
        }
        self.init.run_phases(&["kubelet-start"]).await?;
        self.keep_kubelet_edits()?;
        self.init.run_phases(&["wait-control-plane"]).await?;

        let (context, saved) = (self.init.context(), self.saved);
        let api = node::admin::connect(paths::ADMIN_CONF, context.patience()).await?;
        let (name, old_name) = (context.node.registered_name(), saved.node.registered_name());
        // This host reuses the old node's name or its address, but not both.
        let moved = (name == old_name) != (context.node.local_api_endpoint == saved.node.local_api_endpoint);
        if moved && saved.extras.serving_certificates.pin_first_request {
            ledger::forget(&api, &old_name).await?;
        }
        crate::steps::kubelet::record_cri_socket(context, &saved.cluster, &api).await?;
        if name != old_name {
            self.init.run_phases(&["mark-control-plane"]).await?;
        }
        self.init.run_phases(&["kubelet-finalize", "serving-certificate"]).await?;

        let config = json!({"restoredFrom": self.snapshot.id});
        let journal = Journal::next(None, Command::Init, config, self.node(), CA.cert_path(&saved.cluster));
        Journal { extras: saved.extras.clone(), ..journal }.close(Vec::new(), Ok(()))
    }

    /// Gives the kubelet the hand edits of its saved configuration, but for those that identify the old host.
    fn keep_kubelet_edits(&self) -> Result {
        let (saved, mut config) = (self.saved, node::kubelet::config()?);
        let Some(file) = self.snapshot.files.get(paths::KUBELET_CONFIG) else { return Ok(()) };
        let found = yaml::from_slice(&file.content)?;
        let rendered = render::kubelet::node_config(&saved.cluster, &saved.node, &saved.kubelet)?;
        let mut edits = render::edits::differences(&found, &[&rendered, &config]);
        edits.retain(|edit| !OF_THE_HOST.contains(&edit.to_string().as_str()));
        let relocated = relocate::pod(found, &saved.node, self.node())?;
        for edit in &edits {
            self.init.context().say(format!("[restore] Keeping the hand edit of {edit} in {}", paths::KUBELET_CONFIG));
            edit.copy(&relocated, &mut config);
        }
        if !edits.is_empty() {
            files::write(paths::KUBELET_CONFIG, yaml::to_string(&config), files::PUBLIC)?;
            if node::kubelet::is_managed()? {
                node::kubelet::restart()?;
            }
        }
        Ok(())
    }

    /// The saved manifest, if the configuration does not account for it. An encryption provider is often added by hand.
    fn edited(&self, component: Component) -> Result<Option<Value>> {
        let Some(file) = self.snapshot.files.get(&component.manifest_path()) else { return Ok(None) };
        let pod = yaml::from_slice(&file.content)?;
        let members = node::manifest::Manifest::of(component, &pod).joined_members();
        Ok((pod != self.rendered(component, &self.saved.node, members)?).then_some(pod))
    }

    fn rendered(&self, component: Component, node: &Node, members: Vec<(String, String)>) -> Result<Value> {
        let external_ca = !self.snapshot.files.contains_key(&CA.key_path(&self.saved.cluster));
        let inputs = ManifestInputs { external_ca, etcd_initial_cluster: members };
        Ok(render::pods::manifest(component, &self.saved.cluster, node, &inputs)?)
    }
}
