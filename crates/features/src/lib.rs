//! The extras that kubeadm does not have. Each directory holds one, with its loop in the agent.
//!
//! No loop needs an image, a pod network or cluster DNS. The commands that turn extras on are in the `workflow` crate.

pub mod agent;
pub mod balancer;
pub mod daemon;
pub mod maintenance;
pub mod renewal;
pub mod rotation;
pub mod selfhosting;
pub mod serving;
pub mod snapshot;
pub mod virtual_ip;
