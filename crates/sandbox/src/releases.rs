//! Fetches the programs of Kubernetes, etcd and CoreDNS.

use std::path::{Path, PathBuf};

use crate::cache::Cache;
use crate::{Error, Result, Version, files, tool};

/// The only version that conda-forge has.
pub const PACKAGED_COREDNS: &str = "1.8.4";
pub const ETCD_PROGRAMS: [&str; 3] = ["etcd", "etcdctl", "etcdutl"];
/// These go on the hosts, from the directory `node` of a release.
pub const NODE_PROGRAMS: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];
/// These go into images, from the directory `images`.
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
    pub fn of_kubernetes(version: Version) -> Self {
        let is_packaged = version <= Version::DEFAULT;
        Self::choose("KUBEWRIGHT_SANDBOX_KUBERNETES_URL", "https://dl.k8s.io/release", is_packaged)
    }

    pub fn of_coredns(version: &str) -> Self {
        let official = "https://github.com/coredns/coredns/releases/download";
        Self::choose("KUBEWRIGHT_SANDBOX_COREDNS_URL", official, version == PACKAGED_COREDNS)
    }

    fn choose(variable: &str, official: &str, is_packaged: bool) -> Self {
        match mirror(variable) {
            None if is_packaged && tool::is_installed("micromamba") => Self::CondaForge,
            url => Self::Downloads(url.unwrap_or(official.into())),
        }
    }
}

/// The base URL of etcd's release downloads. conda-forge has no etcd that Kubernetes still supports.
pub fn etcd_downloads() -> String {
    mirror("KUBEWRIGHT_SANDBOX_ETCD_URL").unwrap_or("https://github.com/etcd-io/etcd/releases/download".into())
}

fn mirror(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|url| !url.is_empty()).map(|url| url.trim_end_matches('/').into())
}

/// The directory of one Kubernetes release.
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
                let url = format!("{base}/v{version}/bin/linux/{ARCH}/{program}");
                download(&url, &format!("{url}.sha256"), &path)?;
                files::make_executable(&path)
            }),
        })
    })
}

/// The CoreDNS program of a version such as `1.8.4`.
pub fn coredns(cache: &Cache, source: &Source, version: &str) -> Result<PathBuf> {
    let entry = cache.entry(&format!("coredns-{version}"), &format!("{source:?}"), |dir| {
        cache.progress.step(&format!("Fetching CoreDNS {version} (first run only)"), || match source {
            Source::CondaForge => {
                from_conda_forge(&[format!("coredns={version}")], &[("coredns", "coredns".into())], dir)
            }
            Source::Downloads(base) => {
                let url = format!("{base}/v{version}/coredns_{version}_linux_{ARCH}.tgz");
                unpack(&url, &format!("{url}.sha256"), &["coredns".into()], dir)
            }
        })
    })?;
    Ok(entry.join("coredns"))
}

/// The directory with the [`ETCD_PROGRAMS`] of a version such as `3.6.5`.
pub fn etcd(cache: &Cache, base: &str, version: &str) -> Result<PathBuf> {
    let name = format!("etcd-v{version}-linux-{ARCH}");
    let entry = cache.entry(&format!("etcd-{version}"), base, |dir| {
        let (url, sums) = (format!("{base}/v{version}/{name}.tar.gz"), format!("{base}/v{version}/SHA256SUMS"));
        let members = ETCD_PROGRAMS.map(|program| format!("{name}/{program}"));
        cache.progress.step(&format!("Fetching etcd {version} (first run only)"), || unpack(&url, &sums, &members, dir))
    })?;
    Ok(entry.join(name))
}

fn unpack(url: &str, sums: &str, members: &[String], dir: &Path) -> Result<()> {
    let archive = dir.join("archive");
    download(url, sums, &archive)?;
    let mut tar = tool::command("tar");
    tar.args(["--no-same-owner", "-xzf"]).arg(&archive).arg("-C").arg(dir).args(members);
    tool::run(&format!("unpacking {url}"), &mut tar)?;
    files::remove(&archive)
}

fn from_conda_forge(packages: &[String], programs: &[(&str, PathBuf)], dir: &Path) -> Result<()> {
    let prefix = dir.join("prefix");
    let mut create = tool::command("micromamba");
    create.args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    tool::run(&format!("fetching {} with micromamba", packages.join(", ")), create.arg(&prefix).args(packages))?;
    for (program, path) in programs {
        files::copy(&prefix.join("bin").join(program), &dir.join(path))?;
        files::make_executable(&dir.join(path))?;
    }
    files::remove(&prefix)
}

/// Downloads a file and compares it with its checksum at `sums`, which may list other files too.
fn download(url: &str, sums: &str, to: &Path) -> Result<()> {
    tool::require(&["curl"])?;
    let get = |url: &str, output: &Path| {
        let mut curl = tool::command("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https", "--retry", "3"]);
        curl.args(["--connect-timeout", "30", "--speed-time", "60", "--output"]).arg(output);
        tool::run(&format!("downloading {url}"), curl.args(["--url", url]))
    };
    let (sums, name) = (get(sums, Path::new("-"))?, url.rsplit('/').next().unwrap_or_default());
    let published = tool::first_word(sums.lines().find(|line| line.trim_end().ends_with(name)).unwrap_or(&sums));
    to.parent().map_or(Ok(()), files::create_dir)?;
    get(url, to)?;
    let computed = tool::sha256_of_file(to)?;
    if !computed.eq_ignore_ascii_case(&published) {
        return Err(Error::Checksum { url: url.into(), published: published.chars().take(80).collect(), computed });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::process::Command;

    use super::*;
    use crate::Progress;

    /// A release site on loopback, and an empty cache.
    struct Site {
        dir: tempfile::TempDir,
        source: Source,
        cache: Cache,
    }

    impl Site {
        fn new() -> Self {
            let (dir, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
            let source = Source::Downloads(format!("http://{}/site", listener.local_addr().unwrap()));
            let root = dir.path().display().to_string();
            std::thread::spawn(move || {
                for mut client in listener.incoming().flatten() {
                    let lines = BufReader::new(&client).lines().map(Result::unwrap);
                    let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                    let file = std::fs::read(format!("{root}{}", request[0].split(' ').nth(1).unwrap()));
                    let (status, body) = file.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
                    write!(client, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
                    client.write_all(&body).unwrap();
                }
            });
            Self { cache: Cache { dir: dir.path().join("cache"), progress: Progress(|_| ()) }, dir, source }
        }

        fn program(&self, name: &str) -> PathBuf {
            self.dir.path().join(format!("site/v1.34.3/bin/linux/{ARCH}/{name}"))
        }

        /// Kubernetes publishes a bare checksum.
        fn publish_kubernetes(&self) {
            for name in NODE_PROGRAMS.iter().chain(&IMAGE_PROGRAMS) {
                let path = self.program(name);
                files::write(&path, format!("#!/bin/sh\necho {name}\n")).unwrap();
                files::write(&path.with_added_extension("sha256"), tool::sha256_of_file(&path).unwrap()).unwrap();
            }
        }

        /// CoreDNS publishes an archive, and a checksum with the file's name after it.
        fn publish_coredns(&self) -> PathBuf {
            let (dir, archive) = (self.dir.path().join("site/v1.8.4"), format!("coredns_1.8.4_linux_{ARCH}.tgz"));
            files::write(&dir.join("coredns"), "the program").unwrap();
            let pack = "tar -czf $0 coredns && sha256sum $0 >$0.sha256";
            tool::run("packing", Command::new("sh").args(["-c", pack, &archive]).current_dir(&dir)).unwrap();
            dir.join(archive)
        }

        fn kubernetes(&self) -> Result<PathBuf> {
            kubernetes(&self.cache, &self.source, Version::DEFAULT)
        }

        fn cache_is_empty(&self) -> bool {
            !files::list(&self.cache.dir).unwrap().iter().any(|entry| entry.is_dir())
        }
    }

    #[test]
    fn verified_downloads_can_be_run_and_are_not_fetched_again() {
        let site = Site::new();
        site.publish_kubernetes();
        site.publish_coredns();

        let release = site.kubernetes().unwrap();
        for (path, name) in [("node/kubelet", "kubelet\n"), ("images/kube-proxy", "kube-proxy\n")] {
            assert_eq!(tool::run(path, &mut Command::new(release.join(path))).unwrap(), name);
        }
        let program = coredns(&site.cache, &site.source, "1.8.4").unwrap();
        assert_eq!(files::read(&program).unwrap().unwrap(), "the program");

        files::remove(&site.dir.path().join("site")).unwrap();
        assert_eq!(site.kubernetes().unwrap(), release);
    }

    #[test]
    fn a_file_that_differs_from_its_checksum_is_refused_and_not_kept() {
        let site = Site::new();
        site.publish_kubernetes();
        files::write(&site.program("kube-scheduler"), "changed").unwrap();
        files::write(&site.publish_coredns(), "changed").unwrap();

        let error = site.kubernetes().unwrap_err().to_string();
        assert!(error.contains("/kube-scheduler does not match its checksum"), "{error}");
        let error = coredns(&site.cache, &site.source, "1.8.4").unwrap_err().to_string();
        assert!(error.contains(".tgz does not match its checksum"), "{error}");
        assert!(site.cache_is_empty());

        site.publish_kubernetes();
        site.kubernetes().unwrap();
    }

    #[test]
    fn etcd_is_checked_against_its_own_line_of_the_list() {
        let site = Site::new();
        let (dir, name) = (site.dir.path().join("site/v3.7.0"), format!("etcd-v3.7.0-linux-{ARCH}"));
        ETCD_PROGRAMS.iter().for_each(|program| files::write(&dir.join(&name).join(program), program).unwrap());
        let pack = "tar -czf $0.tar.gz $0 && sha256sum $0/etcd $0.tar.gz $0/etcdctl >SHA256SUMS";
        tool::run("packing", Command::new("sh").args(["-c", pack, &name]).current_dir(&dir)).unwrap();

        let Source::Downloads(base) = &site.source else { unreachable!() };
        let programs = etcd(&site.cache, base, "3.7.0").unwrap();
        assert_eq!(files::read(&programs.join("etcdutl")).unwrap().unwrap(), "etcdutl");
    }

    #[test]
    fn a_file_without_a_checksum_is_refused() {
        let site = Site::new();
        site.publish_kubernetes();

        files::write(&site.program("kubelet.sha256"), "").unwrap();
        assert!(matches!(site.kubernetes(), Err(Error::Checksum { .. })));

        files::remove(&site.program("kubelet.sha256")).unwrap();
        let error = site.kubernetes().unwrap_err().to_string();
        assert!(error.contains("/kubelet.sha256 failed") && error.contains("404"), "{error}");
        assert!(site.cache_is_empty());
    }
}
