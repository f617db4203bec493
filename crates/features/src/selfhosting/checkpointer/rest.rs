//! Telling cheaply that a component still needs nothing, which spares its keeper's lock, record and lists of pods.

use std::time::Duration;

use host::{cri::Runtime, files};
use jiff::Timestamp;
use node::self_hosted::Record;
use render::pods::Component;
use tokio::time::Instant;

/// Only the keeper sees a second container beside the one that has the port.
const LONGEST: Duration = Duration::from_secs(15);

/// A component whose port is with the very container that its checkpoint was taken from.
pub struct Rest {
    component: Component,
    container: String,
    record_written: Timestamp,
    since: Instant,
}

impl Rest {
    /// The rest that a record, just read under the lock, allows. It holds only if the keeper finds nothing to do.
    pub fn of(record: &Record) -> Option<Self> {
        let (component, container) = (record.component(), record.checkpoint.as_ref()?.container.clone());
        let rest = Self { component, container, record_written: Record::written(component)?, since: Instant::now() };
        rest.files_agree().then_some(rest)
    }

    /// Whether all is as it was. Whatever is in doubt is left to the keeper.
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
