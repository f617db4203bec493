//! Clusters of several control planes.

mod commands {
    mod soak;
}
mod joining;
mod outages {
    mod soak;
}
mod soak;
