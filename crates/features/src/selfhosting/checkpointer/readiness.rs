//! Judging a pod that has been given a port.

use std::time::Duration;

use tokio::time::Instant;

/// For the kubelet to start a container whose image and volumes are there.
const TO_START: Duration = Duration::from_secs(20);
/// What is left of the minute in which a bad rollout must have healed, once the checkpoint has had time to start.
const TO_READY: Duration = Duration::from_secs(40);
/// As long as any static pod gets, since a slow host or a large cluster may need it.
const WITH_PATIENCE: Duration = Duration::from_secs(240);
const SUSTAINED: Duration = Duration::from_secs(5);
/// A controller manager is ready at once, but starts its controllers only when the old leader's Lease has expired.
const PROBATION: Duration = Duration::from_secs(25);

/// A pod's trial: from the opening of its gate, or the start of its container, until it becomes the checkpoint.
pub struct ReadinessCheck {
    patient: bool,
    /// When it began, or the container was last ready.
    last_good: Instant,
    ready_since: Option<Instant>,
    serving_since: Option<Instant>,
}

/// What one look at the container found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Nothing,
    Unready,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Open,
    /// It has been ready for some seconds on end.
    Serving,
    /// The container first served at least [`PROBATION`] ago, and is ready now.
    Proved,
    /// The container did not start, or was not ready, within this limit.
    Late(Duration),
}

impl ReadinessCheck {
    /// `patient` says that there is no hurry: the checkpoint would start no faster, or other API servers are serving.
    pub fn begin(patient: bool, now: Instant) -> Self {
        Self { patient, last_good: now, ready_since: None, serving_since: None }
    }

    pub fn is_serving(&self) -> bool {
        self.serving_since.is_some()
    }

    pub fn judge(&mut self, seen: Seen, now: Instant) -> Verdict {
        if seen != Seen::Ready {
            self.ready_since = None;
            let limit = match seen {
                Seen::Nothing if self.patient => TO_START * 3,
                Seen::Nothing => TO_START,
                _ if self.patient => WITH_PATIENCE,
                _ => TO_READY,
            };
            return if now.duration_since(self.last_good) >= limit { Verdict::Late(limit) } else { Verdict::Open };
        }
        if now.duration_since(*self.ready_since.get_or_insert(now)) < SUSTAINED {
            return Verdict::Open;
        }
        self.last_good = now;
        match now.duration_since(*self.serving_since.get_or_insert(now)) >= PROBATION {
            true => Verdict::Proved,
            false => Verdict::Serving,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Seen::*, Verdict::*, *};

    /// The first verdict of each kind and its second, for looks a second apart.
    fn verdicts(patient: bool, looks: &[(Seen, usize)]) -> Vec<(usize, Verdict)> {
        let start = Instant::now();
        let mut trial = ReadinessCheck::begin(patient, start);
        let looks = looks.iter().flat_map(|(seen, times)| std::iter::repeat_n(*seen, *times)).enumerate();
        let mut all: Vec<_> =
            looks.map(|(at, seen)| (at, trial.judge(seen, start + Duration::from_secs(at as u64)))).collect();
        all.retain(|(_, verdict)| *verdict != Open);
        all.dedup_by_key(|(_, verdict)| *verdict);
        all
    }

    #[test]
    fn running_is_not_healthy() {
        let flapping = [(Ready, 4), (Unready, 1)].repeat(10);
        for (name, patient, looks, wanted) in [
            ("good", false, &[(Nothing, 1), (Unready, 3), (Ready, 40)][..], &[(9, Serving), (34, Proved)][..]),
            ("never starts", false, &[(Nothing, 30)], &[(20, Late(TO_START))]),
            ("never ready", false, &[(Unready, 60)], &[(40, Late(TO_READY))]),
            ("never ready for long", false, &flapping, &[(44, Late(TO_READY))]),
            ("ready, and then no more", false, &[(Ready, 10), (Unready, 60)], &[(5, Serving), (49, Late(TO_READY))]),
            ("waits for etcd", true, &[(Unready, 100), (Ready, 6)], &[(105, Serving)]),
        ] {
            assert_eq!(verdicts(patient, looks), wanted, "{name}");
        }
    }
}
