//! kube-proxy's configuration. [`crate::objects::kube_proxy`] makes the add-on from it.

use config::ClusterConfiguration;
use serde_json::{Value, json};

use crate::{
    ComponentConfig, Node, Result,
    component_config::{Schema, logging},
};

const SCHEMA: Schema = Schema {
    durations: &["flushFrequency", "tcpCloseWaitTimeout", "tcpEstablishedTimeout"],
    omitted_when_zero: &["windowsRunAsService"],
    kept_when_empty: &["nodePortAddresses"],
    recommended: &["/bindAddress", "/clusterCIDR", "/clientConnection/kubeconfig"],
};

/// The cluster's KubeProxyConfiguration. The family of `node`'s address decides what it binds to.
pub fn cluster_config(cluster: &ClusterConfiguration, node: &Node, user: Option<&Value>) -> Result<ComponentConfig> {
    let defaults = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "bindAddress": if node.api_endpoint()?.advertise_address.is_ipv6() { "::" } else { "0.0.0.0" },
        "bindAddressHardFail": false,
        "clientConnection": {
            "acceptContentTypes": "",
            "burst": 0,
            "contentType": "",
            "kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf",
            "qps": 0,
        },
        "clusterCIDR": cluster.networking.pod_subnet.map(|pods| pods.to_string()).unwrap_or_default(),
        "configSyncPeriod": "0s",
        "conntrack": conntrack(),
        "detectLocal": {"bridgeInterface": "", "interfaceNamePrefix": ""},
        "detectLocalMode": "",
        "enableProfiling": false,
        "healthzBindAddress": "",
        "hostnameOverride": "",
        "iptables": {
            "localhostNodePorts": null,
            "masqueradeAll": false,
            "masqueradeBit": null,
            "minSyncPeriod": "0s",
            "syncPeriod": "0s",
        },
        "ipvs": ipvs(),
        "logging": logging(),
        "metricsBindAddress": "",
        "mode": cluster.release().default_proxy_mode,
        "nftables": {"masqueradeAll": false, "masqueradeBit": null, "minSyncPeriod": "0s", "syncPeriod": "0s"},
        "nodePortAddresses": null,
        "oomScoreAdj": null,
        "portRange": "",
        "showHiddenMetricsForVersion": "",
        "winkernel": {
            "enableDSR": false,
            "forwardHealthCheckVip": false,
            "networkName": "",
            "rootHnsEndpointName": "",
            "sourceVip": "",
        },
    });
    let mut config = ComponentConfig::new(defaults, user, &SCHEMA);
    if config.document["mode"] == "ipvs" && cluster.release().deprecates_ipvs {
        config
            .warnings
            .push("kube-proxy's mode ipvs is deprecated since Kubernetes 1.35; use nftables or iptables".into());
    }
    Ok(config)
}

fn conntrack() -> Value {
    json!({
        "maxPerCore": null,
        "min": null,
        "tcpBeLiberal": false,
        "tcpCloseWaitTimeout": null,
        "tcpEstablishedTimeout": null,
        "udpStreamTimeout": "0s",
        "udpTimeout": "0s",
    })
}

fn ipvs() -> Value {
    json!({
        "excludeCIDRs": null,
        "minSyncPeriod": "0s",
        "scheduler": "",
        "strictARP": false,
        "syncPeriod": "0s",
        "tcpFinTimeout": "0s",
        "tcpTimeout": "0s",
        "udpTimeout": "0s",
    })
}
