//! Applying a plan to this node: the Lease, the backups, and then the engine.

use std::{path::Path, time::Duration};

use features::renewal::reload::Stale;
use host::files;
use jiff::Timestamp;
use node::{
    Failure, Result,
    engine::{self, Configuration, CredentialChange, NewFile, Observed, Plan, Policy, Service},
    etcd::LocalEtcdMember,
    lease::DisruptionLease,
    manifest::Manifest,
    pki::{Pki, PkiDirectories},
    pods,
};
use render::{paths, pods::Component};
use serde_json::Value;

use super::{Live, etcd};

/// What a command may change, and how it labels its output.
#[derive(Clone, Copy)]
pub struct Scope {
    /// What its lines of output begin with.
    pub tag: &'static str,
    /// Its name in the Lease.
    pub command: &'static str,
    /// The arguments that bring another control plane to the same state.
    pub again: &'static str,
    /// The services that it may change.
    pub services: &'static [Service],
    pub etcd: bool,
    /// `--force`.
    pub forced: bool,
    /// Whether the old manifests and a snapshot of etcd are left where kubeadm leaves them.
    pub backs_up: bool,
    pub policy: Policy,
}

impl Scope {
    /// Every service, with backups, and no more than the configuration asks for.
    pub const fn new(tag: &'static str, command: &'static str) -> Self {
        let policy = Policy { upgrades: false, renews: false, discards_edits: false };
        Self {
            tag,
            command,
            again: command,
            services: &Service::ALL,
            etcd: true,
            forced: false,
            backs_up: true,
            policy,
        }
    }
}

impl Live {
    pub async fn observe(&self, wanted: &Configuration) -> Result<Observed> {
        engine::observe(&self.context.local_node(Some(&wanted.cluster), &self.kubeconfig)).await
    }

    /// Writes `files` and restarts `services` as one change, so that a kill cannot leave a file unread.
    pub async fn restart_with(&self, files: Vec<NewFile>, services: &[Service], scope: Scope) -> Result {
        let same =
            |observed: &Observed| Vec::from_iter(services.iter().map(|it| (*it, observed.document(*it).clone())));
        self.replace_files(files, same, scope).await
    }

    /// [`Self::restart_with`], where `restarts` gives each service its next document.
    pub async fn replace_files(
        &self,
        files: Vec<NewFile>,
        restarts: impl Fn(&Observed) -> Vec<(Service, Value)>,
        scope: Scope,
    ) -> Result {
        let configuration = self.as_stored();
        let observed = self.observe(&configuration).await?;
        let plan = Plan::for_files(&observed, files, restarts(&observed));
        Box::pin(self.apply(&plan, &configuration, Scope { backs_up: false, ..scope })).await
    }

    /// Applies `plan`, under the Lease if it touches the control plane.
    pub async fn apply(&self, plan: &Plan, wanted: &Configuration, scope: Scope) -> Result {
        let (context, tag, start) = (&self.context, scope.tag, Timestamp::now());
        for leaf in &plan.external {
            context.say(format!("{tag} External CA detected, {} certificate can't be renewed", leaf.name()));
        }
        let holder = format!("{} ({})", context.node.name, scope.command);
        let acquire = DisruptionLease::acquire(&self.api, &self.kubeconfig, &holder, self.timeout(), &*context.report);
        let lease = if has_pods(plan) { Some(acquire.await?) } else { None };
        let blame = |component, line: &str| context.blame(component, line);
        let mut local = context.local_node(Some(&wanted.cluster), &self.kubeconfig);
        (local.lease, local.blame, local.tag) = (lease.as_ref(), &blame, tag);
        let credentials = || plan.steps.iter().flat_map(|step| &step.credentials);
        local.prepare_keys(credentials().filter(|change| matches!(change, CredentialChange::Renew(_))).count());
        let writes_files = plan.steps.iter().any(|step| !step.files.is_empty());
        let work = Box::pin(async {
            if scope.backs_up {
                self.back_up(plan, scope).await?;
            }
            let applied = Box::pin(engine::apply(&local, plan));
            match etcd_manifests(plan).filter(|(before, after)| etcd::changes_quota(before, after)) {
                Some((_, after)) => etcd::disarm_no_space_during(&LocalEtcdMember::of(&after), applied).await?,
                None => applied.await?,
            }
            if lease.is_some() && (credentials().next().is_some() || writes_files) {
                let pki = Pki::new(&wanted.cluster, PkiDirectories::of(&wanted.cluster));
                let mut stale = Stale::find(&context.node, &pki, start - Duration::from_secs(1)).await?;
                let api = pods::local_client(&self.kubeconfig).await?;
                stale.restart(&local.restarter(&api), lease.as_ref(), drop).await?;
            }
            Ok::<_, Failure>(())
        });
        match &lease {
            Some(lease) => lease.hold_during(work).await?,
            None => work.await?,
        }
        for step in plan.steps.iter().filter(|step| step.restarts && step.service != Service::Kubelet) {
            let outcome =
                if scope.policy.upgrades && step.writes() { "upgraded successfully!" } else { "was restarted" };
            context.say(format!("{tag} Component {:?} {outcome}", step.service.name()));
        }
        Ok(())
    }

    /// Leaves the old files and a snapshot where kubeadm leaves its backups. Nothing reads them again.
    async fn back_up(&self, plan: &Plan, scope: Scope) -> Result {
        let (tag, now) = (scope.tag, Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S"));
        let directory = |what| {
            let directory = format!("{}/kubeadm-backup-{what}-{now}", paths::TMP_DIR);
            files::make_dir(&directory, 0o700).map(|_| directory)
        };
        let saves_etcd = plan.restarts(Service::ETCD) || scope.policy.upgrades && has_pods(plan);
        if let Some(local_member) = LocalEtcdMember::on_this_host()?.filter(|_| saves_etcd) {
            // The wait for the Lease may have been long.
            if plan.restarts(Service::ETCD) {
                etcd::members(self, &local_member).await.map_err(Failure::nothing_changed)?;
            }
            let file = format!("{}/snapshot.db", directory("etcd")?);
            self.context.say(format!("{tag} Saving a snapshot of etcd to {file:?}"));
            features::snapshot::save_etcd(&local_member, Path::new(&file)).await?;
        }
        if plan.steps.iter().any(|step| step.restarts) {
            let directory = directory("manifests")?;
            self.context.say(format!("{tag} Backing up the old manifests to {directory:?}"));
            for service in plan.steps.iter().filter(|step| step.restarts).map(|step| step.service) {
                if let Some(old) = files::read_optional(service.path())? {
                    files::write(format!("{directory}/{}.yaml", service.name()), old, files::PRIVATE)?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn has_pods(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| step.service != Service::Kubelet)
}

/// etcd's present and next manifests, if it restarts.
pub(super) fn etcd_manifests(plan: &Plan) -> Option<(Manifest, Manifest)> {
    let step = plan.step(Service::ETCD).filter(|step| step.restarts)?;
    Some((Manifest::of(Component::Etcd, &step.before), Manifest::of(Component::Etcd, &step.after)))
}
