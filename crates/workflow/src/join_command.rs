//! The command that joins a node to this cluster, as it is printed.

use config::{CertificateKey, Token};
use node::{Failure, Result};
use pki::Certificate;

use crate::Program;

/// What a `join` command line is made of.
pub struct JoinCommand {
    program: Program,
    endpoint: String,
    token: String,
    /// The pins of the cluster's CA.
    pub pins: Vec<String>,
}

impl JoinCommand {
    /// For the cluster that a kubeconfig file names. With no token, a placeholder stands in for it.
    pub fn new(program: Program, kubeconfig_file: &str, token: Option<&Token>) -> Result<Self> {
        let (kubeconfig, ca) = node::kubeconfig::read_with_ca(kubeconfig_file)?;
        let chain =
            Certificate::chain_from_pem(ca).map_err(|error| Failure::new(format!("{kubeconfig_file}: {error}")))?;
        Ok(Self {
            program,
            endpoint: shell_word(node::probe::authority(kubeconfig.server())),
            token: token.map_or(WITHHELD.to_owned(), Token::expose),
            pins: chain.iter().map(|ca| ca.pin().to_string()).collect(),
        })
    }

    /// The command for a worker. `gap` goes between its long parts: a space, or a continued line.
    pub fn worker(&self, gap: &str) -> String {
        let pins: Vec<_> = self.pins.iter().map(|pin| format!("--discovery-token-ca-cert-hash {pin}")).collect();
        format!("{} join {} --token {}{gap}{}", self.program, self.endpoint, self.token, pins.join(" "))
    }

    /// The command for a control plane. `key` is the text of the certificate key, if certificates were uploaded.
    pub fn control_plane(&self, gap: &str, key: Option<&str>) -> String {
        let key = key.map(|key| format!(" --certificate-key {key}")).unwrap_or_default();
        format!("{}{gap}--control-plane{key}", self.worker(gap))
    }
}

const WITHHELD: &str = "<value withheld>";

/// The text that stands for a certificate key in output.
pub(crate) fn key_text(key: &CertificateKey, withhold: bool) -> String {
    if withhold { WITHHELD.to_owned() } else { key.expose() }
}

/// Brackets stay bare, as in kubeadm: callers split the command on spaces, and no file is named like an IPv6 address.
fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_server_stays_one_word_in_a_shell() {
        for (text, word) in [("[fd00::1]:6443", "[fd00::1]:6443"), ("a;b $(c)", "'a;b $(c)'"), ("a'b", r"'a'\''b'")] {
            assert_eq!(super::shell_word(text), word);
        }
    }
}
