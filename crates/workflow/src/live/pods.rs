//! How this node's control plane differs from a configuration, and bringing it there.

use std::{path::Path, time::Duration};

use config::{ClusterConfiguration, yaml};
use host::{files, preflight::Finding};
use jiff::Timestamp;
use node::{
    Failure, Result,
    etcd::LocalEtcdMember,
    manifest::Manifest,
    pki::{Folders, Leaf, Pki, Renewable, SanChange},
    restart::{self, Step},
};
use render::{
    certificates::{self, Entry},
    kubeconfig::{Identity, Kubeconfig},
    patches::Target,
    paths,
    pods::{Component, ManifestInputs},
};
use serde_json::Value;

use super::{Live, diff, etcd, losses};
use crate::{
    selfhosting::with_static_pods::{self, WithStaticPods},
    steps::{
        control_plane::announce_patches,
        preflight::{error, removed_pod_flags},
    },
};

/// What a command is concerned with, besides the manifests of Kubernetes' own components.
#[derive(Clone, Copy)]
pub struct Scope {
    /// What its lines of output begin with.
    pub tag: &'static str,
    /// Its name among those who take turns.
    pub command: &'static str,
    /// The arguments that bring another control plane to the same state.
    pub again: &'static str,
    pub etcd: bool,
    /// `--force`.
    pub forced: bool,
    /// Whether a component that restarts gets new certificates.
    pub renew: bool,
    /// An upgrade moves old kubeconfigs to the local endpoint. Any other change gives certificates their names.
    pub upgrades: bool,
}

/// What has to change on this control plane.
pub struct Plan {
    cluster: ClusterConfiguration,
    scope: Scope,
    due: Vec<Due>,
    /// The restart of etcd with the patch release that it has to run first.
    etcd_step: Option<Box<Plan>>,
    /// What is left to do about etcd once this plan is carried out.
    etcd_outlook: Option<String>,
    /// What speaks against the plan.
    pub findings: Vec<Finding>,
}

struct Due {
    before: Manifest,
    after: Manifest,
    restarts: bool,
    renamed: Vec<(&'static Entry, SanChange)>,
    /// Its kubeconfig, if that does not name this node's API server yet.
    redirected: Option<Identity>,
}

impl Plan {
    /// [`Self::direct`], checked, and with etcd on its safe route. Changes nothing, but may pull an image.
    pub async fn checked(live: &Live, cluster: &ClusterConfiguration, scope: Scope) -> Result<Self> {
        let direct = Self::direct(live, cluster, scope)?;
        let fix = "take it out of extraArgs with 'kubewright reconfigure', or out of the patch";
        let of = |due: &Due| {
            [losses::review(&due.before, &due.after), removed_pod_flags(due.component(), &due.after.pod, fix)]
        };
        let mut findings: Vec<_> = direct.restarting().flat_map(of).flatten().collect();
        findings.extend(node::facts::lost_ca_key(cluster).map(|key| {
            let fix = "copy it from another control plane or a snapshot; ignore this check to move to an external CA";
            error("CAKey", &format!("{key} is missing, and the controller manager would stop signing"), fix)
        }));
        let Some(member) = direct.restarting().find(|due| due.component() == Component::Etcd) else {
            return Ok(Self { findings, ..direct });
        };
        let review = etcd::review(live, &member.before, &member.after, scope.again, scope.forced).await;
        findings.extend(review.findings);
        let etcd_step = review.step.map(|image| Box::new(direct.with_etcd_image(&image)));
        let plan = if review.is_held { Self::direct(live, cluster, Scope { etcd: false, ..scope })? } else { direct };
        Ok(Self { etcd_step, etcd_outlook: review.outlook, findings, ..plan })
    }

    /// The differences between the node and `cluster`. A worker has none.
    pub fn direct(live: &Live, cluster: &ClusterConfiguration, scope: Scope) -> Result<Self> {
        let (node, pki) = (&live.context.node, Pki::new(cluster, Folders::of(cluster)));
        let external_ca = node::facts::has_external_ca(cluster);
        let stacked = scope.etcd && cluster.etcd.local().is_some();
        let mut due: Vec<Due> = Vec::new();
        for component in
            Component::ALL.into_iter().filter(|it| live.is_control_plane() && (stacked || *it != Component::Etcd))
        {
            let missing = || Failure::new(format!("this control plane has no {}", component.manifest_path()));
            let before = match Manifest::read(component).and_then(|found| found.ok_or_else(missing)) {
                // These have no state, and nothing of theirs is known from the manifest alone.
                Err(_) if identity(component).is_some() => {
                    Manifest { component, pod: Value::Null, written: Timestamp::MIN }
                }
                found => found?,
            };
            let inputs = ManifestInputs { external_ca, etcd_initial_cluster: before.joined_members() };
            let after = Manifest { pod: render::pods::manifest(component, cluster, node, &inputs)?, ..before.clone() };
            let mut renamed = Vec::new();
            for entry in served(component).iter().filter(|_| !scope.upgrades) {
                renamed.extend(pki.san_change(entry, node, Timestamp::now())?.map(|san_change| (*entry, san_change)));
            }
            let mut redirected = None;
            if let Some(identity) = identity(component).filter(|_| scope.upgrades) {
                let uses_endpoint = read_kubeconfig(identity)?.server() == node.cluster_url(cluster)?;
                redirected = (uses_endpoint && node.cluster_url(cluster)? != node.local_url()?).then_some(identity);
            }
            let follows_etcd = component == Component::ApiServer && due.iter().any(|etcd| etcd.restarts);
            let restarts = before.pod != after.pod || redirected.is_some() || follows_etcd;
            if restarts || !renamed.is_empty() {
                due.push(Due { before, after, restarts, renamed, redirected });
            }
        }
        Ok(Self { cluster: cluster.clone(), scope, due, etcd_step: None, etcd_outlook: None, findings: Vec::new() })
    }

    /// The plan that changes etcd's image and nothing else. The API server restarts with its etcd.
    fn with_etcd_image(&self, image: &str) -> Self {
        let restart = |due: &Due| {
            let mut after = due.before.clone();
            match (due.component(), after.pod.pointer_mut("/spec/containers/0/image")) {
                (Component::Etcd, Some(slot)) => *slot = image.into(),
                (Component::ApiServer, _) => {}
                _ => return None,
            }
            Some(Due { before: due.before.clone(), after, restarts: true, renamed: Vec::new(), redirected: None })
        };
        let (cluster, due) = (self.cluster.clone(), self.due.iter().filter_map(restart).collect());
        Self { cluster, scope: self.scope, due, etcd_step: None, etcd_outlook: None, findings: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && self.etcd_step.is_none()
    }

    /// Whether etcd has yet to get another image.
    pub fn moves_etcd(&self) -> bool {
        let moves = |due: &Due| due.component() == Component::Etcd && due.before.image() != due.after.image();
        self.etcd_outlook.is_some() || self.restarting().any(moves)
    }

    /// The image that etcd runs on its way to the wanted one.
    pub fn etcd_step(&self) -> Option<&str> {
        Some(self.etcd_step.as_ref()?.due.first()?.after.image())
    }

    /// Says what is left to do about etcd, if anything is.
    pub fn announce_etcd_outlook(&self, live: &Live) {
        self.etcd_outlook.iter().for_each(|line| live.context.report.warn(&format!("{} {line}", self.scope.tag)));
    }

    /// The images of the components that restart.
    pub fn images(&self) -> Vec<String> {
        self.restarting().map(|due| due.after.image().to_owned()).collect()
    }

    /// The manifests' differences.
    pub fn diff(&self, context: usize) -> String {
        let of = |due: &Due| diff::unified(&due.component().manifest_path(), &due.before.pod, &due.after.pod, context);
        self.due.iter().map(of).collect()
    }

    /// One line for each thing that would be done.
    pub fn actions(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.etcd_step().map(|image| format!("restart etcd with {image} first")));
        for due in &self.due {
            for (entry, SanChange { added, removed }) in &due.renamed {
                let list = |word, names: &[String]| (!names.is_empty()).then(|| format!("{word} {}", names.join(", ")));
                let changes: Vec<_> = [list("with", added), list("without", removed)].into_iter().flatten().collect();
                lines.push(format!("issue the certificate {} again, {}", entry.name, changes.join(" and ")));
            }
            lines.extend(due.redirected.map(|it| format!("point {} at this node's API server", it.file_name())));
            lines.extend(due.restarts.then(|| format!("restart {}", due.component())));
        }
        if with_static_pods::applies() && !lines.is_empty() {
            lines.insert(0, "restart this node's self-hosted components as static pods".to_owned());
            lines.push("give the DaemonSets the result, and make this node self-hosted again".to_owned());
        }
        lines
    }

    /// Replaces one component after another, in this node's turn. If one fails, all are put back.
    pub async fn carry_out(&self, live: &Live) -> Result {
        if !with_static_pods::applies() || live.context.is_dry_run() {
            return self.on_static_pods(live).await;
        }
        let (api, node, report) = (&live.api, &live.context.node, &*live.context.report);
        let with_static_pods =
            WithStaticPods { api, node, cluster: &self.cluster, kubeconfig: &live.kubeconfig, report };
        with_static_pods.around(!self.is_empty(), self.on_static_pods(live)).await
    }

    async fn on_static_pods(&self, live: &Live) -> Result {
        let (context, start) = (&live.context, Timestamp::now());
        if !live.is_control_plane() {
            return Ok(());
        } else if context.is_dry_run() {
            context.say(self.diff(3).trim_end());
            self.actions().iter().for_each(|action| _ = context.only_would(action));
            return Ok(());
        }
        let local = node::pods::local_client(&live.kubeconfig).await?;
        let restarter = super::restarter(context, &local);
        if let Some((step, image)) = self.etcd_step.as_ref().zip(self.etcd_step()) {
            context
                .say(format!("{} Restarting etcd with {image}, which every member has to run first", self.scope.tag));
            Box::pin(step.on_static_pods(live)).await?;
        }
        if self.due.is_empty() {
            return restarter.change(&[], &|_, _| None).await;
        }
        let pki = Pki::new(&self.cluster, Folders::of(&self.cluster));
        let mut renewals = Vec::new();
        for due in &self.due {
            renewals.push(self.renewals(live, &pki, due)?);
        }
        pki.prepare_keys(renewals.iter().map(Vec::len).sum());
        let work: Vec<_> = self.due.iter().zip(&renewals).collect();
        let pki = &pki;
        let preparations: Vec<_> =
            work.iter().map(|&(due, leaves)| move || self.prepare(live, pki, due, leaves)).collect();
        let mut steps = Vec::new();
        for ((due, leaves), prepare) in work.iter().zip(&preparations) {
            let renewed = leaves.iter().flat_map(|leaf| pki.files_of(*leaf));
            let renamed = due.renamed.iter().map(|(entry, _)| pki.cert_path(entry));
            let files = renewed.chain(renamed).chain(due.redirected.map(|it| it.path().into())).collect();
            let manifest = due.restarts.then(|| yaml::to_string(&due.after.pod));
            steps.push(Step { component: due.component(), manifest, files, prepare });
        }

        // The Lease has to be renewed while this node's own server is down.
        let elsewhere = live.other_servers().await?.into_iter().find_map(|server| server.api);
        let holder = format!("{} ({})", context.node.name, self.scope.command);
        let turn =
            restart::acquire_lease(elsewhere.as_ref().unwrap_or(&live.api), &holder, live.timeout(), &*context.report)
                .await?;
        turn.hold_during(async {
            self.back_up(live).await?;
            let blame = |component, line: &str| context.blame(component, line);
            let change = restarter.change(&steps, &blame);
            match self.restarting().find(|due| etcd::changes_quota(&due.before, &due.after)) {
                Some(member) => etcd::disarm_no_space_during(&LocalEtcdMember::of(&member.after), change).await?,
                None => change.await?,
            }
            if self.due.iter().any(|due| !due.restarts) {
                for behind in features::renewal::reload::behind(&context.node, start - Duration::from_secs(1)).await? {
                    features::renewal::reload::catch_up(&restarter, behind).await?;
                }
            }
            Ok::<_, Failure>(())
        })
        .await?;
        for due in self.restarting() {
            let outcome = if self.scope.upgrades && due.before.pod != due.after.pod {
                "upgraded successfully!"
            } else {
                "was restarted"
            };
            context.say(format!("{} Component {:?} {outcome}", self.scope.tag, due.component().name()));
        }
        Ok(())
    }

    fn restarting(&self) -> impl Iterator<Item = &Due> {
        self.due.iter().filter(|due| due.restarts)
    }

    fn renewals(&self, live: &Live, pki: &Pki, due: &Due) -> Result<Vec<Renewable>> {
        let names = leaves(due.component());
        let own = |leaf: &Renewable| self.scope.renew && leaf.applies_to(&self.cluster) && names.contains(&leaf.name());
        let mut ours = Vec::new();
        for leaf in Renewable::all().into_iter().filter(own) {
            match pki.status(&Leaf::Listed(leaf), Timestamp::now())? {
                Some(status) if status.external => {
                    live.context.say(format!(
                        "{} External CA detected, {} certificate can't be renewed",
                        self.scope.tag,
                        leaf.name()
                    ));
                }
                found => ours.extend(found.map(|_| leaf)),
            }
        }
        Ok(ours)
    }

    fn prepare(&self, live: &Live, pki: &Pki, due: &Due, leaves: &[Renewable]) -> Result {
        let (context, tag, component) = (&live.context, self.scope.tag, due.component());
        for leaf in leaves {
            context.say(format!("{tag} Renewing {} certificate", leaf.name()));
            let outcome = pki.renew(*leaf, Timestamp::now())?;
            outcome.warnings.iter().for_each(|warning| context.report.warn(&format!("warning: {warning}")));
        }
        for (entry, _) in &due.renamed {
            context.say(format!("{tag} Issuing the {} certificate with its new names", entry.name));
            pki.rename(entry, &context.node, Timestamp::now())?;
        }
        if let Some(identity) = due.redirected {
            context.say(format!("{tag} Pointing {} at this node's API server", identity.file_name()));
            let mut kubeconfig = read_kubeconfig(identity)?;
            kubeconfig.set_server(&context.node.local_url()?);
            files::write(identity.path(), kubeconfig.to_yaml(), files::PRIVATE)?;
        }
        if due.restarts {
            announce_patches(context, Target::Pod(component));
            context.say(format!("{tag} Moving new manifest to {:?}", component.manifest_path()));
        }
        Ok(())
    }

    /// Leaves the old manifests and a snapshot where kubeadm leaves its backups. Nothing reads them again.
    async fn back_up(&self, live: &Live) -> Result {
        let (tag, now) = (self.scope.tag, Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S"));
        let folder = |what| {
            let folder = format!("{}/kubeadm-backup-{what}-{now}", paths::TMP_DIR);
            files::make_dir(&folder, 0o700).map(|_| folder)
        };
        let etcd_restarts = self.restarting().any(|due| due.component() == Component::Etcd);
        if let Some(local_member) = LocalEtcdMember::on_this_host()?.filter(|_| etcd_restarts || self.scope.upgrades) {
            // The turn may have been long in coming.
            if etcd_restarts && let Err(failure) = etcd::members(live, &local_member).await {
                return Err(failure.line("nothing was changed"));
            }
            let file = format!("{}/snapshot.db", folder("etcd")?);
            live.context.say(format!("{tag} Saving a snapshot of etcd to {file:?}"));
            features::snapshot::save_etcd(&local_member, Path::new(&file)).await?;
        }
        if self.restarting().next().is_some() {
            let folder = folder("manifests")?;
            live.context.say(format!("{tag} Backing up the old manifests to {folder:?}"));
            for component in self.restarting().map(Due::component) {
                if let Some(old) = files::read_optional(component.manifest_path())? {
                    files::write(format!("{folder}/{component}.yaml"), old, files::PRIVATE)?;
                }
            }
        }
        Ok(())
    }
}

impl Due {
    fn component(&self) -> Component {
        self.before.component
    }
}

fn read_kubeconfig(identity: Identity) -> Result<Kubeconfig> {
    let parsed = Kubeconfig::parse(&files::read(identity.path())?);
    parsed.map_err(|error| Failure::new(format!("{}: {error}", identity.path())))
}

fn identity(component: Component) -> Option<Identity> {
    match component {
        Component::ControllerManager => Some(Identity::ControllerManager),
        Component::Scheduler => Some(Identity::Scheduler),
        Component::Etcd | Component::ApiServer => None,
    }
}

fn served(component: Component) -> Vec<&'static Entry> {
    match component {
        Component::Etcd => vec![&certificates::ETCD_SERVER, &certificates::ETCD_PEER],
        Component::ApiServer => vec![&certificates::API_SERVER],
        Component::ControllerManager | Component::Scheduler => Vec::new(),
    }
}

/// The certificates that are renewed with a component.
fn leaves(component: Component) -> &'static [&'static str] {
    match component {
        Component::Etcd => &["etcd-server", "etcd-peer", "etcd-healthcheck-client"],
        Component::ApiServer => &[
            "apiserver",
            "apiserver-kubelet-client",
            "front-proxy-client",
            "apiserver-etcd-client",
            "admin.conf",
            "super-admin.conf",
        ],
        Component::ControllerManager => &["controller-manager.conf"],
        Component::Scheduler => &["scheduler.conf"],
    }
}
