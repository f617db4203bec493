//! Ten times the hosts cost about ten times as much.

use super::*;

/// The calls, the bytes sent, and the peak of memory, for a creation, a run with nothing to do and an upgrade.
fn cost(hosts: usize) -> [u64; 3] {
    let (world, runtime) =
        (World::default(), tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap());
    let memory = allocation_counter::measure(|| {
        for (version, result) in [("v1.33.4", "done"), ("v1.33.4", "unchanged"), ("v1.34.3", "done")] {
            assert_eq!(runtime.block_on(apply(&world, &file(3, hosts - 3, version))).unwrap().result, result);
        }
    });
    let state = world.0.borrow();
    [state.calls as u64, state.bytes as u64, memory.bytes_max]
}

#[test]
fn five_hundred_hosts_cost_at_most_twelve_times_what_fifty_do() {
    let (small, large) = (cost(50), cost(500));
    println!("calls, bytes and memory: {small:?} for 50 hosts, {large:?} for 500");
    assert!(small.iter().zip(large).all(|(small, large)| large <= 12 * small));
}
