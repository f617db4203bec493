//! How a command has the agent move the virtual IP away before a restart.

use std::time::Duration;

use cluster::Deadline;
use host::{
    files,
    link::{self, Neighbours},
};
use jiff::Timestamp;

const REQUEST: &str = "/run/kubewright-virtual-ip.leave";
/// By then the API server has stopped, and is not ready. A request that expires needs no cleanup after a kill.
const LASTS: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(3);

/// Keeps this host from holding the virtual IP for a while, and returns once another has it. If none takes it, as on
/// the only control plane, the restart goes ahead regardless.
pub async fn hand_over() {
    let Some((address, link)) = link::last_borrowed_with_link() else { return };
    let is_here = || host::net::is_here(address);
    let (was_here, deadline) = (is_here(), Deadline::after(TIMEOUT));
    files::write(REQUEST, Timestamp::now().to_string(), files::PRIVATE).ok();
    let Ok(neighbours) = Neighbours::open(&link, address) else { return };
    while was_here && (neighbours.other_holder().is_none() || is_here()) && deadline.pause().await {
        neighbours.ask().ok();
    }
}

/// Whether a command has asked for that just now.
pub fn is_asked_to_leave() -> bool {
    files::modified(REQUEST).is_some_and(|at| Timestamp::now().duration_since(at).unsigned_abs() < LASTS)
}
