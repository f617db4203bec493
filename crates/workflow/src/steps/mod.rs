//! Work that both `init` and `join` do, with kubeadm's lines of output.

pub mod agent;
pub mod certificates;
pub mod control_plane;
pub mod etcd;
pub mod flag_files;
pub mod kubelet;
pub mod preflight;
pub mod profile;
