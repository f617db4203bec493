//! Clusters of several control planes.

mod joining;
mod outages;
mod soak;
