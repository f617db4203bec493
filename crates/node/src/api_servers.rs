//! The API servers that this node has heard of. The balancer keeps the list, and commands use it while the API is down.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Result, state};

const MEMBERS_FILE: &str = "balancer-members.json";

/// The API servers that the balancer has heard of, with the time that each was last known to serve.
#[derive(Default, Serialize, Deserialize)]
pub struct Members {
    members: BTreeMap<SocketAddr, Timestamp>,
}

impl Members {
    /// A stopped server drops out of the cluster's list too, and may be the first to come back after an outage.
    const KEEP: Duration = Duration::from_hours(7 * 24);
    const REFRESH: Duration = Duration::from_hours(1);

    /// Reads them. There are none at first.
    pub fn load() -> Result<Self> {
        Ok(state::load(MEMBERS_FILE)?.unwrap_or_default())
    }

    /// Writes them.
    pub fn store(&self) -> Result {
        state::store(MEMBERS_FILE, self)
    }

    /// Deletes the list.
    pub fn forget() -> Result {
        state::remove(MEMBERS_FILE)
    }

    /// Their addresses.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.members.keys().copied()
    }

    /// Records which servers are serving, and returns whether the list has changed.
    pub fn observe(&mut self, serving: &[SocketAddr], now: Timestamp) -> bool {
        let age = |seen: &Timestamp| now.duration_since(*seen).unsigned_abs();
        let before = self.members.clone();
        for address in serving {
            if self.members.get(address).is_none_or(|seen| age(seen) > Self::REFRESH) {
                self.members.insert(*address, now);
            }
        }
        self.members.retain(|_, seen| serving.is_empty() || age(seen) < Self::KEEP);
        self.members != before
    }
}
