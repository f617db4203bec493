//! What kubewright does beyond kubeadm, and the document that chooses it.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::{Duration, text::words};

words! {
    /// The `apiVersion` in which our own kinds are written.
    #[derive(Default)]
    ExtrasVersion {
        #[default]
        V1Alpha1 = "kubewright.dev/v1alpha1",
    }
}

words! {
    /// A set of hardening settings.
    #[derive(Default)]
    Profile {
        #[default]
        None = "none",
        Cis = "cis",
    }
}

/// The extras of a cluster. Serialised, it is a complete `Extras` document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub struct Extras {
    /// The version of the wire form.
    pub api_version: ExtrasVersion,
    /// Signed kubelet serving certificates and their approver.
    pub serving_certificates: ServingCertificates,
    /// Leaf certificates renew themselves.
    pub renewal: Switch,
    /// Every kubelet reaches every API server.
    pub balancer: Balancer,
    /// Regular snapshots of etcd.
    pub snapshots: Snapshots,
    /// etcd is compacted and defragmented when it needs to be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd_maintenance: Switch,
    /// An address that one control plane holds.
    #[serde(rename = "virtualIP", default, skip_serializing_if = "Option::is_none")]
    pub virtual_ip: Option<VirtualIp>,
    /// Encryption at rest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encryption: Encryption,
    /// The hardening settings that the cluster has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Profile,
}

impl Extras {
    /// The defaults under the name `kubewright`.
    pub const ALL: Self = Self::all(true);
    /// The defaults under the name `kubeadm`, and the state of a cluster that kubeadm made.
    pub const NONE: Self = Self::all(false);

    const fn all(enabled: bool) -> Self {
        Self {
            api_version: ExtrasVersion::V1Alpha1,
            serving_certificates: ServingCertificates { enabled, pin_first_request: true },
            renewal: Switch { enabled },
            balancer: Balancer { enabled, kube_proxy: false },
            snapshots: Snapshots {
                enabled,
                every: Duration::from_hours(6),
                keep: 8,
                copy_to: None,
                recipients: Vec::new(),
                allow_unencrypted_copies: false,
            },
            etcd_maintenance: Switch { enabled },
            virtual_ip: None,
            encryption: Encryption { enabled: false, resources: Vec::new() },
            profile: Profile::None,
        }
    }
}

/// Signed kubelet serving certificates and their approver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServingCertificates {
    /// Whether it is on.
    pub enabled: bool,
    /// Whether a node's first request may establish the addresses that it owns.
    pub pin_first_request: bool,
}

/// An extra that has no settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Switch {
    /// Whether it is on.
    pub enabled: bool,
}

/// The node-local balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Balancer {
    /// Whether it is on.
    pub enabled: bool,
    /// Whether kube-proxy uses it too, which needs it on every node.
    pub kube_proxy: bool,
}

/// Regular snapshots of etcd.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshots {
    /// Whether it is on.
    pub enabled: bool,
    /// The time between two snapshots.
    pub every: Duration,
    /// How many are kept.
    pub keep: u32,
    /// A directory or an `s3://` URL that gets a copy of each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy_to: Option<String>,
    /// The age public keys to encrypt to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipients: Vec<String>,
    /// Whether copies are made even with no recipients.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_unencrypted_copies: bool,
}

impl Snapshots {
    /// The `copyTo` that turns copies off.
    pub const NOWHERE: &str = "none";
}

/// An address that one control plane holds, and announces on its link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtualIp {
    /// The address.
    pub address: IpAddr,
    /// The interface, if not the one whose network has the address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interface: Option<String>,
}

/// Encryption at rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encryption {
    /// Whether it is on.
    pub enabled: bool,
    /// The resources as written. An empty list means Secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Vec<String>,
}

impl Encryption {
    /// The resources that are to be encrypted.
    pub fn wanted(&self) -> BTreeSet<String> {
        let secrets = self.resources.is_empty().then(|| "secrets".to_owned());
        self.resources.iter().cloned().chain(secrets).filter(|_| self.enabled).collect()
    }
}

/// An `Extras` document as written: what it leaves out is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtrasDocument {
    /// See [`Extras::serving_certificates`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub serving_certificates: ServingCertificatesDocument,
    /// See [`Extras::renewal`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub renewal: SwitchDocument,
    /// See [`Extras::balancer`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub balancer: BalancerDocument,
    /// See [`Extras::snapshots`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshots: SnapshotsDocument,
    /// See [`Extras::etcd_maintenance`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd_maintenance: SwitchDocument,
    /// See [`Extras::virtual_ip`].
    #[serde(rename = "virtualIP", default, skip_serializing_if = "is_default")]
    pub virtual_ip: VirtualIpDocument,
    /// See [`Extras::encryption`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub encryption: EncryptionDocument,
    /// See [`Extras::profile`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<Profile>,
}

impl ExtrasDocument {
    /// [`Self::over`] for a user's document. One that turns a profile on also turns on the extras that the profile needs,
    /// unless it says otherwise.
    pub fn chosen_over(&self, mut defaults: Extras) -> Extras {
        if self.profile == Some(Profile::Cis) && defaults.profile != Profile::Cis {
            (defaults.encryption.enabled, defaults.serving_certificates.enabled) = (true, true);
        }
        self.over(defaults)
    }

    /// `defaults`, with whatever this document says in their place.
    pub fn over(&self, defaults: Extras) -> Extras {
        let Extras {
            api_version,
            serving_certificates: serving,
            renewal,
            balancer,
            snapshots,
            etcd_maintenance,
            virtual_ip,
            encryption,
            profile,
        } = defaults;
        let (own, written_ip) = (self.snapshots.clone(), self.virtual_ip.clone());
        Extras {
            api_version,
            serving_certificates: ServingCertificates {
                enabled: self.serving_certificates.enabled.unwrap_or(serving.enabled),
                pin_first_request: self.serving_certificates.pin_first_request.unwrap_or(serving.pin_first_request),
            },
            renewal: Switch { enabled: self.renewal.enabled.unwrap_or(renewal.enabled) },
            balancer: Balancer {
                enabled: self.balancer.enabled.unwrap_or(balancer.enabled),
                kube_proxy: self.balancer.kube_proxy.unwrap_or(balancer.kube_proxy),
            },
            snapshots: Snapshots {
                enabled: self.snapshots.enabled.unwrap_or(snapshots.enabled),
                every: self.snapshots.every.unwrap_or(snapshots.every),
                keep: self.snapshots.keep.unwrap_or(snapshots.keep),
                copy_to: own.copy_to.or(snapshots.copy_to).filter(|place| place != Snapshots::NOWHERE),
                recipients: own.recipients.unwrap_or(snapshots.recipients),
                allow_unencrypted_copies: own.allow_unencrypted_copies.unwrap_or(snapshots.allow_unencrypted_copies),
            },
            etcd_maintenance: Switch { enabled: self.etcd_maintenance.enabled.unwrap_or(etcd_maintenance.enabled) },
            virtual_ip: (written_ip.address.map(|address| VirtualIp { address, interface: written_ip.interface }))
                .or(virtual_ip)
                .filter(|_| written_ip.enabled != Some(false)),
            encryption: Encryption {
                enabled: self.encryption.enabled.unwrap_or(encryption.enabled),
                resources: self.encryption.resources.clone().unwrap_or(encryption.resources),
            },
            profile: self.profile.unwrap_or(profile),
        }
    }
}

/// [`ServingCertificates`] as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServingCertificatesDocument {
    /// See [`ServingCertificates::enabled`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
    /// See [`ServingCertificates::pin_first_request`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub pin_first_request: Option<bool>,
}

/// [`Switch`] as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SwitchDocument {
    /// See [`Switch::enabled`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
}

/// [`Balancer`] as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerDocument {
    /// See [`Balancer::enabled`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
    /// See [`Balancer::kube_proxy`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub kube_proxy: Option<bool>,
}

/// [`Snapshots`] as written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotsDocument {
    /// See [`Snapshots::enabled`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
    /// See [`Snapshots::every`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub every: Option<Duration>,
    /// See [`Snapshots::keep`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: Option<u32>,
    /// See [`Snapshots::copy_to`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy_to: Option<String>,
    /// See [`Snapshots::recipients`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipients: Option<Vec<String>>,
    /// See [`Snapshots::allow_unencrypted_copies`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_unencrypted_copies: Option<bool>,
}

/// [`VirtualIp`] as written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtualIpDocument {
    /// False takes a cluster's virtual IP away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
    /// See [`VirtualIp::address`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
    /// See [`VirtualIp::interface`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub interface: Option<String>,
}

/// [`Encryption`] as written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncryptionDocument {
    /// See [`Encryption::enabled`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
    /// See [`Encryption::resources`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Option<Vec<String>>,
}
