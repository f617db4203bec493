//! What the cluster is, and how it differs from the file. Finding out changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use cluster::{Api, ObjectRef, stored::Stored};
use config::Documents;
use features::serving::{
    Name,
    ledger::{Origin, Record},
};
use node::{Result, etcd::EtcdConnection};
use serde_json::Value;
use workflow::reconfigure::preview;

use super::{credentials, inspect::silent_run, nodes, upgrade};
use crate::protocol::{ClusterState, EtcdMember};

pub async fn cluster(api: &Api, documents: Option<String>, manifests: &[Value]) -> Result<ClusterState> {
    let stored = Stored::fetch(api).await?;
    let changes = async {
        let Some(text) = documents else { return Ok((Vec::new(), stored.extras.clone())) };
        Box::pin(preview::changes(&silent_run(Documents::parse("the file", text.as_bytes())?))).await
    };
    let rest = async {
        futures::try_join!(
            nodes::all(api),
            etcd(),
            declared(api, &stored),
            upgrade::is_under_way(api),
            credentials::own_tokens(api)
        )
    };
    let once = api.with_retry(std::time::Duration::ZERO);
    let (changes, differing, rest) = futures::join!(changes, cluster::manifests::differing(&once, manifests), rest);
    let (nodes, etcd, declared, upgrading, tokens) = rest?;
    Ok(ClusterState {
        configuration: stored.cluster,
        upgrading,
        nodes: nodes.into_iter().map(|(name, node)| (name, nodes::describe(&node))).collect(),
        etcd,
        // The file may be about to turn the approver on.
        declared: declared.or_else(|| {
            changes.as_ref().is_ok_and(|(_, extras)| extras.serving_certificates.enabled).then(BTreeMap::new)
        }),
        changes: changes.map(|(differences, _)| differences).map_err(|failure| failure.to_string()),
        manifests: differing.into_iter().map(|object| ObjectRef::of(object).to_string()).collect(),
        has_credentials: !tokens.is_empty(),
    })
}

async fn etcd() -> Result<Vec<EtcdMember>> {
    let EtcdConnection { etcd, endpoints, local_member: Some(_) } = EtcdConnection::from_this_host()? else {
        return Ok(Vec::new());
    };
    let describe = |health: cluster::etcd::Health| EtcdMember {
        name: health.member.label(),
        learner: health.member.learner,
        answers: health.status.is_ok_and(|status| status.leader != 0),
    };
    Ok(etcd.health(&endpoints).await?.into_iter().map(describe).collect())
}

async fn declared(api: &Api, stored: &Stored) -> Result<Option<BTreeMap<String, BTreeSet<Name>>>> {
    if !stored.extras.serving_certificates.enabled {
        return Ok(None);
    }
    let record = Record::fetch(api).await?;
    let entries = record.ledger.entries().iter().filter(|(_, entry)| entry.origin == Origin::Declared);
    Ok(Some(entries.map(|(node, entry)| (node.clone(), entry.addresses.clone())).collect()))
}
