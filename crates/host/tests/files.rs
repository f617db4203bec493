//! Files and mounts on a real kernel.
#![cfg(test)]

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use kubewright_host::Error;
use kubewright_host::files::{self, Changed, PRIVATE, PUBLIC, Pending};
use kubewright_host::mounts::{self, UnmountFlags};
use rustix::fs::{Mode, XattrFlags, getxattr, setxattr};
use rustix::mount::{MountFlags, mount, mount_bind};
use tempfile::tempdir;

#[test]
fn a_write_changes_only_what_is_wrong() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("a/b/file");
    let facts = || fs::metadata(&path).map(|file| (file.mode() & 0o777, file.ino(), file.ctime_nsec())).unwrap();
    assert_eq!(files::write(&path, "one", PRIVATE).unwrap(), Changed::Yes);
    let first = facts();
    assert_eq!(files::write(&path, "one", PRIVATE).unwrap(), Changed::No);
    assert_eq!((facts(), first.0), (first, PRIVATE));
    assert_eq!(files::write(&path, "one", PUBLIC).unwrap(), Changed::No);
    assert_eq!(files::write(&path, "two", PUBLIC).unwrap(), Changed::Yes);
    assert_eq!(files::read(&path).unwrap(), b"two");
    assert_eq!(names(&dir.path().join("a/b")), ["file"]);
}

#[test]
fn a_file_keeps_its_mode_and_an_export_does_not() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("file");
    files::write(&path, "", PRIVATE).unwrap();
    for (had, asked) in [(0o600, PUBLIC), (0o400, PRIVATE), (0o640, PRIVATE), (0o666, PUBLIC)] {
        files::set_mode(&path, had).unwrap();
        assert_eq!(files::write(&path, had.to_string(), asked).unwrap(), Changed::Yes);
        assert_eq!(mode(&path), had);
    }
    files::export(&path, "secret").unwrap();
    assert_eq!(mode(&path), PRIVATE);
}

#[test]
fn a_file_keeps_its_acl() {
    with_own_mounts(|dir| {
        tmpfs(dir);
        let (path, name) = (dir.join("key"), "system.posix_acl_access");
        // The kernel's form of "user::rw-, user:0:r--, group::---, mask::r--, other::---".
        let entries: [(u16, u16, u32); 5] = [(1, 6, !0), (2, 4, 0), (4, 0, !0), (16, 4, !0), (32, 0, !0)];
        let entry = |(tag, bits, id): (u16, u16, u32)| {
            [&tag.to_le_bytes()[..], &bits.to_le_bytes(), &id.to_le_bytes()].concat()
        };
        let acl = [2u32.to_le_bytes().to_vec(), entries.map(entry).concat()].concat();
        files::write(&path, "old", PRIVATE).unwrap();
        setxattr(&path, name, &acl, XattrFlags::empty()).unwrap();
        files::write(&path, "new", PRIVATE).unwrap();
        let mut kept = [0; 44];
        getxattr(&path, name, &mut kept[..]).unwrap();
        assert_eq!((&kept[..], mode(&path)), (&acl[..], 0o640));
    });
}

#[test]
fn new_files_and_directories_obey_the_umask() {
    // The umask is the whole process's.
    with_own_mounts(|dir| {
        rustix::process::umask(Mode::from_raw_mode(0o027));
        files::write(dir.join("a/file"), "", PUBLIC).unwrap();
        assert_eq!([mode(&dir.join("a")), mode(&dir.join("a/file"))], [0o750, 0o640]);
    });
}

#[test]
fn an_export_goes_into_a_pipe_a_device_or_an_open_file() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    files::export(format!("/dev/fd/{}", writer.as_raw_fd()), "piped").unwrap();
    drop(writer);
    assert_eq!(std::io::read_to_string(&mut reader).unwrap(), "piped");
    files::export("/dev/null", "dropped").unwrap();

    let dir = tempdir().unwrap();
    files::write(dir.path().join("log"), "one ", PRIVATE).unwrap();
    let (mut open, mut found) = (File::open(dir.path().join("log")).unwrap(), String::new());
    files::export(format!("/dev/fd/{}", open.as_raw_fd()), "two").unwrap();
    open.read_to_string(&mut found).unwrap();
    assert_eq!(found, "one two");
}

#[test]
fn a_symlink_is_written_through_even_when_it_dangles() {
    let dir = tempdir().unwrap();
    let link = dir.path().join("link");
    symlink("elsewhere/real", &link).unwrap();
    for content in ["one", "two"] {
        files::write(&link, content, PRIVATE).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(dir.path().join("elsewhere/real")).unwrap(), content);
    }
    files::remove(&link).unwrap();
    assert_eq!(names(dir.path()), ["elsewhere"]);
}

#[test]
fn leftovers_are_cleared_and_files_in_progress_are_not() {
    let dir = tempdir().unwrap();
    files::write(dir.path().join("a"), "a", PRIVATE).unwrap();
    let mut pending = Pending::create(dir.path().join("b"), PRIVATE).unwrap();
    pending.append(b"b").unwrap();
    File::create(dir.path().join(".kubewright-tmp-killed")).unwrap();
    assert_eq!(files::list(dir.path()).unwrap(), [dir.path().join("a")]);
    assert_eq!(files::write(dir.path().join("a"), "a", PRIVATE).unwrap(), Changed::No);
    pending.commit().unwrap();
    drop(Pending::create(dir.path().join("a"), PRIVATE).unwrap());
    assert_eq!(names(dir.path()), ["a", "b"]);
}

#[test]
fn racing_writers_never_show_a_mixed_file() {
    let dir = tempdir().unwrap();
    let path = &dir.path().join("new/file");
    std::thread::scope(|scope| {
        for byte in 0..4 {
            scope.spawn(move || {
                for _ in 0..20 {
                    files::write(path, [byte; 9000], PRIVATE).unwrap();
                    let found = files::read(path).unwrap();
                    assert_eq!(found, [found[0]; 9000]);
                }
            });
        }
    });
    assert_eq!(names(&dir.path().join("new")), ["file"]);
}

#[test]
fn only_a_missing_file_counts_as_missing() {
    let dir = tempdir().unwrap();
    let (missing, file) = (dir.path().join("missing"), dir.path().join("file"));
    assert_eq!(files::read_optional(&missing).unwrap(), None);
    assert_eq!((files::remove(&missing).unwrap(), files::empty_dir(&missing).unwrap()), (Changed::No, Changed::No));
    assert!(files::list(&missing).unwrap().is_empty() && !files::exists(&missing).unwrap());
    for error in [files::read_optional(dir.path()).unwrap_err(), files::write(dir.path(), "", PRIVATE).unwrap_err()] {
        assert!(error.to_string().contains(dir.path().to_str().unwrap()), "{error}");
    }
    files::write(&file, "1234", PRIVATE).unwrap();
    assert_eq!(files::read_limited(&file, 4).unwrap(), b"1234");
    assert!(matches!(files::read_limited(&file, 3), Err(Error::TooLarge { .. })));
    assert!(matches!(files::read("/dev/zero"), Err(Error::TooLarge { .. })));
    assert!(files::make_dir(&file, 0o700).is_err());
    files::rename(&file, missing.join("moved")).unwrap();
    assert_eq!(names(&missing), ["moved"]);
}

#[test]
fn a_full_disk_keeps_the_old_file_and_leaves_no_other() {
    with_own_mounts(|dir| {
        tmpfs(dir);
        let path = dir.join("ca.key");
        files::write(&path, "old", PRIVATE).unwrap();
        let error = files::write(&path, vec![1; 1 << 20], PRIVATE).unwrap_err();
        assert!(matches!(&error, Error::DiskFull { path: named, .. } if *named == path), "{error}");
        assert_eq!((files::read(&path).unwrap(), names(dir)), (b"old".into(), vec!["ca.key".into()]));
    });
}

#[test]
fn emptying_spares_what_mounts_and_symlinks_lead_to() {
    with_own_mounts(|dir| {
        let (volume, kubelet) = (dir.join("volume"), dir.join("kubelet"));
        for file in ["volume/data", "kubelet/pods/a/file", "kubelet/pods/bound/hidden", "kubelet/z"] {
            files::write(dir.join(file), "", PRIVATE).unwrap();
        }
        symlink(&volume, kubelet.join("link")).unwrap();
        mount_bind(&volume, kubelet.join("pods/bound")).unwrap();

        let error = files::empty_dir(&kubelet).unwrap_err();
        assert!(matches!(&error, Error::Mounted { path } if path.ends_with("pods/bound")), "{error}");
        assert_eq!([names(&kubelet), names(&kubelet.join("pods")), names(&volume)], [["pods"], ["bound"], ["data"]]);

        mounts::unmount_under(&kubelet, UnmountFlags::NONE).unwrap();
        assert_eq!(files::empty_dir(&kubelet).unwrap(), Changed::Yes);
        assert_eq!((names(&kubelet).len(), names(&volume).len()), (0, 1));
    });
}

#[test]
fn nested_hidden_and_busy_mounts_are_undone() {
    with_own_mounts(|dir| {
        let kubelet = dir.join("kubelet");
        // The second "a b" hides the two mounts before it.
        for path in ["", "a b", "a b/c", "a b", "busy"] {
            tmpfs(&kubelet.join(path));
        }
        symlink(&kubelet, dir.join("link")).unwrap();
        let _open = File::create(kubelet.join("busy/file")).unwrap();
        let mounted = || mounts::list().unwrap().iter().filter(|mount| mount.path.starts_with(&kubelet)).count();

        let error = mounts::unmount_under(dir.join("link"), UnmountFlags::NONE).unwrap_err().to_string();
        assert!(error.contains("kubelet/busy: Device or resource busy"), "{error}");
        assert_eq!(mounted(), 2);
        let detach = UnmountFlags::parse(&["MNT_DETACH"]).unwrap();
        assert_eq!(mounts::unmount_under(&kubelet, detach).unwrap(), [kubelet.join("busy")]);
        assert_eq!(mounted(), 1);
    });
}

/// Runs the calling test again in a user and mount namespace of its own, and `test` there.
fn with_own_mounts(test: fn(&Path)) {
    const DIRECTORY: &str = "KUBEWRIGHT_TEST_MOUNTS";
    if let Some(dir) = std::env::var_os(DIRECTORY) {
        return test(Path::new(&dir));
    }
    let dir = tempdir().unwrap();
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(DIRECTORY, dir.path().canonicalize().unwrap())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn tmpfs(path: &Path) {
    fs::create_dir_all(path).unwrap();
    mount("tmpfs", path, "tmpfs", MountFlags::empty(), c"size=64k").unwrap();
}

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn only_a_missing_file_has_no_ctime() {
    let dir = tempfile::tempdir().unwrap();
    let [file, missing, circle] = ["file", "missing", "circle"].map(|name| dir.path().join(name));
    files::write(&file, "a", PUBLIC).unwrap();
    symlink(&circle, &circle).unwrap();
    assert!(files::changed(&file).unwrap() >= files::modified(&file));
    assert_eq!(files::changed(missing).unwrap(), None);
    assert!(files::changed(circle).unwrap_err().to_string().contains("circle"));
}
