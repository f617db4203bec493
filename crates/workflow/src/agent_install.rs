//! `agent install`: the agent on a control plane that was made without it, as by kubeadm.

use cluster::{ObjectRef, stored::Stored};
use config::{Arg, ClusterConfiguration, Timeouts, gates};
use futures::StreamExt;
use node::{
    Failure, Result,
    engine::{Configuration, Plan, Service},
    manifest::Manifest,
    pki::{Pki, PkiDirectories},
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
    live::{Intent, Live, apply::Scope},
    steps::{self, agent},
};

const PARALLEL_CHECKS: usize = 32;
const SCOPE: Scope = Scope::new("[agent]", "agent install");

/// Installs the agent and turns its extras on. Run again, it takes the steps that had to wait for other nodes.
pub async fn run(run: Run, kubeconfig: &str) -> Result {
    let document = run.documents.extras()?;
    if Manifest::read(Component::ApiServer)?.is_none() {
        let missing = Component::ApiServer.manifest_path();
        return Err(Failure::new(format!("the agent runs on control planes, and this host has no {missing}")));
    }
    let live = &Live::open(&run, Intent::Change, Some(kubeconfig), None, Timeouts::default()).await?;
    let (context, api) = (&live.context, &live.api);
    let Stored { cluster, kubelet, extras: mut defaults, .. } = live.stored.clone();
    let ca = Pki::new(&cluster, PkiDirectories::of(&cluster)).load_ca(&CA)?;
    if !features::agent::is_needed(&defaults) {
        let usual = !serving::has_own_signer(&cluster) && kubelet["tlsCertFile"].is_null();
        defaults.serving_certificates.enabled = ca.authority.is_some() && (usual || kubelet[BOOTSTRAP_FIELD] == true);
        defaults.renewal.enabled = true;
        defaults.snapshots.enabled = cluster.etcd.local().is_some();
        defaults.etcd_maintenance.enabled = defaults.snapshots.enabled;
        // With ControlPlaneKubeletLocalMode off, the operator wants kubelets to use the endpoint.
        defaults.balancer.enabled |= cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
    }
    let extras = document.over(defaults);
    if extras.virtual_ip != live.stored.extras.virtual_ip {
        return Err(Failure::new("'kubewright reconfigure' changes a cluster's virtual IP; nothing was changed"));
    }
    live.stored.replace(api, &Stored { extras: extras.clone(), ..live.stored.clone() }).await?;
    agent::install(context, api, &cluster, &extras).await?;
    if extras.serving_certificates.enabled {
        request_certificates(live).await?;
    }
    // This restarts the kubelet, which then reads its new configuration too.
    if extras.balancer.enabled {
        steps::kubelet::use_balancer(context, &context.node.cluster_url(&cluster)?, &CA.cert_path(&cluster)).await?;
    }
    if !extras.serving_certificates.enabled {
        return Ok(());
    }
    if node::kubelet::is_managed()? && !node::kubelet::is_current(paths::KUBELET_CONFIG)? {
        context.say("[agent] Restarting the kubelet");
        node::kubelet::restart()?;
    }
    agent::wait_for_certificate(context, &cluster, &CA.cert_path(&cluster)).await?;
    verify_kubelets(live, cluster, &ca.bundle).await
}

/// Sets `serverTLSBootstrap` for this host's kubelet, and in the ConfigMap that other nodes read.
async fn request_certificates(live: &Live) -> Result {
    let (context, api) = (&live.context, &live.api);
    if live.stored.kubelet[BOOTSTRAP_FIELD] != true {
        let mut config =
            ComponentConfig { document: live.stored.kubelet.clone(), user_supplied: true, warnings: Vec::new() };
        serving::request_certificates(&mut config);
        context.say(format!("[agent] Setting {BOOTSTRAP_FIELD} in the ConfigMap {:?}", objects::KUBELET_CONFIG));
        live.stored.replace(api, &Stored { kubelet: config.document, ..live.stored.clone() }).await?;
    }
    if node::kubelet::config()?[BOOTSTRAP_FIELD] != true {
        context.say(format!("[agent] Setting {BOOTSTRAP_FIELD} in {:?}", paths::KUBELET_CONFIG));
        let with_field = |on: bool| {
            let mut document = live.stored.kubelet.clone();
            document[BOOTSTRAP_FIELD] = on.into();
            live.configuration(&live.stored.cluster, &document)
        };
        add_setting(live, Service::Kubelet, with_field(false), with_field(true)).await?;
    }
    Ok(())
}

/// Gives a service the one setting in which `with` differs from `without`. Adopting a node changes nothing else.
async fn add_setting(live: &Live, service: Service, without: Configuration, with: Configuration) -> Result {
    let observed = live.observe(&with).await?;
    let plan =
        Plan::for_settings(&observed, service, &without.render(service, &observed)?, &with.render(service, &observed)?);
    live.apply(&plan, &with, SCOPE).await
}

/// Makes the API server verify kubelets' serving certificates, unless some kubelet has no signed one yet.
pub(crate) async fn verify_kubelets(live: &Live, mut cluster: ClusterConfiguration, roots: &[Certificate]) -> Result {
    let (context, api) = (&live.context, &live.api);
    let verifies = Manifest::read(Component::ApiServer)?.is_some_and(|manifest| manifest.flag(VERIFY_FLAG).is_some());
    let before = cluster.clone();
    serving::verify_kubelets(&mut cluster);
    let Some(ca_file) = Arg::last(&cluster.api_server.component.extra_args, VERIFY_FLAG) else { return Ok(()) };
    if cluster == before && verifies {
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
    if verifies {
        return Ok(());
    }
    if features::selfhosting::is_self_hosted() {
        let daemon_set = render::selfhosting::name(Component::ApiServer);
        context
            .report
            .warn(&format!("[agent] To have kubelets verified, add --{VERIFY_FLAG}={ca_file} to {daemon_set}"));
        return Ok(());
    }
    context
        .say(format!("[agent] Every kubelet has a signed certificate: restarting the API server with --{VERIFY_FLAG}"));
    let with = live.configuration(&cluster, &live.stored.kubelet);
    let mut without = with.clone();
    without.cluster.api_server.component.extra_args.retain(|arg| arg.name != VERIFY_FLAG);
    add_setting(live, Service::API_SERVER, without, with).await
}
