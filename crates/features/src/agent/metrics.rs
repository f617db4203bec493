//! The agent's metrics, in Prometheus's text format.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// A metric with at most one label.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    name: &'static str,
    label: &'static str,
    help: &'static str,
}

const fn metric(name: &'static str, label: &'static str, help: &'static str) -> Metric {
    Metric { name, label, help }
}

pub static EXPIRY: Metric = metric("certificate_expiry_timestamp_seconds", "name", "When a certificate or CA expires.");
pub static EXTERNAL: Metric = metric("certificate_external", "name", "1 if someone else has to renew a certificate.");
pub static CA_AGEING: Metric = metric("ca_ageing", "name", "1 if a CA is close to expiry.");
pub static RENEWALS: Metric = metric("certificate_renewals_total", "name", "Renewals by this process.");
pub static RESTARTS: Metric = metric("component_restarts_total", "component", "Restarts by this process.");
pub static LEADER: Metric = metric("approver_leader", "", "1 if this agent is the approver.");
pub static VERDICTS: Metric = metric("approver_verdicts_total", "verdict", "Verdicts given by this process.");
pub static PENDING: Metric = metric("approver_pending_requests", "", "CSRs that this approver leaves pending.");
pub static LAST_SNAPSHOT: Metric =
    metric("last_snapshot_timestamp_seconds", "", "When the newest scheduled snapshot was taken.");
pub static LAST_COPY: Metric =
    metric("last_snapshot_copy_timestamp_seconds", "", "When the newest snapshot that has a verified copy was taken.");
pub static ETCD_SIZE: Metric = metric("etcd_database_bytes", "", "The size of this host's etcd database.");
pub static ETCD_IN_USE: Metric = metric("etcd_database_in_use_bytes", "", "How much of it holds data.");
pub static ETCD_QUOTA: Metric = metric("etcd_quota_bytes", "", "The size at which etcd refuses writes.");
pub static DEFRAGMENTATIONS: Metric = metric("etcd_defragmentations_total", "", "Rounds by this process.");
pub static VIRTUAL_IP: Metric = metric("virtual_ip_holder", "", "1 if this node holds the virtual IP.");
pub static CHECKPOINT_ACTIVE: Metric =
    metric("checkpoint_active", "component", "1 if a static pod stands in for a self-hosted one.");
pub static JOB_FAILING: Metric = metric("agent_job_failing", "job_name", "1 if a job's last round failed.");

/// Each metric's values by label. Label values are the program's own words, and so need no escaping.
type Values = BTreeMap<&'static Metric, BTreeMap<&'static str, i64>>;

#[derive(Default)]
pub struct Metrics(Mutex<Values>);

impl Metrics {
    pub fn set(&self, metric: &'static Metric, label: &'static str, value: i64) {
        self.values().entry(metric).or_default().insert(label, value);
    }

    pub fn count(&self, metric: &'static Metric, label: &'static str) {
        let mut all = self.values();
        let value = all.entry(metric).or_default().entry(label).or_default();
        *value = value.saturating_add(1);
    }

    pub fn clear(&self, metric: &'static Metric) {
        self.values().remove(metric);
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (Metric { name, label, help }, values) in self.values().iter() {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text += &format!("# HELP kubewright_{name} {help}\n# TYPE kubewright_{name} {kind}\n");
            for (which, value) in values {
                let labels = if label.is_empty() { String::new() } else { format!("{{{label}=\"{which}\"}}") };
                text += &format!("kubewright_{name}{labels} {value}\n");
            }
        }
        text
    }

    fn values(&self) -> MutexGuard<'_, Values> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
