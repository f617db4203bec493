//! Rolling back a checkpoint whose fault shows late, or only after it wins leader election.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Checkpoint;

/// After this long, exits are no longer blamed on the edit, and the cluster may have come to depend on it.
const LASTS: SignedDuration = SignedDuration::from_hours(24);
/// This many exits within [`WINDOW`] show that a checkpoint is faulty.
const EXITS: usize = 3;
const WINDOW: SignedDuration = SignedDuration::from_hours(1);

/// What is kept while a checkpoint is new.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probation {
    /// When the checkpoint replaced a different one.
    pub since: Timestamp,
    /// The checkpoint to roll back to. `None` means the original static pod.
    pub previous: Option<Checkpoint>,
    /// When its containers have exited.
    exits: BTreeSet<Timestamp>,
}

impl Probation {
    /// Starts the probation of a checkpoint that replaces `current`. If `current` has exited during its own probation,
    /// the rollback target stays the checkpoint before it.
    pub fn begin(current: Option<Checkpoint>, its_own: Option<Self>, now: Timestamp) -> Self {
        let doubtful = its_own.filter(|probation| !probation.exits.is_empty() && probation.covers(now));
        Self { since: now, previous: doubtful.map_or(current, |probation| probation.previous), exits: BTreeSet::new() }
    }

    /// Whether an exit at this time counts.
    pub fn covers(&self, at: Timestamp) -> bool {
        (SignedDuration::ZERO..LASTS).contains(&at.duration_since(self.since))
    }

    /// Counts an exit, and says whether the checkpoint has now proved faulty.
    pub fn count_exit(&mut self, at: Timestamp) -> bool {
        if self.covers(at) {
            self.exits.retain(|earlier| at.duration_since(*earlier) < WINDOW);
            self.exits.insert(at);
        }
        self.exits.len() >= EXITS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minutes: i64) -> Timestamp {
        Timestamp::from_second(minutes * 60).unwrap()
    }

    fn checkpoint(pod: &str) -> Option<Checkpoint> {
        let (uid, container, taken, spec, copies) = Default::default();
        Some(Checkpoint { pod: pod.into(), uid, container, taken, spec, copies })
    }

    #[test]
    fn a_new_checkpoint_that_keeps_exiting_is_faulty() {
        for (name, exits, faulty) in [
            ("a crash loop", &[1, 2, 3][..], true),
            ("one exit, seen again", &[1, 2, 2], false),
            ("rare exits", &[1, 40, 80, 120], false),
            ("its predecessor's exits", &[-2, -1, 1], false),
            ("a crash loop days later", &[3000, 3001, 3002], false),
        ] {
            let mut probation = Probation::begin(None, None, minute(0));
            assert_eq!(exits.iter().any(|at| probation.count_exit(minute(*at))), faulty, "{name}");
        }
    }

    #[test]
    fn a_second_bad_edit_does_not_replace_the_way_back() {
        for (exits, replaced_at, previous) in [(0, 5, "second"), (1, 5, "first"), (1, 3000, "second")] {
            let mut second = Probation::begin(checkpoint("first"), None, minute(0));
            (0..exits).for_each(|_| assert!(!second.count_exit(minute(1))));
            let third = Probation::begin(checkpoint("second"), Some(second), minute(replaced_at));
            assert_eq!(third.previous.unwrap().pod, previous);
        }
    }
}
