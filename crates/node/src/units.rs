//! The systemd units that run this binary.

use std::path::{Path, PathBuf};

use host::{files, systemd};

use crate::{Failure, Result};

const UNIT_DIR: &str = "/etc/systemd/system";
/// Where the binary is copied if it was started from a place that may not last, such as `/tmp` or a home directory.
const KEPT_BINARY: &str = "/opt/kubewright/kubewright";

/// One of our services.
pub struct Unit<'a> {
    /// Its name, without `.service`.
    pub name: &'static str,
    /// Its `Description=`.
    pub description: &'static str,
    /// The arguments that the binary is started with.
    pub arguments: &'static str,
    /// Its `Environment=`, which needs no quoting.
    pub environment: Option<&'a str>,
}

impl Unit<'_> {
    /// Has the service run now and after each boot. `restart` says that its inputs have changed.
    pub fn install(&self, restart: bool) -> Result {
        let changed = files::write(self.path(), self.text(&lasting_binary()?), files::PUBLIC)?.is_yes();
        let state = systemd::state(self.name)?;
        if changed || !state.enabled {
            systemd::enable(self.name)?;
        }
        if changed || restart || !state.is_active() {
            systemd::restart(self.name)?;
        }
        Ok(())
    }

    /// Whether the service is installed.
    pub fn exists(&self) -> Result<bool> {
        Ok(files::exists(self.path())?)
    }

    /// Whether systemd has yet to be told to start the service at boot.
    pub fn needs_enabling(&self) -> Result<bool> {
        Ok(systemd::is_running() && !systemd::state(self.name)?.enabled)
    }

    /// Stops and removes the service, and says whether there was one.
    pub fn remove(&self) -> Result<bool> {
        if !self.exists()? {
            return Ok(false);
        }
        if systemd::is_running() {
            systemd::disable(self.name)?;
            systemd::stop(self.name)?;
        }
        files::remove(self.path())?;
        if systemd::is_running() {
            systemd::daemon_reload()?;
        }
        Ok(true)
    }

    fn path(&self) -> String {
        format!("{UNIT_DIR}/{}.service", self.name)
    }

    fn text(&self, binary: &str) -> String {
        let Self { description, arguments, .. } = self;
        let environment = self.environment.map(|variables| format!("Environment={variables}\n")).unwrap_or_default();
        format!(
            "[Unit]\nDescription={description}\nBefore=kubelet.service\nStartLimitIntervalSec=0\n\n\
             [Service]\nExecStart={binary} {arguments}\n{environment}Restart=always\nRestartSec=1\n\
             LimitNOFILE=65536\nNoNewPrivileges=yes\n\n[Install]\nWantedBy=multi-user.target\n"
        )
    }
}

/// Removes the copy of the binary that units were given, if one was made.
pub fn remove_kept_binary() -> Result {
    files::remove(KEPT_BINARY)?;
    Ok(())
}

/// A path to this binary that will be there after a reboot, and needs no quoting in a unit.
fn lasting_binary() -> Result<String> {
    let own = std::env::current_exe().map_err(|error| Failure::new(format!("could not find this binary: {error}")))?;
    if let Some(installed) = installed(&own) {
        return Ok(installed.to_owned());
    }
    files::write(KEPT_BINARY, files::read(PathBuf::from("/proc/self/exe"))?, 0o755)?;
    Ok(KEPT_BINARY.to_owned())
}

fn installed(path: &Path) -> Option<&str> {
    let plain = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    path.to_str().filter(plain).filter(|_| path.starts_with("/usr") || path.starts_with("/opt"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_restarted_however_it_ends() {
        let text = Unit { name: "a", description: "b", arguments: "c", environment: None }.text("/usr/bin/kubewright");
        assert!(text.contains("\nRestart=always\n") && !text.contains("RestartPreventExitStatus"), "{text}");
    }

    #[test]
    fn only_a_plain_path_in_a_system_directory_goes_into_a_unit() {
        assert!(installed(Path::new("/usr/local/bin/kubewright")).is_some());
        for path in ["/tmp/kubewright", "/usr2/kubewright", "/opt/a b/kubewright", "/opt/%n", "/usr/x (deleted)"] {
            assert_eq!(installed(Path::new(path)), None);
        }
    }
}
