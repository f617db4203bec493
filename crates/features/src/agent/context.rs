//! What the agent's jobs share: its settings, its client, and its logs, Events and metrics.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cluster::{
    Api,
    events::{self, Event},
    stored::Stored,
};
use host::lock::{self, Attempt, Lock};
use jiff::Timestamp;
use node::{Report, Result};
use tokio::{
    sync::{Mutex, Notify, mpsc, watch},
    time::sleep,
};

use crate::agent::{
    KUBECONFIG, Settings,
    metrics::{JOB_FAILING, Metrics},
};

/// How many Events are queued during an outage. Later ones are only logged.
const QUEUED_EVENTS: usize = 64;
const EVENT_RETRY: Duration = Duration::from_secs(5);

/// Each job uses this from its own thread.
pub struct Agent {
    pub metrics: Metrics,
    /// Notified when certificates have been renewed.
    pub renewed: Notify,
    settings: watch::Sender<Arc<Settings>>,
    /// Held during a refresh, so that the settings on disk are never older than those in memory.
    refreshing: Mutex<()>,
    /// The client, and when the kubeconfig that it was made from was written.
    client: Mutex<Option<(Option<Timestamp>, Arc<Api>)>>,
    failures: watch::Sender<BTreeMap<&'static str, String>>,
    /// Whether the last try to take the host lock failed.
    is_locked_out: AtomicBool,
    events: mpsc::Sender<Event>,
    queue: Mutex<mpsc::Receiver<Event>>,
}

impl Agent {
    pub fn new(settings: Settings) -> Self {
        let (events, queue) = mpsc::channel(QUEUED_EVENTS);
        let (settings, queue) = (watch::Sender::new(Arc::new(settings)), Mutex::new(queue));
        let (metrics, renewed, refreshing, client, failures, is_locked_out) = Default::default();
        Self { metrics, renewed, settings, refreshing, client, failures, is_locked_out, events, queue }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// Catches up with the cluster's configuration. If that cannot be read, the last one seen stays in force.
    /// Says whether it could be read.
    pub async fn refresh_settings(&self) -> bool {
        let _alone = self.refreshing.lock().await;
        let refresh = async {
            let Stored { mut cluster, extras, .. } = Stored::fetch(&*self.api().await?).await?;
            let old = self.settings();
            // Editing the ConfigMap moves no files.
            cluster.certificates_dir.clone_from(&old.cluster.certificates_dir);
            let new = Settings { cluster, extras, ..Settings::clone(&old) };
            if new.extras != old.extras {
                // A job that has been turned off has no next round in which to recover.
                self.failures.send_modify(BTreeMap::clear);
                self.metrics.clear(&JOB_FAILING);
            }
            if new != *old || Settings::of_any_cluster()?.is_none() {
                self.settings.send_replace(Arc::new(new.clone()));
                new.store()?;
            }
            Ok(())
        };
        self.outcome("settings", refresh.await).is_some()
    }

    /// The API client, which is rebuilt when the agent's kubeconfig changes, as on renewal.
    pub async fn api(&self) -> Result<Arc<Api>> {
        let mut client = self.client.lock().await;
        let written = host::files::modified(KUBECONFIG);
        if let Some((_, api)) = client.as_ref().filter(|(made_from, _)| *made_from == written) {
            return Ok(api.clone());
        }
        let api = Arc::new(node::pods::local_client(KUBECONFIG).await?);
        *client = Some((written, api.clone()));
        Ok(api)
    }

    /// The host's lock, unless a command or another job has it.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        let lock =
            if let Attempt::Acquired(lock) = lock::try_acquire(node::this_node::LOCK)? { Some(lock) } else { None };
        if !self.is_locked_out.swap(lock.is_none(), Ordering::Relaxed) && lock.is_none() {
            tracing::info!("a job waits for {}, which a command or another job holds", node::this_node::LOCK);
        }
        Ok(lock)
    }

    /// Notes how a round of `job` went. A failure that goes on is logged once.
    pub fn outcome<T>(&self, job: &'static str, result: Result<T>) -> Option<T> {
        self.metrics.set(&JOB_FAILING, job, result.is_err().into());
        self.failures.send_modify(|failures| match &result {
            Ok(_) if failures.remove(job).is_some() => tracing::info!("{job}: working again"),
            Err(failure) if failures.insert(job, failure.to_string()) != Some(failure.to_string()) => {
                tracing::warn!("{job}: {failure}");
            }
            _ => {}
        });
        result.ok()
    }

    /// The jobs whose last round failed, each with the reason.
    pub fn failures(&self) -> BTreeMap<&'static str, String> {
        self.failures.borrow().clone()
    }

    /// Logs an Event, and records it when the API can be reached.
    pub fn tell(&self, event: Event) {
        let (subject, message) = (event.object["name"].as_str().unwrap_or_default(), &event.message);
        if event.warning {
            tracing::warn!("{subject}: {message}");
        } else {
            tracing::info!("{subject}: {message}");
        }
        self.events.try_send(event).ok();
    }

    /// Logs and records an Event about this Node.
    pub fn tell_of_node(&self, warning: bool, reason: &'static str, message: String) {
        self.tell(Event { object: events::node(&self.settings().node_name), warning, reason, message });
    }

    pub async fn record_events(&self) -> Infallible {
        let mut queue = self.queue.lock().await;
        while let Some(event) = queue.recv().await {
            while !self.record(&event).await {
                sleep(EVENT_RETRY).await;
            }
        }
        std::future::pending().await
    }

    /// Returns true if the Event was recorded, or if retrying cannot help.
    async fn record(&self, event: &Event) -> bool {
        let Ok(api) = self.api().await else { return false };
        !event.record(&api, &self.settings().node_name).await.is_err_and(|error| error.may_settle())
    }
}

impl Report for Agent {
    fn say(&self, line: &str) {
        tracing::info!("{line}");
    }

    fn warn(&self, line: &str) {
        tracing::warn!("{line}");
    }
}
