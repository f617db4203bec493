//! The kubelet's and kube-proxy's documents.

use kubewright_config::{Documents, Kind};

use crate::{parse, problems};

/// A document whose `body` is line 3.
fn component(kind: Kind, body: &str) -> String {
    format!("apiVersion: {}\nkind: {kind}\n{body}\n", kind.api_version())
}

#[test]
fn a_wrong_type_is_refused_by_name() {
    for (kind, body, problem) in [
        (Kind::Kubelet, "maxPods: '250'", "maxPods: must be a whole number, without quotes"),
        (Kind::Kubelet, "maxPods: 1.5", "maxPods: must be a whole number from -2147483648 to 2147483647"),
        (Kind::Kubelet, "logging: {verbosity: -1}", "logging.verbosity: must be a whole number from 0 to 4294967295"),
        (Kind::Kubelet, "clusterDNS: 10.96.0.10", "clusterDNS: must be a list"),
        (Kind::Kubelet, "systemReserved: {cpu: 1}", "systemReserved.cpu: must be a string; put it in quotes"),
        (Kind::Kubelet, "shutdownGracePeriod: 30", "shutdownGracePeriod: must be a duration such as 30s or 1h30m"),
        (Kind::Kubelet, "syncFrequency: 1d", "syncFrequency: must be a duration such as 30s or 1h30m"),
        (Kind::Kubelet, "featureGates: {A: 'true'}", "featureGates.A: must be true or false, without quotes"),
        (
            Kind::Kubelet,
            "reservedMemory: [{limits: {memory: 1GB}}]",
            "reservedMemory[0].limits.memory: must be a quantity such as 500m, 2 or 512Mi",
        ),
        (Kind::KubeProxy, "nodePortAddresses: false", "nodePortAddresses: must be a list"),
        (Kind::KubeProxy, "ipvs: [strictARP]", "ipvs: must be a mapping"),
    ] {
        let error = Documents::parse("c.yaml", component(kind, body).as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), format!("c.yaml:3: {problem}"));
    }
}

#[test]
fn what_go_decodes_is_accepted() {
    for body in
        ["maxPods: 1.0", "maxPods: null", "clusterDNS: [null]", "logging: {flushFrequency: 5}", "cgroupDriver: x"]
    {
        assert_eq!(problems(&component(Kind::Kubelet, body)), [""; 0]);
    }
}

#[test]
fn an_unknown_field_warns_and_fails_validation() {
    for (kind, body, problem) in [
        (Kind::Kubelet, "MaxPods: 1", "c.yaml:3: MaxPods: unknown field; did you mean maxPods?"),
        (
            Kind::KubeProxy,
            "ipvs: {strictArp: true}",
            "c.yaml:3: ipvs.strictArp: unknown field; did you mean strictARP?",
        ),
    ] {
        let text = component(kind, body);
        assert_eq!(parse(&text).warnings()[0].to_string(), format!("{problem} (ignored)"));
        assert_eq!(problems(&text), [problem]);
    }
}
