//! The phases of `join` that only a control plane has.

use cluster::{Api, Error};
use config::{ClusterConfiguration, gates};
use features::rotation::{Local, Rotation};
use host::files;
use node::{
    Failure, Result,
    etcd::{Directories, LocalEtcdMember, MemberAdd},
    manifest::Manifest,
};
use render::{
    certificates,
    kubeconfig::Identity,
    paths,
    pods::{Component, etcd_client_url},
};

use super::{Join, discovery::persist};
use crate::{
    context::RunContext,
    steps::{certificates::Issuing, control_plane, etcd, flag_files, profile},
};

/// Omits kubelet.conf, which comes from TLS bootstrap, and super-admin.conf, which only `init` writes.
const KUBECONFIGS: [Identity; 3] = [Identity::Admin, Identity::ControllerManager, Identity::Scheduler];

/// Starts generating the keys that later phases will need.
pub fn start_keys(join: &mut Join, cluster: &ClusterConfiguration) -> Result {
    if !join.context.alone {
        let is_leaf = |name: &str| certificates::ALL.iter().any(|entry| entry.name == name && entry.issuer.is_some());
        issuing(&mut join.issuing, &join.context, cluster)?.start_keys(cluster, |phase| match phase.split_once('/') {
            Some(("certs", name)) => is_leaf(name),
            Some((_, name)) => KUBECONFIGS.iter().any(|identity| identity.name() == name),
            None => false,
        });
    }
    Ok(())
}

pub async fn download_certificates(join: &mut Join) -> Result {
    let Some(key) = join.config.control_plane.as_ref().and_then(|settings| settings.certificate_key.clone()) else {
        return Ok(());
    };
    let found = join.found().await?;
    let (context, cluster) = (&join.context, &found.stored.cluster);
    let wanted = render::objects::shared_files(cluster);
    // The upload may have expired since the earlier run.
    if context.resuming && wanted.iter().all(|file| std::path::Path::new(&file.path).exists()) {
        context.say("[download-certs] The shared certificates have been downloaded already");
        return Ok(());
    }
    context.say(
        r#"[download-certs] Downloading the certificates in Secret "kubeadm-certs" in the "kube-system" Namespace"#,
    );
    let downloaded = cluster::shared_certs::download(&found.api, cluster, &key).await;
    let (shared, named_by_flags) = downloaded.map_err(|error| {
        let upload =
            format!("'{} init phase upload-certs --upload-certs' on a control plane gives a new key", context.program);
        let gone = matches!(error, Error::Missing(_) | Error::Refused { code: 403, .. });
        Failure::from(error).lines(gone.then_some("no certificates were uploaded in the last two hours")).line(upload)
    })?;
    context.say(format!(
        "[download-certs] Saving the certificates to the folder: {:?}",
        context.directory(&cluster.certificates_dir)
    ));
    let place = |path: &str| context.certificate_file(cluster, path);
    for (file, content) in shared.iter().filter(|(file, _)| file.private) {
        if files::read_optional(place(&file.path))?.is_some_and(|present| !same_key(&present, content)) {
            return Err(Failure::new(format!("{} is not the cluster's key, and was left as it is", file.path))
                .line("move it away, and run the same command again"));
        }
    }
    // Write these first: a resumed join skips the download once the certificates exist.
    flag_files::write_missing(context, cluster, &named_by_flags)?;
    for (file, content) in shared {
        files::write(place(&file.path), content, if file.private { files::PRIVATE } else { files::PUBLIC })?;
    }
    Ok(())
}

fn same_key(one: &[u8], other: &[u8]) -> bool {
    matches!((pki::PrivateKey::from_pem(one), pki::PrivateKey::from_pem(other)), (Ok(one), Ok(other)) if one == other)
}

pub async fn certificates(join: &mut Join) -> Result {
    let found = join.found().await?;
    let (context, cluster) = (&join.context, &found.stored.cluster);
    let issuing = issuing(&mut join.issuing, context, cluster)?;
    issuing.announce_certificates(context);
    issuing.pki.check_shared()?;
    for entry in certificates::for_cluster(cluster).filter(|entry| entry.issuer.is_some()) {
        issuing.certificate(context, cluster, entry)?;
    }
    if !context.is_dry_run() {
        follow_last_rotation(&found.api, cluster).await?;
    }
    context.say(format!(
        "[certs] Valid certificates and keys now exist in {:?}",
        context.directory(&cluster.certificates_dir)
    ));
    Ok(())
}

/// Has this API server send the chain that clients from before a rotation need, and records the replaced keys.
async fn follow_last_rotation(api: &Api, cluster: &ClusterConfiguration) -> Result {
    let rotation = Rotation::fetch(api).await?;
    if rotation.keys.is_empty() {
        return Ok(());
    }
    let [leaf, ca] = [&certificates::API_SERVER, &certificates::CA].map(|entry| entry.cert_path(cluster));
    let ca = pki::Certificate::from_pem(files::read(ca)?)?;
    if let [own] = &pki::Certificate::chain_from_pem(files::read(&leaf)?)?[..] {
        files::write(leaf, own.to_pem() + &rotation.chain_of(&ca), files::PUBLIC)?;
    }
    Local { rotation, ..Local::default() }.store(cluster)
}

pub async fn kubeconfigs(join: &mut Join) -> Result {
    let found = join.found().await?;
    let (context, cluster) = (&join.context, &found.stored.cluster);
    let issuing = issuing(&mut join.issuing, context, cluster)?;
    context.say("[kubeconfig] Generating kubeconfig files");
    issuing.announce_kubeconfigs(context);
    KUBECONFIGS.into_iter().try_for_each(|identity| issuing.kubeconfig(context, identity))
}

pub async fn pods(join: &mut Join) -> Result {
    let found = join.found().await?;
    let (context, cluster) = (&join.context, &found.stored.cluster);
    control_plane::announce_directory(context);
    Component::KUBERNETES.into_iter().try_for_each(|pod| control_plane::create_pod(context, cluster, pod))
}

pub async fn check_etcd(join: &mut Join) -> Result {
    let found = join.found().await?;
    let context = &join.context;
    if found.stored.cluster.etcd.local().is_none() {
        context.say("[check-etcd] Skipping etcd check in external mode");
        return Ok(());
    }
    context.say("[check-etcd] Checking that the etcd cluster is healthy");
    let (cluster, api) = (&found.stored.cluster, admin(context).await?);
    let local_member = local_member(context, cluster, &etcd::planned_manifest(context, cluster)?, &api).await?;
    node::etcd::check_members(
        &local_member.client()?,
        &local_member,
        context.timeouts.etcd_api_call.as_std(),
        &*context.report,
    )
    .await
}

pub async fn etcd_before_bootstrap(join: &mut Join) -> Result {
    join_etcd(join, true).await
}

pub async fn etcd_after_bootstrap(join: &mut Join) -> Result {
    join_etcd(join, false).await
}

/// Of the two phases that may join etcd, the cluster's ControlPlaneKubeletLocalMode picks one.
async fn join_etcd(join: &mut Join, for_local_mode: bool) -> Result {
    let found = join.found().await?;
    let (context, cluster) = (&join.context, &found.stored.cluster);
    if cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE) != for_local_mode && !context.alone {
        return Ok(());
    }
    if cluster.etcd.local().is_none() {
        context.say("[control-plane-join] Using external etcd - no local stacked instance added");
        return Ok(());
    }
    if context.only_would("add this node to etcd as a learner, and promote it") {
        return Ok(());
    }
    let api = admin(context).await?;
    let manifest = etcd::planned_manifest(context, cluster)?;
    let local_member = local_member(context, cluster, &manifest, &api).await?;
    if let Some(journal) = &mut join.journal {
        journal.etcd = Some(local_member.clone());
        journal.pin_ca()?;
        journal.store()?;
    }
    let write_manifest = |members| {
        context.say(r#"[etcd] Creating static Pod manifest for "etcd""#);
        control_plane::write_manifest(context, cluster, Component::Etcd, members)
    };
    let addition = MemberAdd {
        local_member: &local_member,
        wal_dir: Directories::of(&manifest).ok().and_then(|found| found.wal),
        node: &context.node,
        api: &api,
        write_manifest: &write_manifest,
        blame: &|component, line| context.blame(component, line),
        timeout: context.timeouts.etcd_api_call.as_std(),
        report: &*context.report,
    };
    addition.carry_out().await?;
    profile::set_permissions(context, found.stored.extras.profile)
}

pub async fn mark(join: &mut Join) -> Result {
    control_plane::announce_marks(&join.context);
    if join.context.is_dry_run() {
        return Ok(());
    }
    let api = admin(&join.context).await?;
    // This API server's kubelet client certificate may need the binding, which an older kubeadm does not create.
    api.create(&render::objects::kubelet_client_binding()).await?;
    control_plane::mark(&join.context, &api).await
}

pub async fn wait(join: &mut Join) -> Result {
    let found = join.found().await?;
    if join.context.only_would("wait for the control plane") {
        return Ok(());
    }
    control_plane::wait(&join.context, &found.stored.cluster).await
}

pub async fn self_host(join: &mut Join) -> Result {
    let context = &join.context;
    if context.only_would("move the control plane into the cluster's DaemonSets, if it is self-hosted") {
        return Ok(());
    }
    crate::selfhosting::follow_cluster(&admin(context).await?, &context.node, &*context.report).await
}

fn issuing<'a>(
    slot: &'a mut Option<Issuing>,
    context: &RunContext,
    cluster: &ClusterConfiguration,
) -> Result<&'a mut Issuing> {
    let issuing = slot.take().map_or_else(|| Issuing::new(context, cluster, paths::KUBERNETES_DIR), Ok)?;
    Ok(slot.insert(issuing))
}

async fn admin(context: &RunContext) -> Result<Api> {
    node::admin::connect(&context.file(paths::ADMIN_CONF), context.patience()).await
}

async fn local_member(
    context: &RunContext,
    cluster: &ClusterConfiguration,
    manifest: &Manifest,
    api: &Api,
) -> Result<LocalEtcdMember> {
    let address = context.node.api_endpoint()?.advertise_address;
    let ask = async || cluster::etcd_endpoints(api).await;
    let mut endpoints = persist(context, context.timeouts.kubernetes_api_call, ask, Error::may_pass).await?;
    // This host's own member may be one that has been removed, and would answer with a list that is out of date.
    endpoints.retain(|url| *url != etcd_client_url(address));
    let certificates_dir = context.directory(&cluster.certificates_dir).to_owned();
    Ok(LocalEtcdMember { endpoints, certificates_dir, ..LocalEtcdMember::of(manifest) })
}
