//! One host's part in `fleet restore`.

use std::net::IpAddr;

use features::snapshot::superseded;
use host::files;
use node::{Report, Result, etcd::LocalEtcdMember};

use super::{child::Child, connection::upload};
use crate::protocol::Settings;

pub async fn run(settings: &Settings, name: Option<String>, address: Option<IpAddr>, report: &dyn Report) -> Result {
    let restore = Child::installed(&["etcd", "snapshot", "restore", "--yes", &upload("snapshot").to_string_lossy()]);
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

/// That data may be newer than the snapshot, and the only copy.
pub fn set_data_aside(report: &dyn Report) -> Result {
    let member = superseded::stopped_manifest()?.as_ref().map(LocalEtcdMember::of);
    if let Some(LocalEtcdMember { data_dir, .. }) = member.filter(LocalEtcdMember::has_data) {
        let name = format!("before-restore-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        // A rename cannot leave a disk of its own.
        for aside in [format!("{data_dir}.{name}"), format!("{data_dir}/{name}")] {
            files::make_dir(&aside, 0o700)?;
            if files::rename(format!("{data_dir}/member"), format!("{aside}/member")).is_ok() {
                report.warn(&format!("etcd's old data is kept in {aside}"));
                return Ok(());
            }
            files::remove(aside)?;
        }
        return Err(node::Failure::new(format!("could not move etcd's old data in {data_dir} aside")));
    }
    Ok(())
}
