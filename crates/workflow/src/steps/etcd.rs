//! A stacked etcd member, before its manifest is written.

use config::ClusterConfiguration;
use node::{Result, etcd::LocalEtcdMember, manifest::Manifest};
use render::pods::{Component, ManifestInputs};

use crate::context::RunContext;

/// The manifest that this node will run. `extraArgs` and patches may move its data out of `dataDir`.
pub fn planned_manifest(context: &RunContext, cluster: &ClusterConfiguration) -> Result<Manifest> {
    let pod = render::pods::manifest(Component::Etcd, cluster, &context.node, &ManifestInputs::default())?;
    Ok(Manifest::of(Component::Etcd, &pod))
}

/// The directory of the data that this node's member would start with, if there is any.
pub fn existing_data(context: &RunContext, cluster: &ClusterConfiguration) -> Result<Option<String>> {
    if cluster.etcd.local().is_none() {
        return Ok(None);
    }
    let member = LocalEtcdMember::of(&planned_manifest(context, cluster)?);
    Ok(member.has_data().then_some(member.data_dir))
}
