//! `/healthz` and `/metrics` on loopback.

use std::{convert::Infallible, io, time::Duration};

use futures::StreamExt;
use ops::agent::ADDRESS;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
    time::{sleep, timeout},
};

use crate::metrics::Metrics;

// Any user of the host can connect, and must not be able to use up the agent's memory or descriptors.
const CLIENTS: usize = 16;
const REQUEST_BYTES: u64 = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(10);

/// Serves for ever. A port that is taken is no reason to stop renewing certificates.
pub async fn serve(metrics: &Metrics) -> Infallible {
    loop {
        match TcpListener::bind(ADDRESS).await {
            Ok(listener) => {
                let accept = async |()| Some((listener.accept().await.ok()?.0, ()));
                let serve = async |client| drop(timeout(REQUEST_TIME, answer(client, metrics)).await);
                futures::stream::unfold((), accept).for_each_concurrent(CLIENTS, serve).await;
            }
            Err(error) => tracing::warn!("could not listen on {ADDRESS}: {error}"),
        }
        sleep(RETRY).await;
    }
}

async fn answer(mut client: impl AsyncRead + AsyncWrite + Unpin, metrics: &Metrics) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(REQUEST_BYTES)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match first.strip_prefix("GET ").and_then(|rest| rest.split([' ', '?']).next()) {
        Some("/healthz") => ("200 OK", "ok\n".to_owned()),
        Some("/metrics") => ("200 OK", metrics.text()),
        _ => ("404 Not Found", "GET /healthz or /metrics\n".to_owned()),
    };
    let headers =
        format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close", body.len());
    client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::{LEADER, RENEWALS};

    #[tokio::test]
    async fn answers() {
        let metrics = Metrics::default();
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
            let mut reply = Vec::new();
            answer(tokio::io::join(request.as_bytes(), &mut reply), &metrics).await.unwrap();
            assert!(String::from_utf8(reply).unwrap().contains(expected), "{expected}");
        }
    }
}
