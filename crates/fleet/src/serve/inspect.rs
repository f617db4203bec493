//! What this host is. Finding out changes nothing, and works with the API down.

use std::{collections::BTreeMap, net::IpAddr, rc::Rc, time::Duration};

use cluster::ObjectRef;
use config::Documents;
use host::{files, net, net::Family};
use node::{Failure, Result, manifest::Manifest};
use render::{objects::KUBEADM_CONFIG, paths, pods::Component};
use workflow::{Program, Run, reconfigure::preview};

use super::{configure, kubelet::Kubelet, prepare};
use crate::protocol::{HostState, Membership, Settings};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn host(settings: &Settings, digests: &BTreeMap<String, String>) -> Result<HostState> {
    if !host::systemd::is_running() {
        return Err(Failure::new("this host does not run systemd"));
    }
    let (kubelet, unfinished) = (Kubelet::find()?, workflow::unfinished_setup()?);
    let has_joined = files::exists(paths::KUBELET_CONF)?;
    let mut changed_files = configure::old_patches(|path| digests.contains_key(path))?;
    for (path, digest) in digests {
        if files::read_optional(path)?.map(pki::sha256_hex).as_ref() != Some(digest) {
            changed_files.push(path.clone());
        }
    }
    let (name, node) = match unfinished {
        Some(_) => (net::hostname(), Some(Membership { unfinished, ..on_disk()? })),
        None if has_joined => (node::this_node::read()?.name, Some(membership(settings, digests).await?)),
        None => (net::hostname(), None),
    };
    let addresses = net::local_addresses()?;
    Ok(HostState {
        default_addresses: default_addresses(&name, &addresses).await,
        kubelet: kubelet.version(),
        kubelet_is_packaged: kubelet.package.is_some(),
        needs: prepare::needs(settings, &kubelet, has_joined).await?,
        name,
        addresses,
        changed_files,
        node,
    })
}

/// A workflow's run that prints nothing.
pub fn silent_run(documents: Documents) -> Run {
    Run { program: Program::Kubewright, documents, phase: None, report: Rc::new(node::Silent) }
}

fn on_disk() -> Result<Membership> {
    let server = Manifest::read(Component::ApiServer)?;
    let present = node::facts::ca_pins(&node::inputs::ca_file())?;
    let earlier = node::identity::ClusterIdentity::load()?.into_iter().flat_map(|identity| identity.ca_pins);
    Ok(Membership {
        control_plane: server.is_some(),
        ca_pins: present.iter().map(ToString::to_string).chain(earlier).collect(),
        version: server.and_then(|manifest| node::pods::tagged_version(manifest.image())),
        ..Membership::default()
    })
}

async fn membership(settings: &Settings, digests: &BTreeMap<String, String>) -> Result<Membership> {
    let (mut membership, node) = (on_disk()?, node::this_node::read()?);
    let local = node::engine::LocalNode::new(&node, None, paths::ADMIN_CONF, Default::default(), &node::Silent);
    membership.interrupted = node::engine::is_unfinished(&local)?;
    membership.lost_address = workflow::address::lost()?;
    if membership.lost_address.is_some() {
        return Ok(membership);
    }
    let ask = async {
        // This tries each API server once, so that an outage is not waited for.
        let api = node::admin::connect(paths::KUBELET_CONF, Duration::ZERO).await?;
        let stored = api.get(&ObjectRef::system("ConfigMap", KUBEADM_CONFIG)).await?.unwrap_or_default();
        membership.cluster_uid = stored["metadata"]["uid"].as_str().map(str::to_owned);
        let patches = configure::new_patches(settings).filter(|it| std::path::Path::new(it).is_dir());
        let patches = patches.map(|directory| config::Patches { directory });
        Box::pin(preview::pending(&silent_run(Documents::default()), patches, |path| digests.contains_key(path))).await
    };
    match ask.await {
        Ok(pending) => membership.pending = pending,
        Err(failure) => membership.problem = Some(failure.to_string()),
    }
    Ok(membership)
}

/// A kubelet takes an address that its name resolves to, if the host has that, and else that of the default route.
async fn default_addresses(name: &str, own: &[IpAddr]) -> Vec<IpAddr> {
    let resolved = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await;
    let resolved = resolved.into_iter().flatten().flatten().map(|found| found.ip());
    let routed = [Family::V4, Family::V6].into_iter().filter_map(|family| net::default_address_of(family).ok()?);
    let all = resolved.filter(|address| own.contains(address) && net::is_global(*address)).chain(routed);
    all.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
