//! What a profile and encryption need on a host, besides flags: their files, and the modes and owners of others.

use std::{os::unix::fs::MetadataExt, path::PathBuf};

use config::{ClusterConfiguration, Extras, Profile};
use host::{accounts, files};
use node::{Failure, Result, etcd::LocalEtcdMember};
use render::{encryption, paths};

use crate::context::RunContext;

/// The user and group that own etcd's data directory. etcd itself runs as root.
pub const ETCD_USER: &str = "etcd";

/// Writes the profile's files that the API server needs. One that exists is the operator's to edit.
pub fn write_files(context: &RunContext, cluster: &ClusterConfiguration) -> Result {
    for (path, content) in render::profile::files(cluster).filter(|_| context.node.local_api_endpoint.is_some()) {
        if !files::exists(path)? {
            context.write(path, content, files::PRIVATE)?;
        }
    }
    Ok(())
}

/// Generates a new cluster's encryption key, unless it has one.
pub fn ensure_encryption_key(context: &RunContext, cluster: &ClusterConfiguration, extras: &Extras) -> Result {
    let path = encryption::path(cluster);
    let is_named = cluster.api_server.component.extra_args.contains(&encryption::flag(cluster));
    if !is_named || files::exists(&path)? || context.only_would(&format!("generate an encryption key in {path}")) {
        return Ok(());
    }
    let has_data = super::etcd::existing_data(context, cluster)?.is_some();
    if has_data || node::pods::local_api_server().is_some() {
        return Err(Failure::new(format!("this cluster exists already, and a new key in {path} could not read its data"))
            .line("copy that file from another control plane or a snapshot; to turn encryption on, run 'kubewright reconfigure'"));
    }
    let text = encryption::Providers::new(extras.encryption.wanted(), &pki::random()?).to_yaml();
    let text = text.ok_or_else(|| Failure::new(format!("{path} does not exist, and the extra encryption is off")))?;
    context.say("[certs] Generating the encryption key");
    Ok(files::write(path, text, files::PRIVATE).map(drop)?)
}

/// The modes and owners that a profile has yet to set on this node.
pub struct Permissions {
    too_open: Vec<PathBuf>,
    etcd_data: Option<String>,
}

impl Permissions {
    /// Looks at the kubelet's files and etcd's data directory.
    pub fn find(profile: Profile) -> Result<Self> {
        if profile == Profile::None {
            return Ok(Self { too_open: Vec::new(), etcd_data: None });
        }
        let mut too_open = [kubelet_unit_files()?, vec![paths::KUBELET_CONFIG.into()]].concat();
        too_open.retain(|path| path.metadata().is_ok_and(|file| file.mode() & 0o7177 != 0));
        let is_others =
            |dir: &String| accounts::owner(dir).is_ok_and(|owner| owner != format!("{ETCD_USER}:{ETCD_USER}"));
        Ok(Self {
            too_open,
            etcd_data: LocalEtcdMember::on_this_host()?.map(|member| member.data_dir).filter(is_others),
        })
    }

    /// One line for each.
    pub fn actions(&self) -> impl Iterator<Item = String> {
        let modes = self.too_open.iter().map(|path| format!("give {} the mode 0600", path.display()));
        modes.chain(self.etcd_data.iter().map(|dir| format!("give {dir} to the user {ETCD_USER}")))
    }

    /// A node works without these, and some hosts have a read-only `/usr` or no `useradd`, so a failure only warns.
    pub fn set(&self, report: &dyn node::Report) {
        let modes = self.too_open.iter().map(|path| files::set_mode(path, files::PRIVATE));
        let owner = self.etcd_data.iter().map(|dir| accounts::give_to_system_user(dir, ETCD_USER));
        for error in modes.chain(owner).filter_map(Result::err) {
            report.warn(&format!("[profile] WARNING: {error}"));
        }
    }
}

/// Finds and sets them.
pub fn set_permissions(context: &RunContext, profile: Profile) -> Result {
    if profile != Profile::None && !context.only_would("restrict the kubelet's files, and give etcd's data to its user")
    {
        Permissions::find(profile)?.set(&*context.report);
    }
    Ok(())
}

/// The kubelet's unit and its own drop-ins.
pub fn kubelet_unit_files() -> Result<Vec<PathBuf>> {
    let mut all =
        if host::systemd::is_running() { host::systemd::unit_files(node::kubelet::UNIT)? } else { Vec::new() };
    all.retain(|path| path.to_string_lossy().contains("/kubelet.service"));
    Ok(all)
}
