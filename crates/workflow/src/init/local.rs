//! The phases of `init` that work on the host.

use std::path::Path;

use config::Kind;
use host::preflight::Check;
use node::Result;
use render::{
    certificates::{CA, Entry},
    kubeconfig::{Credentials, Identity},
    paths,
    pods::Component,
};

use super::Init;
use crate::steps::{
    control_plane, kubelet,
    preflight::{Preflight, virtual_ip_finding},
    profile,
};

pub async fn preflight(init: &mut Init) -> Result {
    init.context.say("[preflight] Running pre-flight checks");
    let preflight = Preflight::new(&init.context, &init.config.node_registration);
    preflight.run(vec![Check::IsPrivilegedUser], Vec::new()).await?;
    let (checks, mut findings) = preflight.control_plane_checks(&init.cluster, true).await?;
    // After a restore or an interrupted run, this cluster may have the address already.
    if let Some(virtual_ip) = init.extras.virtual_ip.as_ref().filter(|_| !init.context.resuming) {
        findings.extend(features::virtual_ip::check_unused(virtual_ip).await.err().map(virtual_ip_finding));
    }
    let (more_checks, more_findings) = preflight.version_checks(&init.cluster)?;
    let ports = preflight.loopback_port_checks(&init.cluster, &init.extras)?;
    let checks = [checks, ports, preflight.host_checks(), more_checks].concat();
    preflight.run(checks, [findings, more_findings].concat()).await?;
    preflight.pull_images(&init.cluster, Kind::Init).await
}

pub async fn announce_certificates(init: &mut Init) -> Result {
    init.issuing.announce_certificates(&init.context);
    Ok(())
}

pub fn certificate(init: &mut Init, entry: &'static Entry) -> Result {
    init.issuing.certificate(&init.context, &init.cluster, entry)
}

pub async fn service_account(init: &mut Init) -> Result {
    init.issuing.service_account(&init.context)
}

pub async fn announce_kubeconfigs(init: &mut Init) -> Result {
    init.issuing.announce_kubeconfigs(&init.context);
    Ok(())
}

pub fn kubeconfig(init: &mut Init, identity: Identity) -> Result {
    init.issuing.kubeconfig(&init.context, identity)
}

pub async fn etcd(init: &mut Init) -> Result {
    let context = &init.context;
    // A kubelet that runs already starts etcd at once, and the cluster would then seem to exist.
    profile::ensure_encryption_key(context, &init.cluster, &init.extras)?;
    if init.cluster.etcd.local().is_none() {
        context.say("[etcd] External etcd mode: Skipping the creation of a manifest for local etcd");
        return Ok(());
    }
    context.say(format!(
        "[etcd] Creating static Pod manifest for local etcd in {:?}",
        context.directory(paths::MANIFESTS_DIR)
    ));
    control_plane::write_manifest(context, &init.cluster, Component::Etcd, Vec::new())
}

pub async fn announce_pods(init: &mut Init) -> Result {
    control_plane::announce_directory(&init.context);
    Ok(())
}

pub fn pod(init: &mut Init, component: Component) -> Result {
    if component == Component::ApiServer {
        profile::ensure_encryption_key(&init.context, &init.cluster, &init.extras)?;
    }
    control_plane::create_pod(&init.context, &init.cluster, component)
}

pub async fn start_kubelet(init: &mut Init) -> Result {
    kubelet::start(&init.context, &init.cluster, &init.kubelet.document, paths::KUBELET_CONF)?;
    profile::set_permissions(&init.context, init.extras.profile)
}

pub async fn wait_control_plane(init: &mut Init) -> Result {
    let context = &init.context;
    if context.only_would("wait for the control plane") {
        return Ok(());
    }
    context.say(format!(
        "[wait-control-plane] Waiting for the kubelet to boot up the control plane as static Pods from directory {:?}",
        paths::MANIFESTS_DIR
    ));
    kubelet::wait_healthy(context).await?;
    control_plane::wait(context, &init.cluster).await
}

/// Points `kubelet.conf` at the rotating client certificate, for starts after the embedded one has expired. No restart
/// is needed: the kubelet already uses its own certificate store.
pub async fn rotate_kubelet_certificate(init: &mut Init) -> Result {
    let context = &init.context;
    if context.only_would("point kubelet.conf at a rotatable kubelet client certificate and key") {
        return Ok(());
    }
    let directory = config::Arg::last(&context.node.kubelet_extra_args, "cert-dir").unwrap_or(paths::KUBELET_PKI_DIR);
    let current = paths::join(directory, "kubelet-client-current.pem");
    // A kubelet writes this file before it starts any pod.
    if !Path::new(&current).exists() {
        context
            .report
            .warn(&format!("[kubelet-finalize] There is no {current}: the kubelet's certificate will not rotate"));
        return Ok(());
    }
    let files = Credentials::CertificateFiles { cert: &current, key: &current };
    let verb = if node::kubeconfig::edit(paths::KUBELET_CONF, |kubeconfig| kubeconfig.set_credentials(files))?.is_yes()
    {
        format!("Updating {:?} to point", paths::KUBELET_CONF)
    } else {
        format!("{:?} already points", paths::KUBELET_CONF)
    };
    context.say(format!("[kubelet-finalize] {verb} to a rotatable kubelet client certificate and key"));
    Ok(())
}

pub async fn balancer(init: &mut Init) -> Result {
    kubelet::use_balancer(&init.context, &init.context.node.cluster_url(&init.cluster)?, &CA.cert_path(&init.cluster))
        .await
}
