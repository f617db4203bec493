//! Units, through `systemctl` and `journalctl`. A unit's name may leave out `.service`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use crate::{Result, command};

/// What systemd knows about a unit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UnitState {
    /// `loaded`, `not-found`, `masked` and so on.
    pub load: String,
    /// `active`, `activating`, `inactive`, `failed` and so on.
    pub active: String,
    /// `running`, `auto-restart`, `dead` and so on.
    pub sub: String,
    /// Whether it starts at boot.
    pub enabled: bool,
    /// Whether its files have changed since systemd read them.
    pub needs_reload: bool,
    /// How often systemd has restarted it since it was last started by hand.
    pub restarts: u32,
    /// Its main process, while it has one.
    pub main_pid: Option<u32>,
    /// How its main process ended, unless it is running or never ran. A signal counts as 128 plus its number.
    pub exit_status: Option<i32>,
    /// Identifies its present run.
    pub invocation: String,
    /// When the main process was started, if it is running.
    pub running_since: Option<Timestamp>,
}

impl UnitState {
    /// Whether there is such a unit.
    pub fn exists(&self) -> bool {
        self.load != "not-found"
    }

    /// Whether it is up now. A unit that waits to be restarted is not.
    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading" | "refreshing")
    }
}

/// Whether systemd is this host's init system.
pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Starts a unit, unless it is running.
pub fn start(unit: &str) -> Result<()> {
    act("start", unit)
}

/// Stops a unit and waits until it has stopped.
pub fn stop(unit: &str) -> Result<()> {
    act("stop", unit)
}

/// Restarts a unit, or starts it. A changed unit file needs [`daemon_reload`] first.
pub fn restart(unit: &str) -> Result<()> {
    act("restart", unit)
}

/// Makes a unit start at boot.
pub fn enable(unit: &str) -> Result<()> {
    act("enable", unit)
}

/// Keeps a unit from starting at boot.
pub fn disable(unit: &str) -> Result<()> {
    act("disable", unit)
}

/// Forgets a unit's failure and its count of restarts, which also lifts its start limit.
pub fn reset_failed(unit: &str) -> Result<()> {
    // systemd unloads an idle unit and then refuses this, though there is nothing left to forget.
    act("reset-failed", unit).or_else(|error| if state(unit)?.active == "inactive" { Ok(()) } else { Err(error) })
}

/// Makes systemd read its unit files again.
pub fn daemon_reload() -> Result<()> {
    command::output("systemctl", &["--no-ask-password", "daemon-reload"]).map(drop)
}

/// The state of a unit. One that does not exist has a state too.
pub fn state(unit: &str) -> Result<UnitState> {
    let properties = "--property=LoadState,ActiveState,SubState,UnitFileState,NeedDaemonReload,NRestarts,InvocationID,MainPID,ExecMainCode,ExecMainStatus,ExecMainStartTimestampMonotonic";
    command::output("systemctl", &["show", properties, "--", unit]).map(|text| parse_state(&text))
}

/// The file that defines a unit, and its drop-ins.
pub fn unit_files(unit: &str) -> Result<Vec<PathBuf>> {
    let text = command::output("systemctl", &["show", "--value", "--property=FragmentPath,DropInPaths", "--", unit])?;
    Ok(text.split_whitespace().map(PathBuf::from).collect())
}

/// The last `lines` that a unit logged at or after `since`, oldest first, with systemd's own remarks about it.
pub fn journal(unit: &str, since: Timestamp, lines: usize) -> Result<Vec<String>> {
    let (unit, count) = (format!("--unit={unit}"), format!("--lines={lines}"));
    let since = format!("--since=@{}.{:06}", since.as_second(), since.subsec_microsecond());
    // Without --reverse, some versions count the lines from `since` onwards.
    let text =
        command::output("journalctl", &[&unit, &since, &count, "--reverse", "--output=cat", "--quiet", "--all"])?;
    Ok(text.lines().rev().map(str::to_owned).collect())
}

fn act(verb: &str, unit: &str) -> Result<()> {
    command::output("systemctl", &["--no-ask-password", verb, "--", unit]).map(drop)
}

/// Older versions of systemd give the time of day only to the second.
fn from_monotonic(microseconds: u64) -> Option<Timestamp> {
    let uptime = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Monotonic)).ok()?;
    Timestamp::now().checked_sub(uptime.checked_sub(Duration::from_micros(microseconds))?).ok()
}

fn parse_state(text: &str) -> UnitState {
    let get = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default();
    let status = get("ExecMainStatus").parse::<u8>().ok().map(i32::from);
    UnitState {
        load: get("LoadState").into(),
        active: get("ActiveState").into(),
        sub: get("SubState").into(),
        enabled: matches!(get("UnitFileState"), "enabled" | "enabled-runtime" | "static" | "generated" | "indirect"),
        needs_reload: get("NeedDaemonReload") != "no",
        restarts: get("NRestarts").parse().unwrap_or_default(),
        invocation: get("InvocationID").into(),
        main_pid: get("MainPID").parse().ok().filter(|pid| *pid != 0),
        running_since: get("ExecMainStartTimestampMonotonic")
            .parse()
            .ok()
            .filter(|_| get("SubState") == "running")
            .and_then(from_monotonic),
        // These are the codes of waitid(2): exited, killed, dumped core.
        exit_status: match get("ExecMainCode") {
            "1" => status,
            "2" | "3" => status.map(|signal| 128 + signal),
            _ => None,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_loop_is_not_active() {
        let state = parse_state(
            "MainPID=0\nNRestarts=35\nExecMainCode=1\nExecMainStatus=1\nLoadState=loaded\n\
             ActiveState=activating\nSubState=auto-restart\nUnitFileState=enabled\n",
        );
        assert!(state.exists() && state.enabled && !state.is_active());
        assert_eq!((state.restarts, state.main_pid, state.exit_status), (35, None, Some(1)));
    }

    #[test]
    fn an_exit_status_tells_running_from_killed() {
        assert_eq!(parse_state("MainPID=7\nExecMainCode=0\nExecMainStatus=0").exit_status, None);
        assert_eq!(parse_state("ExecMainCode=2\nExecMainStatus=9").exit_status, Some(137));
        assert!(!parse_state("LoadState=not-found\nUnitFileState=").exists());
    }
}
