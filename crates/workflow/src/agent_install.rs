//! `agent install`: the agent on a control plane that was made without it, as by kubeadm.

use cluster::{Api, ObjectRef, stored::Stored};
use config::{Arg, ClusterConfiguration, Release, Timeouts, gates, yaml};
use futures::StreamExt;
use host::files;
use node::{
    Failure, Result,
    manifest::Manifest,
    pki::{Folders, Pki},
    restart::{self, Restarter},
};
use pki::Certificate;
use render::{
    ComponentConfig,
    certificates::CA,
    objects, paths,
    pods::Component,
    serving::{self, BOOTSTRAP_FIELD, VERIFY_FLAG},
};
use serde_json::Value;

use crate::{
    Run,
    context::RunContext,
    steps::{self, agent},
};

const PARALLEL_CHECKS: usize = 32;

/// Installs the agent and turns its extras on. Run again, it takes the steps that had to wait for other nodes.
pub async fn run(run: Run, kubeconfig: &str) -> Result {
    let document = run.documents.extras()?;
    let Some(manifest) = Manifest::read(Component::ApiServer)? else {
        let missing = Component::ApiServer.manifest_path();
        return Err(Failure::new(format!("the agent runs on control planes, and this host has no {missing}")));
    };
    let _lock = run.lock()?;
    let context = RunContext::new(&run, node::this_node::read()?, Timeouts::default(), None)?;
    let api = node::admin::connect(kubeconfig, context.patience()).await?;
    let Stored { cluster, kubelet, extras: mut defaults } = Stored::fetch(&api).await?;
    let ca = Pki::new(&cluster, Folders::of(&cluster)).load_ca(&CA)?;
    if !features::agent::is_needed(&defaults) {
        let usual = !serving::has_own_signer(&cluster) && kubelet["tlsCertFile"].is_null();
        defaults.serving_certificates.enabled = ca.authority.is_some() && (usual || kubelet[BOOTSTRAP_FIELD] == true);
        defaults.renewal.enabled = true;
        defaults.snapshots.enabled = cluster.etcd.local().is_some();
        // Turning the local mode off asks for kubelets that use the endpoint.
        defaults.balancer.enabled |= cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
    }
    let extras = document.over(defaults);
    api.converge_all(&objects::extras_config(&extras)).await?;
    agent::install(&context, &api, &cluster, extras).await?;
    if extras.serving_certificates.enabled {
        request_certificates(&context, &api, kubelet).await?;
    }
    // This restarts the kubelet, which then reads its new configuration too.
    if extras.balancer.enabled {
        steps::kubelet::use_balancer(
            &context,
            &node::inputs::control_plane()?.cluster_url(&cluster)?,
            &CA.cert_path(&cluster),
        )
        .await?;
    }
    if !extras.serving_certificates.enabled {
        return Ok(());
    }
    if node::kubelet::is_managed()? && !node::kubelet::is_current(paths::KUBELET_CONFIG)? {
        context.say("[agent] Restarting the kubelet");
        node::kubelet::restart()?;
    }
    agent::wait_for_certificate(&context, &cluster, &CA.cert_path(&cluster)).await?;
    verify_kubelets(&context, &api, cluster, manifest, &ca.bundle).await
}

/// Has this host's kubelet ask for a certificate when it next starts, and every other when it next reads the cluster's configuration.
async fn request_certificates(context: &RunContext, api: &Api, cluster_document: Value) -> Result {
    let asking = |document: Value| {
        let mut config = ComponentConfig { document, user_supplied: true, warnings: Vec::new() };
        (config.document[BOOTSTRAP_FIELD] != true).then(|| {
            serving::request_certificates(&mut config);
            config
        })
    };
    if let Some(config) = asking(cluster_document) {
        context.say(format!("[agent] Setting {BOOTSTRAP_FIELD} in the ConfigMap {:?}", objects::KUBELET_CONFIG));
        api.converge_all(&objects::kubelet_config(&config)).await?;
    }
    if let Some(config) = asking(node::kubelet::config()?) {
        context.say(format!("[agent] Setting {BOOTSTRAP_FIELD} in {:?}", paths::KUBELET_CONFIG));
        files::write(paths::KUBELET_CONFIG, config.to_yaml(), files::PUBLIC)?;
    }
    Ok(())
}

/// Has the API server verify kubelets, unless that would cut one off.
pub(crate) async fn verify_kubelets(
    context: &RunContext,
    api: &Api,
    mut cluster: ClusterConfiguration,
    mut manifest: Manifest,
    roots: &[Certificate],
) -> Result {
    let before = cluster.clone();
    serving::verify_kubelets(&mut cluster);
    let Some(ca_file) = Arg::last(&cluster.api_server.component.extra_args, VERIFY_FLAG) else { return Ok(()) };
    if cluster == before && manifest.flag(VERIFY_FLAG).is_some() {
        context.say("[agent] This API server verifies kubelets already");
        return Ok(());
    }
    let check = async |node: Value| {
        let failure = features::serving::check_kubelet(&node, roots).await.err()?;
        Some(format!("\n  {}: {failure}", node["metadata"]["name"].as_str().unwrap_or_default()))
    };
    // kubeadm's join returns before the Node exists.
    let (mut joining, nodes) = (cluster::nodes::newcomers(api).await?, api.list(&ObjectRef::node(""), &[]).await?);
    joining.retain(|name| nodes.iter().all(|node| node["metadata"]["name"] != **name));
    let checks = futures::stream::iter(nodes).map(check).buffered(PARALLEL_CHECKS).collect::<Vec<_>>().await;
    let joining = joining.iter().map(|name| format!("\n  {name}: it is joining, and has no Node yet"));
    let lacking: String = checks.into_iter().flatten().chain(joining).collect();
    if !lacking.is_empty() {
        context.report.warn(&format!(
            "[agent] The API server does not verify kubelets yet, as these have no signed certificate:{lacking}\n\
             Run 'kubewright reconfigure' on each such worker. Then run this command again on every control plane."
        ));
        return Ok(());
    }

    cluster::stored::store_cluster(api, Some(&before), &cluster).await?;
    if manifest.flag(VERIFY_FLAG).is_some() {
        return Ok(());
    }
    if features::selfhosting::is_self_hosted() {
        let daemon_set = render::selfhosting::name(Component::ApiServer);
        context
            .report
            .warn(&format!("[agent] To have kubelets verified, add --{VERIFY_FLAG}={ca_file} to {daemon_set}"));
        return Ok(());
    }
    let command = manifest.pod.pointer_mut("/spec/containers/0/command").and_then(Value::as_array_mut);
    let command = command.ok_or_else(|| Failure::new("the API server's manifest has no command"))?;
    // Where rendering would put it, so that the next rendering changes nothing.
    let flag = format!("--{VERIFY_FLAG}={ca_file}");
    let later = command.iter().skip(1).position(|word| word.as_str().is_some_and(|word| *word > *flag));
    let later = later.filter(|_| !Release::appends_extra_args(&cluster.kubernetes_version));
    command.insert(later.map_or(command.len(), |index| index.saturating_add(1)), flag.into());

    context
        .say(format!("[agent] Every kubelet has a signed certificate: restarting the API server with --{VERIFY_FLAG}"));
    let (local, timeout) = (
        node::pods::local_client(paths::ADMIN_CONF).await?,
        context.timeouts.control_plane_component_health_check.as_std(),
    );
    let restarter = Restarter { node: &context.node, api: &local, timeout, report: &*context.report };
    let turn =
        restart::acquire_lease(api, &format!("{} (agent install)", context.node.name), timeout, &*context.report)
            .await?;
    turn.hold_during(restarter.replace(Component::ApiServer, &yaml::to_string(&manifest.pod))).await
}
