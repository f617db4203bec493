//! Stories told on real clusters in the sandbox. They need root, and fail where a sandbox cannot start.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

pub mod harness;

mod agent;
mod assets;
mod callers;
mod differential;
mod interop;
mod sandbox;
