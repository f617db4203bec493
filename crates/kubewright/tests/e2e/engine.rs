//! A real node keeps the contract that the engine's simulation assumes of its fake one.

#[path = "../../../node/src/engine/tests/env_contract.rs"]
mod env_contract;

use node::{
    engine::{CredentialChange, Env, Instance, LocalNode, Service, observe},
    pki::Renewable,
    pods,
};

mod soak {
    use std::{env, fs::File, time::Duration};

    use render::paths::ADMIN_CONF;

    use super::*;
    use crate::harness::Lab;

    /// Set for the copy of this test that runs on the sandbox's host.
    const ON_THE_HOST: &str = "KUBEWRIGHT_E2E_ON_THE_HOST";

    #[test]
    fn a_real_node_keeps_the_fakes_contract() {
        if env::var_os(ON_THE_HOST).is_some() {
            return tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(check());
        }
        let lab = Lab::cluster("contract", 1, 0);
        let mut copy = lab.command("exec cp-1 -- install /dev/stdin /root/e2e");
        assert!(copy.stdin(File::open(env::current_exe().unwrap()).unwrap()).status().unwrap().success());
        let name = "engine::soak::a_real_node_keeps_the_fakes_contract";
        let printed = lab.host("cp-1").run(&format!("{ON_THE_HOST}=1 /root/e2e --exact {name}"));
        assert!(printed.contains("1 passed"), "{printed}");
    }

    async fn check() {
        let api = node::admin::connect(ADMIN_CONF, Duration::from_secs(60)).await.unwrap();
        let (stored, node) = (cluster::stored::Stored::fetch(&api).await.unwrap(), node::inputs::read().unwrap());
        let local = LocalNode::new(&node, Some(&stored.cluster), ADMIN_CONF, Default::default(), &node::Silent);
        Box::pin(env_contract::holds(&local)).await;
    }
}
