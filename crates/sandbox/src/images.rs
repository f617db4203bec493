//! Builds container images from the hosts' own programs, and a containerd store that holds them all.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use serde_json::json;

use crate::error::At;
use crate::host::Host;
use crate::programs::Fetched;
use crate::releases::{ARCH, ETCD_PROGRAMS, IMAGE_PROGRAMS};
use crate::{Result, tool};

const BUSYBOX: &str = "/usr/bin/busybox";
/// What lies beside a fetched program: a shell, and the C library that some builds link to. Only kube-proxy runs the
/// rest. Without /etc/protocols, nft lists "6" for "tcp", and a restarted kube-proxy deletes all Services as stale.
const BASE: &[&str] = &[BUSYBOX, "/usr/sbin/conntrack", "/usr/sbin/nft", "/etc/protocols"];
const PATH: &str = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin";
/// Like the real one, it ends at once when run as `pause -v`, which kubeadm's upgrade check does, and with status 0 on
/// SIGTERM, which a self-hosted pod's gate relies on.
const PAUSE: &str = "test $# -gt 0 && exit; trap 'exit 0' INT TERM; busybox sleep inf & wait";

/// The recipe of an image with one layer.
#[derive(Debug, Default)]
pub struct Image {
    name: String,
    /// Files of the hosts' Debian. Programs bring their libraries along.
    debian: &'static [&'static str],
    /// Programs on the machine, each with its path in the image.
    programs: Vec<(PathBuf, String)>,
    /// A command that is run once inside the image's files.
    setup: &'static [&'static str],
    entrypoint: &'static [&'static str],
}

/// All images that a cluster of any of the fetched releases needs, and busybox for workloads.
pub fn catalogue(fetched: &Fetched) -> Vec<Image> {
    let pause = |tag| Image {
        name: format!("registry.k8s.io/pause:{tag}"),
        debian: &[BUSYBOX],
        entrypoint: &[BUSYBOX, "sh", "-c", PAUSE, "pause"],
        ..Image::default()
    };
    let pause_tags: BTreeSet<_> = config::Release::all().iter().map(|release| release.pause_tag).collect();
    let mut images: Vec<_> = pause_tags.into_iter().map(pause).collect();
    images.push(Image {
        name: "docker.io/library/busybox:sandbox".into(),
        debian: &[BUSYBOX],
        setup: &[BUSYBOX, "--install", "-s", "/bin"],
        ..Image::default()
    });
    let installed = |dir: PathBuf, program: &str| (dir.join(program), format!("/usr/local/bin/{program}"));
    images.extend(fetched.etcd.iter().map(|(tag, dir)| Image {
        name: format!("registry.k8s.io/etcd:{tag}"),
        debian: if dir.is_some() { BASE } else { &["/usr/bin/etcd", "/usr/bin/etcdctl", "/usr/bin/etcdutl"] },
        programs: dir.iter().flat_map(|dir| ETCD_PROGRAMS.map(|program| installed(dir.clone(), program))).collect(),
        ..Image::default()
    }));
    images.extend(fetched.coredns.iter().map(|(tag, program)| Image {
        name: format!("registry.k8s.io/coredns/coredns:{tag}"),
        debian: BASE,
        programs: vec![(program.clone(), "/coredns".into())],
        entrypoint: &["/coredns"],
        ..Image::default()
    }));
    for (version, release) in &fetched.kubernetes {
        images.extend(IMAGE_PROGRAMS.map(|program| Image {
            name: format!("registry.k8s.io/{program}:v{version}"),
            debian: BASE,
            programs: vec![installed(release.join("images"), program)],
            ..Image::default()
        }));
    }
    images
}

impl Image {
    /// Assembles the image on a host and imports it into that host's containerd.
    pub fn build_on(&self, host: &Host) -> Result<()> {
        let what = format!("building {}", self.name);
        let work = host.run(&what, &["mktemp", "--directory", "--tmpdir=/var/tmp"])?;
        let shell = |script: &str, arguments: &[&str]| -> Result<_> {
            let mut command = host.command(&["bash", "-euo", "pipefail", "-c", &format!("cd \"$0\"; {script}")])?;
            command.arg(work.trim()).args(arguments);
            Ok(command)
        };

        tool::run(&what, &mut shell("mkdir -p root/{bin,run,usr/local/bin}; mkdir -m 1777 root/tmp", &[])?)?;
        if !self.debian.is_empty() {
            // ldd fails for a file that needs no library.
            let linked = tool::run(&what, &mut shell("ldd \"$@\" || true", self.debian)?)?;
            let mut paths = libraries(&linked);
            paths.extend(self.debian);
            tool::run(&what, shell("cp --dereference --parents \"$@\" root", &[])?.args(paths))?;
        }
        for (source, target) in &self.programs {
            let source = File::open(source).at("read", source)?;
            tool::run(&what, shell("cat >\"root$1\"; chmod 755 \"root$1\"", &[target])?.stdin(source))?;
        }
        if !self.setup.is_empty() {
            tool::run(&what, &mut shell("chroot root \"$@\"", self.setup)?)?;
        }

        let digest = tool::run(&what, &mut shell("tar -C root -c . | tee layer.tar | sha256sum", &[])?)?;
        let config = json!({
            "architecture": ARCH,
            "os": "linux",
            "config": {"Env": [PATH], "Entrypoint": self.entrypoint},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", tool::first_word(&digest))]},
        });
        let manifest = json!([{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [self.name]}]);
        let import = "echo \"$1\" >config.json; echo \"$2\" >manifest.json
            tar -c config.json manifest.json layer.tar | ctr --namespace k8s.io images import -
            rm -r \"$0\"";
        tool::run(&what, &mut shell(import, &[&config.to_string(), &manifest.to_string()])?).map(drop)
    }
}

/// The files that the output of `ldd` names.
fn libraries(ldd: &str) -> BTreeSet<&str> {
    let indented = ldd.lines().filter(|line| line.starts_with(char::is_whitespace));
    indented.flat_map(str::split_whitespace).filter(|word| word.starts_with('/')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_include_the_loader_and_not_the_headings() {
        let ldd =
            "/usr/sbin/nft:\n\tlinux-vdso.so.1 (0x7f)\n\tlibc.so.6 => /lib/libc.so.6 (0x7e)\n\t/lib64/ld.so.2 (0x7d)\n";
        assert_eq!(Vec::from_iter(libraries(ldd)), ["/lib/libc.so.6", "/lib64/ld.so.2"]);
    }
}
