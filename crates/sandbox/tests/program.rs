//! The program by itself. The end-to-end tests run it through `kubewright sandbox`.

use std::process::Command;

#[test]
fn a_mistake_fails_with_the_usage_that_users_type() {
    let outcome = Command::new(env!("CARGO_BIN_EXE_kubewright-sandbox")).args(["up", "--wrokers"]).output().unwrap();
    assert_eq!(outcome.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&outcome.stderr).contains("Usage: kubewright sandbox up"), "{outcome:?}");
}
