//! Which extras a new cluster gets, and the phases that start the agent's.

use config::{Arg, Extras, gates};
use node::{Result, manifest::Manifest};
use render::{
    certificates::CA,
    pods::Component,
    serving::{BOOTSTRAP_FIELD, VERIFY_FLAG},
};

use super::Init;
use crate::{Program, journal::Journal, steps::agent};

/// What the host has to say, besides the configuration.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// Whether the cluster's CA is there without its key.
    external_ca: bool,
    /// Whether the node was set up with serving certificates, and with renewal. Set only when a single phase runs on an
    /// existing node: that phase must not enable an extra that the cluster lacks.
    established: Option<(bool, bool)>,
}

impl Circumstances {
    pub fn of_this_host(cluster: &config::ClusterConfiguration, alone: bool) -> Self {
        let external_ca = node::facts::has_external_ca(cluster);
        let recorded =
            || Journal::current().ok()?.map(|it| (it.extras.serving_certificates.enabled, it.extras.renewal.enabled));
        let verifies = || Some(Manifest::read(Component::ApiServer).ok()??.flag(VERIFY_FLAG).is_some());
        let requests = || Some(node::kubelet::config().ok()?[BOOTSTRAP_FIELD] == true);
        // With no kubelet configuration the node is still being set up, so there is no earlier choice to keep.
        let seen = || requests().map(|on| on && verifies().unwrap_or(true)).map(|on| (on, on || external_ca));
        Self { external_ca, established: alone.then(|| recorded().or_else(seen)).flatten() }
    }
}

/// The extras of the cluster that `resolved` describes.
pub fn choose(program: Program, resolved: &config::Init, host: Circumstances) -> Extras {
    let (ours, cluster) = (program == Program::Kubewright, &resolved.cluster);
    let (had_serving, had_renewal) = host.established.unwrap_or((true, true));
    let field = |name| resolved.kubelet.as_ref().and_then(|document| document.get(name));
    let brings_own = field("tlsCertFile").is_some_and(|file| file != "")
        || Arg::last(&resolved.init.node_registration.kubelet_extra_args, "tls-cert-file").is_some();
    let by_default = had_serving && !brings_own && !render::serving::has_own_signer(cluster);

    let mut defaults = Extras::NONE;
    let asked = field(BOOTSTRAP_FIELD).and_then(|on| on.as_bool());
    defaults.serving_certificates.enabled = ours && asked.unwrap_or(by_default) && !host.external_ca;
    defaults.renewal.enabled = ours && had_renewal;
    // Whoever runs an external etcd backs it up.
    defaults.snapshots.enabled = defaults.renewal.enabled && cluster.etcd.local().is_some();
    defaults.etcd_maintenance.enabled = defaults.snapshots.enabled;
    // With ControlPlaneKubeletLocalMode off, the operator wants kubelets to use the endpoint.
    defaults.balancer.enabled = resolved.extras.balancer.kube_proxy == Some(true)
        || ours && cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
    let mut chosen = resolved.extras.chosen_over(defaults);
    // Without its key, the CA signs no kubelet's certificate.
    chosen.serving_certificates.enabled &=
        !host.external_ca || resolved.extras.serving_certificates.enabled == Some(true);
    chosen
}

pub async fn start_agent(init: &mut Init) -> Result {
    if init.context.only_would("install the agent") {
        return Ok(());
    }
    let api = &init.api().await?;
    // When phases run one by one, the extras may not be stored yet. Create them, but never overwrite them.
    let objects = render::objects::extras_config(&init.extras);
    futures::future::try_join_all(objects.iter().map(|object| api.create(object))).await?;
    let extras = cluster::stored::Stored::fetch(api).await.map_or(init.extras.clone(), |stored| stored.extras);
    agent::install(&init.context, api, &init.cluster, &extras).await
}

pub async fn wait_for_certificate(init: &mut Init) -> Result {
    if !init.context.is_dry_run() && !features::agent::is_installed()? {
        init.context.report.warn(
            "[serving-certificate] WARNING: 'kubectl logs' and 'exec' fail until the agent approves the kubelet's \
             serving certificate: run 'kubewright init phase kubelet-finalize agent'",
        );
        return Ok(());
    }
    agent::wait_for_certificate(&init.context, &init.cluster, &CA.cert_path(&init.cluster)).await
}

#[cfg(test)]
mod tests {
    use config::{Documents, HostFacts};

    use super::*;

    #[test]
    fn who_gets_serving_certificates_and_renewal() {
        use Program::{Kubeadm, Kubewright};
        let kubelet =
            |field| format!("{{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, {field}}}");
        let extras = |on| {
            format!("{{apiVersion: kubewright.dev/v1alpha1, kind: Extras, servingCertificates: {{enabled: {on}}}}}")
        };
        let fresh = Circumstances::default();
        let external = Circumstances { external_ca: true, ..fresh };
        let adopted = Circumstances { established: Some((false, false)), ..fresh };
        for (program, document, host, expected) in [
            (Kubewright, String::new(), fresh, (true, true)),
            (Kubeadm, String::new(), fresh, (false, false)),
            (Kubeadm, kubelet("serverTLSBootstrap: true"), fresh, (false, false)),
            (Kubewright, kubelet("serverTLSBootstrap: false"), fresh, (false, true)),
            (Kubewright, kubelet("tlsCertFile: /etc/own.crt"), fresh, (false, true)),
            (Kubewright, kubelet("serverTLSBootstrap: true") + "\n---\n" + &extras(false), fresh, (false, true)),
            (Kubewright, kubelet("serverTLSBootstrap: true"), external, (false, true)),
            (Kubeadm, extras(true), external, (true, false)),
            (Kubewright, String::new(), adopted, (false, false)),
        ] {
            let text = format!("{{apiVersion: kubeadm.k8s.io/v1beta4, kind: InitConfiguration}}\n---\n{document}");
            let facts = HostFacts { hostname: "a".into(), ipv4: Some([192, 0, 2, 1].into()), ..HostFacts::default() };
            let resolved = Documents::parse("test", text.as_bytes()).unwrap().init(&facts).unwrap();
            let chosen = choose(program, &resolved, host);
            assert_eq!((chosen.serving_certificates.enabled, chosen.renewal.enabled), expected, "{program} {document}");
        }
    }
}
