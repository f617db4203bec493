//! kubeadm's on-disk layout.

/// Holds the kubeconfigs and the directories below.
pub const KUBERNETES_DIR: &str = "/etc/kubernetes";
/// The static pods that the kubelet runs.
pub const MANIFESTS_DIR: &str = "/etc/kubernetes/manifests";
/// The default `certificatesDir`, and where a joining node puts the cluster's CA.
pub const PKI_DIR: &str = "/etc/kubernetes/pki";
/// The default `caCertPath` of a joining node.
pub const CA_CERT: &str = "/etc/kubernetes/pki/ca.crt";
/// Dry runs and backups.
pub const TMP_DIR: &str = "/etc/kubernetes/tmp";

/// The administrator's kubeconfig, whose permissions come from RBAC.
pub const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
/// The kubeconfig that bypasses RBAC.
pub const SUPER_ADMIN_CONF: &str = "/etc/kubernetes/super-admin.conf";
/// The kubelet's kubeconfig.
pub const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
/// The kubeconfig with which a joining kubelet asks for its certificate.
pub const BOOTSTRAP_KUBELET_CONF: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
/// The controller manager's kubeconfig.
pub const CONTROLLER_MANAGER_CONF: &str = "/etc/kubernetes/controller-manager.conf";
/// The scheduler's kubeconfig.
pub const SCHEDULER_CONF: &str = "/etc/kubernetes/scheduler.conf";

/// The kubelet's state.
pub const KUBELET_DIR: &str = "/var/lib/kubelet";
/// This node's KubeletConfiguration.
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// The part of the KubeletConfiguration that belongs to this node alone.
pub const KUBELET_INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// The flags that the kubelet's unit passes to it.
pub const KUBELET_FLAGS_ENV: &str = "/var/lib/kubelet/kubeadm-flags.env";
/// Names the upstream servers, where `/etc/resolv.conf` names a stub of systemd-resolved that pods cannot reach.
pub const RESOLVED_CONF: &str = "/run/systemd/resolve/resolv.conf";
/// The certificates that the kubelet manages itself.
pub const KUBELET_PKI_DIR: &str = "/var/lib/kubelet/pki";

/// The default `etcd.local.dataDir`.
pub const ETCD_DATA_DIR: &str = "/var/lib/etcd";

/// The service account signing key, relative to `certificatesDir`.
pub const SERVICE_ACCOUNT_KEY: &str = "sa.key";
/// Its public half, relative to `certificatesDir`.
pub const SERVICE_ACCOUNT_PUBLIC_KEY: &str = "sa.pub";

/// The host's trusted CAs.
pub const SYSTEM_CA_DIR: &str = "/etc/ssl/certs";
/// Directories that links in [`SYSTEM_CA_DIR`] lead to on one distribution or another. Those that exist are mounted too.
pub const EXTRA_CA_DIRS: [&str; 5] = [
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

/// `name` inside `dir`, without doubled slashes, `.` or `..`, as kubeadm spells paths in flags.
pub fn join(dir: &str, name: &str) -> String {
    let absolute = dir.starts_with('/');
    let mut parts = Vec::new();
    for part in dir.split('/').chain(name.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if absolute => {}
            _ => parts.push(part),
        }
    }
    format!("{}{}", if absolute { "/" } else { "" }, parts.join("/"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn join_cleans() {
        for (dir, name, want) in [
            ("/etc/pki", "etcd/ca.crt", "/etc/pki/etcd/ca.crt"),
            ("/etc//pki/", "ca.crt", "/etc/pki/ca.crt"),
            ("/etc/./x/../pki", "ca.crt", "/etc/pki/ca.crt"),
            ("/etc/ca.crt", "..", "/etc"),
            ("/", "..", "/"),
            ("../pki", "ca.crt", "../pki/ca.crt"),
        ] {
            assert_eq!(super::join(dir, name), want);
        }
    }
}
