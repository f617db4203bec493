//! One module for each command: its flags, and the step from them to the work.

pub mod agent;
pub mod certs;
pub mod completion;
pub mod config;
pub mod doctor;
pub mod etcd;
pub mod fleet;
pub mod init;
pub mod join;
pub mod kubeconfig;
pub mod node;
pub mod package_files;
pub mod reconfigure;
pub mod render;
pub mod reset;
pub mod rotate;
pub mod sandbox;
pub mod selfhosting;
pub mod snapshot;
pub mod token;
pub mod upgrade;
pub mod version;
