//! What signed kubelet serving certificates need of the stock components.
//!
//! It goes where kubeadm keeps such settings too, so that a kubeadm join or upgrade preserves it.

use config::{Arg, ClusterConfiguration};
use serde_json::Value;

use crate::{ComponentConfig, certificates::CA};

/// The signer of kubelets' serving certificates.
pub const SIGNER: &str = "kubernetes.io/kubelet-serving";
/// The field of a KubeletConfiguration that makes the kubelet ask for one.
pub const BOOTSTRAP_FIELD: &str = "serverTLSBootstrap";
/// The flag that makes the API server verify kubelets.
pub const VERIFY_FLAG: &str = "kubelet-certificate-authority";

/// Makes kubelets ask for signed certificates.
pub fn request_certificates(kubelet: &mut ComponentConfig) {
    if let Value::Object(fields) = &mut kubelet.document {
        fields.insert(BOOTSTRAP_FIELD.to_owned(), true.into());
        kubelet.user_supplied = true;
    }
}

/// Makes API servers verify kubelets, unless the user has seen to that or another CA than the cluster's signs.
pub fn verify_kubelets(cluster: &mut ClusterConfiguration) {
    if !has_own_signer(cluster) && Arg::last(&cluster.api_server.component.extra_args, VERIFY_FLAG).is_none() {
        let flag = Arg::new(VERIFY_FLAG, CA.cert_path(cluster));
        cluster.api_server.component.extra_args.push(flag);
    }
}

/// Whether the user has told the controller manager to sign with something else than the cluster's CA, or not at all.
pub fn has_own_signer(cluster: &ClusterConfiguration) -> bool {
    let flag = |name| Arg::last(&cluster.controller_manager.extra_args, name);
    let file = flag("cluster-signing-kubelet-serving-cert-file").or(flag("cluster-signing-cert-file"));
    let turns_off = |name| matches!(name, "-csrsigning" | "-certificatesigningrequest-signing-controller");
    file.is_some_and(|file| file != CA.cert_path(cluster))
        || flag("controllers").is_some_and(|list| list.split(',').any(turns_off))
}
