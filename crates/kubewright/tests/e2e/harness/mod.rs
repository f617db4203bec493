//! Drives `kubewright sandbox`, so that a test can read as a story.
//!
//! ```ignore
//! let lab = Lab::cluster("reboot", 1, 1);
//! let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
//! worker.off();
//! worker.on();
//! eventually("the kubelet to run", secs(30), || worker.try_run("systemctl is-active kubelet").ok());
//! assert!(cp.kubectl("get nodes").contains("worker-1"));
//! ```

pub mod bucket;
mod host;
mod lab;
mod meter;
mod process;
pub mod stand_ins;
pub mod virtual_ip;
pub mod workstation;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

pub use host::Host;
pub use lab::Lab;
pub use meter::{Meter, Outage};
pub use process::{Outcome, Running};
pub use workstation::Workstation;

/// The Kubernetes version that hosts start with.
pub const CURRENT: &str = "1.34.3";
/// The other version that every host has.
pub const PREVIOUS: &str = "1.33.4";
/// An image that every host has.
pub const BUSYBOX: &str = "docker.io/library/busybox:sandbox";
/// A cluster configuration that fits the hosts. It has no Init or Join document, so one can be appended.
pub const CONFIG: &str = "/shared/cluster.yaml";
/// What `init` and `join` need on a host without cgroup controllers.
pub const IGNORE: &str = "--ignore-preflight-errors=SystemVerification";

/// A program that `scripts/setup --soak` has put in the build directory.
pub fn soak_tool(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/soak-tools/bin").join(name)
}

/// So many seconds.
pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Asks until the answer is yes, and fails the test if that takes longer than `timeout`.
#[track_caller]
pub fn eventually(what: &str, timeout: Duration, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < timeout, "waited {timeout:?} in vain for {what}");
        thread::sleep(Duration::from_millis(250));
    }
}
