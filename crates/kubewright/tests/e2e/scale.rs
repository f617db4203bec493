//! What the agent and the balancer cost in a large cluster.

mod soak {
    mod approver;
    mod balancer;
}

use std::time::Duration;

use crate::harness::Host;

/// The CPU time of a unit since it started, with that of its children.
fn cpu_time(host: &Host, unit: &str) -> Duration {
    let file = format!("/sys/fs/cgroup/system.slice/{unit}.service/cpu.stat");
    Duration::from_micros(host.run(&format!("awk '/^usage_usec/ {{print $2}}' {file}")).parse().unwrap())
}

/// A figure in kB, such as `VmRSS`, of a unit's main process.
fn memory(host: &Host, unit: &str, field: &str) -> u64 {
    let file = format!("/proc/$(systemctl show --value --property MainPID {unit})/status");
    host.run(&format!("awk '/^{field}:/ {{print $2}}' {file}")).parse().unwrap()
}
