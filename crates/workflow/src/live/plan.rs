//! The engine's plan for this node, with what a command adds: checks, etcd's safe route, and self-hosting.

use features::rotation::{Key, Local, Stage};
use host::preflight::Finding;
use node::{
    Result,
    engine::{Configuration, CredentialChange, Desired, Plan, Service, Step},
    pki::SanChange,
    pods,
};

use super::{
    Live,
    apply::{Scope, etcd_manifests, has_pods},
    diff, etcd, review,
};
use crate::{
    selfhosting::with_static_pods::{self, WithStaticPods},
    steps::preflight::error,
};

/// What has to change on this node.
pub struct NodePlan {
    pub plan: Plan,
    /// Preflight errors and warnings about the plan.
    pub findings: Vec<Finding>,
    wanted: Configuration,
    scope: Scope,
    /// The image that etcd has to run before the wanted one.
    etcd_step: Option<String>,
    /// What is left to do about etcd once this plan is carried out.
    etcd_outlook: Option<String>,
}

impl NodePlan {
    /// The differences between the node and `wanted`. Only an upgrade moves etcd to the release's tag.
    pub async fn direct(live: &Live, wanted: Configuration, scope: Scope) -> Result<Self> {
        let (observed, policy) = (live.observe(&wanted).await?, scope.policy);
        let rendered = if policy.upgrades { wanted.clone() } else { wanted.clone().with_etcd_tag_of(&observed) };
        let desired = Desired::new(&rendered, &live.as_stored(), &live.stored.retired, &observed, policy.upgrades)?;
        let desired =
            desired.only(|service| scope.services.contains(&service) && (scope.etcd || service != Service::ETCD));
        let plan = Plan::new(&desired, &observed, policy);
        if let Some(refusal) = plan.refusals.first() {
            return Err(refusal.clone());
        }
        Ok(Self { findings: review::findings(&plan), plan, wanted, scope, etcd_step: None, etcd_outlook: None })
    }

    /// [`Self::direct`] plus preflight findings and etcd's safe upgrade path. Changes nothing, but may pull an image.
    pub async fn checked(live: &Live, wanted: Configuration, scope: Scope) -> Result<Self> {
        let mut direct = Self::direct(live, wanted, scope).await?;
        direct.findings.extend(node::facts::lost_ca_key(&direct.wanted.cluster).map(|key| {
            let fix = "copy it from another control plane or a snapshot; ignore this check to move to an external CA";
            error("CAKey", &format!("{key} is missing, and the controller manager would stop signing"), fix)
        }));
        if direct.disrupts() {
            let local = Local::load(&direct.wanted.cluster)?.map(|local| local.rotation).unwrap_or_default();
            // The controller manager's manifest differs from the configuration meanwhile.
            if local.has(Key::Ca) && (Stage::Trust..Stage::Done).contains(&local.stage) {
                let fix = "finish it with 'kubewright rotate', or end it with 'kubewright rotate --abort'";
                direct.findings.push(error("Rotation", &"a rotation of the CA is under way", fix));
            }
            direct.findings.extend(with_static_pods::unapplied_edits(&live.api).await?);
        }
        let Some((before, after)) = etcd_manifests(&direct.plan) else { return Ok(direct) };
        let review = etcd::review(live, &before, &after, scope.again, scope.forced).await;
        let findings = [direct.findings.clone(), review.findings].concat();
        if review.is_held {
            direct = Self::direct(live, direct.wanted, Scope { etcd: false, ..scope }).await?;
        }
        Ok(Self { etcd_step: review.step, etcd_outlook: review.outlook, findings, ..direct })
    }

    /// Whether it touches the control plane.
    pub fn disrupts(&self) -> bool {
        has_pods(&self.plan) || self.etcd_step.is_some()
    }

    /// Whether etcd has yet to get another image.
    pub fn moves_etcd(&self) -> bool {
        self.etcd_outlook.is_some() || etcd_manifests(&self.plan).is_some_and(|(old, new)| old.image() != new.image())
    }

    pub fn etcd_step(&self) -> Option<&str> {
        self.etcd_step.as_deref()
    }

    /// Says what is left to do about etcd, if anything is.
    pub fn announce_etcd_outlook(&self, live: &Live) {
        self.etcd_outlook.iter().for_each(|line| live.context.report.warn(&format!("{} {line}", self.scope.tag)));
    }

    /// Names the hand edits that stay.
    pub fn announce_kept_edits(&self, live: &Live) {
        for (service, setting) in &self.plan.kept {
            live.context.say(format!("{} Keeping the hand edit of {setting} in {}", self.scope.tag, service.path()));
        }
    }

    /// The images of the components that restart.
    pub fn images(&self) -> Vec<String> {
        let restarted = self.plan.steps.iter().filter(|step| step.restarts && step.service != Service::Kubelet);
        restarted.map(|step| pods::image(&step.after).to_owned()).collect()
    }

    /// The documents' differences.
    pub fn diff(&self, context: usize) -> String {
        self.plan
            .steps
            .iter()
            .map(|step| diff::unified(&step.service.path(), &step.before, &step.after, context))
            .collect()
    }

    /// One line for each thing that would be done.
    pub fn actions(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.etcd_step().map(|image| format!("restart etcd with {image} first")));
        for Step { service, restarts, stale_files, credentials, .. } in &self.plan.steps {
            lines.extend(credentials.iter().map(describe));
            let reason = stale_files.first().map(|path| format!(", as {path} has changed since it started"));
            lines.extend(restarts.then(|| format!("restart {service}{}", reason.unwrap_or_default())));
        }
        if with_static_pods::applies() && self.disrupts() {
            lines.insert(0, "restart this node's self-hosted components as static pods".to_owned());
            lines.push("give the DaemonSets the result, and make this node self-hosted again".to_owned());
        }
        lines
    }

    /// Applies the plan or, in a dry run, prints it. If a step fails, the node is rolled back.
    pub async fn carry_out(&self, live: &Live) -> Result {
        let context = &live.context;
        if context.is_dry_run() {
            context.say(self.diff(3).trim_end());
            self.actions().iter().for_each(|action| _ = context.only_would(action));
            return Ok(());
        } else if !with_static_pods::applies() || !self.scope.services.contains(&Service::API_SERVER) {
            return self.on_static_pods(live, &self.plan).await;
        }
        let (api, node, report) = (&live.api, &context.node, &*context.report);
        let with_static_pods =
            WithStaticPods { api, node, cluster: &self.wanted.cluster, kubeconfig: &live.kubeconfig, report };
        // A static pod may mount other copies of its volumes than the plan saw, so the plan is made again.
        let change =
            async { self.on_static_pods(live, &Self::direct(live, self.wanted.clone(), self.scope).await?.plan).await };
        with_static_pods.around(self.disrupts(), change).await
    }

    async fn on_static_pods(&self, live: &Live, plan: &Plan) -> Result {
        if let Some(image) = &self.etcd_step {
            live.context
                .say(format!("{} Restarting etcd with {image}, which every member has to run first", self.scope.tag));
            let first = Plan::for_etcd_image(&live.observe(&self.wanted).await?, image);
            live.apply(&first, &self.wanted, self.scope).await?;
        }
        live.apply(plan, &self.wanted, self.scope).await
    }
}

fn describe(change: &CredentialChange) -> String {
    let name = change.leaf().name();
    match change {
        CredentialChange::Renew(_) => format!("renew {name}"),
        CredentialChange::Sans(_, SanChange { added, removed }) => {
            let list = |word, names: &[String]| (!names.is_empty()).then(|| format!("{word} {}", names.join(", ")));
            let changes: Vec<_> = [list("with", added), list("without", removed)].into_iter().flatten().collect();
            format!("issue the certificate {name} again, {}", changes.join(" and "))
        }
        CredentialChange::Server(..) => format!("point {name} at this node's API server"),
    }
}
