//! What all nodes of a cluster share.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApiVersion, Arg, is_default};
use crate::{Duration, Endpoint, FeatureGate, Release, Subnets, Version, gates, text::words};

/// The settings of a cluster. Serialised, it is what the `kubeadm-config` ConfigMap holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub struct ClusterConfiguration {
    /// The version of the wire form.
    pub api_version: ApiVersion,
    /// Where the cluster's state lives.
    pub etcd: Etcd,
    /// Subnets and the DNS domain.
    pub networking: Networking,
    /// The control plane's version. One that is outside the table is built as the nearest [`Release`].
    pub kubernetes_version: Version,
    /// The address that all API servers share. Once resolved it has a port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane_endpoint: Option<Endpoint>,
    /// Additions to kube-apiserver.
    #[serde(default)]
    pub api_server: ApiServer,
    /// Additions to kube-controller-manager.
    #[serde(default)]
    pub controller_manager: ControlPlaneComponent,
    /// Additions to kube-scheduler.
    #[serde(default)]
    pub scheduler: ControlPlaneComponent,
    /// The CoreDNS add-on.
    #[serde(default)]
    pub dns: Dns,
    /// The kube-proxy add-on.
    #[serde(default)]
    pub proxy: Proxy,
    /// The absolute path of the PKI directory.
    pub certificates_dir: String,
    /// Where images come from, unless etcd or DNS names another place.
    pub image_repository: String,
    /// The gates as written. [`Self::feature_gate`] adds the defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<String, bool>,
    /// The cluster's name in kubeconfigs.
    pub cluster_name: String,
    /// The algorithm as written. [`Self::key_algorithm`] is the one to use.
    pub encryption_algorithm: EncryptionAlgorithm,
    /// The lifetime of leaf certificates.
    pub certificate_validity_period: Duration,
    /// The lifetime of CAs.
    pub ca_certificate_validity_period: Duration,
}

impl ClusterConfiguration {
    /// The default of `imageRepository`.
    pub const DEFAULT_IMAGE_REPOSITORY: &str = "registry.k8s.io";

    /// How this cluster's version is built.
    pub fn release(&self) -> &'static Release {
        Release::of(&self.kubernetes_version)
    }

    /// Whether one of [`gates`] is on. A gate that is locked or gone has its release's value, whatever is written.
    pub fn feature_gate(&self, name: &str) -> bool {
        let written = self.feature_gates.get(name).copied();
        match self.release().feature_gate(name) {
            Some(FeatureGate::Settable(default)) => written.unwrap_or(default),
            Some(FeatureGate::Locked(value) | FeatureGate::Gone(value)) => value,
            None => written.unwrap_or(false),
        }
    }

    /// The algorithm of new keys. As in kubeadm, a written `PublicKeysECDSA` gate overrules `encryptionAlgorithm`.
    pub fn key_algorithm(&self) -> EncryptionAlgorithm {
        match self.feature_gates.get(gates::PUBLIC_KEYS_ECDSA) {
            Some(true) => EncryptionAlgorithm::EcdsaP256,
            Some(false) => EncryptionAlgorithm::Rsa2048,
            None => self.encryption_algorithm,
        }
    }

    /// The address of the `kubernetes` Service.
    pub fn api_service_ip(&self) -> IpAddr {
        self.networking.service_subnet.address(1)
    }

    /// The address of the `kube-dns` Service.
    pub fn dns_ip(&self) -> IpAddr {
        self.networking.service_subnet.address(10)
    }
}

words! {
    /// The algorithm and size of generated keys.
    #[derive(Default)]
    EncryptionAlgorithm {
        #[default]
        Rsa2048 = "RSA-2048",
        Rsa3072 = "RSA-3072",
        Rsa4096 = "RSA-4096",
        EcdsaP256 = "ECDSA-P256",
        EcdsaP384 = "ECDSA-P384",
    }
}

/// The cluster's subnets and DNS domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Networking {
    /// Where Services get their addresses.
    pub service_subnet: Subnets,
    /// Where pods get theirs. With none, the controller manager gives nodes no ranges.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_subnet: Option<Subnets>,
    /// Such as `cluster.local`.
    pub dns_domain: String,
}

/// Additions to a control-plane component's static pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneComponent {
    /// Flags that replace or add to the defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_args: Vec<Arg>,
    /// Host paths to mount.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_volumes: Vec<HostPathMount>,
    /// Environment variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_envs: Vec<EnvVar>,
}

/// Additions to the API server's static pod and certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiServer {
    /// What it has in common with the other components.
    #[serde(flatten)]
    pub component: ControlPlaneComponent,
    /// More names and addresses for its certificate, in lower case.
    #[serde(rename = "certSANs", default, skip_serializing_if = "is_default")]
    pub cert_sans: Vec<String>,
}

/// A host path mounted into a static pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPathMount {
    /// The volume's name.
    pub name: String,
    /// The path on the host.
    pub host_path: String,
    /// The path in the container.
    pub mount_path: String,
    /// Whether the container may only read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// A `hostPath` type such as `DirectoryOrCreate`, or empty for no check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path_type: String,
}

/// A container's environment variable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    /// Its name.
    pub name: String,
    /// Its value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// A core/v1 `EnvVarSource`, passed through.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_from: Option<Value>,
}

/// Where the cluster's state lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Etcd {
    /// In a member on each control plane.
    Local(LocalEtcd),
    /// In an etcd that someone else runs.
    External(ExternalEtcd),
}

impl Etcd {
    /// The settings of stacked etcd, if that is in use.
    pub fn local(&self) -> Option<&LocalEtcd> {
        match self {
            Self::Local(local) => Some(local),
            Self::External(_) => None,
        }
    }

    /// The settings of external etcd, if that is in use.
    pub fn external(&self) -> Option<&ExternalEtcd> {
        match self {
            Self::Local(_) => None,
            Self::External(external) => Some(external),
        }
    }
}

/// An etcd member on each control plane.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalEtcd {
    /// Replaces the cluster's repository.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_repository: Option<String>,
    /// Replaces the release's tag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_tag: Option<String>,
    /// The absolute path of its data.
    pub data_dir: String,
    /// Flags that replace or add to the defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_args: Vec<Arg>,
    /// Environment variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_envs: Vec<EnvVar>,
    /// More names and addresses for its serving certificate.
    #[serde(rename = "serverCertSANs", default, skip_serializing_if = "is_default")]
    pub server_cert_sans: Vec<String>,
    /// More names and addresses for its peer certificate.
    #[serde(rename = "peerCertSANs", default, skip_serializing_if = "is_default")]
    pub peer_cert_sans: Vec<String>,
}

/// An etcd that someone else runs. A path that is not in use is empty, as in the wire form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExternalEtcd {
    /// Client URLs; at least one.
    pub endpoints: Vec<String>,
    /// Where it answers plain HTTP requests such as `/version`, if not at `endpoints`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub http_endpoints: Vec<String>,
    /// The CA of its serving certificates.
    #[serde(default)]
    pub ca_file: String,
    /// The API server's client certificate.
    #[serde(default)]
    pub cert_file: String,
    /// The key of that certificate.
    #[serde(default)]
    pub key_file: String,
}

/// The CoreDNS add-on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dns {
    /// Replaces the cluster's repository.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_repository: Option<String>,
    /// Replaces the release's tag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_tag: Option<String>,
    /// Whether it is left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
}

/// The kube-proxy add-on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// Whether it is left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
}
