//! Stories told on real clusters in the sandbox. They need root, and fail where a sandbox cannot start.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

pub mod harness;
pub mod steps;

mod addresses;
mod agent;
mod assets;
mod callers;
mod differential;
mod doctor;
mod engine;
mod etcd;
mod fleet;
mod ha;
mod init;
mod interop;
mod lifecycle;
mod packaging;
mod releases;
mod rotation;
mod sandbox;
mod scale;
mod security;
mod selfhosting;
mod slow;
mod snapshots;
mod upgrade;
