//! `init`: the first control plane, and with it the cluster.

mod addons;
mod existing;
mod extras;
mod local;
mod objects;
mod summary;

use cluster::Api;
use config::{BootstrapToken, CertificateKey, ClusterConfiguration, Extras, InitConfiguration, Kind, Token};
use node::{Failure, Result};
use render::{
    ComponentConfig,
    certificates::{self, CA},
    kubeconfig::Identity,
    paths,
    pods::Component,
};
use serde_json::{Value, json};

use crate::{
    Phase, Run,
    context::RunContext,
    journal::{self, Command, Journal, State},
    phase::Schedule,
    steps::certificates::Issuing,
};

pub use summary::Outcome;

/// The flags of `init` that no configuration file has a field for.
#[derive(Default)]
pub struct Options {
    /// `--upload-certs`.
    pub upload_certs: bool,
    /// `--skip-token-print`.
    pub skip_token_print: bool,
    /// `--skip-certificate-key-print`.
    pub skip_certificate_key_print: bool,
    /// `--print-manifest`.
    pub print_manifest: bool,
    /// `--kubeconfig`.
    pub kubeconfig: Option<String>,
    /// `--kubeconfig-dir`.
    pub kubeconfig_dir: Option<String>,
}

/// The state of one `init`.
pub struct Init {
    context: RunContext,
    options: Options,
    config: InitConfiguration,
    cluster: ClusterConfiguration,
    kubelet: ComponentConfig,
    kube_proxy: ComponentConfig,
    extras: Extras,
    issuing: Issuing,
    api: Option<Api>,
}

const ENDPOINT: &[&str] = &["apiserver-advertise-address", "apiserver-bind-port", "control-plane-endpoint"];
const IMAGES: &[&str] = &["image-repository", "kubernetes-version"];
const SERVICES: &[&str] = &["service-cidr", "service-dns-domain"];

/// The phases of `init`, in kubeadm's order.
pub fn phases() -> Vec<Phase<Init>> {
    let certificate = |entry: &'static certificates::Entry| {
        let phase = Phase::new(entry.name, format!("Generate the {}", entry.description));
        let phase = phase.run(async move |init: &mut Init| local::certificate(init, entry));
        match entry.name {
            "apiserver" => phase.flags(ENDPOINT).flags(SERVICES).flags(&["apiserver-cert-extra-sans"]),
            _ => phase,
        }
    };
    let kubeconfig = |identity: Identity| {
        Phase::new(identity.name(), format!("Generate a kubeconfig file for {}", identity.description()))
            .flags(if identity == Identity::Kubelet { &["node-name"] } else { &[] })
            .run(async move |init: &mut Init| local::kubeconfig(init, identity))
    };
    let pod = |component: Component| {
        Phase::new(component.name().trim_start_matches("kube-"), format!("Write the static pod of {component}"))
            .run(async move |init: &mut Init| local::pod(init, component))
    };
    vec![
        Phase::new("preflight", "Check this host and pull the images")
            .flags(&["cri-socket", "ignore-preflight-errors", "image-repository"])
            .run(local::preflight),
        Phase::new("certs", "Generate the certificates that are missing")
            .flags(&["cert-dir", "kubernetes-version"])
            .run(local::announce_certificates)
            .with(certificates::ALL.map(certificate))
            .with([Phase::new("sa", "Generate the key that signs service account tokens").run(local::service_account)]),
        Phase::new("kubeconfig", "Generate the kubeconfigs of the control plane and its administrators")
            .flags(ENDPOINT)
            .flags(&["cert-dir", "kubeconfig-dir", "kubernetes-version"])
            .run(local::announce_kubeconfigs)
            .with(Identity::ALL.map(kubeconfig)),
        Phase::new("etcd", "Write etcd's static pod").with([Phase::new(
            "local",
            "Write the static pod of a new one-member etcd",
        )
        .flags(&["cert-dir", "image-repository", "patches"])
        .run(local::etcd)]),
        Phase::new("control-plane", "Write the control plane's static pods")
            .flags(IMAGES)
            .flags(&["cert-dir", "patches"])
            .run(local::announce_pods)
            .with([
                pod(Component::ApiServer).flags(ENDPOINT).flags(&["feature-gates", "service-cidr"]),
                pod(Component::ControllerManager).flags(&["pod-network-cidr"]),
                pod(Component::Scheduler),
            ]),
        Phase::new("kubelet-start", "Write the kubelet's settings and start it")
            .flags(&["cri-socket", "image-repository", "node-name", "patches"])
            .run(local::start_kubelet),
        Phase::new("wait-control-plane", "Wait until the control plane is ready").run(local::wait_control_plane),
        Phase::new("upload-config", "Store the configuration in the cluster")
            .flags(&["cri-socket", "kubeconfig"])
            .with([
                Phase::new("kubeadm", "Store the ClusterConfiguration and the extras").run(objects::cluster_config),
                Phase::new("kubelet", "Store the KubeletConfiguration").run(objects::kubelet_config),
            ]),
        Phase::new("upload-certs", "Store the shared certificates, encrypted, in the cluster")
            .flags(&["certificate-key", "kubeconfig", "skip-certificate-key-print", "upload-certs"])
            .run(objects::shared_certificates),
        Phase::new("mark-control-plane", "Label and taint the Node as a control plane")
            .flags(&["node-name"])
            .run(objects::mark_node),
        Phase::new("bootstrap-token", "Create the tokens and RBAC by which nodes join")
            .flags(&["kubeconfig", "skip-token-print"])
            .run(objects::bootstrap_tokens),
        Phase::new("kubelet-finalize", "Finish setting up connections between the kubelet and the API")
            .flags(&["cert-dir"])
            .with([
                Phase::new(
                    "enable-client-cert-rotation",
                    "Point kubelet.conf at the certificate that the kubelet renews",
                )
                .run(local::rotate_kubelet_certificate),
                Phase::new("agent", "Start the agent, which approves serving certificates and renews certificates")
                    .flags(&["cri-socket", "node-name"])
                    .when(|init: &Init| features::agent::is_needed(&init.extras))
                    .run(extras::start_agent),
                Phase::new("balancer", "Start the node-local balancer and point the kubelet at it")
                    .when(|init: &Init| init.extras.balancer.enabled)
                    .run(local::balancer),
            ]),
        Phase::new("addon", "Install the add-ons").flags(IMAGES).flags(&["kubeconfig", "print-manifest"]).with([
            Phase::new("coredns", "Install CoreDNS")
                .flags(SERVICES)
                .flags(&["feature-gates"])
                .when(|init: &Init| !init.cluster.dns.disabled)
                .run(addons::coredns),
            Phase::new("kube-proxy", "Install kube-proxy")
                .flags(ENDPOINT)
                .flags(&["pod-network-cidr"])
                .when(|init: &Init| !init.cluster.proxy.disabled)
                .run(addons::kube_proxy),
        ]),
        Phase::new("serving-certificate", "Wait until the kubelet has its serving certificate")
            .flags(&["cert-dir", "node-name"])
            .when(|init: &Init| init.extras.serving_certificates.enabled)
            .run(extras::wait_for_certificate),
        Phase::new("show-join-command", "Show how to use the cluster and how to join it").run(summary::show),
    ]
}

/// Runs `init`, or takes it up where an earlier run stopped.
pub async fn run(run: Run, options: Options) -> Result<Outcome> {
    let resolved = run.documents.init(&node::facts::for_config(&run.documents, Kind::Init)?)?;
    let tree = phases();
    let mut schedule = Schedule::new(&tree, &run.selection(&resolved.init.skip_phases))?;
    let mut init = Init::new(&run, &resolved, options)?;
    let _lock = if init.context.is_dry_run() { None } else { run.lock()? };
    if run.phase.is_none() {
        init.context.say(format!("[init] Using Kubernetes version: {}", init.cluster.kubernetes_version));
    }
    if run.phase.is_some() || init.context.is_dry_run() {
        init.prepare(&schedule)?;
        let timings = schedule.run(&mut init).await?;
        return Ok(Outcome::new(&init, "done", timings));
    }

    let mut journal = init.journal(&resolved)?;
    let repeated = journal.state == State::Finished;
    if repeated {
        init.context
            .say("[init] This host has been set up with this configuration already; finished phases are skipped");
        init.context
            .report
            .warn("[init] If its token has expired, 'kubewright token create --print-join-command' makes another");
        init.recall_secrets(&resolved.init, &mut journal).await;
        let only_looks = |path: &str| ["wait-control-plane", "show-join-command"].contains(&path);
        schedule.take(|path| journal.done.iter().any(|done| done == path) && !only_looks(path));
    }
    let mut phases = schedule.paths();
    phases.retain(|path| path != "upload-certs" || init.options.upload_certs);
    init.prepare(&schedule)?;
    let mut timings = schedule.take(|path| path == "preflight").run(&mut init).await?;
    init.refuse_orphaned_etcd_data()?;
    journal.store()?;
    // No agent runs yet, and the endpoint may lead to the virtual IP.
    let _held = match init.extras.virtual_ip.as_ref().filter(|_| !repeated) {
        Some(virtual_ip) => Some(features::virtual_ip::hold(virtual_ip).await?),
        None => None,
    };
    let rest = async {
        // Record the CA as soon as it exists, so that a killed run is not taken for a later cluster's.
        timings.extend(schedule.take(|path| ["certs", "certs/ca"].contains(&path)).run(&mut init).await?);
        journal.pin_ca()?;
        journal.store()?;
        schedule.run(&mut init).await
    };
    let result = rest.await;
    timings.extend(journal.close(phases, result)?);
    Ok(Outcome::new(&init, if repeated { "unchanged" } else { "done" }, timings))
}

impl Init {
    fn new(run: &Run, resolved: &config::Init, options: Options) -> Result<Self> {
        let (mut config, cluster) = (resolved.init.clone(), resolved.cluster.clone());
        let (registration, patches) = (&config.node_registration, config.patches.as_ref());
        let mut node = node::facts::node(registration, Some(config.local_api_endpoint), patches, &*run.report)?;
        let kubelet = render::kubelet::cluster_config(&cluster, resolved.kubelet.as_ref());
        let kube_proxy = render::kube_proxy::cluster_config(&cluster, &node, resolved.kube_proxy.as_ref())?;
        (cluster.release_warnings().iter())
            .chain(&kubelet.warnings)
            .chain(&kube_proxy.warnings)
            .for_each(|warning| run.report.warn(&format!("warning: {warning}")));
        let host = extras::Circumstances::of_this_host(&cluster, run.phase.is_some());
        let extras = extras::choose(run.program, resolved, host);
        for token in config.bootstrap_tokens.iter_mut().filter(|token| token.token.is_none()) {
            token.token = Some(node::secrets::token()?);
        }
        if options.upload_certs && config.certificate_key.is_none() {
            config.certificate_key = Some(node::secrets::certificate_key()?);
        }
        if extras.virtual_ip.is_some() {
            features::virtual_ip::pin_node_ip(&mut node);
        }
        let context = RunContext::new(run, node, config.timeouts, config.dry_run.then_some("init"))?;
        let issuing =
            Issuing::new(&context, &cluster, options.kubeconfig_dir.as_deref().unwrap_or(paths::KUBERNETES_DIR))?;
        let mut init =
            Self { context, options, config, cluster, kubelet, kube_proxy, extras: extras.clone(), issuing, api: None };
        init.set_extras(resolved, extras);
        Ok(init)
    }

    /// Sets `extras`, and the kubelet and API server settings that they need.
    fn set_extras(&mut self, resolved: &config::Init, extras: Extras) {
        self.extras = extras;
        self.cluster = resolved.cluster.clone();
        self.kubelet = render::kubelet::cluster_config(&self.cluster, resolved.kubelet.as_ref());
        if self.extras.serving_certificates.enabled {
            render::serving::request_certificates(&mut self.kubelet);
            render::serving::verify_kubelets(&mut self.cluster);
        }
        render::profile::add(&mut self.cluster, self.extras.profile);
        // A phase that is run with no Extras must not take the key away from a cluster that encrypts.
        let flag = render::encryption::flag(&self.cluster);
        let encrypts =
            self.extras.encryption.enabled || self.context.alone && std::path::Path::new(&flag.value).exists();
        let flags = &mut self.cluster.api_server.component.extra_args;
        if encrypts && config::Arg::last(flags, &flag.name).is_none() {
            flags.push(flag);
        }
    }

    /// Finds what would fail halfway, such as a patch that does not apply, and starts on the keys that will be needed.
    fn prepare(&mut self, schedule: &Schedule<Self>) -> Result {
        crate::steps::control_plane::validate(&self.context, &self.cluster, &self.kubelet.document)?;
        let phases = schedule.paths();
        self.issuing.start_keys(&self.cluster, |phase| phases.iter().any(|path| path == phase));
        Ok(())
    }

    /// The journal for this run. A resumed run reuses the earlier run's tokens, certificate key and extras.
    fn journal(&mut self, resolved: &config::Init) -> Result<Journal> {
        let mut config = json!(resolved);
        config["init"] = journal::without_steering(config["init"].take());
        config["patches"] = journal::digest(&self.context.node.patches);
        let earlier = Journal::resume(Command::Init, &config, self.context.program)?;
        if let Some(earlier) = &earlier {
            self.context.resuming = true;
            let asked = resolved.init.bootstrap_tokens.iter();
            for ((token, asked), kept) in self.config.bootstrap_tokens.iter_mut().zip(asked).zip(&earlier.tokens) {
                token.token = asked.token.clone().or_else(|| Some(kept.clone()));
            }
            let key = resolved.init.certificate_key.clone().or_else(|| earlier.certificate_key.clone());
            self.config.certificate_key = key.or(self.config.certificate_key.take());
            if earlier.state != State::Failed {
                self.set_extras(resolved, earlier.extras.clone());
            }
        }
        Ok(Journal {
            tokens: self.tokens().cloned().collect(),
            certificate_key: self.config.certificate_key.clone(),
            extras: self.extras.clone(),
            ..Journal::next(earlier, Command::Init, config, &self.context.node, CA.cert_path(&self.cluster))
        })
    }

    /// A finished journal has no secrets, so the join command gets its generated tokens from the cluster, and no
    /// generated key. A token that has expired is left out.
    async fn recall_secrets(&mut self, asked: &InitConfiguration, journal: &mut Journal) {
        let is_done = |phase| !journal.token_ids.is_empty() && journal.done.iter().any(|done| done == phase);
        if is_done("upload-certs") {
            self.config.certificate_key.clone_from(&asked.certificate_key);
        }
        if is_done("bootstrap-token") {
            // Unlike `Self::api`, this creates no binding.
            let list = async {
                let api = node::admin::connect(&self.admin_kubeconfig(), std::time::Duration::ZERO).await?;
                Ok::<_, Failure>(cluster::tokens::list(&api).await?)
            };
            let living: Vec<_> = list.await.into_iter().flatten().filter_map(|found| found.ok()?.token).collect();
            let slots = self.config.bootstrap_tokens.iter_mut().zip(&asked.bootstrap_tokens);
            for ((slot, asked), id) in slots.zip(&journal.token_ids) {
                slot.token = asked.token.clone().or_else(|| living.iter().find(|token| token.id() == id).cloned());
            }
            journal.tokens.clear();
        }
    }

    /// New CAs over old data would make a cluster that none of its nodes and tokens can talk to.
    fn refuse_orphaned_etcd_data(&self) -> Result {
        let ca = CA.cert_path(&self.cluster);
        match crate::steps::etcd::existing_data(&self.context, &self.cluster)? {
            Some(directory) if !host::files::exists(&ca)? => {
                Err(Failure::new(format!("{directory} holds etcd's data, but its PKI is gone: there is no {ca}"))
                    .line(format!("to keep that cluster, restore {} from a backup", self.cluster.certificates_dir))
                    .line(format!(
                        "to start over, run '{} reset', and move away any data that it leaves",
                        self.context.program
                    )))
            }
            _ => Ok(()),
        }
    }

    fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.config.bootstrap_tokens.iter().filter_map(|token: &BootstrapToken| token.token.as_ref())
    }

    fn uploaded_key(&self) -> Option<&CertificateKey> {
        self.config.certificate_key.as_ref().filter(|_| self.options.upload_certs)
    }

    fn admin_kubeconfig(&self) -> String {
        self.options.kubeconfig.clone().unwrap_or_else(|| self.context.file(paths::ADMIN_CONF))
    }

    /// The `admin.conf` client. On a new cluster, the first call also creates its ClusterRoleBinding.
    async fn api(&mut self) -> Result<Api> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let (kubeconfig, patience) = (self.admin_kubeconfig(), self.context.patience());
        let api = match kubeconfig == paths::ADMIN_CONF {
            true => node::admin::connect_with_rbac(patience, &*self.context.report).await?,
            false => node::admin::connect(&kubeconfig, patience).await?,
        };
        Ok(self.api.insert(api).clone())
    }

    /// Makes the cluster hold `objects`.
    async fn store(&mut self, objects: &[Value]) -> Result {
        if !self.context.only_would_store(objects) {
            self.api().await?.converge_all(objects).await?;
        }
        Ok(())
    }
}
