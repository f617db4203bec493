//! What a pivot will do, found without changing anything.

use std::{collections::BTreeSet, net::IpAddr};

use cluster::{Api, ObjectRef, stored::Stored};
use features::selfhosting::objects;
use host::files;
use node::{
    Failure, Result,
    manifest::Manifest,
    self_hosted::{Record, content},
};
use render::{
    pods::{Component, parse_flags},
    selfhosting::{self, Origin, SECRET_VOLUME, command_line, copied_volumes, missing, name, uses_secret},
};
use serde_json::Value;

/// Stands for the directory of a checkpoint's copies.
const COPIES: &str = "/(the API)";

pub struct Plan {
    pub moves: Vec<Move>,
    /// How the cluster's DaemonSets differ from this host's static pods.
    pub differences: Vec<String>,
}

pub struct Move {
    pub record: Record,
    /// The cluster's DaemonSet, or a new one if it has none.
    pub daemon_set: Value,
}

impl Plan {
    /// Fails with all that stands in the way. A DaemonSet that exists is taken as it is, with or without its Secret.
    pub async fn make(api: &Api, stored: &Stored, node: &str, address: IpAddr, in_secrets: bool) -> Result<Self> {
        let (mut plan, mut problems) = (Self { moves: Vec::new(), differences: Vec::new() }, Vec::new());
        problems.extend(check_address(api, node, address).await?);
        let mut existing = Vec::new();
        for component in Component::KUBERNETES {
            existing.push(objects::daemon_set(api, component).await?);
        }
        let any_in_secrets = in_secrets || existing.iter().flatten().any(uses_secret);
        for (component, existing) in Component::KUBERNETES.into_iter().zip(existing) {
            let secret = existing.as_ref().map_or(any_in_secrets, uses_secret);
            if in_secrets && !secret {
                problems.push(format!(
                    "{} keeps certificates on the hosts: to change that, revert every node first",
                    name(component)
                ));
            }
            let record = match Record::load(component)? {
                Some(record) => record,
                None => read_original(component, node, address, stored.cluster.etcd.local().is_some(), secret)?,
            };
            // A new DaemonSet would come from the original manifest, and lose every later edit.
            if existing.is_none() && record.checkpoint.is_some() {
                problems
                    .push(format!("{} has been deleted: run 'kubewright selfhosting revert' first", name(component)));
            }
            let origin = &record.origin;
            let own = missing(component, &record.manifest().pod["spec"], &content);
            let daemon_set = existing.unwrap_or_else(|| origin.daemon_set(&render::images::pause(&stored.cluster)));
            let spec = &daemon_set["spec"]["template"]["spec"];
            if let Err(why) = copied_volumes(component, spec) {
                problems.push(format!("{component} could not run without an API: {why}"));
            }
            let pod = origin.static_pod(spec, COPIES, &|file| content(file).is_some());
            let hosted = Manifest { pod, ..record.manifest() };
            problems.extend(if own.is_empty() { missing_from_template(api, &hosted).await? } else { own });
            if component == Component::ApiServer {
                problems.extend(check_endpoint(&record.manifest(), &hosted));
            }
            if !Record::exists(component) {
                plan.differences.extend(differences(component, &origin.manifest["spec"], &hosted.pod["spec"]));
            }
            plan.moves.push(Move { record, daemon_set });
        }
        match problems.is_empty() {
            true => Ok(plan),
            false => Err(Failure::new("this control plane cannot be self-hosted; nothing was changed").lines(problems)),
        }
    }

    pub fn uses_secrets(&self) -> bool {
        self.moves.iter().any(|one| uses_secret(&one.daemon_set))
    }
}

pub(super) fn read_original(
    component: Component,
    node: &str,
    address: IpAddr,
    stacked_etcd: bool,
    secret: bool,
) -> Result<Record> {
    let path = component.manifest_path();
    let text = String::from_utf8(files::read(&path)?).map_err(|_| Failure::new(format!("{path} is not UTF-8")))?;
    let manifest: Value =
        config::yaml::from_slice(text.as_bytes()).map_err(|error| Failure::new(format!("{path}: {error}")))?;
    if manifest["metadata"]["name"] != component.name() || manifest["spec"]["hostNetwork"] != true {
        return Err(Failure::new(format!("{path} is not a pod called {component} on the host's network")));
    }
    let (node, secret_files, replaced_volumes) = (node.to_owned(), Default::default(), Vec::new());
    let mut origin = Origin { component, manifest, node, address, stacked_etcd, secret_files, replaced_volumes };
    if secret {
        origin.move_to_secret(&content);
    }
    Ok(Record::new(origin, text))
}

/// The advertise address must be the pod's `hostIP`, the only node address that a shared pod template can use.
async fn check_address(api: &Api, node: &str, address: IpAddr) -> Result<Option<String>> {
    let found = api.get(&ObjectRef::node(node)).await?.ok_or(cluster::Error::Missing(ObjectRef::node(node)))?;
    let of_type = |kind: &str| {
        let mut listed = found["status"]["addresses"].as_array()?.iter();
        listed.find(|entry| entry["type"] == kind)?["address"].as_str()
    };
    let host_ip = of_type("InternalIP").or_else(|| of_type("ExternalIP")).unwrap_or("none");
    Ok((host_ip.parse() != Ok(address)).then(|| {
        format!("the API server advertises {address}, but the Node's address is {host_ip}: give the kubelet --node-ip={address}")
    }))
}

async fn missing_from_template(api: &Api, hosted: &Manifest) -> Result<Vec<String>> {
    let secret = api.get(&ObjectRef::system("Secret", &name(hosted.component))).await?.unwrap_or_default();
    let read = |path: &str| match path
        .strip_prefix(COPIES)
        .and_then(|inside| inside.trim_start_matches('/').split_once('/'))
    {
        Some((SECRET_VOLUME, key)) => selfhosting::secret_file(&secret, key),
        // If an operator's own volume lacks a file, the pod fails its trial.
        Some(_) => Some(Vec::new()),
        None => content(path),
    };
    let lines = missing(hosted.component, &hosted.pod["spec"], &read).into_iter();
    Ok(lines.map(|line| line.replace(&format!("{COPIES}/{SECRET_VOLUME}/"), "its Secret's key ")).collect())
}

fn check_endpoint(own: &Manifest, hosted: &Manifest) -> Option<String> {
    let flag = ["advertise-address", "secure-port"].into_iter().find(|flag| own.flag(flag) != hosted.flag(flag))?;
    let [own, hosted] = [own, hosted].map(|manifest| manifest.flag(flag).unwrap_or("not set"));
    Some(format!("--{flag} is {own} on this host, and would be {hosted} in {}", name(Component::ApiServer)))
}

fn differences(component: Component, own: &Value, hosted: &Value) -> Vec<String> {
    // Flags by their names only, as a value may be a secret.
    let [ours, theirs] = [own, hosted].map(|spec| BTreeSet::from_iter(parse_flags(command_line(component, spec))));
    let mut changed = BTreeSet::from_iter(ours.symmetric_difference(&theirs).map(|(name, _)| format!("--{name}")));
    changed.extend((own["containers"][0]["image"] != hosted["containers"][0]["image"]).then(|| "its image".into()));
    if changed.is_empty() && own != hosted {
        changed.insert("fields other than its image and flags".into());
    }
    let changed = Vec::from_iter(changed).join(", ");
    let line = format!("{} differs from this host's static pod in {changed}", selfhosting::name(component));
    Vec::from_iter((!changed.is_empty()).then_some(line))
}
