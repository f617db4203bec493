//! The container runtime of a host that is to become a node. One that works is left alone.

use std::{path::Path, time::Duration};

use cluster::Deadline;
use host::{
    command,
    cri::{self, Runtime},
    files, systemd,
};
use node::{Failure, Result};

use super::install;
use crate::{
    programs::RUNTIME,
    protocol::{Need, Settings},
};

pub const CONFIG: &str = "/etc/containerd/config.toml";
const UNIT: &str = "containerd";
const UNIT_FILE: &str = "/etc/systemd/system/containerd.service";
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub fn socket(settings: &Settings) -> Result<String> {
    let of_node = || node::this_node::read().ok().map(|node| node.cri_socket);
    let written = settings.cri_socket.as_ref().map(|socket| format!("unix://{}", socket.trim_start_matches("unix://")));
    of_node().or(written).map_or_else(|| Ok(cri::detect_endpoint()?), Ok)
}

pub async fn need(settings: &Settings) -> Result<Option<Need>> {
    let Err(why) = check(settings).await else { return Ok(None) };
    if !socket(settings)?.ends_with("/run/containerd/containerd.sock") {
        return Err(Failure::new(format!("its container runtime is not containerd, and needs repair: {why}")));
    }
    Ok(Some(if command::find("containerd").is_some() { Need::RuntimeSettings } else { Need::Containerd }))
}

/// Installs the uploaded programs. containerd goes last, as it is what a later run looks for.
pub fn install() -> Result {
    let missing = RUNTIME.into_iter().rev().filter(|name| command::find(name).is_none());
    missing.into_iter().try_for_each(|name| install::uploaded(name, &Path::new("/usr/local/bin").join(name)))
}

/// Starts containerd, and changes its configuration only if it does not work with that. `is_supplied` says that the
/// fleet's file has one, which is never changed.
pub async fn start(settings: &Settings, pause: &str, is_supplied: bool) -> Result {
    if !systemd::state(UNIT)?.exists() {
        let program = command::find("containerd").ok_or_else(|| Failure::new("there is no containerd"))?;
        files::write(UNIT_FILE, unit(&program), files::PUBLIC)?;
        systemd::daemon_reload()?;
    }
    systemd::enable(UNIT)?;
    let before = files::read_optional(CONFIG)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if let Some(before) = before.as_ref().filter(|text| is_supplied || !says_nothing(text)) {
        let Err(why) = restart(settings).await else { return Ok(()) };
        let dump = command::output("containerd", &["config", "dump"]).unwrap_or_default();
        let Some(next) = with_systemd_driver(before).or_else(|| with_systemd_driver(&dump)).filter(|_| !is_supplied)
        else {
            return Err(why.line(format!("repair {CONFIG}")));
        };
        return reconfigure(settings, Some(before), &next).await;
    }
    reconfigure(settings, before.as_ref(), &configuration(pause, !uses_cgroupfs(settings)?)).await
}

async fn reconfigure(settings: &Settings, before: Option<&String>, next: &str) -> Result {
    if let Some(before) = before {
        files::write(format!("{CONFIG}.before-kubewright"), before, files::PRIVATE)?;
    }
    files::write(CONFIG, next, files::PUBLIC)?;
    restart(settings).await
}

async fn restart(settings: &Settings) -> Result {
    let log = || systemd::journal(UNIT, jiff::Timestamp::UNIX_EPOCH, 3).unwrap_or_default();
    systemd::restart(UNIT).map_err(|error| Failure::from(error).lines(log()))?;
    // Its CRI plugin refuses calls for a moment after the unit has started.
    let socket = socket(settings)?;
    let answers = async || Runtime::connect(&socket).await?.status().await;
    let is_starting = |error: &host::Error| !error.to_string().contains("unknown service");
    Deadline::after(START_TIMEOUT).retry(answers, is_starting).await.ok();
    check(settings).await.map_err(|why| why.lines(log()))
}

async fn check(settings: &Settings) -> Result {
    let status = Runtime::connect(&socket(settings)?).await?.status().await?;
    if let Some(why) = status.not_ready {
        return Err(Failure::new(format!("the container runtime is not ready: {why}")));
    } else if status.cgroup_driver == Some("cgroupfs") && !status.dictates_cgroup_driver && !uses_cgroupfs(settings)? {
        return Err(Failure::new("the container runtime has the cgroup driver cgroupfs, and the kubelet systemd"));
    }
    Ok(())
}

fn uses_cgroupfs(settings: &Settings) -> Result<bool> {
    Ok(settings.uses_cgroupfs || node::kubelet::flag("cgroup-driver")?.is_some_and(|driver| driver == "cgroupfs"))
}

/// Whether a configuration does no more than turn CRI off, as that of Docker's package.
fn says_nothing(text: &str) -> bool {
    text.lines()
        .map(str::trim)
        .all(|line| ["#", "version", "disabled_plugins"].iter().any(|it| line.starts_with(it)) || line.is_empty())
}

fn with_systemd_driver(text: &str) -> Option<String> {
    let is_off = |line: &str| line.split_whitespace().collect::<String>() == "SystemdCgroup=false";
    let line = |line: &str| if is_off(line) { line.replace("false", "true") } else { line.to_owned() } + "\n";
    text.lines().any(is_off).then(|| text.lines().map(line).collect())
}

/// In version 2 of the format, which containerd 1.7 and 2 both read.
fn configuration(pause: &str, systemd_driver: bool) -> String {
    let (cri, pause) = (r#"plugins."io.containerd.grpc.v1.cri""#, serde_json::json!(pause));
    format!(
        "version = 2\n\n[{cri}]\nsandbox_image = {pause}\n\n\
         [{cri}.registry]\nconfig_path = \"/etc/containerd/certs.d\"\n\n\
         [{cri}.containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n\n\
         [{cri}.containerd.runtimes.runc.options]\nSystemdCgroup = {systemd_driver}\n"
    )
}

fn unit(program: &Path) -> String {
    format!(
        "[Unit]\nDescription=The container runtime\nAfter=network.target local-fs.target\n\n\
         [Service]\nType=notify\nExecStart={}\nRestart=always\nRestartSec=5\n\
         # Containers have cgroups of their own, and outlive a restart.\nDelegate=yes\nKillMode=process\n\
         TasksMax=infinity\nLimitNPROC=infinity\nOOMScoreAdjust=-999\n\n[Install]\nWantedBy=multi-user.target\n",
        program.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_configuration_changes_in_one_line_or_not_at_all() {
        assert!(says_nothing("# Docker\n\ndisabled_plugins = [\"cri\"]\n"));
        assert!(!says_nothing("version = 2\nroot = \"/data\"\n"));
        let own = |on| format!("root = \"/data\"\n  SystemdCgroup =  {on}\nother = false\n");
        assert_eq!(with_systemd_driver(&own(false)), Some(own(true)));
        assert_eq!(with_systemd_driver("# SystemdCgroup = false\n"), None);
    }
}
