//! The newest Kubernetes releases and hosts, as far as stand-ins can show them.

mod soak;
