//! The images that a cluster runs.

use config::{ClusterConfiguration, LocalEtcd, Release};

/// Every image that the configuration needs, in the order of `kubeadm config images list`.
pub fn list(cluster: &ClusterConfiguration) -> Vec<String> {
    let mut images: Vec<String> =
        ["kube-apiserver", "kube-controller-manager", "kube-scheduler"].map(|name| kubernetes(cluster, name)).into();
    images.extend((!cluster.proxy.disabled).then(|| kubernetes(cluster, "kube-proxy")));
    images.extend((!cluster.dns.disabled).then(|| coredns(cluster)));
    images.push(pause(cluster));
    images.extend(cluster.etcd.local().map(|local| etcd(cluster, local)));
    images
}

/// The image of one of Kubernetes' own programs, such as `kube-proxy`.
pub fn kubernetes(cluster: &ClusterConfiguration, name: &str) -> String {
    format!("{}/{name}:{}", cluster.image_repository, cluster.kubernetes_version.image_tag())
}

/// The image that holds a pod's namespaces.
pub fn pause(cluster: &ClusterConfiguration) -> String {
    format!("{}/pause:{}", cluster.image_repository, cluster.release().pause_tag)
}

/// The image of stacked etcd.
pub fn etcd(cluster: &ClusterConfiguration, local: &LocalEtcd) -> String {
    let repository = local.image_repository.as_ref().unwrap_or(&cluster.image_repository);
    format!("{repository}/etcd:{}", etcd_tag(cluster, local))
}

/// The image of CoreDNS. Only the default registry keeps it in a directory of its own; mirrors are laid out flat.
pub fn coredns(cluster: &ClusterConfiguration) -> String {
    let repository = cluster.dns.image_repository.as_ref().unwrap_or(&cluster.image_repository);
    let directory = if repository == ClusterConfiguration::DEFAULT_IMAGE_REPOSITORY { "/coredns" } else { "" };
    format!("{repository}{directory}/coredns:{}", coredns_tag(cluster))
}

pub(crate) fn etcd_tag<'a>(cluster: &ClusterConfiguration, local: &'a LocalEtcd) -> &'a str {
    local.image_tag.as_deref().unwrap_or(Release::etcd_tag(&cluster.kubernetes_version))
}

pub(crate) fn coredns_tag(cluster: &ClusterConfiguration) -> &str {
    cluster.dns.image_tag.as_deref().unwrap_or(cluster.release().coredns_tag)
}
