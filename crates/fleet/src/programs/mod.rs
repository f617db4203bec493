//! Where programs come from: a bundle, or else upstream's releases by way of a cache.

mod download;

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use config::{Release, Version};
use host::files;
use node::{Failure, Result};

use crate::Spec;

/// What a host with no container runtime gets.
pub const RUNTIME: [&str; 4] = ["containerd", "containerd-shim-runc-v2", "ctr", "runc"];
const CONTAINERD: &str = "2.1.5";
const RUNC: &str = "1.3.3";
const CNI_PLUGINS: &str = "1.8.0";

/// A host's architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    /// x86-64.
    Amd64,
    /// AArch64.
    Arm64,
}

/// The source of one run's programs.
pub struct Programs {
    pub bundle: Option<PathBuf>,
}

impl Programs {
    pub fn of(spec: &Spec) -> Self {
        Self { bundle: spec.fleet.bundle.as_ref().map(|directory| spec.path(directory)) }
    }

    /// `kubelet`, or one of [`RUNTIME`].
    pub async fn program(&self, name: &str, version: &Version, arch: Arch) -> Result<PathBuf> {
        if let Some(bundle) = &self.bundle {
            let path = directory(bundle, version, arch).join("bin").join(name);
            let lacking = Failure::new(format!("the bundle has no {}", path.display()));
            return files::exists(&path)?.then_some(path).ok_or(lacking.line("'kubewright fleet bundle' downloads it"));
        }
        match name {
            "kubelet" => {
                let path = format!("dl.k8s.io/release/{version}/bin/linux/{arch}/kubelet");
                download::file(&path, &format!("{path}.sha256")).await
            }
            "runc" => {
                let base = format!("github.com/opencontainers/runc/releases/download/v{RUNC}/runc");
                download::file(&format!("{base}.{arch}"), &format!("{base}.sha256sum")).await
            }
            _ => {
                let release = format!("github.com/containerd/containerd/releases/download/v{CONTAINERD}");
                let path = format!("{release}/containerd-static-{CONTAINERD}-linux-{arch}.tar.gz");
                Ok(download::archive(&path, &format!("{path}.sha256sum")).await?.join("bin").join(name))
            }
        }
    }

    /// The reference CNI plugins. A bundle may have none, as some pod networks bring their own.
    pub async fn cni_plugins(&self, version: &Version, arch: Arch) -> Result<Vec<PathBuf>> {
        let release = format!("github.com/containernetworking/plugins/releases/download/v{CNI_PLUGINS}");
        let path = format!("{release}/cni-plugins-linux-{arch}-v{CNI_PLUGINS}.tgz");
        Ok(files::list(match &self.bundle {
            Some(bundle) => directory(bundle, version, arch).join("cni"),
            None => download::archive(&path, &format!("{path}.sha256")).await?,
        })?)
    }

    /// The bundle's image archives.
    pub fn archives(&self, version: &Version, arch: Arch) -> Result<Vec<PathBuf>> {
        let Some(bundle) = &self.bundle else { return Ok(Vec::new()) };
        let all = files::list(directory(bundle, version, arch).join("images"))?;
        Ok(all.into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "tar")).collect())
    }

    /// This binary, or for another architecture the bundle's.
    pub fn kubewright(&self, arch: Arch) -> Result<PathBuf> {
        if Arch::of_machine(std::env::consts::ARCH) == Ok(arch) {
            return Ok("/proc/self/exe".into());
        }
        let in_bundle = |version| Some(directory(self.bundle.as_ref()?, version, arch).join("bin/kubewright"));
        let beside = std::env::current_exe()?.with_file_name(format!("kubewright-{arch}"));
        let versions = self.versions();
        versions.iter().rev().filter_map(in_bundle).chain([beside.clone()]).find(|path| path.is_file()).ok_or_else(
            || {
                Failure::new(format!("the host is {arch}, and this kubewright is not")).line(format!(
                    "put its build at {}, or in the bundle as vVERSION/{arch}/bin/kubewright",
                    beside.display()
                ))
            },
        )
    }

    /// The releases that an upgrade from `from` passes through, ending in `to`. Each in between is the bundle's newest
    /// of its minor version, or else the newest that this binary knows.
    pub fn route(&self, from: &Version, to: &Version) -> Vec<Version> {
        let bundled = self.versions();
        let between = Release::all().iter().filter(|it| from.minor() < it.minor && it.minor < to.minor());
        let choose = |release: &Release| {
            bundled.iter().rfind(|it| it.minor() == release.minor).cloned().unwrap_or_else(|| release.kubeadm())
        };
        between.map(choose).chain((from != to).then(|| to.clone())).collect()
    }

    fn versions(&self) -> Vec<Version> {
        let directories = self.bundle.iter().flat_map(files::list).flatten();
        let mut versions = Vec::from_iter(directories.filter_map(|path| path.file_name()?.to_str()?.parse().ok()));
        versions.sort();
        versions
    }
}

/// Where a bundle keeps what is for one version and architecture.
pub fn directory(bundle: &Path, version: &Version, arch: Arch) -> PathBuf {
    bundle.join(version.to_string()).join(arch.to_string())
}

/// A file's SHA-256, computed off this thread.
pub async fn digest(path: &Path) -> Result<String> {
    let owned = path.to_owned();
    tokio::task::spawn_blocking(move || features::snapshot::place::digest(&owned, |_| Ok(()))).await?.map(hex::encode)
}

impl Arch {
    /// From what `uname -m` prints, or from Go's name.
    pub(crate) fn of_machine(machine: &str) -> Result<Self> {
        machine.parse().map_err(Failure::new)
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "x86_64" | "amd64" => Ok(Self::Amd64),
            "aarch64" | "arm64" => Ok(Self::Arm64),
            other => Err(format!("the architecture {other:?} is neither amd64 nor arm64")),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Amd64 { "amd64" } else { "arm64" })
    }
}
