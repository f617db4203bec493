//! How a cluster's configuration fits its release, and the one that it is upgraded to.

use super::{FeatureGate, Release, gates};
use crate::{Arg, ClusterConfiguration, Version};

impl ClusterConfiguration {
    /// Says that the cluster's version is outside the table, if it is.
    pub fn version_warning(&self) -> Option<String> {
        let version = &self.kubernetes_version;
        Release::find(version).is_none().then(|| {
            let (supported, minor) = (Release::supported(), self.release().minor);
            format!("this kubewright supports Kubernetes {supported}, and treats {version} as 1.{minor}")
        })
    }

    /// One line for each setting that has no effect in the cluster's release.
    pub fn release_warnings(&self) -> Vec<String> {
        let (release, mut warnings) = (self.release(), Vec::new());
        for (name, written) in &self.feature_gates {
            if release.feature_gate(name) == Some(FeatureGate::Locked(!written)) {
                let minor = release.minor;
                warnings.push(format!("featureGates.{name} is ignored: Kubernetes 1.{minor} locks it to {}", !written));
            }
        }
        let manager = &self.controller_manager;
        if let Some(dir) = Arg::last(&manager.extra_args, "flex-volume-plugin-dir")
            && !release.mounts_flex_volumes
            && !manager.extra_volumes.iter().any(|volume| std::path::Path::new(dir).starts_with(&volume.mount_path))
        {
            warnings.push(format!(
                "the controller manager of Kubernetes 1.{} does not mount flex-volume-plugin-dir; add {dir} to \
                 controllerManager.extraVolumes",
                release.minor
            ));
        }
        warnings
    }

    /// The configuration at `version`, without the gates that are gone there. The error has one line for each gate
    /// whose value would change.
    pub fn upgraded_to(&self, version: &Version) -> Result<Self, Vec<String>> {
        let (mut upgraded, mut refusals) = (Self { kubernetes_version: version.clone(), ..self.clone() }, Vec::new());
        let release = upgraded.release();
        for name in self.feature_gates.keys() {
            let state = release.feature_gate(name);
            let Some(FeatureGate::Locked(value) | FeatureGate::Gone(value)) = state else { continue };
            if name == gates::PUBLIC_KEYS_ECDSA {
                upgraded.encryption_algorithm = self.key_algorithm();
            } else if self.feature_gate(name) != value {
                let minor = release.minor;
                refusals.push(format!("featureGates.{name} is {}, and always {value} in 1.{minor}", !value));
            }
            if state == Some(FeatureGate::Gone(value)) {
                upgraded.feature_gates.remove(name);
            }
        }
        if refusals.is_empty() { Ok(upgraded) } else { Err(refusals) }
    }
}
