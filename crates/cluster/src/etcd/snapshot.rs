//! A copy of one member's database, as it arrives.

use std::time::Duration;

use etcd_client::{Client, SnapshotStreaming};

use super::{Etcd, answer_within};
use crate::Result;

/// For each piece of 32 KiB. The first has to wait for the database's running transaction.
const PIECE_TIMEOUT: Duration = Duration::from_secs(60);

/// A snapshot on its way: the database, and then its SHA-256.
pub struct Download {
    /// The size of the database, without the checksum.
    pub database_size: u64,
    first: Option<Vec<u8>>,
    stream: SnapshotStreaming,
    endpoint: String,
    _connection: Client,
}

impl Etcd {
    /// Starts a snapshot of the member at `endpoint`. That needs no quorum.
    pub async fn snapshot(&self, endpoint: &str) -> Result<Download> {
        let begin = async |client: &mut Client| {
            let mut stream = client.snapshot().await?;
            let (first, remaining) = stream
                .message()
                .await?
                .map(|piece| (piece.blob().to_vec(), piece.remaining_bytes()))
                .unwrap_or_default();
            let (database_size, endpoint) = (remaining.saturating_add(first.len() as u64), endpoint.to_owned());
            Ok(Download { database_size, first: Some(first), stream, endpoint, _connection: client.clone() })
        };
        self.call(endpoint, PIECE_TIMEOUT, begin).await
    }
}

impl Download {
    /// The next piece, until the stream ends.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let piece = answer_within(&self.endpoint, PIECE_TIMEOUT, self.stream.message()).await?;
        Ok(piece.map(|piece| piece.blob().to_vec()))
    }
}
