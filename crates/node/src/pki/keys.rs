//! Generating keys ahead. The fifteen or so RSA keys of a control plane are most of the work of its certificates.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use pki::{KeyAlgorithm, PrivateKey};

/// Hands out each key once. Dropping it waits for the keys that are under way, and starts no more.
#[derive(Debug)]
pub struct KeyPool {
    algorithm: KeyAlgorithm,
    batches: Mutex<Vec<Batch>>,
}

#[derive(Debug)]
struct Batch {
    keys: Receiver<pki::Result<PrivateKey>>,
    /// How many keys no thread has begun.
    left: Arc<AtomicUsize>,
    threads: Vec<JoinHandle<()>>,
}

impl KeyPool {
    /// Generates nothing yet.
    pub fn new(algorithm: KeyAlgorithm) -> Self {
        Self { algorithm, batches: Mutex::default() }
    }

    /// Starts generating `count` keys on all cores, and returns at once.
    pub fn prepare(&self, count: usize) {
        let (sender, keys) = mpsc::channel();
        let left = Arc::new(AtomicUsize::new(count));
        let start = |_| {
            let (algorithm, sender, left) = (self.algorithm, sender.clone(), Arc::clone(&left));
            let claim = move || left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
            let work = move || while claim().is_ok() && sender.send(PrivateKey::generate(algorithm)).is_ok() {};
            // A thread that cannot start costs only time, as `take` generates what no thread did.
            thread::Builder::new().name("keys".into()).spawn(work).ok()
        };
        let threads =
            (0..thread::available_parallelism().map_or(1, usize::from).min(count)).filter_map(start).collect();
        self.batches.lock().unwrap_or_else(PoisonError::into_inner).push(Batch { keys, left, threads });
    }

    /// Waits for a prepared key, or generates one if none is left.
    pub fn take(&self) -> pki::Result<PrivateKey> {
        let mut batches = self.batches.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(batch) = batches.last() {
            match batch.keys.recv() {
                Ok(key) => return key,
                Err(_) => drop(batches.pop()),
            }
        }
        drop(batches);
        PrivateKey::generate(self.algorithm)
    }
}

impl Drop for Batch {
    /// Joins the threads: AWS-LC frees its entropy source at process exit, and aborts if a thread then needs a seed.
    fn drop(&mut self) {
        self.left.store(0, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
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

    #[test]
    fn no_thread_outlives_the_pool() {
        let pool = KeyPool::new(KeyAlgorithm::Rsa2048);
        pool.prepare(usize::MAX);
        let held_by_each_thread = Arc::downgrade(&pool.batches.lock().unwrap()[0].left);
        drop(pool);
        assert_eq!(held_by_each_thread.strong_count(), 0);
    }
}
