//! A cluster's virtual IP, the faults that move it, and a client that times them.

use std::time::Duration;

use super::{Host, Running, eventually, secs};

/// An address on the hosts' network that none of them has.
pub const ADDRESS: &str = "10.77.0.200";

/// A configuration's text without its `controlPlaneEndpoint`.
pub fn without_endpoint(config: &str) -> String {
    config.lines().filter(|line| !line.starts_with("controlPlaneEndpoint")).flat_map(|line| [line, "\n"]).collect()
}

/// A configuration's text with [`ADDRESS`] as its only endpoint. It ends in the `Extras`.
pub fn configured(config: &str) -> String {
    without_endpoint(config)
        + &format!("---\napiVersion: kubewright.dev/v1alpha1\nkind: Extras\nvirtualIP: {{address: {ADDRESS}}}\n")
}

/// Whether the host has [`ADDRESS`]. One that is off has not.
pub fn holds(host: &Host) -> bool {
    host.try_run(&format!("ip -br address | grep -F {ADDRESS}/")).ok()
}

/// Waits until exactly one of `hosts` has [`ADDRESS`].
#[track_caller]
pub fn holder<'a, 'b>(hosts: &'a [Host<'b>]) -> &'a Host<'b> {
    let mut holders = Vec::new();
    eventually("one holder", secs(60), || {
        holders = hosts.iter().filter(|host| holds(host)).collect();
        holders.len() == 1
    });
    holders[0]
}

/// Has `holder` give `address` up, and checks that it resets a silent connection to its API server, and no other.
#[track_caller]
pub fn assert_resets_api_connections(holder: &Host, client: &Host, address: &str) {
    let connect = format!("exec 3<>/dev/tcp/{address}/6443 4<>/dev/tcp/{address}/10250");
    let mut waiting = client.spawn(&format!("{connect}; echo connected; cat <&3 2>&1 || cat <&4"));
    waiting.wait_for_line("connected", secs(30));
    holder.run("touch /run/kubewright-virtual-ip.leave");
    waiting.wait_for_line("Connection reset by peer", secs(30));
    assert!(holder.run("ss -Htn state established sport :10250").contains(address));
    holder.run("curl -skf https://localhost:6443/livez");
    waiting.kill();
}

/// What can happen to the holder.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Its host goes off.
    PowerLoss,
    /// It is cut off from the others.
    Partition,
    /// Its API server is killed, and no kubelet starts another.
    DeadApiServer,
    /// Its agent stops running.
    FrozenAgent,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::PowerLoss, Self::Partition, Self::DeadApiServer, Self::FrozenAgent];

    /// Strikes the holder, and repairs it once another serves. Returns for how long `observer` got no answer.
    #[track_caller]
    pub fn strike(self, hosts: &[Host], observer: &Host) -> Duration {
        let (victim, client) = (holder(hosts), Client::start(observer, "0.3"));
        match self {
            Self::PowerLoss => victim.off(),
            Self::Partition => victim.cut(),
            Self::DeadApiServer => drop(victim.run("systemctl stop kubelet; pkill -KILL -x kube-apiserver")),
            Self::FrozenAgent => drop(victim.run("systemctl kill --signal STOP kubewright-agent")),
        }
        eventually("another holder", secs(60), || holder(hosts).name() != victim.name());
        let gap = client.stop().0;
        match self {
            Self::PowerLoss => victim.on(),
            Self::Partition => victim.mend(),
            Self::DeadApiServer => drop(victim.run("systemctl start kubelet")),
            Self::FrozenAgent => drop(victim.run("systemctl kill --signal CONT kubewright-agent")),
        }
        eventually("its API server", secs(120), || victim.try_run("curl -skfm 2 https://localhost:6443/readyz").ok());
        gap
    }
}

/// Asks the API server at [`ADDRESS`] for its version ten times a second, and retries a request once.
pub struct Client<'a>(Host<'a>, Running);

impl<'a> Client<'a> {
    /// Returns after the first answer. A request may take `timeout` seconds.
    pub fn start(host: &Host<'a>, timeout: &str) -> Self {
        let mut running = host.spawn(&format!(
            r#"rm -f /run/enough; ask() {{ curl -skfm {timeout} -o /dev/null https://{ADDRESS}:6443/version; }}
               until [[ $last ]]; do
                 if ask || ask; then echo "ok $EPOCHREALTIME"; [[ ! -e /run/enough ]] || last=1; else date +%T.%N; fi
                 sleep 0.1
               done"#
        ));
        running.wait_for_line("ok", secs(60));
        Self(host.clone(), running)
    }

    /// Waits for one more answer. Returns the longest time between two, and when a request and its retry failed.
    pub fn stop(self) -> (Duration, Vec<String>) {
        self.0.run("touch /run/enough");
        let log = self.1.wait().success();
        let times: Vec<f64> = log.lines().filter_map(|line| line.strip_prefix("ok ")?.parse().ok()).collect();
        let gap = times.windows(2).map(|pair| Duration::from_secs_f64(pair[1] - pair[0])).max().unwrap();
        (gap, log.lines().filter(|line| !line.starts_with("ok")).map(str::to_owned).collect())
    }
}
