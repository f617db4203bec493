//! The first process of a host: it mounts the host's files and becomes systemd.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};

use crate::disk::RELEASES;
use crate::error::At;
use crate::spec::SHARED;
use crate::{Error, OWNER, Result, files, network, process};

/// Boots the host `name` of the sandbox in `dir` from `disk`.
pub fn run(dir: &Path, disk: &Path, name: &str) -> Result<Infallible> {
    refuse_outside_a_new_host()?;
    // /proc is still the machine's, so this is the id by which the machine knows this process.
    let pid = std::fs::read_link("/proc/self").at("read", "/proc/self")?;
    writeln!(std::io::stdout(), "{}", pid.display()).at("write", "/dev/stdout")?;
    process::await_release()?;

    let root = disk.join("root");
    mount_disk(dir, disk, &root)?;
    mount_kernel_files(&root)?;
    // Both settings belong to the host's network namespace.
    enable("/proc/sys/net/ipv4/ip_forward")?;
    if network::kernel_has_ipv6() {
        enable("/proc/sys/net/ipv6/conf/all/forwarding")?;
    }
    rustix::system::sethostname(name.as_bytes()).at("set the host name of", disk)?;

    rustix::process::pivot_root(&root, root.join("mnt")).at("pivot into", &root)?;
    std::env::set_current_dir("/").at("enter", &root)?;
    unmount("/mnt", UnmountFlags::DETACH).at("detach the machine's files from", &root)?;
    // The kubelet's volume mounts have to reach containers.
    mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC).at("share the mounts of", &root)?;
    let systemd = "/usr/lib/systemd/systemd";
    Err(Command::new(systemd).env_clear().env("container", "kubewright").stdout(std::io::stderr()).exec())
        .at("run", systemd)
}

fn refuse_outside_a_new_host() -> Result<()> {
    let map = files::read(Path::new("/proc/self/uid_map"))?.unwrap_or_default();
    if std::process::id() == 1 && map.split_whitespace().take(2).eq(["0", &OWNER.to_string()]) {
        return Ok(());
    }
    Err(Error::Invalid("this runs only as the first process of a new host".into()))
}

fn mount_disk(dir: &Path, disk: &Path, root: &Path) -> Result<()> {
    let (common, own) = (dir.display(), disk.display());
    let layers = format!("lowerdir={common}/layer:{common}/debian,upperdir={own}/upper,workdir={own}/work");
    mount("overlay", root, &format!("userxattr,{layers}"))?;
    bind(&disk.join("var"), &root.join("var"))?;
    bind(&dir.join(SHARED), &root.join(SHARED))?;
    // These stay the machine's root's, so no host can change the cache through them.
    for release in files::list(&dir.join("releases"))? {
        bind(&release, &root.join(RELEASES).join(release.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

fn mount_kernel_files(root: &Path) -> Result<()> {
    for (kind, target, options) in [
        ("proc", "proc", ""),
        ("sysfs", "sys", ""),
        ("cgroup2", "sys/fs/cgroup", ""),
        ("tmpfs", "run", "mode=755"),
        ("tmpfs", "dev", "mode=755"),
        ("devpts", "dev/pts", "newinstance,ptmxmode=666"),
    ] {
        mount(kind, &root.join(target), options)?;
    }
    // A user namespace cannot make device nodes, so it borrows the harmless ones.
    for device in ["full", "null", "random", "tty", "urandom", "zero"] {
        let target = root.join("dev").join(device);
        File::create(&target).at("create", &target)?;
        bind(&Path::new("/dev").join(device), &target)?;
    }
    files::create_dir(&root.join("dev/shm"))?;
    files::symlink("pts/ptmx", &root.join("dev/ptmx"))
}

fn mount(kind: &str, target: &Path, options: &str) -> Result<()> {
    files::create_dir(target)?;
    let options = CString::new(options).at("mount", target)?;
    rustix::mount::mount(kind, target, kind, MountFlags::empty(), options.as_c_str()).at("mount", target)
}

fn bind(source: &Path, target: &Path) -> Result<()> {
    mount_bind(source, target).at("mount", target)
}

fn enable(setting: &str) -> Result<()> {
    File::options().write(true).open(setting).and_then(|mut file| file.write_all(b"1")).at("write", setting)
}
