//! kube-apiserver, kube-controller-manager and kube-scheduler.

use config::{Arg, ClusterConfiguration, Etcd};
use serde_json::json;

use super::{
    API_ENDPOINT_ANNOTATION, Component, etcd,
    manifest::{Pod, Probes, environment},
    volumes::Volumes,
};
use crate::{
    Node, Result,
    certificates::{
        API_SERVER, API_SERVER_ETCD_CLIENT, API_SERVER_KUBELET_CLIENT, CA, ETCD_CA, FRONT_PROXY_CA, FRONT_PROXY_CLIENT,
    },
    flags::Flags,
    images, paths,
};

const FLEX_VOLUME_DIR: &str = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec";

pub fn api_server(cluster: &ClusterConfiguration, node: &Node) -> Result<Pod> {
    let endpoint = node.api_endpoint()?;
    let extra = &cluster.api_server.component;
    let mut volumes = Volumes::with_certificates(cluster, &node.host);
    let mut flags = Flags::default();
    flags
        .set("advertise-address", endpoint.advertise_address)
        .set("allow-privileged", true)
        .set("client-ca-file", CA.cert_path(cluster))
        .set("enable-admission-plugins", "NodeRestriction")
        .set("enable-bootstrap-token-auth", true)
        .set("kubelet-client-certificate", API_SERVER_KUBELET_CLIENT.cert_path(cluster))
        .set("kubelet-client-key", API_SERVER_KUBELET_CLIENT.key_path(cluster))
        .set("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname")
        .set("proxy-client-cert-file", FRONT_PROXY_CLIENT.cert_path(cluster))
        .set("proxy-client-key-file", FRONT_PROXY_CLIENT.key_path(cluster))
        .set("requestheader-allowed-names", "front-proxy-client")
        .set("requestheader-client-ca-file", FRONT_PROXY_CA.cert_path(cluster))
        .set("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .set("requestheader-group-headers", "X-Remote-Group")
        .set("requestheader-username-headers", "X-Remote-User")
        .set("secure-port", endpoint.bind_port)
        .set("service-account-issuer", format!("https://kubernetes.default.svc.{}", cluster.networking.dns_domain))
        .set("service-account-key-file", paths::join(&cluster.certificates_dir, paths::SERVICE_ACCOUNT_PUBLIC_KEY))
        .set("service-account-signing-key-file", paths::join(&cluster.certificates_dir, paths::SERVICE_ACCOUNT_KEY))
        .set("service-cluster-ip-range", cluster.networking.service_subnet)
        .set("tls-cert-file", API_SERVER.cert_path(cluster))
        .set("tls-private-key-file", API_SERVER.key_path(cluster));
    // The API server refuses to start with both.
    if Arg::last(&extra.extra_args, "authorization-config").is_none() {
        flags.set("authorization-mode", "Node,RBAC");
    }
    match &cluster.etcd {
        Etcd::Local(local) => {
            let loopback = etcd::etcd_client_url(etcd::loopback(endpoint));
            flags
                .set("etcd-servers", Arg::last(&local.extra_args, "advertise-client-urls").unwrap_or(&loopback))
                .set("etcd-cafile", ETCD_CA.cert_path(cluster))
                .set("etcd-certfile", API_SERVER_ETCD_CLIENT.cert_path(cluster))
                .set("etcd-keyfile", API_SERVER_ETCD_CLIENT.key_path(cluster));
        }
        Etcd::External(external) => {
            flags.set("etcd-servers", external.endpoints.join(","));
            if !external.ca_file.is_empty() {
                flags.set("etcd-cafile", &external.ca_file);
            }
            if !external.cert_file.is_empty() && !external.key_file.is_empty() {
                flags.set("etcd-certfile", &external.cert_file).set("etcd-keyfile", &external.key_file);
            }
            volumes.add_external_etcd(external, cluster);
        }
    }
    Ok(Pod {
        image: images::kubernetes(cluster, Component::ApiServer.name()),
        args: flags.with(&extra.extra_args, cluster),
        env: environment(&node.host.proxy_env, &extra.extra_envs),
        annotation: Some((API_ENDPOINT_ANNOTATION, endpoint.socket_addr().to_string())),
        requests: json!({"cpu": "250m"}),
        probes: Probes {
            host: probe_host(&endpoint.advertise_address.to_string()),
            port: endpoint.bind_port,
            scheme: "HTTPS",
            liveness: "/livez",
            readiness: Some("/readyz"),
            startup: "/livez",
        },
        volumes: volumes.with_extra(&extra.extra_volumes),
    })
}

pub fn controller_manager(cluster: &ClusterConfiguration, node: &Node, external_ca: bool) -> Pod {
    let extra = &cluster.controller_manager;
    let mut flags = client_flags(paths::CONTROLLER_MANAGER_CONF);
    flags
        .set("client-ca-file", CA.cert_path(cluster))
        .set("cluster-name", &cluster.cluster_name)
        .set("cluster-signing-cert-file", CA.cert_path(cluster))
        .set("cluster-signing-key-file", CA.key_path(cluster))
        .set("controllers", "*,bootstrapsigner,tokencleaner")
        .set("requestheader-client-ca-file", FRONT_PROXY_CA.cert_path(cluster))
        .set("root-ca-file", CA.cert_path(cluster))
        .set("service-account-private-key-file", paths::join(&cluster.certificates_dir, paths::SERVICE_ACCOUNT_KEY))
        .set("use-service-account-credentials", true);
    // Empty paths turn the signer off. Absent flags would mean its built-in paths.
    if external_ca {
        flags.set("cluster-signing-cert-file", "").set("cluster-signing-key-file", "");
    }
    if let Some(pods) = cluster.networking.pod_subnet {
        flags
            .set("allocate-node-cidrs", true)
            .set("cluster-cidr", pods)
            .set("service-cluster-ip-range", cluster.networking.service_subnet);
    }
    let args = flags.with(&extra.extra_args, cluster);

    let mut volumes = Volumes::with_certificates(cluster, &node.host);
    volumes.add_kubeconfig(paths::CONTROLLER_MANAGER_CONF);
    if cluster.release().mounts_flex_volumes {
        volumes.writable_dir("flexvolume-dir", Arg::last(&args, "flex-volume-plugin-dir").unwrap_or(FLEX_VOLUME_DIR));
    }
    Pod {
        image: images::kubernetes(cluster, Component::ControllerManager.name()),
        env: environment(&node.host.proxy_env, &extra.extra_envs),
        annotation: None,
        requests: json!({"cpu": "200m"}),
        probes: Probes {
            host: probe_host(Arg::last(&args, "bind-address").unwrap_or_default()),
            port: 10257,
            scheme: "HTTPS",
            liveness: "/healthz",
            readiness: None,
            startup: "/healthz",
        },
        volumes: volumes.with_extra(&extra.extra_volumes),
        args,
    }
}

pub fn scheduler(cluster: &ClusterConfiguration, node: &Node) -> Pod {
    let extra = &cluster.scheduler;
    let args = client_flags(paths::SCHEDULER_CONF).with(&extra.extra_args, cluster);
    let mut volumes = Volumes::default();
    volumes.add_kubeconfig(paths::SCHEDULER_CONF);
    Pod {
        image: images::kubernetes(cluster, Component::Scheduler.name()),
        env: environment(&node.host.proxy_env, &extra.extra_envs),
        annotation: None,
        requests: json!({"cpu": "100m"}),
        probes: Probes {
            host: probe_host(Arg::last(&args, "bind-address").unwrap_or_default()),
            port: 10259,
            scheme: "HTTPS",
            liveness: "/livez",
            readiness: Some("/readyz"),
            startup: "/livez",
        },
        volumes: volumes.with_extra(&extra.extra_volumes),
        args,
    }
}

/// The flags of a component that is a client of the API server.
fn client_flags(kubeconfig: &str) -> Flags {
    let mut flags = Flags::default();
    flags
        .set("authentication-kubeconfig", kubeconfig)
        .set("authorization-kubeconfig", kubeconfig)
        .set("bind-address", "127.0.0.1")
        .set("kubeconfig", kubeconfig)
        .set("leader-elect", true);
    flags
}

/// A component that listens everywhere is probed at the pod's own address.
fn probe_host(address: &str) -> String {
    if matches!(address, "0.0.0.0" | "::") { String::new() } else { address.to_owned() }
}
