//! The kinds of document that a file may hold.

use crate::{
    ApiVersion, ExtrasVersion,
    schema::{self, Shape},
    text::words,
};

words! {
    /// A kind of document. A file holds at most one of each.
    #[derive(PartialOrd, Ord)]
    Kind {
        Init = "InitConfiguration",
        Cluster = "ClusterConfiguration",
        Join = "JoinConfiguration",
        Reset = "ResetConfiguration",
        Upgrade = "UpgradeConfiguration",
        Kubelet = "KubeletConfiguration",
        KubeProxy = "KubeProxyConfiguration",
        Extras = "Extras",
        Fleet = "Fleet",
    }
}

pub(crate) const V1BETA3: &str = "kubeadm.k8s.io/v1beta3";

impl Kind {
    pub(crate) const ALL: [Self; 9] = [
        Self::Init,
        Self::Cluster,
        Self::Join,
        Self::Reset,
        Self::Upgrade,
        Self::Kubelet,
        Self::KubeProxy,
        Self::Extras,
        Self::Fleet,
    ];

    /// The current `apiVersion` of this kind.
    pub const fn api_version(self) -> &'static str {
        match self {
            Self::Init | Self::Cluster | Self::Join | Self::Reset | Self::Upgrade => ApiVersion::V1Beta4.as_str(),
            Self::Kubelet => "kubelet.config.k8s.io/v1beta1",
            Self::KubeProxy => "kubeproxy.config.k8s.io/v1alpha1",
            Self::Extras | Self::Fleet => ExtrasVersion::V1Alpha1.as_str(),
        }
    }

    pub(crate) fn has_v1beta3(self) -> bool {
        matches!(self, Self::Init | Self::Cluster | Self::Join)
    }

    pub(crate) fn shape(self) -> Shape {
        match self {
            Self::Init => schema::INIT,
            Self::Cluster => schema::CLUSTER,
            Self::Join => schema::JOIN,
            Self::Reset => schema::RESET,
            Self::Extras => schema::EXTRAS,
            Self::Fleet => schema::FLEET,
            Self::Upgrade => schema::UPGRADE,
            Self::Kubelet | Self::KubeProxy => Shape::Any,
        }
    }
}
