//! `/livez`, `/healthz` and `/metrics` on loopback.

use std::{convert::Infallible, io, time::Duration};

use futures::StreamExt;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
    time::{sleep, timeout},
};

use crate::{agent::ADDRESS, daemon::State};

// Any user of the host can connect, and must not be able to use up the agent's memory or descriptors.
const CLIENTS: usize = 16;
const REQUEST_BYTES: u64 = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(10);

/// Serves for ever. A port that is taken is no reason to stop renewing certificates.
pub async fn serve(state: &State) -> Infallible {
    loop {
        match TcpListener::bind(ADDRESS).await {
            Ok(listener) => {
                let accept = async |()| Some((listener.accept().await.ok()?.0, ()));
                let serve = async |client| drop(timeout(REQUEST_TIME, answer(client, state)).await);
                futures::stream::unfold((), accept).for_each_concurrent(CLIENTS, serve).await;
            }
            Err(error) => tracing::warn!("could not listen on {ADDRESS}: {error}"),
        }
        sleep(RETRY).await;
    }
}

async fn answer(mut client: impl AsyncRead + AsyncWrite + Unpin, state: &State) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(REQUEST_BYTES)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match first.strip_prefix("GET ").and_then(|rest| rest.split([' ', '?']).next()) {
        Some("/livez") => ("200 OK", "ok\n".to_owned()),
        Some("/healthz") => match problems(state) {
            none if none.is_empty() => ("200 OK", "ok\n".to_owned()),
            lines => ("503 Service Unavailable", lines),
        },
        Some("/metrics") => ("200 OK", state.borrow().as_ref().map(|agent| agent.metrics.text()).unwrap_or_default()),
        _ => ("404 Not Found", "GET /livez, /healthz or /metrics\n".to_owned()),
    };
    let headers =
        format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close", body.len());
    client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await
}

/// A line for each job that fails, in the form of Kubernetes' own health endpoints.
fn problems(state: &State) -> String {
    let failures = match &*state.borrow() {
        Ok(agent) => agent.failures(),
        Err(reason) => [("agent", format!("standing by: {reason}"))].into(),
    };
    failures.iter().map(|(job, why)| format!("[-]{job} failed: {}\n", why.replace("\n  ", "; "))).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::agent::Settings;
    use node::Failure;

    use super::*;
    use crate::agent::{
        context::Agent,
        metrics::{LEADER, RENEWALS},
    };

    fn working() -> (Arc<Agent>, State) {
        let cluster = config::Documents::default().cluster(&config::HostFacts::default()).unwrap();
        let (node_name, cri_socket, ca_pin) = Default::default();
        let agent =
            Arc::new(Agent::new(Settings { node_name, cri_socket, ca_pin, cluster, extras: config::Extras::NONE }));
        (agent.clone(), State::new(Ok(agent)))
    }

    async fn reply(request: &str, state: &State) -> String {
        let mut reply = Vec::new();
        answer(tokio::io::join(request.as_bytes(), &mut reply), state).await.unwrap();
        String::from_utf8(reply).unwrap()
    }

    #[tokio::test]
    async fn it_is_healthy_only_while_every_job_works() {
        let (agent, state) = working();
        let get = async |path: &str| reply(&format!("GET {path} HTTP/1.1\r\n\r\n"), &state).await;
        agent.outcome::<()>("snapshots", Err(Failure::new("no room").line("free some")));
        let failing = get("/healthz").await;
        assert!(failing.starts_with("HTTP/1.1 503") && failing.ends_with("[-]snapshots failed: no room; free some\n"));
        assert!(get("/livez").await.starts_with("HTTP/1.1 200"));
        agent.outcome("snapshots", Ok(()));
        assert!(get("/healthz").await.starts_with("HTTP/1.1 200"));
        *state.borrow_mut() = Err(Failure::new("ca.crt is gone"));
        assert!(get("/healthz").await.ends_with("[-]agent failed: standing by: ca.crt is gone\n"));
    }

    #[tokio::test]
    async fn answers() {
        let (agent, state) = working();
        let metrics = &agent.metrics;
        metrics.set(&LEADER, "", 1);
        (0..2).for_each(|_| metrics.count(&RENEWALS, "apiserver"));
        for (request, expected) in [
            ("GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n", "\r\n\r\nok\n"),
            ("GET /metrics?a HTTP/1.1\r\n\r\n", " gauge\nkubewright_approver_leader 1\n"),
            (
                "GET /metrics HTTP/1.1\r\n\r\n",
                " counter\nkubewright_certificate_renewals_total{name=\"apiserver\"} 2\n",
            ),
            ("POST /metrics HTTP/1.1\r\n\r\n", "404"),
            (&"x".repeat(100_000), "404"),
        ] {
            assert!(reply(request, &state).await.contains(expected), "{expected}");
        }
    }
}
