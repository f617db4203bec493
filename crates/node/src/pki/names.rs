//! Bringing a serving certificate's SANs in line with the configuration.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use config::Arg;
use host::files::{self, PUBLIC};
use jiff::Timestamp;
use pki::{CertSpec, Certificate, Validity};
use render::Node;
use render::certificates::{ETCD_PEER, ETCD_SERVER, Entry};

use super::{
    Error, Leaf, Pki, Renewable, Result,
    renewal::Place,
    store::{parse_chain, read, read_chain, read_key},
};

/// How a certificate's SANs would change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SanChange {
    /// The SANs that the certificate lacks.
    pub added: Vec<String>,
    /// The SANs that the configuration does not have.
    pub removed: Vec<String>,
}

impl Pki {
    /// How a leaf's SANs differ from the configuration's. An externally issued leaf only needs the SANs that are used.
    pub fn san_change(&self, entry: &'static Entry, node: &Node, now: Timestamp) -> Result<Option<SanChange>> {
        let Some((certificate, _)) = read_chain(&self.cert_path(entry))? else { return Ok(None) };
        let (has, wanted) = (names(certificate.spec()), names(&entry.spec(&self.cluster, node)?));
        if self.status(&Leaf::Listed(Renewable(Place::Files(entry))), now)?.is_none_or(|found| found.external) {
            return self.check_names(entry, node, &certificate).map(|()| None);
        }
        let only = |one: &BTreeSet<String>, other| one.difference(other).cloned().collect();
        Ok((has != wanted).then(|| SanChange { added: only(&wanted, &has), removed: only(&has, &wanted) }))
    }

    /// Checks that a leaf has every SAN that clients connect to, or that the configuration asks for.
    pub(super) fn check_names(&self, entry: &Entry, node: &Node, certificate: &Certificate) -> Result<()> {
        let optional = self.optional_names(entry, node);
        let mut names = names(&entry.spec(&self.cluster, node)?);
        names.retain(|name| !certificate.covers(name) && !optional.contains(name));
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|name| name.parse::<IpAddr>().is_ok());
        if names.is_empty() { Ok(()) } else { Err(Error::MissingNames { path: self.cert_path(entry), names }) }
    }

    /// The SANs that we put in a leaf only because kubeadm does.
    fn optional_names(&self, entry: &Entry, node: &Node) -> Vec<String> {
        let mut optional = vec![node.name.clone()];
        let asked = match (self.cluster.etcd.local(), node.local_api_endpoint.map(|it| it.advertise_address)) {
            (Some(etcd), Some(address)) if [ETCD_SERVER.name, ETCD_PEER.name].contains(&entry.name) => {
                let is_peer = entry.name == ETCD_PEER.name;
                let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
                // The API server dials the loopback address of the node's own family, and peers dial none.
                let unused = loopbacks.into_iter().filter(|it| is_peer || it.is_ipv4() != address.is_ipv4());
                let urls = if is_peer { "initial-advertise-peer-urls" } else { "advertise-client-urls" };
                let replaced = Arg::last(&etcd.extra_args, urls).map(|_| address);
                optional.extend(unused.chain(replaced).map(|it| it.to_string()).chain(["localhost".to_owned()]));
                if is_peer { etcd.peer_cert_sans.clone() } else { etcd.server_cert_sans.clone() }
            }
            _ => {
                let endpoint = self.cluster.control_plane_endpoint.iter().map(|it| it.host().to_owned());
                endpoint.chain(self.cluster.api_server.cert_sans.clone()).collect()
            }
        };
        optional.retain(|name| !asked.contains(name));
        optional
    }

    /// Reissues a leaf with the configured SANs. The key stays, so a running server never sees a mismatched pair.
    pub fn rename(&self, entry: &Entry, node: &Node, now: Timestamp) -> Result<()> {
        self.reissue(entry, &entry.spec(&self.cluster, node)?, now)
    }

    /// What a leaf on disk was issued for, if it exists.
    pub fn spec_on_disk(&self, entry: &Entry) -> Result<Option<CertSpec>> {
        Ok(read_chain(&self.cert_path(entry))?.map(|(certificate, _)| certificate.spec().clone()))
    }

    /// Issues a leaf again as `spec` says, for the same key.
    pub fn reissue(&self, entry: &Entry, spec: &CertSpec, now: Timestamp) -> Result<()> {
        let (ca, path, key_path) =
            (self.load_ca(entry.issuer.unwrap_or(entry))?, self.cert_path(entry), self.key_path(entry));
        let Some(key) = read_key(&key_path)? else { return Err(Error::NoKey { public: path, key: key_path }) };
        let validity = Validity::starting(now, entry.lifetime(&self.cluster))?;
        let certificate = ca.signer(path.display())?.issue(spec, &key, validity)?;
        let text = match read(&path)? {
            Some(text) => pki::renewed_file(&text, &parse_chain(&path, &text)?.0, &certificate, &key),
            None => certificate.to_pem().into_bytes(),
        };
        files::write(&path, text, PUBLIC)?;
        Ok(())
    }

    /// The files that renewing a certificate changes.
    pub fn files_of(&self, what: Renewable) -> Vec<std::path::PathBuf> {
        match what.0 {
            Place::Files(entry) => vec![self.cert_path(entry), self.key_path(entry)],
            Place::Kubeconfig(identity) => vec![self.kubeconfig_path(identity)],
        }
    }
}

fn names(spec: &CertSpec) -> BTreeSet<String> {
    let addresses = spec.ip_addresses.iter().map(ToString::to_string);
    spec.dns_names.iter().map(|name| name.to_lowercase()).chain(addresses).collect()
}
