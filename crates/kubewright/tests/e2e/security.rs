//! Encryption at rest, and the CIS profile.

mod soak;
