//! Generating keys ahead. The fifteen or so RSA keys of a control plane are most of the work of its certificates.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use pki::{KeyAlgorithm, PrivateKey};

/// Hands out each key once. Its threads end when their batch is done, or soon after the pool is dropped.
#[derive(Debug)]
pub struct KeyPool {
    algorithm: KeyAlgorithm,
    batches: Mutex<Vec<Receiver<pki::Result<PrivateKey>>>>,
}

impl KeyPool {
    /// Generates nothing yet.
    pub fn new(algorithm: KeyAlgorithm) -> Self {
        Self { algorithm, batches: Mutex::default() }
    }

    /// Starts generating `count` keys on all cores, and returns at once.
    pub fn prepare(&self, count: usize) {
        let (sender, receiver) = mpsc::channel();
        let finished = Arc::new(AtomicUsize::new(0));
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(count) {
            let (algorithm, sender, finished) = (self.algorithm, sender.clone(), Arc::clone(&finished));
            // The time for an RSA key varies tenfold, so all threads race for the last ones.
            let work = move || {
                while finished.load(Ordering::Relaxed) < count && sender.send(PrivateKey::generate(algorithm)).is_ok() {
                    finished.fetch_add(1, Ordering::Relaxed);
                }
            };
            // A thread that cannot start costs only time, as `take` generates what no thread did.
            let _ = thread::Builder::new().name("keys".into()).spawn(work);
        }
        self.batches.lock().unwrap_or_else(PoisonError::into_inner).push(receiver);
    }

    /// Waits for a prepared key, or generates one if none is left.
    pub fn take(&self) -> pki::Result<PrivateKey> {
        let mut batches = self.batches.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(batch) = batches.last() {
            match batch.recv() {
                Ok(key) => return key,
                Err(_) => drop(batches.pop()),
            }
        }
        drop(batches);
        PrivateKey::generate(self.algorithm)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn keys_are_distinct_and_never_run_out() {
        let pool = KeyPool::new(KeyAlgorithm::EcdsaP384);
        for count in [3, 0, 2] {
            pool.prepare(count);
        }
        let keys: Vec<_> = (0..8).map(|_| pool.take().unwrap()).collect();
        assert!(keys.iter().all(|key| key.algorithm() == Some(KeyAlgorithm::EcdsaP384)));
        assert_eq!(keys.iter().map(PrivateKey::public_key_pem).collect::<BTreeSet<_>>().len(), 8);
    }
}
