//! Tells the user what takes time, and waits for things.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, Result};

const HEARTBEAT: Duration = Duration::from_secs(15);

/// Where lines of progress go.
#[derive(Clone, Copy)]
pub struct Progress(pub fn(&str));

impl Progress {
    pub(crate) fn say(self, line: &str) {
        self.0(line);
    }

    /// Announces some work, and shows that it goes on.
    pub(crate) fn step<T>(self, what: &str, work: impl FnOnce() -> T) -> T {
        self.say(what);
        let start = Instant::now();
        thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            scope.spawn(move || {
                while done.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    self.say(&format!("  still at it after {} s", start.elapsed().as_secs()));
                }
            });
            work()
        })
    }
}

/// What one look at an awaited thing found.
pub(crate) enum Look {
    Done,
    /// With what to tell the user if this look is the last.
    NotYet(String),
}

/// Looks again and again until the thing is done. An error ends the wait at once.
pub(crate) fn wait(what: &str, after: Duration, pause: Duration, mut look: impl FnMut() -> Result<Look>) -> Result<()> {
    let start = Instant::now();
    loop {
        match look()? {
            Look::Done => return Ok(()),
            Look::NotYet(last) if start.elapsed() > after => {
                return Err(Error::Timeout { what: what.into(), after, last });
            }
            Look::NotYet(_) => thread::sleep(pause),
        }
    }
}

/// Works on all items at once, and reports the first failure when all have ended.
pub(crate) fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
