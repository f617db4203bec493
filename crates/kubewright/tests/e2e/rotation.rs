//! Replacing keys while the cluster runs.

mod soak;
