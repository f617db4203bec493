//! Real kubeadm and kubewright, started as `kubeadm`, do the same job, and what they leave is compared.
//!
//! The two may differ only in ways that have a row in `docs/kubeadm.md`.

mod allowed;
mod clusters;
mod compare;
mod describe;
mod files;
mod soak;

use std::path::PathBuf;

use crate::harness::{Host, Lab};

/// One of the two programs that answer to `kubeadm`.
#[derive(Clone, Copy, Debug)]
enum Tool {
    Kubeadm,
    Kubewright,
}

impl Tool {
    const BOTH: [Self; 2] = [Self::Kubeadm, Self::Kubewright];

    /// Makes it the `kubeadm` on the host's `PATH`. The real one stays at `/usr/bin/kubeadm`.
    fn install(self, host: &Host) {
        host.run(match self {
            Self::Kubeadm => "rm -f /usr/local/bin/kubeadm; [[ $(type -p kubeadm) == /usr/bin/kubeadm ]]",
            Self::Kubewright => "ln -sf kubewright /usr/local/bin/kubeadm; [[ $(kubeadm version) == *Kubewright* ]]",
        });
    }
}

/// Where the machine sees the hosts' `/shared`.
fn shared(lab: &Lab) -> PathBuf {
    lab.status()["shared"].as_str().unwrap().into()
}
