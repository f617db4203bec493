//! Obeying `Retry-After`, whichever loop it is that repeats a request.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{HeaderMap, header::RETRY_AFTER};
use tokio::time::Instant;

/// For a 429 that names no time.
const USUAL_SECONDS: u64 = 1;
/// So that one wrong header does not silence a service for good.
const MOST_SECONDS: u64 = 60;

/// The requests that a server has answered with 429, each with the time of its next try and the server's message.
#[derive(Clone, Default)]
pub struct Throttle(Arc<Mutex<BTreeMap<String, (Instant, String)>>>);

impl Throttle {
    pub fn note(&self, request: &str, headers: &HeaderMap, message: &str) {
        let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let until = Instant::now() + Duration::from_secs(seconds.unwrap_or(USUAL_SECONDS).min(MOST_SECONDS));
        self.current().insert(request.to_owned(), (until, message.to_owned()));
    }

    /// The server's message, if it is too early to send this request again.
    pub fn refusal(&self, request: &str) -> Option<String> {
        self.current().get(request).map(|(_, message)| message.clone())
    }

    fn current(&self) -> MutexGuard<'_, BTreeMap<String, (Instant, String)>> {
        let mut requests = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        requests.retain(|_, (until, _)| *until > Instant::now());
        requests
    }
}
