//! A local mirror of every supported release, made of the programs that can be had without the internet.
//!
//! Each program is an older one that reports the newer version, behind `stand-in.sh`. So these show what kubewright does
//! for a release, and that it passes no removed flag. They do not show how the release itself behaves.

use std::{
    collections::BTreeSet,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use config::{EtcdRelease, Release, Version};

use super::{CURRENT, Lab, PREVIOUS, Running};

const WRAPPER: &str = include_str!("stand-in.sh");
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// The newest release of each minor version after [`CURRENT`], as `1.35.8`.
pub fn later_versions() -> Vec<String> {
    let current: Version = CURRENT.parse().unwrap();
    let later = Release::all().iter().filter(|release| release.minor > current.minor());
    later.map(|release| bare(&release.kubeadm())).collect()
}

/// The directory of the mirror, which is built on first use. [`Lab::from_mirror`] takes it.
pub fn mirror() -> PathBuf {
    let mut recipe = DefaultHasher::new();
    (WRAPPER, include_str!("stand_ins.rs"), format!("{:?}", (Release::all(), EtcdRelease::all()))).hash(&mut recipe);
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("mirror-{:x}", recipe.finish()));
    let lock = fs::File::create(dir.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !dir.join("complete").exists() {
        build(&dir);
        host::files::write(dir.join("complete"), "", 0o644).unwrap();
    }
    dir
}

fn build(dir: &Path) {
    let (lab, sources) = (Lab::up("mirror", "--bare --debian testing"), dir.join("sources"));
    let host = lab.host("cp-1");
    host.run(
        "mkdir /shared/sources; cd /shared/sources; cp /usr/bin/etcd{,ctl,utl} .; cp -r /opt/kubernetes/* .
         for image in $(ctr -n k8s.io images list -q | grep -E '/(kube-|coredns:)'); do
             program=${image##*/}
             [[ $program == coredns:* ]] && path=/coredns to=. || path=/usr/local/bin/${program%:*} to=${image##*:v}
             ctr -n k8s.io images mount $image /mnt; cp /mnt$path $to/; ctr -n k8s.io images unmount --rm /mnt
         done",
    );
    let etcd = host.run("etcd --version | sed -n 's/^etcd Version: //p'");
    fs::create_dir_all(dir).unwrap();
    shell(dir, r#"rm -rf ./*; cp -r "$1/sources" ."#, &[lab.status()["shared"].as_str().unwrap()]);

    let versions = [vec![PREVIOUS.to_owned(), CURRENT.to_owned()], later_versions()].concat();
    let mut etcd_tags = BTreeSet::from_iter(EtcdRelease::all().iter().map(|release| release.prerequisite_tag));
    for version in &versions {
        let full = version.parse().unwrap();
        kubernetes(&sources, &dir.join(format!("kubernetes/v{version}/bin/linux/{ARCH}")), version);
        coredns(&sources, dir, Release::of(&full).coredns_tag.trim_start_matches('v'));
        etcd_tags.insert(Release::etcd_tag(&full));
    }
    etcd_tags.iter().for_each(|tag| self::etcd(&sources, dir, &etcd, &Version::of_tag(tag).unwrap()));
    fs::remove_dir_all(sources).unwrap();
}

fn kubernetes(sources: &Path, to: &Path, version: &str) {
    fs::create_dir_all(to).unwrap();
    let is_real = sources.join(version).exists();
    for source in fs::read_dir(sources.join(if is_real { version } else { CURRENT })).unwrap().map(Result::unwrap) {
        let program = source.file_name().into_string().unwrap();
        if is_real || ["kubeadm", "kubectl"].contains(&&*program) {
            fs::hard_link(source.path(), to.join(&program)).unwrap();
            continue;
        }
        assert_eq!(version.len(), CURRENT.len(), "a Go program's version can be overwritten only at its length");
        let replace = format!("s/v{}/v{version}/g", CURRENT.replace('.', r"\."));
        shell(to, r#"LC_ALL=C sed "$1" "$2" >"$3""#, &[&replace, source.path().to_str().unwrap(), &program]);
        let removed = Release::of(&version.parse().unwrap()).removed_flags(&program).collect();
        wrap(&to.join(&program), version, removed, &fs::read(to.join(&program)).unwrap());
    }
    shell(to, "for file in *; do sha256sum <$file >$file.sha256; done", &[]);
}

fn coredns(sources: &Path, mirror: &Path, version: &str) {
    let to = mirror.join(format!("coredns/v{version}"));
    fs::create_dir_all(&to).unwrap();
    wrap(&to.join("coredns"), version, Vec::new(), &fs::read(sources.join("coredns")).unwrap());
    let pack = "tar -c --remove-files coredns | gzip -1 >$1; sha256sum $1 >$1.sha256";
    shell(&to, pack, &[&format!("coredns_{version}_linux_{ARCH}.tgz")]);
}

fn etcd(sources: &Path, mirror: &Path, real: &str, version: &Version) {
    let (to, name) = (mirror.join(format!("etcd/{version}")), format!("etcd-{version}-linux-{ARCH}"));
    fs::create_dir_all(to.join(&name)).unwrap();
    let mut program = fs::read(sources.join("etcd")).unwrap();
    rewrite_go_string(&mut program, real, &bare(version));
    host::files::write(to.join("patched"), program, 0o755).unwrap();
    // etcd looks its own minor version up in a table of capabilities, where these two take the place of old ones.
    shell(&to, r"LC_ALL=C sed -i 's/3\.1\.0/3.6.0/g; s/3\.2\.0/3.7.0/g' patched", &[]);
    let removed = EtcdRelease::removed_flags(version).collect();
    wrap(&to.join(&name).join("etcd"), &bare(version), removed, &fs::read(to.join("patched")).unwrap());
    let pack = r#"rm patched; cp "$2"/etcd{ctl,utl} $1; tar -c --remove-files $1 | gzip -1 >$1.tar.gz; sha256sum *.gz >SHA256SUMS"#;
    shell(&to, pack, &[&name, sources.to_str().unwrap()]);
}

/// Gives a Go program's string variable a value that is no longer. The variable is an address and a length.
fn rewrite_go_string(program: &mut [u8], old: &str, new: &str) {
    let word = |at: usize| usize::from_le_bytes(program[at..at + 8].try_into().unwrap());
    let find = |variable: usize| {
        let offsets = [0, 0x40_0000].into_iter().filter_map(|base| word(variable).checked_sub(base));
        let mut holding = offsets.filter(|at| program.get(*at..).is_some_and(|text| text.starts_with(old.as_bytes())));
        Some((variable, holding.next()?))
    };
    let mut variables = (0..program.len() - 16).step_by(8).filter(|variable| word(variable + 8) == old.len());
    let (variable, text) = variables.find_map(find).expect("the program has no such variable");
    program[text..text + new.len()].copy_from_slice(new.as_bytes());
    program[variable + 8..variable + 16].copy_from_slice(&new.len().to_le_bytes());
}

fn wrap(to: &Path, version: &str, removed: Vec<(&str, u64)>, program: &[u8]) {
    let removed: Vec<_> = removed.into_iter().map(|(flag, _)| flag).collect();
    let script = (WRAPPER.replace("@PROGRAM@", to.file_name().unwrap().to_str().unwrap()))
        .replace("@VERSION@", version)
        .replace("@REMOVED@", &removed.join(" "))
        .replace("@SIZE@", &program.len().to_string());
    host::files::write(to, [script.as_bytes(), program].concat(), 0o755).unwrap();
}

fn bare(version: &Version) -> String {
    version.to_string().trim_start_matches('v').to_owned()
}

#[track_caller]
fn shell(dir: &Path, script: &str, arguments: &[&str]) {
    let mut command = Command::new("bash");
    command.current_dir(dir).args(["-euo", "pipefail", "-c", script, "bash"]).args(arguments);
    Running::on_the_machine(command).wait().success();
}
