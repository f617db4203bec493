//! What a file makes of a cluster's stored configuration, and which of those changes are safe.

use cluster::stored::Stored;
use config::{Arg, Documents, HostFacts, Kind, gates};
use node::{Failure, Result};
use render::{
    certificates::CA,
    serving::{self, BOOTSTRAP_FIELD, VERIFY_FLAG},
};
use serde_json::{Value, json};

use crate::difference::{self, Difference};

/// Fields that a running cluster cannot change, each with the reason.
const FIXED: &[(&str, &str)] = &[
    ("ClusterConfiguration.kubernetesVersion", "'upgrade apply' changes that"),
    ("ClusterConfiguration.networking", "Services, pods and tokens keep the addresses and names that they have"),
    ("ClusterConfiguration.certificatesDir", "the keys would have to move on every control plane at once"),
    ("ClusterConfiguration.clusterName", "kubeconfigs and cloud resources are named by it"),
    ("ClusterConfiguration.etcd.local.dataDir", "etcd would start with no data"),
    ("KubeletConfiguration.cgroupDriver", "running containers and the runtime have the old one"),
    ("KubeletConfiguration.staticPodPath", "the control plane's manifests are in the old one"),
];

/// Each document in the file replaces the stored one, except `Extras`, which is merged field by field.
pub fn merge(stored: &Stored, documents: &Documents) -> Result<Stored> {
    let mut wanted = stored.clone();
    if documents.has(Kind::Cluster) {
        let mut documents = documents.clone();
        if documents.get(Kind::Cluster, "kubernetesVersion").is_none_or(|version| version.is_null() || version == "") {
            documents.set(Kind::Cluster, "kubernetesVersion", stored.cluster.kubernetes_version.to_string(), "");
        }
        let host = HostFacts { kubelet_version: Some(stored.cluster.kubernetes_version.clone()), ..Default::default() };
        wanted.cluster = documents.cluster(&host)?;
        // An endpoint that is written without a port took that of the first control plane.
        let endpoint = &stored.cluster.control_plane_endpoint;
        let bare = documents.get(Kind::Cluster, "controlPlaneEndpoint").and_then(Value::as_str);
        if endpoint.as_ref().is_some_and(|endpoint| Some(endpoint.host()) == bare) {
            wanted.cluster.control_plane_endpoint.clone_from(endpoint);
        }
    }
    let kubelet = documents.get(Kind::Kubelet, "");
    if kubelet.is_some() {
        wanted.kubelet = render::kubelet::cluster_config(&wanted.cluster, kubelet).document;
    }
    let asked = kubelet.and_then(|document| document[BOOTSTRAP_FIELD].as_bool());
    if let Some(asked) = asked.filter(|asked| *asked != (stored.kubelet[BOOTSTRAP_FIELD] == true)) {
        wanted.extras.serving_certificates.enabled = asked;
    }
    wanted.extras = documents.extras()?.chosen_over(wanted.extras.clone());
    if let (None, Some(virtual_ip)) = (&wanted.cluster.control_plane_endpoint, &wanted.extras.virtual_ip) {
        let port = node::pods::local_api_server().map_or(config::ApiEndpoint::DEFAULT_PORT, |own| own.port());
        wanted.cluster.control_plane_endpoint = Some(std::net::SocketAddr::new(virtual_ip.address, port).into());
    }
    follow_serving_certificates(stored, &mut wanted, asked == Some(true));
    if wanted.extras.profile != stored.extras.profile && !documents.has(Kind::Cluster) {
        render::profile::remove(&mut wanted.cluster, stored.extras.profile);
    }
    render::profile::add(&mut wanted.cluster, wanted.extras.profile);
    // Only a rotation adds this flag or takes it away.
    let (ours, flags) =
        (render::encryption::flag(&stored.cluster), &mut wanted.cluster.api_server.component.extra_args);
    if !stored.cluster.api_server.component.extra_args.contains(&ours) {
        flags.retain(|flag| *flag != ours);
    } else if Arg::last(flags, &ours.name).is_none() {
        flags.push(ours);
    }
    keep_order(&stored.cluster.api_server.component.extra_args, flags);
    Ok(wanted)
}

/// Extras add their flags at different times, and another order alone is no reason to restart an API server.
fn keep_order(stored: &[Arg], wanted: &mut Vec<Arg>) {
    let by_name = |flags: &[Arg]| {
        let mut sorted = flags.to_vec();
        sorted.sort_by(|one, other| one.name.cmp(&other.name));
        sorted
    };
    if by_name(stored) == by_name(wanted) {
        stored.clone_into(wanted);
    }
}

/// Adds or removes the kubelet and API server settings that serving certificates need. The user's file omits them.
fn follow_serving_certificates(stored: &Stored, wanted: &mut Stored, keeps_asking: bool) {
    let ours = Arg::new(VERIFY_FLAG, CA.cert_path(&stored.cluster));
    let (flags, fields) = (&mut wanted.cluster.api_server.component.extra_args, wanted.kubelet.as_object_mut());
    if wanted.extras.serving_certificates.enabled {
        fields.map(|fields| fields.insert(BOOTSTRAP_FIELD.to_owned(), true.into()));
        // Only keep an existing flag. A new one has to wait until every kubelet has a serving certificate.
        if stored.cluster.api_server.component.extra_args.contains(&ours) {
            serving::verify_kubelets(&mut wanted.cluster);
        }
    } else if stored.extras.serving_certificates.enabled && !keeps_asking {
        flags.retain(|flag| *flag != ours);
        fields.map(|fields| fields.remove(BOOTSTRAP_FIELD));
    }
}

pub fn differences(stored: &Stored, wanted: &Stored) -> Vec<Difference> {
    let all = |it: &Stored| json!({Kind::Cluster.as_str(): it.cluster, Kind::Kubelet.as_str(): it.kubelet, Kind::Extras.as_str(): it.extras});
    difference::between(&all(stored), &all(wanted))
}

/// Fails, naming every field, if a change cannot be made safely.
pub fn refuse_unsafe(stored: &Stored, wanted: &Stored) -> Result {
    let reason = |found: &Difference| {
        let is_in =
            |field: &str| found.field.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        FIXED.iter().find(|(field, _)| is_in(field)).map(|(_, why)| format!("{found}: {why}"))
    };
    let mut lines: Vec<_> = differences(stored, wanted).iter().filter_map(reason).collect();
    // An upgrade may need these gates turned on. Turning them off is refused, as nothing reverts them on a node.
    for gate in [gates::CONTROL_PLANE_KUBELET_LOCAL_MODE, gates::NODE_LOCAL_CRI_SOCKET] {
        if stored.cluster.feature_gate(gate) && !wanted.cluster.feature_gate(gate) {
            lines.push(format!(
                "ClusterConfiguration.featureGates.{gate} cannot be turned off: each node was set up with it"
            ));
        }
    }
    let (endpoint, address) =
        (&stored.cluster.control_plane_endpoint, |it: &Stored| Some(it.extras.virtual_ip.as_ref()?.address));
    if endpoint.is_some() && wanted.cluster.control_plane_endpoint.is_none() {
        lines.push("ClusterConfiguration.controlPlaneEndpoint can change, but not be taken away".to_owned());
    }
    let leads_to = |address| {
        let found = endpoint.iter().flat_map(|it| std::net::ToSocketAddrs::to_socket_addrs(&it.to_string()));
        found.flatten().any(|it| it.ip() == address)
    };
    if let Some(old) = address(stored).filter(|old| address(wanted) != Some(*old) && leads_to(*old)) {
        lines.push(format!(
            "Extras.virtualIP: the controlPlaneEndpoint leads to {old}; change that in a run of its own"
        ));
    }
    let same_etcd = match (stored.cluster.etcd.external(), wanted.cluster.etcd.external()) {
        (Some(old), Some(new)) => new.endpoints.iter().any(|endpoint| old.endpoints.contains(endpoint)),
        (old, new) => old.is_none() && new.is_none(),
    };
    if !same_etcd {
        lines.push("ClusterConfiguration.etcd names another etcd, which does not have this cluster's data".to_owned());
    }
    let (ours, flags) = (render::encryption::flag(&stored.cluster), &wanted.cluster.api_server.component.extra_args);
    if stored.cluster.api_server.component.extra_args.contains(&ours)
        && Arg::last(flags, &ours.name) != Some(&ours.value)
    {
        lines.push(format!("--{} is the extra's; turn Extras.encryption off in a run of its own", ours.name));
    }
    let (before, after) = (stored.extras.balancer, wanted.extras.balancer);
    if after.kube_proxy && !before.kube_proxy {
        lines
            .push("Extras.balancer.kubeProxy would cut off the kube-proxy of any node that has no balancer".to_owned());
    } else if before.kube_proxy && !after.enabled {
        lines.push(
            "Extras.balancer.enabled: kube-proxy uses it; turn balancer.kubeProxy off in a run of its own".to_owned(),
        );
    }
    if lines.is_empty() {
        return Ok(());
    }
    Err(Failure::new("these changes cannot be made to a running cluster; nothing was changed").lines(lines))
}

#[cfg(test)]
mod tests {
    use config::Extras;

    use super::*;

    const CLUSTER: &str = "apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration";
    const KUBELET: &str = "apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration";
    const EXTRAS: &str = "apiVersion: kubewright.dev/v1alpha1, kind: Extras";

    fn parse(head: &str, fields: &str) -> Documents {
        Documents::parse("test", format!("{{{head}, {fields}}}").as_bytes()).unwrap()
    }

    fn stored(ours: bool) -> Stored {
        let mut cluster = parse(CLUSTER, "kubernetesVersion: v1.33.4").cluster(&HostFacts::default()).unwrap();
        let mut kubelet = render::kubelet::cluster_config(&cluster, None);
        if ours {
            serving::verify_kubelets(&mut cluster);
            serving::request_certificates(&mut kubelet);
        }
        Stored {
            retired: Vec::new(),
            cluster,
            kubelet: kubelet.document,
            extras: if ours { Extras::ALL } else { Extras::NONE },
        }
    }

    #[test]
    fn a_file_changes_what_it_says_and_what_follows_from_that() {
        let serving = "extraArgs servingCertificates.enabled serverTLSBootstrap";
        for (ours, head, fields, changed) in [
            (true, CLUSTER, "", ""),
            (true, CLUSTER, "featureGates: {NodeLocalCRISocket: true}", "NodeLocalCRISocket"),
            (true, KUBELET, "maxPods: 7", "maxPods"),
            (true, CLUSTER, "apiServer: {certSANs: [a.example]}", "certSANs"),
            (true, EXTRAS, "servingCertificates: {enabled: false}", serving),
            (true, KUBELET, "serverTLSBootstrap: false", serving),
            (false, EXTRAS, "servingCertificates: {enabled: true}", "servingCertificates.enabled serverTLSBootstrap"),
            (false, EXTRAS, "renewal: {enabled: true}", "renewal.enabled"),
        ] {
            let wanted = merge(&stored(ours), &parse(head, fields)).unwrap();
            let found = differences(&stored(ours), &wanted);
            let expected: Vec<_> = changed.split_whitespace().collect();
            assert_eq!(found.len(), expected.len(), "{fields}: {found:?}");
            assert!(found.iter().zip(expected).all(|(found, end)| found.field.ends_with(end)), "{fields}: {found:?}");
            assert_eq!(refuse_unsafe(&stored(ours), &wanted), Ok(()));
        }
    }

    #[test]
    fn a_profile_yields_to_the_user_and_a_file_never_drops_the_encryption_flag() {
        let flag = |it: &Stored, name| Arg::last(&it.cluster.api_server.component.extra_args, name).map(str::to_owned);
        let mut on = merge(&stored(true), &parse(EXTRAS, "profile: cis")).unwrap();
        assert!(on.extras.encryption.enabled && flag(&on, render::encryption::FLAG).is_none());
        assert!(
            !merge(&stored(true), &parse(EXTRAS, "profile: cis, encryption: {enabled: false}"))
                .unwrap()
                .extras
                .encryption
                .enabled
        );

        // As a rotation does.
        let ours = render::encryption::flag(&on.cluster);
        on.cluster.api_server.component.extra_args.push(ours.clone());
        assert_eq!(merge(&on, &parse(CLUSTER, "")).unwrap(), on);
        let own =
            merge(&on, &parse(CLUSTER, "apiServer: {extraArgs: [{name: audit-log-maxage, value: '90'}]}")).unwrap();
        assert_eq!(
            [flag(&own, "audit-log-maxage"), flag(&own, "profiling")],
            ["90", "false"].map(|it| Some(it.into()))
        );

        let off = merge(&own, &parse(EXTRAS, "profile: none, encryption: {enabled: false}")).unwrap().cluster;
        let names = Vec::from_iter(off.api_server.component.extra_args.iter().map(|arg| &*arg.name));
        assert_eq!(names, ["audit-log-maxage", VERIFY_FLAG, &ours.name]);
        assert!(off.api_server.component.extra_volumes.is_empty() && off.scheduler.extra_args.is_empty());

        let other = parse(CLUSTER, "apiServer: {extraArgs: [{name: encryption-provider-config, value: /own.yaml}]}");
        assert!(refuse_unsafe(&on, &merge(&on, &other).unwrap()).unwrap_err().to_string().contains("is the extra's"));
    }

    #[test]
    fn an_unsafe_change_is_refused_by_field() {
        for (head, fields, named) in [
            (CLUSTER, "kubernetesVersion: v1.34.3", "kubernetesVersion was \"v1.33.4\""),
            (CLUSTER, "networking: {serviceSubnet: 10.9.0.0/16}", "networking.serviceSubnet"),
            (CLUSTER, "etcd: {local: {dataDir: /srv}}", "etcd.local.dataDir"),
            (CLUSTER, "etcd: {external: {endpoints: ['http://a:1']}}", "another etcd"),
            (CLUSTER, "featureGates: {ControlPlaneKubeletLocalMode: false}", "cannot be turned off"),
            (KUBELET, "cgroupDriver: cgroupfs", "cgroupDriver"),
            (EXTRAS, "balancer: {kubeProxy: true}", "balancer.kubeProxy"),
        ] {
            let wanted = merge(&stored(true), &parse(head, fields)).unwrap();
            let refusal = refuse_unsafe(&stored(true), &wanted).unwrap_err().to_string();
            assert!(refusal.contains(named), "{refusal}");
        }
    }
}
