//! A cheap check that a component still needs nothing, which avoids the lock, reading the record and listing pods.

use std::time::Duration;

use host::{cri::Runtime, files};
use jiff::Timestamp;
use node::self_hosted::Record;
use render::pods::Component;
use tokio::time::Instant;

/// How long full checks may be skipped. Only a full check sees a second container beside the one that has the port.
const LONGEST: Duration = Duration::from_secs(15);

/// A component whose port is held by the container that its checkpoint was taken from.
pub struct Rest {
    component: Component,
    container: String,
    record_written: Timestamp,
    since: Instant,
}

impl Rest {
    /// The state that lets the checkpointer skip full checks while nothing changes. Read `record` under the lock, and
    /// use the result only if the full check finds nothing to do.
    pub fn of(record: &Record) -> Option<Self> {
        let (component, container) = (record.component(), record.checkpoint.as_ref()?.container.clone());
        let rest = Self { component, container, record_written: Record::written(component)?, since: Instant::now() };
        rest.files_agree().then_some(rest)
    }

    /// Whether nothing has changed. On any error this is false, so that a full check runs.
    pub async fn lasts(&self, runtime: &Runtime) -> bool {
        self.since.elapsed() < LONGEST
            && self.files_agree()
            && runtime.is_running(&self.container).await.unwrap_or(false)
    }

    fn files_agree(&self) -> bool {
        Record::written(self.component) == Some(self.record_written)
            && !files::exists(self.component.manifest_path()).unwrap_or(true)
    }
}
