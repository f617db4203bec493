//! When a control plane takes the address, and when it gives it up. No I/O.

use host::link::Mac;

/// How many questions in a row have to go unanswered.
const MISSES: u32 = 3;
/// How many ticks in a row a new holder announces itself, since a packet may be lost.
const ANNOUNCEMENTS: u32 = 5;

/// One control plane's part. It takes one step for each tick.
pub struct Election {
    own: Mac,
    holds: bool,
    /// The ticks since another host last claimed the address.
    quiet: u32,
    /// The ticks since the address was taken, or last contested.
    settled: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Leave,
    Hold { announces: bool },
}

impl Election {
    pub fn new(own: Mac, holds: bool) -> Self {
        Self { own, holds, quiet: 0, settled: 0 }
    }

    /// `other` is the lowest other host that has claimed the address since the last tick.
    pub fn tick(&mut self, is_fit: bool, other: Option<Mac>) -> Step {
        self.quiet = if other.is_some() { 0 } else { self.quiet.saturating_add(1) };
        self.settled = if other.is_some() || !self.holds { 0 } else { self.settled.saturating_add(1) };
        // Two may take it at once, or have it when a partition ends. The lower hardware address keeps it.
        self.holds =
            is_fit && if self.holds { other.is_none_or(|other| self.own < other) } else { self.quiet >= MISSES };
        if self.holds {
            Step::Hold { announces: self.settled < ANNOUNCEMENTS || self.settled.is_multiple_of(25) }
        } else {
            Step::Leave
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every start of three hosts, with every choice of which are fit.
    #[test]
    fn one_fit_host_ends_up_with_the_address_and_announces_it_last() {
        for (start, fit) in (0..8).flat_map(|start| (0..8).map(move |fit| (start, fit))) {
            let has = |bits: u8, host: u8| bits >> host & 1 == 1;
            let mut hosts = [0, 1, 2].map(|host| Election::new([host; 6], has(start, host)));
            let mut last_announcer = None;
            for _ in 0..MISSES + 3 {
                let holders = Vec::from_iter(hosts.iter().filter(|it| it.holds).map(|it| it.own));
                for host in &mut hosts {
                    let other = holders.iter().copied().find(|mac| *mac != host.own);
                    if host.tick(has(fit, host.own[0]), other) == (Step::Hold { announces: true }) {
                        last_announcer = Some(host.own);
                    }
                }
            }
            let holders = Vec::from_iter(hosts.iter().filter(|it| it.holds).map(|it| it.own));
            assert_eq!(holders, Vec::from_iter(last_announcer), "from {start:03b}, with {fit:03b} fit");
            assert_eq!(holders.len(), usize::from(fit != 0));
            assert!(holders.iter().all(|mac| has(fit, mac[0])));
        }
    }
}
