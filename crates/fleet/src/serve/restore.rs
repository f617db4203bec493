//! One host's part in `fleet restore`.

use std::net::IpAddr;

use features::snapshot::superseded;
use host::files;
use node::{Report, Result};

use super::{child::Child, connection::upload};
use crate::protocol::Settings;

pub async fn run(
    validate: bool,
    settings: &Settings,
    name: Option<String>,
    address: Option<IpAddr>,
    report: &dyn Report,
) -> Result {
    let restore = Child::installed(&["etcd", "snapshot", "restore", "--yes", &upload("snapshot").to_string_lossy()]);
    let restore = if validate { restore.word("--validate") } else { restore };
    let restore = restore.flag("node-name", name).flag("apiserver-advertise-address", address);
    restore.flag("cri-socket", settings.cri_socket.as_ref()).ignoring(settings).run(report).await.map(drop)
}

/// The member's manifest moves out of the kubelet's sight, so a reboot does not bring it back.
pub async fn stop_control_plane() -> Result {
    let _lock = workflow::lock_host(&node::Silent)?;
    if files::exists(render::pods::Component::Etcd.manifest_path())? {
        superseded::stop_member(&node::this_node::read()?.cri_socket).await?;
    }
    Ok(())
}
