//! What kubewright does beyond kubeadm, and the document that chooses it.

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

/// The extras of a cluster. Serialised, it is a complete `Extras` document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub struct Extras {
    /// The version of the wire form.
    pub api_version: ExtrasVersion,
    /// Signed kubelet serving certificates and their approver.
    pub serving_certificates: ServingCertificates,
    /// Leaf certificates renew themselves.
    pub renewal: Renewal,
    /// Every kubelet reaches every API server.
    pub balancer: Balancer,
    /// Regular snapshots of etcd.
    pub snapshots: Snapshots,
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
            renewal: Renewal { enabled },
            balancer: Balancer { enabled, kube_proxy: false },
            snapshots: Snapshots { enabled, every: Duration::from_hours(6), keep: 8 },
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

/// The renewal of leaf certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Renewal {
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshots {
    /// Whether it is on.
    pub enabled: bool,
    /// The time between two snapshots.
    pub every: Duration,
    /// How many are kept.
    pub keep: u32,
}

/// An `Extras` document as written: what it leaves out is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtrasDocument {
    /// See [`Extras::serving_certificates`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub serving_certificates: ServingCertificatesDocument,
    /// See [`Extras::renewal`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub renewal: RenewalDocument,
    /// See [`Extras::balancer`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub balancer: BalancerDocument,
    /// See [`Extras::snapshots`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshots: SnapshotsDocument,
}

impl ExtrasDocument {
    /// `defaults`, with whatever this document says in their place.
    pub fn over(&self, defaults: Extras) -> Extras {
        let Extras { api_version, serving_certificates: serving, renewal, balancer, snapshots } = defaults;
        Extras {
            api_version,
            serving_certificates: ServingCertificates {
                enabled: self.serving_certificates.enabled.unwrap_or(serving.enabled),
                pin_first_request: self.serving_certificates.pin_first_request.unwrap_or(serving.pin_first_request),
            },
            renewal: Renewal { enabled: self.renewal.enabled.unwrap_or(renewal.enabled) },
            balancer: Balancer {
                enabled: self.balancer.enabled.unwrap_or(balancer.enabled),
                kube_proxy: self.balancer.kube_proxy.unwrap_or(balancer.kube_proxy),
            },
            snapshots: Snapshots {
                enabled: self.snapshots.enabled.unwrap_or(snapshots.enabled),
                every: self.snapshots.every.unwrap_or(snapshots.every),
                keep: self.snapshots.keep.unwrap_or(snapshots.keep),
            },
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

/// [`Renewal`] as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RenewalDocument {
    /// See [`Renewal::enabled`].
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
}
