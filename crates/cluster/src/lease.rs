//! A cluster-wide lock: a Lease in `kube-system` that its holder keeps renewing.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Api, ObjectRef, Result};

const DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A holder trusts its last renewal for this long, like `renewDeadline` in leader election.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// One party's view of a named lock.
///
/// A holder counts as gone when the Lease has not changed for its duration by the observer's own clock, so clocks that
/// disagree do no harm. A holder that was paused or cut off finds out through [`Lease::confirm`].
pub struct Lease {
    api: Api,
    address: ObjectRef,
    name: String,
    holder: String,
    last_change: RefCell<Option<(Value, Instant)>>,
    /// When the last successful renewal was sent.
    renewed: Cell<Option<Instant>>,
}

/// The result of asking for a [`Lease`].
#[derive(Debug, PartialEq, Eq)]
pub enum LeaseState {
    /// We hold it.
    Ours,
    /// Someone else holds it. Contains the holder's name.
    Theirs(String),
}

impl Lease {
    /// The Lease `name`, for `holder`. A holder that restarts under the same name still holds the Lease.
    pub fn new(api: &Api, name: &str, holder: &str) -> Self {
        let address = ObjectRef::new("coordination.k8s.io/v1", "Lease", Some("kube-system"), name);
        let (last_change, renewed) = Default::default();
        Self { api: api.clone(), address, name: name.to_owned(), holder: holder.to_owned(), last_change, renewed }
    }

    /// Takes the lock if it is free, ours already, or abandoned.
    pub async fn try_take(&self) -> Result<LeaseState> {
        self.take_through(&self.api).await
    }

    /// [`Self::try_take`] for the holder. It sends no request after a recent renewal, and waits out no outage.
    pub async fn confirm(&self) -> Result<LeaseState> {
        if self.renewed.get().is_some_and(|at| at.elapsed() < RENEW_DEADLINE) {
            return Ok(LeaseState::Ours);
        }
        self.take_through(&self.api.briefly()).await
    }

    async fn take_through(&self, api: &Api) -> Result<LeaseState> {
        let sent = Instant::now();
        let state = self.write_if_free(api).await?;
        self.renewed.set((state == LeaseState::Ours).then_some(sent));
        Ok(state)
    }

    async fn write_if_free(&self, api: &Api) -> Result<LeaseState> {
        loop {
            let Some(mut lease) = api.get(&self.address).await? else {
                let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                    "metadata": {"namespace": "kube-system", "name": self.name}, "spec": self.spec()});
                match api.create(&lease).await? {
                    Some(_) => return Ok(LeaseState::Ours),
                    None => continue,
                }
            };
            let holder = holder_of(&lease).to_owned();
            if !holder.is_empty() && holder != self.holder && self.unchanged_for(&lease["spec"]) < DURATION {
                return Ok(LeaseState::Theirs(holder));
            }
            lease["spec"] = self.spec();
            if api.replace(&lease).await?.is_some() {
                return Ok(LeaseState::Ours);
            }
        }
    }

    /// Does `work` while renewing the lock, and then gives the lock up.
    pub async fn hold_during<T>(&self, work: impl Future<Output = T>) -> T {
        let renew = async {
            loop {
                sleep(RENEW_EVERY).await;
                self.write_if_ours(self.spec()).await;
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = renew => never,
        };
        self.release().await;
        result
    }

    /// Gives the lock up, if it is ours.
    pub async fn release(&self) {
        self.write_if_ours(json!({})).await;
    }

    /// Ignores failures: the work itself may have taken the API down, and an unrenewed Lease expires.
    async fn write_if_ours(&self, spec: Value) {
        let change = |lease: &mut Value| {
            if holder_of(lease) == self.holder {
                lease["spec"] = spec.clone();
            }
        };
        let sent = Instant::now();
        match self.api.briefly().edit(&self.address, change).await {
            Ok(lease) => self.renewed.set(lease.is_some_and(|lease| holder_of(&lease) == self.holder).then_some(sent)),
            Err(error) => tracing::debug!("could not write {}: {error}", self.address),
        }
    }

    fn spec(&self) -> Value {
        let now = jiff::Timestamp::now();
        json!({"holderIdentity": self.holder, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": format!("{now:.6}")})
    }

    fn unchanged_for(&self, spec: &Value) -> Duration {
        let mut last_change = self.last_change.borrow_mut();
        match &*last_change {
            Some((seen, at)) if seen == spec => at.elapsed(),
            _ => {
                *last_change = Some((spec.clone(), Instant::now()));
                Duration::ZERO
            }
        }
    }
}

fn holder_of(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::scripted::Script;

    fn held(holder: &str, renewed: &str) -> (u16, Value) {
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "lock"},
            "spec": {"holderIdentity": holder, "renewTime": renewed}});
        (200, lease)
    }

    #[tokio::test(start_paused = true)]
    async fn a_lock_is_taken_over_only_once_its_holder_stops_renewing() {
        let script = Script::new([held("b", "1"), held("b", "2"), held("b", "2"), held("a", "3")]);
        let lease = Lease::new(&script.api(), "lock", "a");
        for _ in 0..2 {
            assert_eq!(lease.try_take().await.unwrap(), LeaseState::Theirs("b".to_owned()));
            sleep(DURATION).await;
        }
        assert_eq!(lease.try_take().await.unwrap(), LeaseState::Ours);
        assert_eq!(script.last_body()["spec"]["holderIdentity"], "a");
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_that_was_paused_finds_out_that_it_has_lost_the_lock() {
        let script = Script::new([held("", "1"), held("a", "2"), held("b", "3")]);
        let lease = Lease::new(&script.api(), "lock", "a");
        assert_eq!(
            [lease.try_take().await.unwrap(), lease.confirm().await.unwrap()],
            [LeaseState::Ours, LeaseState::Ours]
        );
        sleep(RENEW_DEADLINE).await;
        assert_eq!(lease.confirm().await.unwrap(), LeaseState::Theirs("b".to_owned()));
    }

    #[tokio::test]
    async fn of_two_that_find_the_lock_free_one_gets_it() {
        let script = Script::new([held("", "1"), (409, json!({})), held("b", "2")]);
        assert_eq!(
            Lease::new(&script.api(), "lock", "a").try_take().await.unwrap(),
            LeaseState::Theirs("b".to_owned())
        );
    }
}
