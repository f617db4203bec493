//! Renewing certificates before they expire, and restarting the components that use them.

pub(crate) mod job;
pub mod reload;
pub(crate) mod restarts;
