//! The loops that run on a node for as long as it belongs to a cluster.
//!
//! Each is independent of the others, and needs no image, pod network or cluster DNS. Installing and removing their
//! units is left to `ops`.

pub mod balancer;
