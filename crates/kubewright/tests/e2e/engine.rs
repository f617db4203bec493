//! A real node keeps the contract that the engine's simulation assumes of its fake one.

#[path = "../../../node/src/engine/tests/env_contract.rs"]
mod env_contract;

use node::{
    engine::{CredentialChange, Env, Instance, LocalNode, Service, observe},
    pki::Renewable,
    pods,
};

mod soak {
    use std::{env, fs::File, thread, time::Duration};

    use cluster::{Api, Lease, LeaseState, stored::Stored};
    use config::Timeouts;
    use node::{Silent, lease::DisruptionLease};
    use render::{objects::DISRUPTION_LEASE, paths::ADMIN_CONF};

    use super::*;
    use crate::{
        harness::{Lab, secs},
        steps::{configure, control_plane_join, init_with_upload},
    };

    /// Tells the copy of a test that runs on the sandbox's host which part of the contract to check.
    const PART: &str = "KUBEWRIGHT_E2E_CONTRACT";

    #[test]
    fn a_real_node_keeps_the_fakes_contract() {
        if let Ok(part) = env::var(PART) {
            return check(&part);
        }
        check_on_the_host(&Lab::cluster("contract", 1, 0), "alone");
    }

    #[test]
    fn a_real_node_with_peers_keeps_the_fakes_contract() {
        if let Ok(part) = env::var(PART) {
            return check(&part);
        }
        let lab = Lab::up("contract-peers", "--bare --no-cni --control-planes 3");
        let [one, two, three] = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
        configure(&one, |config| config);
        one.run(&init_with_upload("kubewright"));
        two.run(&control_plane_join(&one));
        three.run(&control_plane_join(&one));
        check_on_the_host(&lab, "with-peers");
        three.off();
        check_on_the_host(&lab, "with-a-peer-down");
    }

    /// Runs the calling test again on `cp-1`.
    fn check_on_the_host(lab: &Lab, part: &str) {
        let mut copy = lab.command("exec cp-1 -- install /dev/stdin /root/e2e");
        assert!(copy.stdin(File::open(env::current_exe().unwrap()).unwrap()).status().unwrap().success());
        let test = thread::current();
        let printed = lab.host("cp-1").run(&format!("{PART}={part} /root/e2e --exact {}", test.name().unwrap()));
        assert!(printed.contains("1 passed"), "{printed}");
    }

    fn check(part: &str) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let api = node::admin::connect(ADMIN_CONF, secs(60)).await.unwrap();
            let (stored, node) = (Stored::fetch(&api).await.unwrap(), node::inputs::read().unwrap());
            let timeouts = Timeouts { etcd_api_call: config::Duration::from_secs(20), ..Timeouts::default() };
            let local = LocalNode::new(&node, Some(&stored.cluster), ADMIN_CONF, timeouts, &Silent);
            match part {
                "alone" => Box::pin(env_contract::holds(&local)).await,
                "with-peers" => Box::pin(check_with_peers(&api, local)).await,
                _ => Box::pin(env_contract::holds_with_a_peer_down(&local)).await,
            }
        });
    }

    /// Nobody renews the Lease, as if each holder were paused, so each takes it from the other once it has expired.
    async fn check_with_peers(api: &Api, local: LocalNode<'_>) {
        let own = DisruptionLease::acquire(api, ADMIN_CONF, "cp-1", secs(60), &Silent).await.unwrap();
        let mut local = local;
        local.lease = Some(&own);
        let peer = Lease::new(api, DISRUPTION_LEASE, "a peer");
        let peer_takes_lease = async || {
            while peer.try_take().await.unwrap() != LeaseState::Ours {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        // A party that has never seen the Lease before cannot take it for expired.
        let has_lease = async || {
            Lease::new(api, DISRUPTION_LEASE, "an observer").try_take().await.unwrap()
                == LeaseState::Theirs("cp-1".into())
        };
        env_contract::holds_with_peers(&local, peer_takes_lease, has_lease).await;
    }
}
