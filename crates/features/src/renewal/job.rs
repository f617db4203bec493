//! Renewing this host's certificates when they are due, and warning of those that it cannot renew.
//!
//! It reads and writes files under the host's lock and needs no API, so it is also what brings back a cluster that
//! was off past expiry. Getting components to use the new files is left to `restarts`.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use jiff::Timestamp;
use node::{
    Failure, Result,
    pki::{CertificateStatus, Leaf, Pki},
};
use tokio::time::{Instant, sleep};

use crate::agent::{
    KUBECONFIG,
    context::Agent,
    metrics::{CA_AGEING, EXPIRY, EXTERNAL, RENEWALS},
};

/// Check this often: a timer stops while a machine is suspended, and misses changes to the clock or the files.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// As long as the API server keeps an Event.
const WARN_EVERY: Duration = Duration::from_hours(1);

struct Renewer<'a> {
    agent: &'a Agent,
    warned: BTreeMap<&'static str, Instant>,
}

/// What one look at the files found.
#[derive(Default)]
struct Survey {
    leaves: Vec<(Leaf, CertificateStatus)>,
    /// The error for an unreadable file, which does not stop other certificates from being renewed.
    unreadable: Option<Failure>,
}

pub async fn run(agent: &Agent) -> Infallible {
    let mut renewer = Renewer { agent, warned: BTreeMap::new() };
    loop {
        let pause = agent.outcome("renewal", renewer.round()).unwrap_or(RETRY);
        sleep(pause.clamp(SHORTEST_PAUSE, LOOK_EVERY)).await;
    }
}

impl Renewer<'_> {
    /// Renews what is due, and returns the time until the next renewal.
    fn round(&mut self) -> Result<Duration> {
        let settings = self.agent.settings();
        let (pki, enabled) = (settings.pki(), settings.extras.renewal.enabled);
        let mut survey = Survey::of(&pki, enabled);
        let mut renewed = Ok(());
        if survey.due().next().is_some() {
            let Some(_lock) = self.agent.try_lock()? else { return Ok(SHORTEST_PAUSE) };
            // Whoever had the lock a moment ago may have been halfway through renewing.
            renewed = self.renew(&pki, &Survey::of(&pki, enabled));
            survey = Survey::of(&pki, enabled);
        }
        self.publish(&pki, &survey);
        renewed.and(survey.unreadable.map_or(Ok(()), Err))?;
        let next = survey.leaves.iter().filter_map(|(_, status)| status.due).min();
        Ok(next.map_or(LOOK_EVERY, |due| due.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
    }

    fn renew(&self, pki: &Pki, survey: &Survey) -> Result {
        let (mut result, mut recovered) = (Ok(()), false);
        let due: Vec<_> = survey.due().collect();
        pki.prepare_keys(due.len());
        for (leaf, status) in due {
            let (name, now) = (leaf.name(), Timestamp::now());
            match pki.renew_leaf(leaf, now) {
                Ok(()) => {
                    recovered |= match leaf {
                        Leaf::Listed(_) => !status.validity.contains(now),
                        Leaf::Agent(_) => false,
                        Leaf::Kubelet => true,
                    };
                    self.agent.metrics.count(&RENEWALS, name);
                    let message = format!("renewed {name}, which was valid until {}", status.validity.not_after);
                    self.agent.tell_of_node(false, "CertificateRenewed", message);
                }
                Err(error) => result = Err(Failure::new(format!("could not renew {name}: {error}"))),
            }
        }
        self.agent.renewed.notify_one();
        // The kubelet reads its certificate only at start. A restart also ends the back-off of crashed components.
        if recovered && node::kubelet::is_managed()? {
            tracing::info!("restarting the kubelet, since certificates had expired");
            node::kubelet::restart()?;
        }
        result
    }

    fn publish(&mut self, pki: &Pki, survey: &Survey) {
        let metrics = &self.agent.metrics;
        [&EXPIRY, &EXTERNAL, &CA_AGEING].into_iter().for_each(|metric| metrics.clear(metric));
        for (leaf, CertificateStatus { validity, external, .. }) in &survey.leaves {
            let (name, end) = (leaf.name(), validity.not_after);
            metrics.set(&EXPIRY, name, end.as_second());
            metrics.set(&EXTERNAL, name, (*external).into());
            if *external {
                self.warn(name, "CertificateExternal", format!("{name} is managed externally: renew it before {end}"));
            }
        }
        for entry in pki.authorities() {
            // A CA that cannot be read is reported with its leaves.
            let Ok(validity) = pki.load_ca(entry).map(|ca| ca.certificate.validity()) else { continue };
            let (name, end, ageing) = (entry.name, validity.not_after, pki.is_ageing(validity, Timestamp::now()));
            metrics.set(&EXPIRY, name, end.as_second());
            metrics.set(&CA_AGEING, name, ageing.into());
            if ageing {
                self.warn(
                    name,
                    "AuthorityAgeing",
                    format!("nothing that {name} signs works after {end}: 'kubewright rotate {name}' replaces it"),
                );
            }
        }
    }

    fn warn(&mut self, name: &'static str, reason: &'static str, message: String) {
        if self.warned.get(name).is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned.insert(name, Instant::now());
            self.agent.tell_of_node(true, reason, message);
        }
    }
}

impl Survey {
    /// With renewal not `enabled`, only the agent's own certificate is ever due: the approver depends on it.
    fn of(pki: &Pki, enabled: bool) -> Self {
        let mut survey = Self::default();
        for leaf in pki.leaves().chain([Leaf::Agent(KUBECONFIG.into())]) {
            match pki.status(&leaf, Timestamp::now()) {
                Ok(None) => {}
                Ok(Some(status)) => {
                    let due = status.due.filter(|_| enabled || matches!(leaf, Leaf::Agent(_)));
                    survey.leaves.push((leaf, CertificateStatus { due, ..status }));
                }
                Err(error) => survey.unreadable = Some(error.into()),
            }
        }
        survey
    }

    fn due(&self) -> impl Iterator<Item = &(Leaf, CertificateStatus)> {
        let now = Timestamp::now();
        self.leaves.iter().filter(move |(_, status)| status.due.is_some_and(|due| due <= now))
    }
}
