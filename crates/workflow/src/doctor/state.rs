//! What kubewright itself keeps on this host: its records, the agent's jobs, and the scheduled snapshots.

use std::path::Path;

use features::{
    agent,
    snapshot::{
        Snapshot,
        schedule::{DIR, Series},
    },
};
use host::{files, systemd};
use jiff::Timestamp;
use node::Result;

use super::Finding;
use crate::journal::Journal;

/// The jobs whose failure no other check shows. The others mostly fail because the API does.
const VITAL_JOBS: [&str; 5] = ["agent", "renewal", "snapshots", "snapshot-copies", "virtual-ip"];

pub fn records() -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for failure in
        [Journal::current().err(), node::engine::check_records(&node::engine::HostFiles).err()].into_iter().flatten()
    {
        let text = failure.to_string();
        let (cause, fix) = text.split_once("\n  ").unwrap_or((&text, "restore the file from a backup"));
        findings.push(Finding::failure(cause, fix));
    }
    if files::exists(Path::new(node::state::DIR).join(features::snapshot::superseded::RESTORE_RECORD))? {
        findings.push(Finding::failure("a restore is unfinished", "run 'kubewright etcd snapshot restore FILE' again"));
    }
    Ok(findings)
}

pub async fn rotation(api: &cluster::Api) -> Result<Vec<Finding>> {
    let rotation = features::rotation::Rotation::fetch(api).await?;
    let cause = format!("a rotation of {} is unfinished ({rotation})", rotation.names());
    Ok(Vec::from_iter(rotation.is_active().then(|| Finding::warning(cause, "kubewright rotate"))))
}

pub async fn agent_jobs() -> Result<Vec<Finding>> {
    // An agent that is stopped is a finding of `services`.
    if !systemd::is_running() || !systemd::state(agent::UNIT.name)?.is_active() {
        return Ok(Vec::new());
    }
    match node::probe::Probe::new(&format!("http://{}/healthz", agent::ADDRESS)).await?.ask().await {
        Err(cluster::Error::Refused { message, .. }) => Ok(failing_jobs(&message)),
        answer => Ok(answer.map(|()| Vec::new())?),
    }
}

fn failing_jobs(healthz: &str) -> Vec<Finding> {
    let finding = |line: &str| {
        let (job, why) = line.trim_end_matches([' ', ';']).split_once(" failed: ")?;
        let severity = if VITAL_JOBS.contains(&job) { Finding::failure } else { Finding::warning };
        let fix = format!("remove that cause, then systemctl restart {}", agent::UNIT.name);
        Some(severity(format!("the agent's job {job} fails: {why}"), fix))
    };
    healthz.split("[-]").filter_map(finding).collect()
}

/// Verifies the newest scheduled snapshot, which is the one that a restore would take, unless it is encrypted.
pub fn newest_snapshot() -> Result<Vec<Finding>> {
    let Some(settings) = agent::Settings::of_any_cluster()? else { return Ok(Vec::new()) };
    let Ok(identity) = settings.cluster_identity() else { return Ok(Vec::new()) };
    let series = Series::new(DIR, &identity.snapshot_series);
    let Some(path) = series.times(Timestamp::now())?.pop().map(|at| series.path(at)) else { return Ok(Vec::new()) };
    if features::snapshot::schedule::is_encrypted(&path) {
        return Ok(Vec::new());
    }
    let fix = format!("rm {}; systemctl restart {}", path.display(), agent::UNIT.name);
    Ok(Vec::from_iter(Snapshot::open(&path).err().map(|failure| Finding::failure(failure.to_string(), fix))))
}

#[cfg(test)]
mod tests {
    use super::{super::Severity, *};

    #[test]
    fn each_failing_job_is_a_finding() {
        let found = failing_jobs("[-]settings failed: no API; [-]snapshots failed: no room; free some");
        let found: Vec<_> = found.iter().map(|finding| (finding.severity, &*finding.cause)).collect();
        let expected = [
            (Severity::Warning, "the agent's job settings fails: no API"),
            (Severity::Failure, "the agent's job snapshots fails: no room; free some"),
        ];
        assert_eq!(found, expected);
    }
}
