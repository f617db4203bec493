//! One round of the approver's work, and what it keeps between rounds so that none costs more in a larger cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    rc::Rc,
};

use cluster::{
    Api, ObjectRef, Store,
    events::Event,
    serving::{ServingRequest, Verdict},
};
use futures::{StreamExt, TryStreamExt, stream};
use node::Result;
use render::{certificates::API_SERVER, objects::LEDGER};
use tokio::sync::watch::Sender;

use crate::{
    agent::{context::Agent, metrics::VERDICTS},
    serving::{
        Facts, Lookups, Name, NodeFacts, Nodes, Reserved,
        ledger::{Entry, NodeAddressRegistry, Record},
        questions, requesting_node, review,
    },
};

/// This many CSRs share one write of the ledger. With more, the reads of their Nodes would go stale.
const BATCH: usize = 50;
const PARALLEL_CALLS: usize = 4;

/// What the watches have said, which may lag.
#[derive(Default)]
pub struct Mirrors {
    pub requests: Sender<Store<Rc<ServingRequest>>>,
    pub nodes: Sender<Store<NodeFacts>>,
    /// The ledger's resourceVersion only.
    pub ledger: Sender<Store<String>>,
}

pub struct CsrApprover<'a> {
    agent: &'a Agent,
    api: &'a Api,
    nodes: Nodes,
    /// The Nodes that were read afresh in this round. The next goes by the watch again.
    reread: BTreeSet<String>,
    /// The ledger, unless the last round was cut short.
    record: Option<Record>,
    /// The UIDs, by name, of CSRs that are decided although the watch does not show that yet.
    decided: BTreeMap<String, String>,
    lookups: Lookups,
}

impl<'a> CsrApprover<'a> {
    pub fn new(agent: &'a Agent, api: &'a Api) -> Self {
        let (nodes, reread, record, decided, lookups) = Default::default();
        Self { agent, api, nodes, reread, record, decided, lookups }
    }

    /// Frees what deleted Nodes owned, and answers the CSRs. Every write is based on a fresh read of the Node.
    ///
    /// It gives up quietly if someone else writes the ledger meanwhile, since that starts the next round.
    pub async fn round(&mut self, mirrors: &Mirrors) -> Result {
        let (mut suspects, mut waiting) = (self.changed_nodes(mirrors), self.waiting(mirrors));
        let watched = mirrors.ledger.borrow().members.get(LEDGER).cloned();
        let mut record = match self.record.take() {
            // Trust the watch only if no CSR waits: a stale write would conflict, but a verdict may need no write.
            Some(kept) if waiting.is_empty() && watched.as_deref() == Some(kept.version()) => kept,
            Some(kept) if kept.is_current(self.api).await? => kept,
            _ => {
                let fetched = Record::fetch(self.api).await?;
                suspects = fetched.ledger.entries().keys().cloned().collect();
                fetched
            }
        };
        suspects.retain(|name| {
            let uid = self.nodes.get(name).map(|node| &node.uid);
            record.ledger.entries().get(name).is_some_and(|entry| entry.node_uid.as_ref() != uid)
        });
        self.read_again(suspects, &mut record.ledger).await?;
        let Some(mut record) = record.store(self.api).await? else { return Ok(()) };

        let mut result = Ok(());
        if !waiting.is_empty() {
            self.agent.refresh_settings().await;
            let (reserved, settings) = (self.reserved().await?, self.agent.settings().extras.serving_certificates);
            let open = waiting.iter().flat_map(|request| questions(request, &record.ledger, &reserved));
            self.lookups.refresh(self.api, open.chain(reserved.etcd_hosts().cloned()).collect()).await;
            let rules = Rules { reserved, pin_first_request: settings.pin_first_request };
            let stays_held = |request: &ServingRequest| {
                let verdict = self.review(request, &rules, &record.ledger).0;
                matches!(verdict, Verdict::Hold(why) if request.held_because.as_ref() == Some(&why))
            };
            waiting.retain(|request| settings.enabled && !stays_held(request));
            for batch in waiting.chunks(BATCH) {
                let verdicts = self.judge(batch, &rules, &mut record.ledger).await?;
                let Some(stored) = record.store(self.api).await? else { return result };
                record = stored;
                // A CSR that the API server will not let us answer must not hold up the rest.
                result = self.answer(batch, verdicts).await.and(result);
            }
        }
        self.record = Some(record);
        result
    }

    /// Catches up with the watch of the Nodes, and names those that may have changed.
    fn changed_nodes(&mut self, mirrors: &Mirrors) -> BTreeSet<String> {
        let mut names = take(&mut self.reread);
        names.extend(take_changed(&mirrors.nodes));
        let watched = &mirrors.nodes.borrow().members;
        names.iter().for_each(|name| self.nodes.set(name, watched.get(name).cloned()));
        names
    }

    fn waiting(&mut self, mirrors: &Mirrors) -> Vec<Rc<ServingRequest>> {
        take_changed(&mirrors.requests);
        let watched = &mirrors.requests.borrow().members;
        self.decided.retain(|name, uid| watched.get(name).is_some_and(|request| request.uid == *uid));
        watched.values().filter(|request| !self.decided.contains_key(&request.name)).cloned().collect()
    }

    /// Reads these Nodes from the API in place of the watch's copies, and updates their ledger entries.
    async fn read_again(&mut self, names: BTreeSet<String>, ledger: &mut NodeAddressRegistry) -> Result {
        let api = self.api;
        let read = async |name: String| api.get(&ObjectRef::node(&name)).await.map(|node| (name, node));
        let mut answers = stream::iter(names).map(read).buffer_unordered(PARALLEL_CALLS);
        while let Some((name, node)) = answers.try_next().await? {
            let facts = node.as_ref().map(NodeFacts::of);
            ledger.track(&name, facts.as_ref().map(|facts| facts.uid.as_str()));
            self.nodes.set(&name, facts);
            self.reread.insert(name);
        }
        Ok(())
    }

    /// Each verdict depends on the entries made for earlier ones, so store `ledger` before publishing any verdict.
    async fn judge(
        &mut self,
        batch: &[Rc<ServingRequest>],
        rules: &Rules,
        ledger: &mut NodeAddressRegistry,
    ) -> Result<Vec<Verdict>> {
        let requesters = batch.iter().filter_map(|request| requesting_node(request)).map(str::to_owned);
        let contents = batch.iter().filter_map(|request| request.content.as_ref().ok()).map(|content| &content.spec);
        let names = contents.flat_map(|spec| {
            let addresses = spec.ip_addresses.iter().map(|address| Name::from(*address));
            addresses.chain(spec.dns_names.iter().filter_map(|name| name.parse().ok()))
        });
        // An owner loses a name that its Node no longer reports.
        let owners = names.filter_map(|name| ledger.owner(&name)).map(str::to_owned);
        self.read_again(requesters.chain(owners).collect(), ledger).await?;
        let mut verdicts = Vec::new();
        for request in batch {
            let (verdict, pin) = self.review(request, rules, ledger);
            pin.map(|entry| ledger.transfer(requesting_node(request).unwrap_or_default(), entry)).transpose()?;
            verdicts.push(verdict);
        }
        Ok(verdicts)
    }

    fn review(
        &self,
        request: &ServingRequest,
        rules: &Rules,
        ledger: &NodeAddressRegistry,
    ) -> (Verdict, Option<Entry>) {
        let (nodes, lookups, reserved) = (&self.nodes, &self.lookups, &rules.reserved);
        review(request, &Facts { nodes, ledger, reserved, lookups, pin_first_request: rules.pin_first_request })
    }

    async fn answer(&mut self, batch: &[Rc<ServingRequest>], verdicts: Vec<Verdict>) -> Result {
        let (api, mut result) = (self.api, Ok(()));
        let writes = batch.iter().zip(verdicts).map(async |(request, verdict)| {
            let news = request.answer(api, &verdict).await;
            (request, verdict, news)
        });
        let mut written = stream::iter(writes).buffer_unordered(PARALLEL_CALLS);
        while let Some((request, verdict, news)) = written.next().await {
            match news {
                Ok(true) => self.announce(request, verdict),
                Ok(false) => {}
                Err(error) => result = Err(error.into()),
            }
        }
        result
    }

    fn announce(&mut self, request: &ServingRequest, verdict: Verdict) {
        let (word, reason, why) = match &verdict {
            Verdict::Approve => ("approved", "ServingCertificateApproved", String::new()),
            Verdict::Hold(why) => ("held", "ServingCertificateHeld", format!(": {why}")),
            Verdict::Deny(why) => ("denied", "ServingCertificateDenied", format!(": {why}")),
        };
        if !matches!(verdict, Verdict::Hold(_)) {
            self.decided.insert(request.name.clone(), request.uid.clone());
        }
        self.agent.metrics.count(&VERDICTS, word);
        let message = format!("{word} the request of {}{why}", request.requester);
        self.agent.tell(Event { object: request.reference(), warning: verdict != Verdict::Approve, reason, message });
    }

    /// The reserved names: the configuration's, the API servers' addresses, and SANs added to the certificate by hand.
    async fn reserved(&self) -> Result<Reserved> {
        let cluster = &self.agent.settings().cluster;
        let serving = cluster::api_servers(self.api).await?.into_iter().map(|server| server.ip()).collect();
        let own =
            host::files::read(API_SERVER.cert_path(cluster)).ok().and_then(|pem| pki::Certificate::from_pem(pem).ok());
        let own = own.map(|certificate| certificate.spec().clone()).unwrap_or_default();
        Ok(Reserved::new(cluster, serving, own.ip_addresses.iter().map(ToString::to_string).chain(own.dns_names)))
    }
}

/// The facts that hold for a whole round.
struct Rules {
    reserved: Reserved,
    pin_first_request: bool,
}

/// Empties a mirror's list of changes, and wakes nobody.
fn take_changed<T>(mirror: &Sender<Store<T>>) -> BTreeSet<String> {
    let mut changed = BTreeSet::new();
    mirror.send_if_modified(|mirror| {
        changed = take(&mut mirror.changed);
        false
    });
    changed
}
