//! The phases of `init` that store the cluster's own API objects.

use config::Extras;
use host::files;
use node::{Failure, Result};
use render::{certificates::CA, objects};

use super::Init;
use crate::steps::{control_plane, flag_files, kubelet};

pub async fn cluster_config(init: &mut Init) -> Result {
    init.context.say(r#"[upload-config] Storing the configuration used in ConfigMap "kubeadm-config" in the "kube-system" Namespace"#);
    if !init.context.only_would_store(&objects::kubeadm_config(&init.cluster)) {
        cluster::stored::store_cluster(&init.api().await?, None, &init.cluster).await?;
    }
    // Run by itself, the phase must not turn on what the cluster was made without.
    let asked = !init.context.alone || init.context.documents.has(config::Kind::Extras);
    if asked && (init.extras != Extras::NONE || init.context.alone) {
        init.store(&objects::extras_config(&init.extras)).await?;
    }
    Ok(())
}

pub async fn kubelet_config(init: &mut Init) -> Result {
    init.context.say(r#"[kubelet] Creating a ConfigMap "kubelet-config" in namespace kube-system with the configuration for the kubelets in the cluster"#);
    init.store(&objects::kubelet_config(&init.kubelet)).await?;
    if init.context.is_dry_run() {
        return Ok(());
    }
    let api = init.api().await?;
    kubelet::record_cri_socket(&init.context, &init.cluster, &api).await
}

impl Init {
    /// What [`kubelet_config`] will store when `kubewright init` is given `resolved` on a new host that has its CA's key.
    pub(crate) fn future_kubelet_config(resolved: &config::Init) -> render::ComponentConfig {
        let extras = super::extras::choose(crate::Program::Kubewright, resolved, Default::default());
        let mut kubelet = render::kubelet::cluster_config(&resolved.cluster, resolved.kubelet.as_ref());
        if extras.serving_certificates.enabled {
            render::serving::request_certificates(&mut kubelet);
        }
        kubelet
    }
}

pub async fn shared_certificates(init: &mut Init) -> Result {
    let Some(key) = init.uploaded_key().cloned() else {
        init.context.say("[upload-certs] Skipping phase. Please see --upload-certs");
        return Ok(());
    };
    init.context
        .say(r#"[upload-certs] Storing the certificates in Secret "kubeadm-certs" in the "kube-system" Namespace"#);
    if !init.context.only_would("store the certificates") {
        let mut found = Vec::new();
        for file in objects::shared_files(&init.cluster) {
            found.extend(files::read_optional(&file.path)?.map(|content| (file, content)));
        }
        let ca = CA.cert_path(&init.cluster);
        if !found.iter().any(|(file, _)| file.path == ca) {
            return Err(Failure::new(format!("there is no {ca} to upload"))
                .line("give --config if certificatesDir is elsewhere"));
        }
        let named_by_flags = match init.context.program {
            crate::Program::Kubeadm if !files::exists(render::encryption::path(&init.cluster))? => Default::default(),
            _ => flag_files::read(&init.context)?,
        };
        let (api, owner) = (init.api().await?, node::secrets::token()?);
        cluster::shared_certs::upload(&api, &init.cluster, &found, &named_by_flags, &key, owner).await?;
    }
    if !init.options.skip_certificate_key_print {
        init.context.say(format!("[upload-certs] Using certificate key:\n{}", key.expose()));
    }
    Ok(())
}

pub async fn mark_node(init: &mut Init) -> Result {
    control_plane::announce_marks(&init.context);
    if init.context.is_dry_run() {
        return Ok(());
    }
    let api = init.api().await?;
    control_plane::mark(&init.context, &api).await
}

pub async fn bootstrap_tokens(init: &mut Init) -> Result {
    let tokens: Vec<_> = init.tokens().map(|token| token.expose()).collect();
    match tokens.as_slice() {
        _ if init.options.skip_token_print => {}
        [token] => init.context.say(format!("[bootstrap-token] Using token: {token}")),
        _ => init.context.say(format!("[bootstrap-token] Using tokens: [{}]", tokens.join(" "))),
    }
    init.context.say("[bootstrap-token] Configuring bootstrap tokens, cluster-info ConfigMap, RBAC Roles");
    let (tokens, now) = (init.config.bootstrap_tokens.clone(), jiff::Timestamp::now());
    // Create the RBAC before the token: a rendered worker is already retrying, and backs off after each refusal.
    init.store(&objects::rendered_rbac(&tokens)).await?;
    let mut wanted =
        tokens.iter().map(|token| objects::token_secret(token, now)).collect::<render::Result<Vec<_>>>()?;
    wanted.extend(objects::bootstrap_rbac());
    wanted.extend(objects::cluster_info_rbac());
    init.store(&wanted).await?;
    for purpose in [
        "Node Bootstrap tokens to get nodes",
        "Node Bootstrap tokens to post CSRs in order for nodes to get long term certificate credentials",
        "the csrapprover controller automatically approve CSRs from a Node Bootstrap Token",
        "certificate rotation for all node client certificates in the cluster",
        "the API server kubelet client certificate to access the kubelet API",
    ] {
        init.context.say(format!("[bootstrap-token] Configured RBAC rules to allow {purpose}"));
    }

    // Create cluster-info last, since a waiting node starts to join as soon as it appears.
    init.context.say(r#"[bootstrap-token] Creating the "cluster-info" ConfigMap in the "kube-public" namespace"#);
    // admin.conf knows the cluster's address even when this phase is run with no configuration.
    let (admin, ca) = node::kubeconfig::read_with_ca(&init.admin_kubeconfig())?;
    let text = objects::cluster_info_kubeconfig(&init.cluster, admin.server(), &ca);
    init.store(&[objects::cluster_info(&text, &tokens)]).await
}
