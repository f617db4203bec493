//! Getting a control plane's components to use certificates that have been renewed.
//!
//! The API server and etcd reload theirs, and are only checked. The controller manager and the scheduler read their
//! kubeconfigs once. Stale components are found by inspection, so nothing is lost if a run is killed.

mod mounts;

use std::time::Duration;

use cluster::{Deadline, tls};
use config::Endpoint;
use host::cri::{Container, Runtime};
use jiff::Timestamp;
use node::{
    Failure, Result,
    engine::{Files, HostFiles, Instance, Starts},
    etcd::LocalEtcdMember,
    lease::DisruptionLease,
    manifest::Manifest,
    pki::Pki,
    restart::{self, Restarter},
    self_hosted::Record,
};
use pki::Certificate;
use render::{
    Node,
    pods::{API_ENDPOINT_ANNOTATION, Component},
};

use crate::selfhosting::{self, ComponentContainers};

pub use mounts::StaleMount;

/// The API server notices a changed file at once, and as a fallback polls every minute.
const RELOAD: Duration = Duration::from_secs(70);
/// A kubelet refreshes a Secret's volume when it next syncs the pod, which it does every 60 to 90 seconds.
const RELOAD_FROM_SECRET: Duration = Duration::from_secs(110);

/// A running component that does not use the certificate on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaleComponent {
    /// The component.
    pub component: Component,
    /// Whether the certificate that it serves has expired, so that no client can use it.
    pub expired: bool,
    /// When the container in question was created.
    seen: Timestamp,
}

/// All that has to restart on this host in order to use the files on disk.
pub struct Stale {
    components: Vec<StaleComponent>,
    mounts: Vec<StaleMount>,
    /// The stored digests, with those of the files that were found to be in use.
    pub(super) starts: Starts,
}

/// What [`Stale::restart`] has restarted.
pub enum Restarted {
    /// A component of the control plane.
    Component(Component),
    /// Another static pod, by its name.
    Pod(String),
}

impl Stale {
    /// Finds it, once the components that reload have had the time to. Files older than `since` are left out.
    pub async fn find(node: &Node, pki: &Pki, since: Timestamp) -> Result<Self> {
        let (mut components, mut starts) = (Vec::new(), Starts::load(&HostFiles)?);
        for component in Component::ALL {
            components.extend(check(node, &mut starts, component, Some(since), RELOAD).await?);
        }
        Ok(Self { components, mounts: StaleMount::find(node, pki, &mut starts, since).await?, starts })
    }

    /// Whether nothing is left to restart.
    pub fn is_empty(&self) -> bool {
        self.components.is_empty() && self.mounts.is_empty()
    }

    /// Whether a server presents an expired certificate. It then serves nobody, and may be why the API is down.
    pub fn has_expired(&self) -> bool {
        self.components.iter().any(|one| one.expired)
    }

    /// Restarts one at a time, under the caller's host lock.
    ///
    /// Without the Lease, only servers with an expired certificate are restarted.
    pub async fn restart(
        &mut self,
        restarter: &Restarter<'_>,
        lease: Option<&DisruptionLease<'_>>,
        done: impl Fn(Restarted),
    ) -> Result {
        for one in self.components.extract_if(.., |one| one.expired || lease.is_some()) {
            let failed = |why| Failure::new(format!("could not restart {}", one.component)).line(why);
            if catch_up(restarter, lease, &mut self.starts, one).await.map_err(failed)? {
                done(Restarted::Component(one.component));
            }
        }
        self.starts.store(&HostFiles);
        let Some(lease) = lease else { return Ok(()) };
        for mount in self.mounts.drain(..) {
            let failed = |why| Failure::new(format!("could not restart {}", mount.pod())).line(why);
            mount.restart(restarter, lease).await.map_err(failed)?;
            done(Restarted::Pod(mount.pod().to_owned()));
        }
        Ok(())
    }
}

/// The components that use an old certificate right now, whether or not they would reload by themselves.
pub async fn behind_now(node: &Node) -> Vec<StaleComponent> {
    let look = async |component| {
        check(node, &mut Starts::load(&HostFiles)?, component, Some(Timestamp::MIN), Duration::ZERO).await
    };
    futures::future::join_all(Component::ALL.map(look)).await.into_iter().flatten().flatten().collect()
}

/// Restarts a stale component, and checks that it then uses its new certificate. Returns whether it was restarted.
async fn catch_up(
    restarter: &Restarter<'_>,
    lease: Option<&DisruptionLease<'_>>,
    starts: &mut Starts,
    StaleComponent { component, expired, seen }: StaleComponent,
) -> Result<bool> {
    // Someone else may have restarted it during the wait for the locks.
    let runtime = restarter.runtime()?;
    if running(&runtime, restarter.node, component).await?.is_none_or(|container| container.created_at != seen) {
        return Ok(false);
    }
    if let Some(lease) = lease {
        lease.confirm().await?;
    }
    if let (Component::Etcd, false, Some(local_member)) = (component, expired, LocalEtcdMember::on_this_host()?) {
        local_member.check_may_stop().await?;
    }
    restarter.report.say(&format!("[certs] Restarting {component}"));
    match Record::exists(component) {
        true => selfhosting::restart(&runtime, component, restarter.api, restarter.timeout).await?,
        false => restarter.restart(component).await?,
    }
    match check(restarter.node, starts, component, None, RELOAD).await? {
        Some(_) => Err(Failure::new(format!("{component} does not use its new certificate even after a restart"))),
        None => Ok(true),
    }
}

/// With no `since`, a server is asked even if it was started after its files were written.
async fn check(
    node: &Node,
    starts: &mut Starts,
    component: Component,
    since: Option<Timestamp>,
    reload: Duration,
) -> Result<Option<StaleComponent>> {
    let Some(manifest) = Manifest::read(component)? else { return Ok(None) };
    for (path, served_at) in credentials(&manifest) {
        let Some(file) = HostFiles.read(path)?.filter(|file| Some(file.changed) >= since) else { continue };
        let container = running(&Runtime::connect(&node.cri_socket).await?, node, component).await?;
        let Some(instance) = container.as_ref().map(Instance::from) else { return Ok(None) };
        let has_changed = starts.has_changed(component.name(), &instance, path, &file, Timestamp::now());
        if !has_changed && (since.is_some() || served_at.is_none()) {
            continue;
        }
        let seen = instance.started;
        let Some(endpoint) = served_at else { return Ok(Some(StaleComponent { component, expired: false, seen })) };
        let from_secret = Record::load(component)?.is_some_and(|record| !record.origin.secret_files.is_empty());
        let deadline = Deadline::after(if from_secret && reload == RELOAD { RELOAD_FROM_SECRET } else { reload });
        let wanted = Certificate::from_pem(&file.content)?;
        loop {
            match tls::presented(&endpoint).await {
                Ok(presented) if presented == wanted => break,
                Ok(presented) if deadline.passed() => {
                    return Ok(Some(StaleComponent {
                        component,
                        expired: !presented.validity().contains(Timestamp::now()),
                        seen,
                    }));
                }
                Err(error) if deadline.passed() => {
                    return Err(Failure::new(format!("cannot tell which certificate {component} presents: {error}")));
                }
                // Poll slowly: each aborted TLS handshake adds a line to the server's log.
                _ => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        starts.note_reload(component.name(), &instance, path, &file);
    }
    Ok(None)
}

async fn running(runtime: &Runtime, node: &Node, component: Component) -> Result<Option<Container>> {
    match Record::exists(component) {
        true => Ok(ComponentContainers::take(runtime, component).await?.running().cloned()),
        false => restart::running(runtime, node, component).await,
    }
}

/// A component's certificate or kubeconfig files, each with the address at which it is served, if any.
fn credentials(manifest: &Manifest) -> Vec<(&str, Option<Endpoint>)> {
    let served = |flag, at: Option<&str>| Some((manifest.flag(flag)?, Some(at?.parse().ok()?)));
    let first_url = |flag| manifest.flag(flag)?.split(',').next()?.strip_prefix("https://");
    let found = match manifest.component {
        Component::ApiServer => {
            vec![served("tls-cert-file", manifest.pod["metadata"]["annotations"][API_ENDPOINT_ANNOTATION].as_str())]
        }
        Component::Etcd => vec![
            served("cert-file", first_url("advertise-client-urls")),
            served("peer-cert-file", first_url("initial-advertise-peer-urls")),
        ],
        Component::ControllerManager | Component::Scheduler => {
            vec![manifest.flag("kubeconfig").map(|file| (file, None))]
        }
    };
    found.into_iter().flatten().collect()
}
