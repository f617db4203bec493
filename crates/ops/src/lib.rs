//! ops

pub mod pki;
