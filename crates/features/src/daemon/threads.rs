//! A thread for each of the agent's jobs, so that a job which waits for `systemctl` or for the disk delays no other.
//!
//! The runtime's own thread drives the timers and sockets of all jobs, and so must not block while they run.

use std::{convert::Infallible, sync::Arc, thread};

use futures::future::LocalBoxFuture;
use node::{Failure, Result};
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
};

/// As large as a main thread's, since a debug build copies a future at each level of calls.
const STACK_BYTES: usize = 8 << 20;

/// The name of a job's thread, and its loop over what the jobs share.
pub type Job<T> = (&'static str, fn(&T) -> LocalBoxFuture<'_, Result<Infallible>>);

/// The running jobs. Each holds a receiver until it has ended, and is told through it to stop.
#[derive(Default)]
pub struct Threads(watch::Sender<()>);

impl Threads {
    /// Starts the jobs, and returns the first failure. The other jobs go on until [`Self::stop`].
    pub async fn run<T: Send + Sync + 'static>(&self, shared: &Arc<T>, jobs: &[Job<T>]) -> Result<Infallible> {
        let (failed, mut failures) = mpsc::unbounded_channel();
        for &(name, job) in jobs {
            let (runtime, shared, failed) = (Handle::current(), shared.clone(), failed.clone());
            let mut stop = self.0.subscribe();
            let work = move || {
                runtime.block_on(async {
                    tokio::select! {
                        biased;
                        _ = stop.changed() => {}
                        Err(failure) = job(&shared) => drop(failed.send(failure)),
                    }
                });
            };
            let started = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(work);
            started.map_err(|error| Failure::new(format!("could not start a thread for the job {name}: {error}")))?;
        }
        drop(failed);
        Err(failures.recv().await.unwrap_or_else(|| Failure::new("every job has been stopped")))
    }

    /// Ends each job where it next waits, and returns when all have ended and released their locks.
    pub async fn stop(&self) {
        self.0.send_replace(());
        self.0.closed().await;
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        sync::{
            Barrier,
            atomic::{AtomicBool, Ordering::SeqCst},
        },
        time::Duration,
    };

    use futures::FutureExt;

    use super::*;

    struct Shared {
        barrier: Barrier,
        has_finished_its_call: AtomicBool,
        has_gone_on: AtomicBool,
    }

    /// Blocks its thread from the first meeting at the barrier to the second.
    const BLOCKS: Job<Shared> = ("blocks", |shared| {
        Box::pin(async {
            shared.barrier.wait();
            shared.barrier.wait();
            shared.has_finished_its_call.store(true, SeqCst);
            tokio::task::yield_now().await;
            shared.has_gone_on.store(true, SeqCst);
            pending().await
        })
    });

    const FAILS_MEANWHILE: Job<Shared> = ("fails", |shared| {
        Box::pin(async {
            shared.barrier.wait();
            tokio::time::sleep(Duration::from_millis(1)).await;
            Err(Failure::new("ca.crt is gone"))
        })
    });

    #[tokio::test]
    async fn a_blocked_job_delays_no_other_and_stops_where_it_next_waits() {
        let (has_finished_its_call, has_gone_on) = Default::default();
        let shared = Arc::new(Shared { barrier: Barrier::new(2), has_finished_its_call, has_gone_on });
        let threads = Threads::default();
        assert_eq!(threads.run(&shared, &[BLOCKS, FAILS_MEANWHILE]).await, Err(Failure::new("ca.crt is gone")));

        assert_eq!(threads.stop().now_or_never(), None, "the blocked job may still hold a lock");
        shared.barrier.wait();
        threads.stop().await;
        assert!(shared.has_finished_its_call.load(SeqCst) && !shared.has_gone_on.load(SeqCst));
    }

    #[tokio::test]
    async fn jobs_run_again_after_a_stop() {
        let (threads, fails): (_, Job<()>) =
            (Threads::default(), ("fails", |()| Box::pin(async { Err(Failure::new("no")) })));
        for _ in 0..2 {
            let waits: Job<()> = ("waits", |()| Box::pin(pending()));
            assert_eq!(threads.run(&Arc::new(()), &[waits, fails]).await, Err(Failure::new("no")));
            threads.stop().await;
        }
    }
}
