//! `fleet apply`: look, plan, ask, and take the steps.

mod addresses;
mod steps;
pub(crate) mod supply;

use node::{Failure, Result};
use serde::Serialize;

use crate::{
    Console, Spec,
    console::list,
    hosts::{Access, Hosts, Transport, label},
    plan::{Action, Facts, Plan, other_clusters},
    programs::Programs,
    protocol::Request,
};

/// The flags of `fleet apply`.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// `--dry-run`.
    pub dry_run: bool,
    /// `--yes`.
    pub yes: bool,
}

/// The plan and the result, as `-o json` gives them.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// `unchanged`, `planned`, `done` or `failed`.
    pub result: &'static str,
    kubernetes_version: Option<config::Version>,
    /// The plan.
    pub steps: Vec<StepOutcome>,
    /// What the operator should know, and no step changes.
    pub notes: Vec<String>,
    /// The hosts that could not be reached, or on which a step failed.
    pub failures: Vec<HostFailure>,
}

/// One step of the plan.
#[derive(Debug, Serialize)]
pub struct StepOutcome {
    /// Such as `join`.
    pub action: &'static str,
    description: String,
    /// The addresses of its hosts. A step for the whole cluster has none.
    pub hosts: Vec<String>,
    details: Vec<String>,
    /// `planned`, `done` or `failed`.
    pub state: &'static str,
}

/// What went wrong on one host.
#[derive(Debug, Serialize)]
pub struct HostFailure {
    /// Its address in the file.
    pub host: String,
    /// The error, with the host's own diagnosis.
    pub error: String,
}

/// Makes the cluster match `spec`. An error means that nothing was changed; later failures are in the outcome.
pub async fn run(spec: &Spec, transport: &impl Transport, console: &dyn Console, options: Options) -> Result<Outcome> {
    let access = if options.dry_run { Access::Look } else { Access::Change };
    let mut hosts = Hosts::open(spec, &spec.fleet.hosts, transport, console, access).await?;
    // Until these are repaired, there may be no API to plan the rest with.
    if let Some(moves) = addresses::Moves::find(&hosts)? {
        moves.describe().for_each(|line| console.say(&line));
        if options.dry_run {
            return Ok(moves.planned(spec));
        }
        confirm(console, options, "Change these addresses?").await?;
        moves.carry_out(spec).await?;
        hosts = hosts.inspected(spec).await;
    }
    let hosts = &hosts;
    let survey = Request::Survey { documents: spec.cluster_documents(), manifests: spec.manifests.clone() };
    let (leader, cluster) = hosts.survey(survey).await.map_err(|it| it.lines(other_clusters(hosts)))?.unzip();
    let programs = &Programs::of(spec);
    let facts = Facts { spec, hosts, cluster: cluster.as_ref(), programs };
    if hosts.reached.is_empty() {
        return Err(Failure::new("no host can be reached").lines(hosts.failures()));
    }
    let plan = Plan::new(&facts)?;
    let mut outcome = Outcome::new(&plan, &facts);
    outcome.show(console);
    if plan.steps.is_empty() {
        let which = if hosts.missing.is_empty() { "The cluster matches" } else { "The hosts that answer match" };
        console.say(&format!("{which} the file; nothing was changed"));
        return Ok(outcome.closed("unchanged"));
    }
    confirm(console, options, "Apply this plan?").await?;
    // A dry run downloads nothing, but does find what a bundle lacks.
    if !options.dry_run || programs.bundle.is_some() {
        supply::check(&facts, &plan, console).await.map_err(Failure::nothing_changed)?;
    }
    if options.dry_run {
        return Ok(outcome.closed("planned"));
    }

    let starts = plan.steps.iter().find(|step| step.action == Action::Init).and_then(|step| step.hosts.first());
    let mut runner = steps::Runner::new(&facts, &plan, leader.or(starts.copied()).unwrap_or_default());
    for (number, (step, shown)) in plan.steps.iter().zip(&mut outcome.steps).enumerate() {
        // Credentials must not outlive a run that has failed.
        if runner.has_stopped() && step.action != Action::DeleteCredentials || runner.has_no_cluster() {
            continue;
        }
        console.say(&format!("[{}/{}] {}", number + 1, plan.steps.len(), shown.title()));
        let failures = Box::pin(runner.take(step)).await;
        shown.state = if failures.is_empty() { "done" } else { "failed" };
        outcome.failures.extend(failures);
    }
    if outcome.failures.is_empty() {
        console.say("The cluster matches the file");
    }
    Ok(outcome.closed("done"))
}

async fn confirm(console: &dyn Console, options: Options, question: &str) -> Result {
    if options.dry_run || options.yes || console.confirm(question).await {
        return Ok(());
    }
    Err(Failure::new("nothing was changed, as the answer was not yes").line("--yes goes on without asking"))
}

impl Outcome {
    fn new<S: crate::hosts::Session>(plan: &Plan, facts: &Facts<S>) -> Self {
        let steps = plan.steps.iter().map(|step| {
            let (action, description) = step.action.describe();
            let hosts = step.hosts.iter().map(|index| facts.hosts.reached[*index].label()).collect();
            StepOutcome { action, description, hosts, details: step.details.clone(), state: "planned" }
        });
        let failures =
            facts.hosts.missing.iter().map(|(host, why)| HostFailure { host: label(host), error: why.to_string() });
        Self {
            result: "planned",
            kubernetes_version: Some(plan.version.clone()),
            steps: steps.collect(),
            notes: plan.notes.clone(),
            failures: failures.collect(),
        }
    }

    fn show(&self, console: &dyn Console) {
        self.notes.iter().for_each(|note| console.warn(&format!("warning: {note}")));
        self.failures.iter().for_each(|it| console.warn(&format!("warning: {} is left out: {}", it.host, it.error)));
        for (number, step) in self.steps.iter().enumerate() {
            console.say(&format!("{}{:>3}. {}", if number == 0 { "Plan:\n" } else { "" }, number + 1, step.title()));
            step.details.iter().for_each(|detail| console.say(&format!("       {detail}")));
        }
    }

    fn closed(self, result: &'static str) -> Self {
        Self { result: if self.failures.is_empty() { result } else { "failed" }, ..self }
    }

    /// Fails with what went wrong on each host.
    pub fn check(&self) -> Result {
        let failure = Failure::new(format!("not done on {}", list(self.failures.iter().map(|it| &it.host))))
            .lines(self.failures.iter().map(|it| format!("{}: {}", it.host, it.error)))
            .line("fix the cause, and run the same command again");
        if self.failures.is_empty() { Ok(()) } else { Err(failure) }
    }
}

impl StepOutcome {
    fn title(&self) -> String {
        if self.hosts.is_empty() {
            self.description.clone()
        } else {
            format!("{}: {}", self.description, list(&self.hosts))
        }
    }
}
