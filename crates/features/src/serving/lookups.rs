//! DNS and API lookups for the SANs in a CSR.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cluster::Api;
use tokio::time::{Instant, timeout};

use super::Name;

/// Less than the pause between two reviews of a pending CSR, so that each review asks again.
const KEEP: Duration = Duration::from_secs(30);
/// A lookup that takes longer is repeated at the next review. Other nodes' CSRs wait meanwhile.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Recent answers.
#[derive(Default)]
pub struct Lookups(BTreeMap<Name, (Instant, Answer)>);

/// What was found out about one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The addresses of a DNS name.
    Addresses(BTreeSet<Name>),
    /// Whether a Service has an address.
    Allocated(bool),
    /// Why there is no answer.
    Failed(String),
}

impl Lookups {
    /// Resolves the DNS names among `names`, and asks whether a Service has any of the addresses.
    pub async fn refresh(&mut self, api: &Api, mut names: BTreeSet<Name>) {
        self.0.retain(|_, (at, _)| at.elapsed() < KEEP);
        names.retain(|name| !self.0.contains_key(name));
        let asking = names.into_iter().map(async |name| {
            let answer = timeout(TIMEOUT, ask(api, &name)).await;
            (name, answer.unwrap_or_else(|_| Answer::Failed(format!("no answer in {TIMEOUT:?}"))))
        });
        for (name, answer) in futures::future::join_all(asking).await {
            self.set(name, answer);
        }
    }

    pub(super) fn set(&mut self, name: Name, answer: Answer) {
        self.0.insert(name, (Instant::now(), answer));
    }

    pub(super) fn get(&self, name: &Name) -> Option<&Answer> {
        self.0.get(name).map(|(_, answer)| answer)
    }

    /// The addresses that a DNS name is known to have.
    pub(super) fn addresses(&self, name: &Name) -> impl Iterator<Item = &Name> {
        let found = self.get(name).and_then(|it| if let Answer::Addresses(found) = it { Some(found) } else { None });
        found.into_iter().flatten()
    }
}

async fn ask(api: &Api, name: &Name) -> Answer {
    match name {
        Name::Dns(host) => match tokio::net::lookup_host((host.as_str(), 0)).await {
            Ok(found) => Answer::Addresses(found.map(|address| address.ip().into()).collect()),
            Err(error) => Answer::Failed(error.to_string()),
        },
        Name::Ip(address) => match api.text(&format!("/apis/networking.k8s.io/v1/ipaddresses/{address}")).await {
            Ok(_) => Answer::Allocated(true),
            Err(error) if error.status() == Some(404) => Answer::Allocated(false),
            Err(error) => Answer::Failed(error.to_string()),
        },
    }
}
