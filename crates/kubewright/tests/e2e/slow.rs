//! Hosts that run for a tenth of each second, behind a slow link.

mod soak;
