//! The ways of installing kubewright. Each needs a release build, so all are soak tests.

mod soak;
