//! Trying again until something holds or time runs out.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// The pause between two looks at something that cannot be watched.
pub const POLL: Duration = Duration::from_millis(50);

/// A moment after which a wait gives up.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    /// A deadline `limit` from now.
    pub fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    /// The time since the wait began.
    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// The time that the wait was given.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Whether the time is up.
    pub fn passed(&self) -> bool {
        self.elapsed() >= self.limit
    }

    /// Sleeps until the next look. Returns false, at once, when the time is up.
    pub async fn pause(&self) -> bool {
        if self.passed() {
            return false;
        }
        sleep(POLL).await;
        true
    }

    /// Repeats `attempt` while it fails with an error that `passing` accepts, and gives its last result.
    pub async fn retry<T, E>(
        &self,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
        mut passing: impl FnMut(&E) -> bool,
    ) -> Result<T, E> {
        loop {
            match attempt().await {
                Err(error) if passing(&error) && self.pause().await => {}
                result => return result,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn retries_only_passing_errors_and_only_until_the_deadline() {
        let mut results = [Err("busy"), Err("busy"), Err("fatal"), Ok(())].into_iter();
        let deadline = Deadline::after(Duration::from_secs(60));
        assert_eq!(deadline.retry(async || results.next().unwrap(), |error| *error == "busy").await, Err("fatal"));

        let deadline = Deadline::after(Duration::from_millis(120));
        assert_eq!(deadline.retry(async || Err::<(), _>("busy"), |_| true).await, Err("busy"));
        assert!(deadline.passed());
    }
}
