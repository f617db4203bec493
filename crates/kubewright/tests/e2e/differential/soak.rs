//! The same comparison of clusters, with a second control plane and for both versions.

use super::clusters::compare;
use crate::harness::{CURRENT, PREVIOUS};

#[test]
fn two_control_planes_of_the_current_version_are_kubeadms() {
    compare("twins-current", CURRENT, 2);
}

#[test]
fn two_control_planes_of_the_previous_version_are_kubeadms() {
    compare("twins-previous", PREVIOUS, 2);
}
