//! The workstation's side, on hosts that exist only in memory.

mod fake;
mod plans;
mod refusals;
mod scale;

use config::Documents;
use fake::World;
use node::Result;

use crate::{
    Spec,
    apply::{self, Options, Outcome},
};

/// A directory with a bundle of empty programs.
fn directory() -> &'static std::path::Path {
    static DIRECTORY: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();
    DIRECTORY.get_or_init(|| {
        let directory = std::env::current_exe().unwrap().with_extension("fleet");
        for version in ["v1.33.4", "v1.34.3", "v1.35.1", "v1.36.2"] {
            for arch in ["amd64", "arm64"] {
                host::files::write(directory.join(format!("bundle/{version}/{arch}/bin/kubelet")), "", 0o755).unwrap();
            }
        }
        host::files::write(directory.join("policy.yaml"), "rules: []", 0o600).unwrap();
        directory
    })
}

/// The text of a file with the hosts `cp-1` and up, and `w-1` and up.
fn file(control_planes: usize, workers: usize, version: &str) -> String {
    let control_planes = (1..=control_planes).map(|n| format!("- {{address: cp-{n}, role: control-plane}}\n"));
    let hosts: String =
        control_planes.chain((1..=workers).map(|n| format!("- {{address: w-{n}, role: worker}}\n"))).collect();
    format!(
        "apiVersion: kubewright.dev/v1alpha1\nkind: Fleet\nbundle: bundle\nrollout: {{maxUnavailable: 2}}\nhosts:\n{hosts}---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: {version}\n\
         controlPlaneEndpoint: api:6443\n"
    )
}

fn spec(text: &str) -> Result<Spec> {
    Spec::new(Documents::parse("fleet.yaml", text.as_bytes())?, directory())
}

async fn apply(world: &World, text: &str) -> Result<Outcome> {
    world.reconnect();
    apply::run(&spec(text)?, &world, world, Options { yes: true, dry_run: false }).await
}

/// A cluster that `text` has made.
async fn made(text: &str) -> World {
    let world = World::default();
    assert_eq!(apply(&world, text).await.unwrap().result, "done");
    world.changes();
    world
}
