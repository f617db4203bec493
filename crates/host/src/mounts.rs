//! What is mounted, and undoing the kubelet's mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{At, optional};
use crate::{Error, Result, files};

/// One mount in this process's namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    /// Where it is mounted.
    pub path: PathBuf,
    /// The type of its file system, such as `tmpfs`.
    pub file_system: String,
}

/// The flags of `umount2(2)`, as in a `ResetConfiguration`'s `unmountFlags`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UnmountFlags(rustix::mount::UnmountFlags);

impl UnmountFlags {
    /// No flag: a mount that is in use stays.
    pub const NONE: Self = Self(rustix::mount::UnmountFlags::empty());

    /// Reads names such as `MNT_DETACH`.
    pub fn parse(names: &[impl AsRef<str>]) -> Result<Self> {
        use rustix::mount::UnmountFlags as Flags;
        let flag = |name: &str| match name {
            "MNT_FORCE" => Ok(Flags::FORCE),
            "MNT_DETACH" => Ok(Flags::DETACH),
            "MNT_EXPIRE" => Ok(Flags::EXPIRE),
            "UMOUNT_NOFOLLOW" => Ok(Flags::NOFOLLOW),
            other => Err(Error::UnmountFlag(other.into())),
        };
        names.iter().map(|name| flag(name.as_ref())).collect::<Result<_>>().map(Self)
    }
}

/// A file system's size and free space, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    /// Tells one file system from another.
    pub device: u64,
    /// Its size.
    pub capacity: u64,
    /// What is free without the blocks that are reserved for root, as the kubelet counts it.
    pub available: u64,
}

/// The space of the file system on which `path` is, or would be if it were made.
pub fn space(path: impl AsRef<Path>) -> Result<Space> {
    let existing = path.as_ref().ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let device = existing.metadata().at("measure", existing)?.dev();
    let found = rustix::fs::statvfs(existing).at("measure", existing)?;
    let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
    Ok(Space { device, capacity: bytes(found.f_blocks), available: bytes(found.f_bavail) })
}

/// Every mount, in the kernel's order.
pub fn list() -> Result<Vec<Mount>> {
    Ok(parse(&files::read("/proc/self/mountinfo")?))
}

/// Unmounts everything below `directory`, and returns what was. Success means that the kernel lists nothing there now.
///
/// `directory` may be a symlink, and stays mounted if it is a mount point itself.
pub fn unmount_under(directory: impl AsRef<Path>, flags: UnmountFlags) -> Result<Vec<PathBuf>> {
    // MNT_EXPIRE takes two calls, and a mount that is busy now may be free a moment later.
    const PATIENCE: u32 = 5;
    let Some(directory) = optional(std::fs::canonicalize(&directory).at("resolve", directory.as_ref()))? else {
        return Ok(Vec::new());
    };
    let mut unmounted = Vec::new();
    let (mut fewest, mut setbacks) = (usize::MAX, 0);
    let mut failure = None;
    // One mount can hide another, so it may take several rounds.
    loop {
        let left = deepest_first(list()?, &directory);
        let Some(first) = left.first() else { return Ok(unmounted) };
        if left.len() >= fewest {
            setbacks += 1;
            if setbacks == PATIENCE {
                return Err(failure.unwrap_or_else(|| Error::Mounted { path: first.clone() }));
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        fewest = fewest.min(left.len());
        failure = None;
        for path in left {
            match rustix::mount::unmount(&path, flags.0).at("unmount", &path) {
                Ok(()) => unmounted.push(path),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
    }
}

fn deepest_first(mounts: Vec<Mount>, directory: &Path) -> Vec<PathBuf> {
    let paths = mounts.into_iter().map(|mount| mount.path);
    let mut paths: Vec<_> = paths.filter(|path| path.starts_with(directory) && path != directory).collect();
    paths.sort_by_key(|path| std::cmp::Reverse(path.components().count()));
    paths
}

fn parse(mountinfo: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ');
        let path = OsString::from_vec(unescape(fields.nth(4)?)).into();
        let file_system = fields.skip_while(|field| *field != b"-").nth(1)?;
        Some(Mount { path, file_system: String::from_utf8_lossy(file_system).into_owned() })
    };
    mountinfo.split(|byte| *byte == b'\n').filter_map(mount).collect()
}

/// The kernel writes a space, tab, newline or backslash in a path as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let byte;
        (byte, field) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_what_is_below_the_directory_is_chosen() {
        let mounts = parse(
            b"1 0 8:1 / /var/lib/kubelet rw shared:1 master:2 - ext4 /dev/sda1 rw\n\
              2 1 0:5 / /var/lib/kubelet/a\\040b rw - tmpfs tmpfs rw\n\
              3 2 0:6 / /var/lib/kubelet/a\\040b/c rw - nfs4 host:/ rw\n\
              4 0 0:7 / /var/lib/kubelet-data/x rw - tmpfs tmpfs rw\n",
        );
        assert_eq!(mounts[0], Mount { path: "/var/lib/kubelet".into(), file_system: "ext4".into() });
        let chosen = deepest_first(mounts, Path::new("/var/lib/kubelet"));
        assert_eq!(chosen, ["/var/lib/kubelet/a b/c", "/var/lib/kubelet/a b"].map(PathBuf::from));
    }

    #[test]
    fn flags_have_kubeadms_names() {
        assert_eq!(UnmountFlags::parse(&["MNT_FORCE", "MNT_DETACH"]).unwrap().0.bits(), 3);
        assert!(matches!(UnmountFlags::parse(&["lazy"]), Err(Error::UnmountFlag(name)) if name == "lazy"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_path_survives_the_kernels_escaping(path: Vec<u8>) {
            let escape = |byte: &u8| if b" \t\n\\".contains(byte) { format!("\\{byte:03o}").into_bytes() } else { vec![*byte] };
            let escaped: Vec<u8> = path.iter().flat_map(escape).collect();
            let mounts = parse(&[b"1 0 0:1 / ", escaped.as_slice(), b" rw - tmpfs tmpfs rw\n"].concat());
            prop_assert_eq!(mounts[0].path.as_os_str().as_encoded_bytes(), path);
        }
    }
}
