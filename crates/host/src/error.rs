use std::io;
use std::path::{Path, PathBuf};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong on the host. Each message is complete, so none has a `source`.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot {action} {}: its disk is full\n  free some space and run the same command again", path.display())]
    DiskFull { action: &'static str, path: PathBuf },
    #[error("{} is larger than the limit of {limit} bytes", path.display())]
    TooLarge { path: PathBuf, limit: u64 },
    #[error("{} is still mounted, so it was left as it is", path.display())]
    Mounted { path: PathBuf },
    #[error("unknown unmount flag {0:?}: use MNT_FORCE, MNT_DETACH, MNT_EXPIRE or UMOUNT_NOFOLLOW")]
    UnmountFlag(String),
    #[error("`{command}` failed: {detail}")]
    Command { command: String, detail: String },
    #[error("cannot list this host's addresses: {0}")]
    Addresses(io::Error),
    #[error("no default route leads through an interface with a usable {0} address")]
    NoDefaultAddress(&'static str),
    #[error("found more than one container runtime ({})\n  choose one with --cri-socket or criSocket", .0.join(", "))]
    ManyRuntimes(Vec<String>),
    #[error("the container runtime at {endpoint} failed to {action}: {detail}")]
    Cri { endpoint: String, action: String, detail: String },
}

impl Error {
    /// Whether a file or program did not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Self {
        let (path, cause) = (path.to_owned(), cause.into());
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { action, path },
            _ => Self::Io { action, path, cause },
        }
    }
}

/// Adds to an I/O error what was being done, and to which path.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, cause))
    }
}

/// Turns "no such file", and only that, into `None`.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
