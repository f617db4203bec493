//! What keeps two `fleet` runs apart. It needs no API, and the kernel ends it with its holder.

use std::{path::Path, time::Duration};

use host::{
    files,
    lock::{self, Attempt, Lock},
};
use node::{Delays, Report, Result};

use super::connection::UPLOADS;

const DIR: &str = "/run/kubewright-fleet";
const RETRY: Duration = Duration::from_millis(200);

pub struct FleetLock(#[expect(dead_code, reason = "it is held until dropped")] Lock);

impl FleetLock {
    /// Waits for any other run, or for the work that a lost one has left to finish.
    pub async fn acquire(holder: &str, report: &dyn Report) -> Result<Self> {
        let (delays, record) = (Delays::new(report), Path::new(DIR).join("holder"));
        loop {
            if let Attempt::Acquired(lock) = lock::try_acquire(Path::new(DIR).join("lock"))? {
                files::write(record, holder, files::PRIVATE)?;
                files::empty_dir(UPLOADS)?;
                remove_other_builds();
                return Ok(Self(lock));
            }
            let other = files::read_optional(&record)?.unwrap_or_default();
            delays.note(format!("Waiting for the fleet command of {} to end", String::from_utf8_lossy(&other)));
            tokio::time::sleep(RETRY).await;
        }
    }
}

impl Drop for FleetLock {
    fn drop(&mut self) {
        files::empty_dir(UPLOADS).ok();
    }
}

/// This host's [`crate::protocol::Hello::identity`].
pub fn identity() -> Result<String> {
    let (_lock, path) = (lock::acquire(Path::new(DIR).join("identity.lock"))?, Path::new(DIR).join("identity"));
    if !files::exists(&path)? {
        files::write(&path, hex::encode(pki::random::<16>()?), files::PRIVATE)?;
    }
    Ok(String::from_utf8(files::read(path)?)?)
}

/// Deletes the binaries that other workstations have sent, except one that may be arriving just now.
fn remove_other_builds() {
    let Ok(own) = std::env::current_exe() else { return };
    let is_old =
        |path: &Path| files::modified(path).is_some_and(|at| jiff::Timestamp::now().duration_since(at).as_hours() > 0);
    let builds = own.parent().filter(|it| it.ends_with("kubewright/fleet")).into_iter().flat_map(files::list).flatten();
    builds.filter(|path| *path != own && is_old(path)).for_each(|path| drop(files::remove(path)));
}
