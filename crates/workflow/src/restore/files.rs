//! Which of a snapshot's files a host gets. None that it has is ever replaced.

use features::{
    rotation::{Local, files::signer_path},
    snapshot::{Contents, SavedFile, Snapshot},
};
use host::files;
use node::Result;
use render::{Node, certificates, kubeconfig::Identity, paths};

/// How the host's files compare with the snapshot's.
#[derive(Default)]
pub struct Plan<'a> {
    pub missing: Vec<(&'a str, &'a SavedFile)>,
    /// Files that should match on every control plane, but differ between this host and the snapshot.
    pub differing: Vec<&'a str>,
}

pub fn plan<'a>(snapshot: &'a Snapshot, node: &Node) -> Result<Plan<'a>> {
    let mut plan = Plan::default();
    let Some(saved) = &snapshot.contents else { return Ok(plan) };
    let own = own_files(saved, snapshot);
    let same_node = saved.node.name == node.name && saved.node.local_api_endpoint == node.local_api_endpoint;
    for (path, file) in &snapshot.files {
        let rendered = [paths::MANIFESTS_DIR, paths::KUBELET_DIR, paths::KUBELET_CONF];
        if rendered.iter().any(|place| std::path::Path::new(path).starts_with(place)) {
            continue;
        }
        // This host's own record of rotations knows nothing of the snapshot's.
        if *path == signer_path(&saved.cluster) && files::exists(Local::path(&saved.cluster))? {
            continue;
        }
        let reissuable = own.iter().find(|(own, _)| own == path).map(|(_, reissuable)| *reissuable);
        match files::read_optional(path)? {
            None if same_node || reissuable != Some(true) => plan.missing.push((path, file)),
            Some(found) if reissuable.is_none() && found != file.content => plan.differing.push(path),
            _ => {}
        }
    }
    Ok(plan)
}

pub fn write_missing(snapshot: &Snapshot, node: &Node) -> Result {
    for (path, file) in plan(snapshot, node)?.missing {
        files::write(path, &file.content, file.mode)?;
    }
    Ok(())
}

/// The leaves and kubeconfigs, which each control plane has its own of, and whether the snapshot has their CA's key.
fn own_files(saved: &Contents, snapshot: &Snapshot) -> Vec<(String, bool)> {
    let can_sign = |ca: &certificates::Entry| snapshot.files.contains_key(&ca.key_path(&saved.cluster));
    let mut own = Identity::ALL.map(|identity| (identity.path().to_owned(), can_sign(&certificates::CA))).to_vec();
    for (leaf, ca) in certificates::ALL.into_iter().filter_map(|entry| Some((entry, entry.issuer?))) {
        own.extend([leaf.cert_path(&saved.cluster), leaf.key_path(&saved.cluster)].map(|path| (path, can_sign(ca))));
    }
    own
}
