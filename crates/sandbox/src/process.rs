//! Keeps track of the processes that outlive the command that started them.
//!
//! Such a process first waits for [`release`], which comes only once it is on record. If its starter dies before that,
//! it ends by itself. So no kill leaves a process that `down` cannot find.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::error::At;
use crate::progress::{Look, wait};
use crate::{Error, Result, files};

/// Notes a process in the file `record`.
pub fn record(record: &Path, pid: i32) -> Result<()> {
    files::write(record, format!("{pid} {}", birth(pid).unwrap_or_default()))
}

/// The process in `record`, if it still runs. Another process with the same id does not count.
pub fn recorded(record: &Path) -> Option<i32> {
    let text = std::fs::read_to_string(record).ok()?;
    let (pid, born) = text.split_once(' ')?;
    let pid = pid.parse().ok()?;
    (birth(pid)? == born).then_some(pid)
}

/// Kills the process in `record` and waits for its end.
pub fn kill(record: &Path) -> Result<()> {
    let Some(pid) = recorded(record).and_then(Pid::from_raw) else { return Ok(()) };
    // The handle is taken first and checked second, so the signal cannot reach a successor.
    let sent = pidfd_open(pid, PidfdFlags::empty())
        .and_then(|handle| recorded(record).map_or(Ok(()), |_| pidfd_send_signal(handle, Signal::KILL)));
    if sent != Err(Errno::SRCH) {
        sent.at("kill the process in", record)?;
    }
    wait(&format!("process {pid} to end"), Duration::from_secs(60), Duration::from_millis(10), || {
        Ok(recorded(record).map_or(Look::Done, |_| Look::NotYet(String::new())))
    })
}

/// Lets a child go on from [`await_release`].
pub fn release(child: &mut Child) -> std::io::Result<()> {
    child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(b"\n"))
}

pub fn await_release() -> Result<()> {
    std::io::stdin().read_exact(&mut [0]).map_err(|_| Error::Invalid("the command that started this has ended".into()))
}

/// The boot of the machine and the clock tick at which a live process started.
fn birth(pid: i32) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", start_time(&stat)?, boot.trim()))
}

fn start_time(stat: &str) -> Option<&str> {
    // The program's name comes second and may hold anything.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let state = fields.next()?;
    fields.nth(18).filter(|_| !matches!(state, "Z" | "X"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_killed_only_under_its_own_start_time() {
        let dir = tempfile::tempdir().unwrap();
        let (own, stale) = (dir.path().join("own"), dir.path().join("stale"));
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let pid = i32::try_from(child.id()).unwrap();
        record(&own, pid).unwrap();
        files::write(&stale, files::read(&own).unwrap().unwrap().replacen(' ', " 1", 1)).unwrap();

        kill(&stale).unwrap();
        assert_eq!((recorded(&stale), recorded(&own)), (None, Some(pid)));

        kill(&own).unwrap();
        assert_eq!(recorded(&own), None);
        assert!(!child.wait().unwrap().success());
    }

    #[test]
    fn the_start_time_is_found_behind_any_name() {
        let stat = "7 (a) b (c) S 1 7 7 0 -1 4194560 9 0 0 0 0 0 0 0 20 0 1 0 4242 8 9";
        assert_eq!(start_time(stat), Some("4242"));
        assert_eq!(start_time(&stat.replace(" S ", " Z ")), None);
        assert_eq!(start_time("7 (a) S 1"), None);
    }
}
