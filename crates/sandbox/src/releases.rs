//! Fetches the Kubernetes and CoreDNS programs.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::cache::Cache;
use crate::error::At;
use crate::{Error, Result, Version, files, tool};

pub const COREDNS_VERSION: &str = "1.8.4";
/// These go on the hosts, from the folder `node` of a release.
pub const NODE_PROGRAMS: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];
/// These go into images, from the folder `images`.
pub const IMAGE_PROGRAMS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"];
/// The machine's architecture, as Go names it.
pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Where programs come from.
#[derive(Debug)]
pub enum Source {
    CondaForge,
    /// The base URL of the project's release downloads, or of a copy of them.
    Downloads(String),
}

impl Source {
    pub fn of_kubernetes() -> Self {
        Self::choose("KUBEWRIGHT_SANDBOX_KUBERNETES_URL", "https://dl.k8s.io/release")
    }

    pub fn of_coredns() -> Self {
        Self::choose("KUBEWRIGHT_SANDBOX_COREDNS_URL", "https://github.com/coredns/coredns/releases/download")
    }

    fn choose(variable: &str, official: &str) -> Self {
        match std::env::var(variable) {
            Ok(url) if !url.is_empty() => Self::Downloads(url.trim_end_matches('/').into()),
            _ if tool::is_installed("micromamba") => Self::CondaForge,
            _ => Self::Downloads(official.into()),
        }
    }
}

/// The folder of one Kubernetes release.
pub fn kubernetes(cache: &Cache, source: &Source, version: Version) -> Result<PathBuf> {
    let node = NODE_PROGRAMS.map(|program| (program, Path::new("node").join(program)));
    let images = IMAGE_PROGRAMS.map(|program| (program, Path::new("images").join(program)));
    let programs = [&node[..], &images[..]].concat();
    cache.entry(&format!("kubernetes-{version}"), &format!("{source:?} {programs:?}"), |dir| {
        cache.progress.step(&format!("Fetching Kubernetes {version} (first run only)"), || match source {
            Source::CondaForge => {
                let packages = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}"));
                from_conda_forge(&packages, &programs, dir)
            }
            Source::Downloads(base) => programs.iter().try_for_each(|(program, path)| {
                let path = dir.join(path);
                download(&format!("{base}/v{version}/bin/linux/{ARCH}/{program}"), &path)?;
                make_executable(&path)
            }),
        })
    })
}

/// The CoreDNS program.
pub fn coredns(cache: &Cache, source: &Source) -> Result<PathBuf> {
    let entry = cache.entry(&format!("coredns-{COREDNS_VERSION}"), &format!("{source:?}"), |dir| {
        cache.progress.step(&format!("Fetching CoreDNS {COREDNS_VERSION} (first run only)"), || match source {
            Source::CondaForge => {
                from_conda_forge(&[format!("coredns={COREDNS_VERSION}")], &[("coredns", "coredns".into())], dir)
            }
            Source::Downloads(base) => {
                let archive = dir.join("coredns.tgz");
                download(&format!("{base}/v{COREDNS_VERSION}/coredns_{COREDNS_VERSION}_linux_{ARCH}.tgz"), &archive)?;
                let mut tar = tool::command("tar");
                tar.args(["--no-same-owner", "-xzf"]).arg(&archive).arg("-C").arg(dir).arg("coredns");
                tool::run("unpacking CoreDNS", &mut tar)?;
                files::remove(&archive)
            }
        })
    })?;
    Ok(entry.join("coredns"))
}

fn from_conda_forge(packages: &[String], programs: &[(&str, PathBuf)], dir: &Path) -> Result<()> {
    let prefix = dir.join("prefix");
    let mut create = tool::command("micromamba");
    create.args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    tool::run(&format!("fetching {} with micromamba", packages.join(", ")), create.arg(&prefix).args(packages))?;
    for (program, path) in programs {
        files::copy(&prefix.join("bin").join(program), &dir.join(path))?;
        make_executable(&dir.join(path))?;
    }
    files::remove(&prefix)
}

/// Downloads a file and compares it with the checksum that is published beside it.
fn download(url: &str, to: &Path) -> Result<()> {
    tool::require(&["curl"])?;
    let get = |url: &str, output: &Path| {
        let mut curl = tool::command("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https", "--retry", "3"]);
        curl.args(["--connect-timeout", "30", "--speed-time", "60", "--output"]).arg(output);
        tool::run(&format!("downloading {url}"), curl.args(["--url", url]))
    };
    let published = tool::first_word(&get(&format!("{url}.sha256"), Path::new("-"))?);
    to.parent().map_or(Ok(()), files::create_dir)?;
    get(url, to)?;
    let computed = tool::sha256_of_file(to)?;
    if !computed.eq_ignore_ascii_case(&published) {
        return Err(Error::Checksum { url: url.into(), published: published.chars().take(80).collect(), computed });
    }
    Ok(())
}

fn make_executable(path: &Path) -> Result<()> {
    std::fs::set_permissions(path, Permissions::from_mode(0o755)).at("set the mode of", path)
}
