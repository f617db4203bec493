//! etcd's own snapshot format: a bbolt database, followed by its SHA-256.

use cluster::etcd::Download;
use node::{Failure, Result};
use pki::Sha256;

use super::Output;

/// The size of the checksum.
pub const TRAILER: u64 = 32;

/// Checks a snapshot as its bytes pass by.
pub struct Verifier {
    /// How much of the database is still to come.
    remaining: u64,
    digest: Sha256,
    trailer: Vec<u8>,
}

/// Appends a whole snapshot to `file`, and fails unless it matches its checksum.
pub async fn receive(mut download: Download, file: &mut Output) -> Result {
    let mut verifier = Verifier::new(download.database_size);
    while let Some(piece) = download.next().await? {
        verifier.update(&piece);
        file.append(&piece)?;
    }
    verifier.finish().map(drop).map_err(|why| Failure::new(format!("the snapshot that etcd sent is damaged: {why}")))
}

impl Verifier {
    pub fn new(database_size: u64) -> Self {
        Self { remaining: database_size, digest: Sha256::default(), trailer: Vec::new() }
    }

    pub fn update(&mut self, piece: &[u8]) {
        let (database, rest) = piece.split_at(piece.len().min(self.remaining.try_into().unwrap_or(usize::MAX)));
        self.digest.update(database);
        self.remaining -= database.len() as u64;
        // One byte too many is enough to fail.
        self.trailer.extend(rest.iter().take((TRAILER as usize + 1).saturating_sub(self.trailer.len())));
    }

    /// Returns the checksum.
    pub fn finish(self) -> Result<String, &'static str> {
        if self.remaining > 0 || (self.trailer.len() as u64) < TRAILER {
            Err("it is cut short")
        } else if self.digest.finish() != self.trailer {
            Err("the database does not match its checksum")
        } else {
            Ok(self.trailer.iter().map(|byte| format!("{byte:02x}")).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_is_found_however_the_pieces_fall() {
        let database: Vec<u8> = (0..=255).collect();
        let mut digest = Sha256::default();
        digest.update(&database);
        let whole = [database, digest.finish()].concat();
        let verdict = |bytes: &[u8], piece| {
            let mut verifier = Verifier::new(256);
            bytes.chunks(piece).for_each(|piece| verifier.update(piece));
            verifier.finish().map(drop)
        };
        for piece in [1, 7, 256, 257, 1000] {
            assert_eq!(verdict(&whole, piece), Ok(()));
            assert!(verdict(&[&whole[..], &[0]].concat(), piece).is_err());
            for at in 0..whole.len() {
                let mut flipped = whole.clone();
                flipped[at] ^= 1;
                assert_eq!(verdict(&flipped, piece), Err("the database does not match its checksum"));
                assert_eq!(verdict(&whole[..at], piece), Err("it is cut short"));
            }
        }
    }
}
