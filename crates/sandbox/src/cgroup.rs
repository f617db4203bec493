//! The one cgroup v2 group that a host's systemd needs. No controller is enabled and no v1 hierarchy is touched.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::At;
use crate::progress::{Look, wait};
use crate::{Error, OWNER, Result, files, tool};

const FREEZER: &str = "cgroup.freeze";

/// Where the group of the host that lives in `dir` goes: below this process's own, so within the same limits.
pub fn path_for(dir: &Path) -> Result<PathBuf> {
    let read = |path| std::fs::read_to_string(path).at("read", path);
    let own = own_group(&read("/proc/self/mounts")?, &read("/proc/self/cgroup")?);
    let own = own.ok_or_else(|| Error::Invalid("the sandbox needs a mounted cgroup v2 hierarchy".into()))?;
    Ok(own.join(format!("kubewright-{}", tool::fingerprint(&dir.to_string_lossy())?)))
}

fn own_group(mounts: &str, groups: &str) -> Option<PathBuf> {
    let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, target, "cgroup2", ..] => Some(target),
        _ => None,
    })?;
    Some(Path::new(mount).join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// Makes the group and delegates it to the hosts' root.
pub fn create(group: &Path) -> Result<()> {
    files::create_dir(group)?;
    ["", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"]
        .iter()
        .try_for_each(|file| std::os::unix::fs::chown(group.join(file), Some(OWNER), Some(OWNER)).at("delegate", group))
}

/// Lets the hosts' root pause the group.
pub fn delegate_freezer(group: &Path) -> Result<()> {
    std::os::unix::fs::chown(group.join(FREEZER), Some(OWNER), Some(OWNER)).at("delegate", group)
}

/// Pauses every process of the group, or lets them go on.
pub fn freeze(group: &Path, frozen: bool) -> Result<()> {
    let file = File::options().write(true).open(group.join(FREEZER));
    file.and_then(|mut file| file.write_all(if frozen { b"1" } else { b"0" })).at("pause", group)
}

/// Removes the group and those below it, as soon as their last process has gone.
pub fn remove(group: &Path) -> Result<()> {
    wait(&format!("{} to empty", group.display()), Duration::from_secs(60), Duration::from_millis(20), || {
        Ok(remove_tree(group).map_or_else(|error| Look::NotYet(error.to_string()), |()| Look::Done))
    })
}

fn remove_tree(group: &Path) -> Result<()> {
    files::list(group)?.iter().filter(|entry| entry.is_dir()).try_for_each(|child| remove_tree(child))?;
    match std::fs::remove_dir(group) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.at("remove", group),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_v2_hierarchy_is_considered() {
        let v1 = "cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0\n";
        let hybrid = format!("{v1}cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n");
        let groups = "1:cpu:/other\n0::/user.slice\n";
        assert_eq!(own_group(&hybrid, groups), Some("/sys/fs/cgroup/unified/user.slice".into()));
        assert_eq!(own_group(v1, groups), None);
    }
}
