//! Timeouts and retries of calls to the runtime.

use std::time::Duration;

use tokio::time::Instant;
use tonic::{Code, Response, Status};

use super::containerd;

/// How long a runtime may stay away, as for an upgrade of its package. Its containers go on running meanwhile.
const RESTART_TIMEOUT: Duration = Duration::from_mins(1);

/// Makes a call that is safe to repeat, and repeats it while the runtime restarts.
pub(super) async fn ask<T, F: Future<Output = Result<Response<T>, Status>>>(
    timeout: Duration,
    call: impl Fn() -> F,
) -> Result<T, Status> {
    let (limit, mut away_since) = (RESTART_TIMEOUT.as_secs(), None);
    loop {
        let cause = match within(timeout, call()).await {
            Err(status) if is_away(&status) => root_cause(&status),
            outcome => return outcome,
        };
        let since = away_since.get_or_insert_with(|| {
            tracing::warn!("waiting up to {limit} s for the container runtime: {cause}");
            Instant::now()
        });
        if since.elapsed() >= RESTART_TIMEOUT {
            return Err(Status::deadline_exceeded(format!("no answer within {limit} s: {cause}")));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Whether a call failed because the runtime is stopping, stopped or starting. Only a connection's error has a source.
fn is_away(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
        || status.code() == Code::Cancelled
        || status.message().contains(containerd::STARTING)
}

/// Whether a line of the kubelet's log blames a runtime that is stopping, stopped or starting.
pub fn blames_absent_runtime(line: &str) -> bool {
    line.contains("code = Unavailable") || line.contains(containerd::STARTING)
}

pub(super) async fn within<T>(
    timeout: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("no answer within {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, call).await.map_err(late)?.map(Response::into_inner)
}

/// Makes up to five attempts, as kubeadm does, but not where another would only end the same way.
pub(super) async fn retry<T, F: Future<Output = Result<T, Status>>>(call: impl Fn() -> F) -> Result<T, Status> {
    const FINAL: [Code; 4] = [Code::NotFound, Code::InvalidArgument, Code::Unimplemented, Code::DeadlineExceeded];
    for pause in [100, 200, 400, 800] {
        match call().await {
            Err(status) if !FINAL.contains(&status.code()) => tracing::debug!(error = status.message(), "retrying"),
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    call().await
}

/// The kubelet removes pods and containers at any time, so "not found" is an answer.
pub(super) fn found<T>(result: Result<T, Status>) -> Result<Option<T>, Status> {
    match result {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn root_cause(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::cri::QUERY_TIMEOUT;

    #[tokio::test(start_paused = true)]
    async fn a_busy_runtime_gets_as_long_as_the_kubelet_gives_it() {
        let slow = async {
            tokio::time::sleep(Duration::from_secs(100)).await;
            Ok(Response::new(()))
        };
        within(QUERY_TIMEOUT, slow).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_outlasts_a_restart_of_the_runtime_but_not_its_absence() {
        let broken = || Status::from_error(Box::new(std::io::Error::from(std::io::ErrorKind::BrokenPipe)));
        let failures = [
            (&broken as &dyn Fn() -> Status, 50, None),
            (&|| Status::cancelled("context canceled"), 1, None),
            (&|| Status::unknown("server is not initialized yet"), 50, None),
            (&broken, 70, Some(Code::DeadlineExceeded)),
            (&|| Status::unknown("no network plugin"), 1, Some(Code::Unknown)),
        ];
        for (failure, lasts, expected) in failures {
            let start = Instant::now();
            let call = async || if start.elapsed().as_secs() < lasts { Err(failure()) } else { Ok(Response::new(())) };
            assert_eq!(ask(QUERY_TIMEOUT, call).await.err().map(|it| it.code()), expected, "{}", failure());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_passing_failures_are_retried() {
        for (code, expected) in [(Code::Unknown, 5), (Code::NotFound, 1)] {
            let calls = Cell::new(0);
            let failing = || async {
                calls.set(calls.get() + 1);
                Err::<(), _>(Status::new(code, "no"))
            };
            assert_eq!(retry(failing).await.unwrap_err().code(), code);
            assert_eq!(calls.get(), expected);
        }
    }
}
