//! Measuring how long an API server is away.

use std::time::Duration;

use super::{Host, Running, secs};

/// The gaps between good answers.
pub struct Outage {
    /// The longest.
    pub longest: Duration,
    /// The sum of those that lasted a second or more.
    pub total: Duration,
}

/// Asks a host's API server whether it is ready ten times a second and, when it is not, the others.
pub struct Meter<'a>(Host<'a>, Running);

impl<'a> Meter<'a> {
    /// Returns once `host` has given a good answer.
    pub fn start(host: &Host<'a>, hosts: &[Host]) -> Self {
        let others = hosts.iter().map(Host::name).filter(|name| *name != host.name());
        let servers = [host.name()].into_iter().chain(others).collect::<Vec<_>>().join(" ");
        let mut running = host.spawn(&format!(
            r#"rm -f /run/enough
               until [[ $last ]]; do
                 [[ ! -e /run/enough ]] || last=1
                 for server in {servers}; do
                   if curl -skf -m 1 -o /dev/null https://$server:6443/readyz; then echo "$server $EPOCHREALTIME"; break; fi
                 done
                 sleep 0.1
               done
               echo "$HOSTNAME $EPOCHREALTIME""#
        ));
        running.wait_for_line(host.name(), secs(60));
        Self(host.clone(), running)
    }

    /// The times with no good answer from the host's own, and from any.
    pub fn stop(self) -> [Outage; 2] {
        self.0.run("touch /run/enough");
        let log = self.1.wait().success();
        [self.0.name(), ""].map(|server| {
            let lines = log.lines().filter(|line| line.starts_with(server));
            let times: Vec<f64> = lines.filter_map(|line| line.split_once(' ')?.1.parse().ok()).collect();
            let gaps = times.windows(2).map(|pair| Duration::from_secs_f64(pair[1] - pair[0]));
            Outage { longest: gaps.clone().max().unwrap(), total: gaps.filter(|gap| *gap >= secs(1)).sum() }
        })
    }
}
