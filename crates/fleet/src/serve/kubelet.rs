//! The kubelet's program and unit.

use std::path::{Path, PathBuf};

use config::Version;
use host::{command, files, systemd};
use node::{Failure, Report, Result, kubelet::UNIT};

use super::{install, packages::Package};
use crate::plan::release;

/// Where the drop-in expects it.
const DEFAULT_PATH: &str = "/usr/bin/kubelet";
const UNIT_FILE: &str = "/etc/systemd/system/kubelet.service";
const UNIT_TEXT: &str = "\
[Unit]
Description=The Kubernetes node agent
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
";

/// The kubelet that this host's unit runs, or would run.
pub struct Kubelet {
    path: PathBuf,
    /// The unit's command line, which is empty if there is no unit.
    command_line: String,
    pub package: Option<Package>,
}

impl Kubelet {
    pub fn find() -> Result<Self> {
        let command_line = command::output("systemctl", &["show", "--value", "--property=ExecStart", UNIT])?;
        let started = command_line.split(' ').find_map(|word| word.strip_prefix("path=")).map(PathBuf::from);
        let path = started.filter(|path| path.ends_with("kubelet")).unwrap_or(DEFAULT_PATH.into());
        Ok(Self { package: Package::owning(&path), path, command_line })
    }

    pub fn version(&self) -> Option<Version> {
        command::output(self.path.to_str()?, &["--version"]).ok()?.trim().strip_prefix("Kubernetes ")?.parse().ok()
    }

    /// Whether the unit is enabled, and has a command line of its own or reads the files that `init` and `join` write.
    pub fn has_unit(&self) -> Result<bool> {
        Ok(self.has_arguments() && systemd::state(UNIT)?.enabled)
    }

    pub fn set_up_unit(&self) -> Result {
        if !systemd::state(UNIT)?.exists() {
            files::write(UNIT_FILE, UNIT_TEXT, files::PUBLIC)?;
        }
        if !self.has_arguments() {
            let drop_in = render::assets::kubelet_drop_in();
            files::write(
                drop_in.path,
                drop_in.text.replace(DEFAULT_PATH, &self.path.to_string_lossy()),
                files::PUBLIC,
            )?;
        }
        systemd::daemon_reload()?;
        Ok(systemd::enable(UNIT)?)
    }

    /// Installs the package, or else the uploaded program. It restarts nothing.
    pub fn install(&self, version: &Version) -> Result {
        match &self.package {
            Some(package) => package.install(version, false)?,
            None => install::uploaded("kubelet", &self.path)?,
        }
        match self.version() {
            Some(found) if release(&found) == release(version) => Ok(()),
            Some(found) => Err(Failure::new(format!("the new kubelet is {found}, not {version}"))),
            None => Err(Failure::new(format!("the new {} does not run on this host", self.path.display()))),
        }
    }

    /// Keeps the present program for [`Self::put_back`], unless an interrupted run has kept an older one.
    pub fn keep(&self) -> Result {
        if self.package.is_none() && !self.kept().is_symlink() && !self.kept().exists() {
            let failed = |error| Failure::new(format!("could not keep {}: {error}", self.path.display()));
            std::fs::hard_link(&self.path, self.kept()).map_err(failed)?;
        }
        Ok(())
    }

    pub fn put_back(&self, version: Option<&Version>) -> Result {
        match (&self.package, version) {
            (Some(package), Some(version)) => package.install(version, false),
            (Some(_), None) => Err(Failure::new("the earlier version of the kubelet is unknown")),
            // If both names are one file, a rename does nothing.
            (None, _) => files::rename(self.kept(), &self.path).map_err(Failure::from).and_then(|()| self.forget()),
        }
    }

    pub fn forget(&self) -> Result {
        Ok(files::remove(self.kept()).map(drop)?)
    }

    fn kept(&self) -> PathBuf {
        Path::new(&self.path).with_file_name(".kubelet-before-upgrade")
    }

    fn has_arguments(&self) -> bool {
        let words = self.command_line.split(" ; ").find_map(|part| part.strip_prefix("argv[]="));
        words.is_some_and(|words| words.contains(' '))
    }
}

/// Has the package manager download a kubelet, so that a missing one stops an upgrade before it begins.
pub fn fetch(version: &Version, report: &dyn Report) -> Result {
    report.say(&format!("downloading the kubelet {version}"));
    Kubelet::find()?.package.map_or(Ok(()), |package| package.install(version, true))
}
