//! Moving hand edits into the cluster's configuration, so that every control plane gets them.

use std::net::IpAddr;

use config::{Arg, ClusterConfiguration, Etcd, HostPathMount};
use serde_json::Value;

use super::{Setting, setting::items};
use crate::{Node, pods::Component};

/// Writes flags into `extraArgs` and hostPath volumes into `extraVolumes`, and returns the edits that it took.
///
/// A flag with this node's name or address would break other nodes, and every node can read a variable in the
/// configuration. Those stay hand edits, as does whatever the configuration has no field for.
pub fn import(
    cluster: &mut ClusterConfiguration,
    node: &Node,
    component: Component,
    pod: &Value,
    edits: &[Setting],
) -> Vec<Setting> {
    let (args, mut volumes) = match (component, &mut cluster.etcd) {
        (Component::Etcd, Etcd::Local(etcd)) => (&mut etcd.extra_args, None),
        (Component::Etcd, Etcd::External(_)) => return Vec::new(),
        (Component::ApiServer, _) => split(&mut cluster.api_server.component),
        (Component::ControllerManager, _) => split(&mut cluster.controller_manager),
        (Component::Scheduler, _) => split(&mut cluster.scheduler),
    };
    let mut imported = Vec::new();
    for edit in edits {
        if let Some((name, values)) = shared_flag(edit, component, pod, node) {
            args.retain(|arg| arg.name != name);
            args.extend(values.into_iter().map(|value| Arg::new(name, value)));
            imported.push(edit.clone());
        } else if let Some((volumes, volume)) = volumes.as_mut().zip(host_path_mount(edit, pod)) {
            let is_its_mount =
                |other: &&Setting| other.item_of("volumeMounts").is_some_and(|it| *it == volume.mount_path);
            imported.extend([edit].into_iter().chain(edits.iter().filter(is_its_mount)).cloned());
            volumes.retain(|other| other.name != volume.name);
            volumes.push(volume);
        }
    }
    imported
}

fn split(component: &mut config::ControlPlaneComponent) -> (&mut Vec<Arg>, Option<&mut Vec<HostPathMount>>) {
    (&mut component.extra_args, Some(&mut component.extra_volumes))
}

fn shared_flag<'a>(
    edit: &'a Setting,
    component: Component,
    pod: &Value,
    node: &Node,
) -> Option<(&'a str, Vec<String>)> {
    let name = edit.flag_of(component.name())?;
    // These belong to one member, and the same value on another would lose its data or its place in etcd.
    if component == Component::Etcd && (name.starts_with("initial-") || name.ends_with("-dir") || name == "name") {
        return None;
    }
    let names_a_host = name.ends_with("address") || name.ends_with("-urls") || name == "etcd-servers";
    let suits_any_host = |value: &str| {
        let host = value.split_once("://").map_or(value, |(_, rest)| rest.rsplit_once(':').map_or(rest, |it| it.0));
        host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    };
    let own = [node.name.clone(), node.local_api_endpoint?.advertise_address.to_string()];
    let value = |word: &Value| {
        let value = word.as_str()?.split_once('=')?.1;
        let is_shared = !names_a_host || value.split(',').all(suits_any_host);
        (is_shared && own.iter().all(|own| !value.contains(own))).then(|| value.to_owned())
    };
    let values: Vec<_> = items(&edit.get(pod)).iter().map(value).collect::<Option<_>>()?;
    (!values.is_empty()).then_some((name, values))
}

fn host_path_mount(edit: &Setting, pod: &Value) -> Option<HostPathMount> {
    let (name, volume) = (edit.item_of("volumes")?, edit.get(pod));
    let mounts = items(&pod["spec"]["containers"][0]["volumeMounts"]).iter().filter(|mount| mount["name"] == *name);
    let [mount] = Vec::from_iter(mounts)[..] else { return None };
    mount.as_object()?.keys().all(|key| ["name", "mountPath", "readOnly"].contains(&key.as_str())).then_some(())?;
    Some(HostPathMount {
        name: name.as_str()?.to_owned(),
        host_path: volume["hostPath"]["path"].as_str()?.to_owned(),
        mount_path: mount["mountPath"].as_str()?.to_owned(),
        read_only: mount["readOnly"] == true,
        path_type: volume["hostPath"]["type"].as_str().unwrap_or_default().to_owned(),
    })
}
