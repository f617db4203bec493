//! What the pure crates need to be told about this host.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use ::pki::{CaPin, Certificate};
use config::{ApiEndpoint, Documents, Kind, NodeRegistration, Version};
use host::{files, net::Family};
use render::{certificates::CA, patches::Patches};

use crate::{Failure, Report, Result};

/// The facts from which `documents` get their defaults. `kind` is the document that may name the runtime's socket.
pub fn for_config(documents: &Documents, kind: Kind) -> Result<config::HostFacts> {
    let written =
        |kind, path| documents.get(kind, path).and_then(|value| value.as_str()).filter(|text| !text.is_empty());
    let socket = written(kind, if kind == Kind::Reset { "criSocket" } else { "nodeRegistration.criSocket" });
    let exact_version = written(Kind::Cluster, "kubernetesVersion").is_some_and(|text| text.parse::<Version>().is_ok());
    let address = |family| host::net::default_address_of(family).ok().flatten();
    Ok(config::HostFacts {
        hostname: host::net::hostname(),
        ipv4: address(Family::V4).and_then(|ip| if let IpAddr::V4(ip) = ip { Some(ip) } else { None }),
        ipv6: address(Family::V6).and_then(|ip| if let IpAddr::V6(ip) = ip { Some(ip) } else { None }),
        // Detection fails on a host with two runtimes, so it runs only if a socket is needed and none is configured.
        cri_socket: if socket.is_some() || kind == Kind::Cluster { None } else { Some(host::cri::detect_endpoint()?) },
        kubelet_version: if exact_version || matches!(kind, Kind::Join | Kind::Reset) {
            None
        } else {
            kubelet_version()
        },
    })
}

/// Gathers this node's own inputs, reading its patches.
pub fn node(
    registration: &NodeRegistration,
    api_endpoint: Option<ApiEndpoint>,
    patches: Option<&config::Patches>,
    report: &dyn Report,
) -> Result<render::Node> {
    let directory = patches.map(|patches| patches.directory.as_str()).filter(|directory| !directory.is_empty());
    let patches = directory.map(|directory| read_patches(directory, report)).transpose()?.unwrap_or_default();
    Ok(render::Node::new(registration, api_endpoint, patches, host()))
}

/// What rendering needs to know of this host.
pub fn host() -> render::HostFacts {
    let environment =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let ca_dirs = render::paths::EXTRA_CA_DIRS.iter().filter(|dir| Path::new(dir).exists());
    render::HostFacts {
        host_name: host::net::hostname(),
        extra_ca_dirs: ca_dirs.map(|dir| dir.to_string()).collect(),
        proxy_env: render::HostFacts::proxy_variables(environment),
        systemd_resolved: runs_resolved(),
    }
}

/// As for kubeadm, a unit that is still starting counts, and a host where `systemctl` fails does not run it.
fn runs_resolved() -> bool {
    host::systemd::is_running()
        && host::systemd::state("systemd-resolved").is_ok_and(|unit| unit.is_active() || unit.active == "activating")
}

/// The installed kubelet's version, if there is one that runs.
pub fn kubelet_version() -> Option<Version> {
    host::kubelet::version().inspect_err(|error| tracing::debug!("{error}")).ok()?.parse().ok()
}

/// Whether the cluster's CA is on this host without its key.
pub fn has_external_ca(cluster: &config::ClusterConfiguration) -> bool {
    Path::new(&CA.cert_path(cluster)).exists() && !Path::new(&CA.key_path(cluster)).exists()
}

/// The path of the CA's key, if that is gone although this host's controller manager signs with it.
pub fn lost_ca_key(cluster: &config::ClusterConfiguration) -> Option<String> {
    let manifest = crate::manifest::Manifest::read(render::pods::Component::ControllerManager).ok()??;
    Some(CA.key_path(cluster))
        .filter(|key| manifest.flag("cluster-signing-key-file") == Some(key) && has_external_ca(cluster))
}

/// The pins of the certificates in a file. A file that does not exist has none.
pub fn ca_pins(file: &str) -> Result<Vec<CaPin>> {
    let Some(pem) = files::read_optional(file)? else { return Ok(Vec::new()) };
    let chain = Certificate::chain_from_pem(pem).map_err(|error| Failure::new(format!("{file}: {error}")))?;
    Ok(chain.iter().map(Certificate::pin).collect())
}

/// Prints kubeadm's line for each of a node's patches of `target`.
pub fn announce_patches(node: &render::Node, target: render::patches::Target, report: &dyn Report) {
    for patch in node.patches.of(target) {
        report.say(&format!(
            "[patches] Applied patch of type {:?} to target {:?}",
            patch.kind.media_type(),
            target.name()
        ));
    }
}

/// Reads a directory of patches, and warns about files in it that are not patches.
pub fn read_patches(directory: &str, report: &dyn Report) -> Result<Patches> {
    if !Path::new(directory).is_dir() {
        return Err(Failure::new(format!("the patches directory {directory} does not exist")));
    }
    let (mut found, mut directories) = (Vec::new(), vec![PathBuf::from(directory)]);
    while let Some(next) = directories.pop() {
        for path in files::list(next)? {
            if !path.is_dir() {
                let name = path.strip_prefix(directory).unwrap_or(&path).to_string_lossy().into_owned();
                // A stray file may be huge, a pipe, or an editor's dangling link.
                let content = Patches::reads(&name).then(|| files::read_limited(&path, config::yaml::MAX_BYTES as u64));
                found.push((name, content.transpose()?.unwrap_or_default()));
            } else if !path.is_symlink() {
                // Like kubeadm, do not follow symlinks to directories: they could form a loop.
                directories.push(path);
            }
        }
    }
    let (patches, ignored) = Patches::parse(found)?;
    for file in ignored {
        report.warn(&format!("[patches] Ignored {}: {}", file.file, file.reason));
    }
    Ok(patches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_no_patch_is_not_opened() {
        let directory = tempfile::tempdir().unwrap();
        files::write(directory.path().join("etcd.yaml"), "metadata: {}", files::PRIVATE).unwrap();
        for (name, target) in [(".#etcd.yaml", "nowhere"), ("backup.tar", "/dev/zero")] {
            std::os::unix::fs::symlink(target, directory.path().join(name)).unwrap();
        }
        let patches = read_patches(directory.path().to_str().unwrap(), &crate::Silent).unwrap();
        assert_eq!(patches.files(), ["etcd.yaml"].into());
    }
}
