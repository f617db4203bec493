//! Giving a database's unused space back, and finding out what takes the rest. All of it works while etcd is full.

use std::{collections::BTreeMap, time::Duration};

use etcd_client::{Client, CompactionOptions, GetOptions};

use super::{Etcd, answer_within};
use crate::{Error, Result};

/// For rewriting a whole database, of up to several gigabytes.
const REWRITE_TIMEOUT: Duration = Duration::from_mins(10);
/// For reading one page of keys.
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Few enough that a page of the largest objects fits in memory.
const PAGE: i64 = 50;

impl Etcd {
    /// Drops every member's history up to `revision`, and returns once this one has.
    pub async fn compact(&self, endpoint: &str, revision: i64) -> Result<()> {
        let compact =
            async |client: &mut Client| client.compact(revision, Some(CompactionOptions::new().with_physical())).await;
        match self.call(endpoint, REWRITE_TIMEOUT, compact).await {
            Err(Error::Etcd { cause, .. }) if cause.contains("has been compacted") => Ok(()),
            other => other.map(drop),
        }
    }

    /// Rewrites one member's database. It serves nobody meanwhile.
    pub async fn defragment(&self, endpoint: &str) -> Result<()> {
        self.call(endpoint, REWRITE_TIMEOUT, async |client| client.defragment().await).await.map(drop)
    }

    /// The bytes that the present objects of each Kubernetes resource take, largest first.
    pub async fn usage(&self, endpoint: &str) -> Result<Vec<(String, u64)>> {
        let mut sizes = BTreeMap::new();
        let add = |resource, _: &str, value: &[u8]| *sizes.entry(resource).or_default() += value.len() as u64;
        self.scan(endpoint, "", add).await?;
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
        Ok(sizes)
    }

    /// Calls `visit` with the resource, key and value of each key under `prefix`, as that member has them.
    pub async fn scan(&self, endpoint: &str, prefix: &str, mut visit: impl FnMut(String, &str, &[u8])) -> Result<()> {
        let keys = self.call(endpoint, PAGE_TIMEOUT, async |client| Ok(client.kv_client())).await?;
        let mut keys = keys.max_decoding_message_size(usize::MAX);
        let (mut from, end) = ([prefix.as_bytes(), &[0]].concat(), [prefix.as_bytes(), &[u8::MAX]].concat());
        loop {
            let options = GetOptions::new().with_range(end.clone()).with_serializable().with_limit(PAGE);
            let page = answer_within(endpoint, PAGE_TIMEOUT, keys.get(from, Some(options))).await?;
            for pair in page.kvs() {
                let key = String::from_utf8_lossy(pair.key());
                visit(resource(&key), &key, pair.value());
            }
            match page.kvs().last().filter(|_| page.more()) {
                Some(last) => from = [last.key(), &[0]].concat(),
                None => return Ok(()),
            }
        }
    }
}

fn resource(key: &str) -> String {
    match key.split('/').collect::<Vec<_>>()[..] {
        ["", _, group, resource, _, ..] if group.contains('.') => format!("{resource}.{group}"),
        ["", _, resource, _, ..] => resource.to_owned(),
        _ => "other keys".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_names_its_resource() {
        let keys = ["/registry/secrets/shop/a.b", "/registry/example.com/policies/shop/one", "compact_rev_key"];
        assert_eq!(keys.map(super::resource), ["secrets", "policies.example.com", "other keys"]);
    }
}
