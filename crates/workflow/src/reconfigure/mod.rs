//! `reconfigure`: changing a running cluster's configuration, and bringing a node to it.
//!
//! A change is tried on this node before it is stored, so a configuration that does not work never reaches another.

pub(crate) mod endpoint;
mod extras;
pub mod preview;
mod proxy;
mod wanted;

use cluster::stored::Stored;
use config::{Arg, Kind, Patches, PullPolicy, Timeouts};
use host::preflight::Check;
use node::{
    Failure, Result,
    engine::{Policy, Service},
};
use render::{images, objects, patches::Target, serving::VERIFY_FLAG};

use crate::{
    Run,
    live::{Intent, Live, apply::Scope, plan::NodePlan, rollout::Rollouts, servers::same_release},
    rotate, status,
    steps::{
        preflight::Preflight,
        profile::{self, Permissions},
    },
};

const KINDS: [Kind; 4] = [Kind::Cluster, Kind::Kubelet, Kind::KubeProxy, Kind::Extras];
const SCOPE: Scope = Scope::new("[reconfigure]", "reconfigure");

/// The flags of `reconfigure`.
#[derive(Default)]
pub struct Options {
    /// Whether `--config` was given.
    pub has_file: bool,
    /// `--discard-edits`.
    pub discard_edits: bool,
    /// `--import-edits`.
    pub import_edits: bool,
    /// `--dry-run`.
    pub dry_run: bool,
    /// `--ignore-preflight-errors`.
    pub ignored: Vec<String>,
    /// `--kubeconfig`.
    pub kubeconfig: Option<String>,
    /// `--patches`.
    pub patches: Option<Patches>,
    /// `--yes`.
    pub yes: bool,
}

/// All that one run has to do.
struct Work {
    wanted: Stored,
    node: NodePlan,
    /// The names of the ConfigMaps that change.
    config_maps: Vec<&'static str>,
    proxy: proxy::Update,
    switches: extras::Switches,
    clients: endpoint::Clients,
    /// The SAN that every API server needs before the endpoint can change.
    awaited_san: Option<String>,
    /// Whether an interrupted run has left add-ons to check.
    resumes_rollouts: bool,
    updates_dns: bool,
    updates_proxy: bool,
    /// Whether API servers are still to be told to verify kubelets.
    verifies: bool,
    permissions: Permissions,
    /// Whether encryption has yet to be turned on or off, which follows the rest.
    encrypts: bool,
}

/// Runs `reconfigure`. Killed at any point, it finishes when run again.
pub async fn run(run: Run, mut options: Options) -> Result {
    let mut next = Box::pin(round(&run, &options)).await?;
    if next.round {
        options.yes = true;
        next = Box::pin(round(&run, &options)).await?;
    }
    if next.encryption { Box::pin(rotate::follow_encryption(&run, options.kubeconfig)).await } else { Ok(()) }
}

/// What can follow a round at once.
#[derive(Default)]
struct Next {
    round: bool,
    encryption: bool,
}

async fn round(run: &Run, options: &Options) -> Result<Next> {
    if options.has_file && !KINDS.iter().any(|kind| run.documents.has(*kind)) {
        return Err(Failure::new(format!("the file holds none of {}", KINDS.map(Kind::as_str).join(", "))));
    }
    let intent = if options.dry_run { Intent::Look } else { Intent::Change };
    let live =
        Live::open(run, intent, options.kubeconfig.as_deref(), options.patches.as_ref(), Timeouts::default()).await?;
    let context = &live.context;
    if options.has_file {
        live.require_control_plane("reconfigure --config", "reconfigure")?;
    } else if options.import_edits {
        live.require_control_plane("reconfigure --import-edits", "reconfigure")?;
    }
    if run.documents.has(Kind::Init) || run.documents.has(Kind::Join) {
        context
            .report
            .warn("warning: a node's own settings, in an InitConfiguration or JoinConfiguration, are not applied");
    }
    let work = Work::new(&live, options).await?;
    let actions = work.actions();
    for difference in wanted::differences(&live.stored, &work.wanted).iter().chain(&work.proxy.differences) {
        context.say(format!("[reconfigure] {difference}"));
    }
    let diff = work.node.diff(3);
    if !diff.is_empty() {
        context.say(diff.trim_end());
    }
    work.node.announce_kept_edits(&live);
    actions.iter().for_each(|action| context.say(format!("[reconfigure] To do: {action}")));
    let registration = live.registration(&options.ignored, PullPolicy::IfNotPresent);
    let preflight = Preflight::new(context, &registration);
    preflight.run(vec![Check::IsPrivilegedUser], work.node.findings.clone()).await?;
    if options.dry_run {
        context.say("[dryrun] Nothing was changed");
        return Ok(Next::default());
    }
    if !actions.is_empty() && !options.yes && !live.confirm("[reconfigure] Are you sure you want to proceed?").await? {
        return Err(Failure::new("nothing was changed, as the answer was not yes").line("--yes goes on without asking"));
    }
    let images = work.images();
    if !images.is_empty() {
        preflight.pull(&images, false).await?;
    }
    work.carry_out(&live).await?;
    if let Some(san) = &work.awaited_san {
        let goes_on = endpoint::all_have_san(&live.api, san).await?;
        if !goes_on {
            context.say(format!(
                "[reconfigure] The endpoint changes once every API server has the SAN {san}. Run '{} reconfigure' on each \
                 other control plane, and then this command again",
                context.program
            ));
        }
        return Ok(Next { round: goes_on, encryption: work.encrypts });
    }
    context.say(match (actions.is_empty(), work.config_maps.is_empty()) {
        (true, _) => "[reconfigure] This node has the cluster's configuration already".to_owned(),
        (_, true) => "[reconfigure] This node now has the cluster's configuration".to_owned(),
        _ => format!(
            "[reconfigure] Done. Now run '{} reconfigure' on each other node, control planes first",
            context.program
        ),
    });
    Ok(Next { round: false, encryption: work.encrypts })
}

impl Work {
    async fn new(live: &Live, options: &Options) -> Result<Self> {
        let (context, stored) = (&live.context, &live.stored);
        let has_file = KINDS.iter().any(|kind| context.documents.has(*kind));
        let mut wanted = if has_file { wanted::merge(stored, &context.documents)? } else { stored.clone() };
        wanted::refuse_unsafe(stored, &wanted)?;
        endpoint::check(live, &wanted).await?;
        let awaited_san = endpoint::first_round(live, &mut wanted).await?;
        let configuration = |wanted: &Stored| live.configuration(&wanted.cluster, &wanted.kubelet);
        let observed = live.observe(&live.as_stored()).await?;
        if options.import_edits {
            let plan = NodePlan::direct(live, configuration(&wanted), SCOPE).await?.plan;
            status::import_edits(&mut wanted.cluster, &context.node, &observed, &plan);
        }
        let retired = configuration(stored).retired_by(&configuration(&wanted), &observed)?;
        wanted.retired.extend(retired);
        let scope = Scope { policy: Policy { discards_edits: options.discard_edits, ..SCOPE.policy }, ..SCOPE };
        let (cluster, extras) = (&wanted.cluster, &wanted.extras);
        cluster.release_warnings().iter().for_each(|warning| context.report.warn(&format!("warning: {warning}")));
        let mut all_upgraded = false;
        if live.is_control_plane() {
            let (version, own) = (&cluster.kubernetes_version, live.own_server().await?.version);
            if let Some(own) = own.filter(|own| !same_release(own, version)) {
                return Err(Failure::new(format!(
                    "this control plane runs {own}, and the cluster's version is {version}"
                ))
                .line("finish the upgrade on this node first; nothing was changed"));
            }
            let others = live.other_servers().await?;
            all_upgraded = others.iter().all(|it| it.version.as_ref().is_none_or(|it| same_release(it, version)));
        }

        let changes = [
            (*cluster != stored.cluster, objects::KUBEADM_CONFIG),
            (wanted.kubelet != stored.kubelet, objects::KUBELET_CONFIG),
            (*extras != stored.extras, objects::EXTRAS_CONFIG),
        ];
        let config_maps = changes.into_iter().filter_map(|(changes, name)| changes.then_some(name)).collect();
        let proxy_image = |it: &Stored| images::kubernetes(&it.cluster, "kube-proxy");
        let patches = |target| {
            let is_given = options.patches.is_some() && context.node.patches.of(target).next().is_some();
            live.is_control_plane() && (is_given || live.replaces_patches_of(target))
        };
        let updates_dns = patches(Target::CoreDnsDeployment)
            || (live.is_control_plane() && images::coredns(cluster) != images::coredns(&stored.cluster));
        let updates_proxy = proxy_image(&wanted) != proxy_image(stored)
            || (cluster.release().patches_kube_proxy && patches(Target::KubeProxyDaemonSet));
        if (updates_dns || updates_proxy) && !all_upgraded {
            return Err(Failure::new("the add-ons cannot change while some control planes are still to be upgraded"));
        }
        let encrypts = rotate::is_encryption_due(live, &extras.encryption).await?;
        if encrypts {
            rotate::refuse_self_hosted().map_err(Failure::nothing_changed)?;
        }
        Ok(Self {
            node: NodePlan::checked(live, configuration(&wanted), scope).await?,
            config_maps,
            proxy: proxy::Update::new(live, &wanted).await?,
            switches: extras::Switches::new(live, &wanted)?,
            clients: endpoint::Clients::find(live, &wanted)?,
            awaited_san,
            resumes_rollouts: Rollouts::is_unfinished()?,
            updates_dns,
            updates_proxy,
            verifies: live.is_control_plane()
                && extras.serving_certificates.enabled
                && !render::serving::has_own_signer(cluster)
                && Arg::last(&cluster.api_server.component.extra_args, VERIFY_FLAG).is_none(),
            permissions: Permissions::find(extras.profile)?,
            encrypts,
            wanted,
        })
    }

    fn actions(&self) -> Vec<String> {
        let when = |due: bool, action: &str| due.then(|| action.to_owned());
        (self.node.actions().into_iter())
            .chain(when(self.resumes_rollouts, "check the add-ons that an interrupted run has updated"))
            .chain(when(self.updates_dns, "update CoreDNS"))
            .chain(when(self.updates_proxy || !self.proxy.is_empty(), "restart kube-proxy on every node"))
            .chain(
                self.config_maps
                    .iter()
                    .map(|name| format!("store the {}", cluster::ObjectRef::system("ConfigMap", name))),
            )
            .chain(self.clients.actions())
            .chain(self.switches.actions())
            .chain(when(self.verifies, "restart kube-apiserver to verify kubelets, if all have signed certificates"))
            .chain(self.permissions.actions())
            .chain(when(self.encrypts, "change the encryption at rest, which restarts each API server three times"))
            .collect()
    }

    fn images(&self) -> Vec<String> {
        let (cluster, mut all) = (&self.wanted.cluster, self.node.images());
        all.extend((self.updates_dns && !cluster.dns.disabled).then(|| images::coredns(cluster)));
        all.extend((self.updates_proxy && !cluster.proxy.disabled).then(|| images::kubernetes(cluster, "kube-proxy")));
        all
    }

    async fn carry_out(&self, live: &Live) -> Result {
        profile::write_files(&live.context, &self.wanted.cluster)?;
        self.node.carry_out(live).await?;
        self.permissions.set(&*live.context.report);
        Rollouts::recover(live).await?;
        // Update add-ons before storing the patches and the configuration, from which a rerun finds this work.
        let mut rollouts = Rollouts::default();
        if self.updates_dns {
            rollouts.update_coredns(live, &self.wanted.cluster).await?;
        }
        if self.updates_proxy {
            rollouts.update_kube_proxy(live, &self.wanted.cluster).await?;
        }
        rollouts.check(live).await?;
        live.record_patches(|_| true)?;
        self.proxy.carry_out(live).await?;
        if self.wanted.cluster.control_plane_endpoint != live.stored.cluster.control_plane_endpoint {
            let url = live.context.node.cluster_url(&self.wanted.cluster)?;
            cluster::discovery::edit(&live.api, |info| info.set_server(&url)).await?;
        }
        live.stored.replace(&live.api, &self.wanted).await?;
        self.clients.carry_out(live).await?;
        self.node.announce_etcd_outlook(live);
        self.switches.carry_out(live, &self.wanted).await?;
        if self.verifies || self.node.plan.restarts(Service::Kubelet) && self.wanted.extras.serving_certificates.enabled
        {
            extras::finish_serving_certificates(live, &self.wanted).await?;
        }
        Ok(())
    }
}
