//! The virtual IP, a new endpoint, and hosts whose addresses change.

mod soak;
