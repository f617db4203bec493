//! A whole cluster from one file, over SSH.
//!
//! On the workstation, [`apply`] asks every host what it is, makes a plan from the answers, and sends each host its
//! requests. On a host, [`serve`] answers them, mostly by running the same commands that an operator would. Nothing is
//! stored on the workstation but downloads.

pub mod apply;
pub mod bundle;
mod console;
mod hosts;
pub mod inspect;
mod marks;
mod plan;
mod programs;
mod protocol;
pub mod restore;
pub mod retire;
pub mod rotate;
pub mod serve;
mod spec;
mod ssh;
pub mod starter;
#[cfg(test)]
mod tests;

pub use console::Console;
pub use spec::Spec;
pub use ssh::Ssh;
