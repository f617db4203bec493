//! The defaults and rules of a `ClusterConfiguration` that span several fields.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Draft, HostFacts, version};
use crate::{ClusterConfiguration, FeatureGate, Problems, Release, Subnets, gates, names::did_you_mean, path};

/// Sixteen addresses: the DNS Service takes the tenth, and kubeadm wants 14 for pods.
const MIN_HOST_BITS: u8 = 4;
/// The API server keeps a bitmap of the Service range.
const MAX_SERVICE_HOST_BITS: u8 = 20;
/// The controller manager keeps a bitmap of the nodes' ranges.
const MAX_NODE_BITS: u8 = 16;

pub(super) fn resolve(mut draft: Draft<'_>, host: &HostFacts) -> Result<ClusterConfiguration, Problems> {
    if !draft.has("etcd.external") {
        draft.set_default("etcd.local", json!({}));
    }
    draft.settle();

    let written = draft.get("kubernetesVersion").and_then(Value::as_str);
    let mut release = Release::newest();
    match version::choose(written, host.kubelet_version.as_ref()) {
        Ok(version) => {
            release = Release::of(&version);
            draft.set("kubernetesVersion", version.to_string());
        }
        Err(message) => draft.refuse("kubernetesVersion", message),
    }
    feature_gates(&mut draft, release);
    subnets(&mut draft, "networking.serviceSubnet", service_subnet);
    subnets(&mut draft, "networking.podSubnet", pod_subnet);
    etcd(&mut draft);
    draft.finish("")
}

fn feature_gates(draft: &mut Draft<'_>, release: &Release) {
    let written = draft.get("featureGates").and_then(Value::as_object).into_iter().flatten().map(|(name, _)| name);
    let refusal = |name: &String| match release.feature_gate(name) {
        Some(FeatureGate::Settable(_) | FeatureGate::Locked(_)) => None,
        Some(FeatureGate::Gone(_)) if name == gates::PUBLIC_KEYS_ECDSA => {
            Some(format!("kubeadm 1.{} no longer has this gate; use encryptionAlgorithm", release.minor))
        }
        Some(FeatureGate::Gone(value)) => {
            Some(format!("kubeadm 1.{} no longer has this gate, which is always {value}; remove it", release.minor))
        }
        None => Some(format!(
            "kubeadm 1.{} has no such gate (a component's gates go in its extraArgs){}",
            release.minor,
            did_you_mean(name, release.gate_names())
        )),
    };
    let refused = written.filter_map(|name| Some((path::child("featureGates", name), refusal(name)?)));
    for (path, message) in refused.take(crate::problem::MAX_LISTED).collect::<Vec<_>>() {
        draft.refuse(&path, message);
    }
    let rootless = path::child("featureGates", gates::ROOTLESS_CONTROL_PLANE);
    if draft.is(&rootless, true) {
        draft.refuse(&rootless, "is not supported: control-plane pods run as root, and no users are made for them");
    }
}

fn subnets(draft: &mut Draft<'_>, path: &str, rule: fn(&Draft<'_>, IpNet) -> Result<(), String>) {
    for subnet in draft.parsed::<Subnets>(path).iter().flat_map(Subnets::iter) {
        let longest = subnet.max_prefix_len() - MIN_HOST_BITS;
        if subnet.prefix_len() > longest {
            draft.refuse(path, format!("{subnet} is too small; the smallest is a /{longest}"));
        } else if let Err(message) = rule(draft, subnet) {
            draft.refuse(path, message);
        }
    }
}

fn service_subnet(_: &Draft<'_>, subnet: IpNet) -> Result<(), String> {
    match subnet.max_prefix_len() - MAX_SERVICE_HOST_BITS {
        shortest if subnet.prefix_len() < shortest => {
            Err(format!("{subnet} is too large; the largest is a /{shortest}"))
        }
        _ => Ok(()),
    }
}

fn pod_subnet(draft: &Draft<'_>, subnet: IpNet) -> Result<(), String> {
    let arg = |name: &str| {
        let args = draft.list("controllerManager.extraArgs").iter();
        path::get(args.rev().find(|arg| arg.get("name").is_some_and(|found| found == name))?, "value")?.as_str()
    };
    if arg("allocate-node-cidrs") == Some("false") {
        return Ok(());
    }
    let (flag, default) =
        if subnet.addr().is_ipv4() { ("node-cidr-mask-size-ipv4", "24") } else { ("node-cidr-mask-size-ipv6", "64") };
    // A single-stack controller manager also obeys the flag without a family.
    let mask = arg(flag).or(arg("node-cidr-mask-size")).unwrap_or(default);
    let mask = mask.parse::<u8>().ok().filter(|&mask| mask <= subnet.max_prefix_len());
    let mask = mask.ok_or_else(|| format!("{flag} in controllerManager.extraArgs is not a prefix length"))?;
    let fix = format!("change it, or {flag} in controllerManager.extraArgs");
    match mask.checked_sub(subnet.prefix_len()) {
        None => Err(format!("{subnet} is smaller than the /{mask} that each node gets; {fix}")),
        Some(bits) if bits > MAX_NODE_BITS => Err(format!(
            "{subnet} is more than {MAX_NODE_BITS} bits larger than the /{mask} that each node gets; {fix}"
        )),
        Some(_) => Ok(()),
    }
}

fn etcd(draft: &mut Draft<'_>) {
    if draft.has("etcd.local") && draft.has("etcd.external") {
        draft.refuse("etcd", "local and external exclude each other");
    }
    let [ca, cert, key] = ["caFile", "certFile", "keyFile"].map(|name| draft.has(&format!("etcd.external.{name}")));
    for (name, missing, because) in [
        ("certFile", key && !cert, "keyFile"),
        ("keyFile", cert && !key, "certFile"),
        ("caFile", cert && !ca, "certFile"),
    ] {
        if missing {
            draft.refuse(&format!("etcd.external.{name}"), format!("is required with {because}"));
        }
    }
    for index in 0..draft.list("etcd.external.endpoints").len() {
        let path = format!("etcd.external.endpoints[{index}]");
        if (ca || cert || key) && draft.parsed::<String>(&path).is_some_and(|url| !url.starts_with("https://")) {
            draft.refuse(&path, "must be an https:// URL, since certificates are given");
        }
    }
}
