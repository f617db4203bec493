//! Values that are valid but unwise.

use std::{net::IpAddr, str::FromStr};

use super::{Documents, Kind};
use crate::{
    Duration, Problem, Subnets, gates,
    schema::{self, Absent},
};

pub(super) fn about(documents: &Documents) -> Vec<Problem> {
    let mut advice = Vec::new();
    let mut advise = |kind, path: &str, message: String| advice.push(documents.problem(kind, path, message));

    let socket = "nodeRegistration.criSocket";
    for (kind, path) in [(Kind::Init, socket), (Kind::Join, socket), (Kind::Reset, "criSocket")] {
        if parsed::<String>(documents, kind, path)
            .is_some_and(|socket| !socket.contains("://") && !socket.starts_with("unix:"))
        {
            advise(kind, path, "a socket without a scheme is deprecated; unix:// is put before it".to_owned());
        }
    }

    for field in [schema::LEAF_VALIDITY, schema::CA_VALIDITY] {
        if let Absent::Text(default) = field.absent
            && parsed::<Duration>(documents, Kind::Cluster, field.name) > default.parse().ok()
        {
            let message = format!("is longer than the recommended {default}, and a certificate cannot be revoked");
            advise(Kind::Cluster, field.name, message);
        }
    }

    let is_site_local = |address| matches!(address, IpAddr::V6(v6) if v6.to_bits() >> 118 == 0xfec0 >> 6);
    for path in ["networking.serviceSubnet", "networking.podSubnet"] {
        let subnets = parsed::<Subnets>(documents, Kind::Cluster, path);
        if subnets.iter().flat_map(Subnets::iter).any(|subnet| is_site_local(subnet.network())) {
            advise(Kind::Cluster, path, "lies in fec0::/10, which RFC 3879 deprecates".to_owned());
        }
    }

    let gate = format!("featureGates.{}", gates::PUBLIC_KEYS_ECDSA);
    if documents.get(Kind::Cluster, &gate).is_some() {
        advise(Kind::Cluster, &gate, "is deprecated, and overrules encryptionAlgorithm; use only that".to_owned());
    }
    advice
}

fn parsed<T: FromStr>(documents: &Documents, kind: Kind, path: &str) -> Option<T> {
    documents.get(kind, path)?.as_str()?.parse().ok()
}
