//! The installed kubelet program. Its service is a matter for [`crate::systemd`].

use crate::{Error, Result, command};

/// The version of the kubelet on `PATH`, such as `v1.34.3`.
pub fn version() -> Result<String> {
    let output = command::output("kubelet", &["--version"])?;
    let version = output.trim().strip_prefix("Kubernetes ").map(str::to_owned);
    version.ok_or_else(|| Error::Command {
        command: "kubelet --version".into(),
        detail: format!("it printed {:?}, which is not a version", output.trim()),
    })
}

/// The file that [`version`] runs.
pub fn program() -> Option<std::path::PathBuf> {
    command::find("kubelet")
}
