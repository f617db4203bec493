use std::fmt;
use std::net::IpAddr;

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{Decode, oid::AssociatedOid};
use x509_cert::ext::{Extension, pkix::BasicConstraints};

use crate::x509::{Parsed, parse};
use crate::{CaPin, CertSpec, Error, PrivateKey, Result, Validity, asn1, pem_text};

/// An X.509 certificate. It keeps the bytes that it was read from, and two are equal when those are.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificate(Box<Parsed>);

impl Certificate {
    /// Reads the first certificate in PEM text. Of a chain, that is the one which the file is named for.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::chain_from_pem(text)?.into_iter().next().ok_or(Error::Missing("certificate"))
    }

    /// Reads every certificate in PEM text, in order, and at least one. Other blocks, such as a key, are ignored.
    pub fn chain_from_pem(text: impl AsRef<[u8]>) -> Result<Vec<Self>> {
        let blocks = pem_text::blocks(text.as_ref());
        let certificates = blocks.iter().filter(|block| block.label == "CERTIFICATE" && !block.has_headers);
        let chain = certificates.map(|block| Self::from_der(&block.der)).collect::<Result<Vec<_>>>()?;
        if chain.is_empty() { Err(pem_text::absence(text.as_ref(), "certificate")) } else { Ok(chain) }
    }

    /// Reads one DER certificate.
    pub fn from_der(der: &[u8]) -> Result<Self> {
        parse(der).map(|parsed| Self(Box::new(parsed))).map_err(|error| Error::DamagedCertificate(error.to_string()))
    }

    /// The certificate as one PEM block.
    pub fn to_pem(&self) -> String {
        pem_text::encode("CERTIFICATE", self.der())
    }

    /// The certificate's bytes.
    pub fn der(&self) -> &[u8] {
        &self.0.der
    }

    /// The whole subject in the form of RFC 4514, for messages.
    pub fn subject(&self) -> &str {
        &self.0.subject_text
    }

    /// The common name, organizations, alternative names and usages.
    pub fn spec(&self) -> &CertSpec {
        &self.0.spec
    }

    /// When the certificate is valid.
    pub fn validity(&self) -> Validity {
        self.0.validity
    }

    /// Whether the certificate may sign others.
    pub fn is_ca(&self) -> bool {
        self.0.is_ca
    }

    /// Whether its path length allows another CA below it.
    pub fn may_sign_cas(&self) -> bool {
        let constraints =
            self.extension(BasicConstraints::OID).map(|it| BasicConstraints::from_der(it.extn_value.as_bytes()));
        !constraints.is_some_and(|parsed| parsed.is_ok_and(|it| it.path_len_constraint == Some(0)))
    }

    /// Fails if Kubernetes' components would refuse the file that holds this certificate.
    pub fn check_readable_by_go(&self) -> Result<()> {
        self.0.flaw.map_or(Ok(()), |flaw| Err(Error::RefusedByGo(self.subject().into(), flaw)))
    }

    /// The hash that `--discovery-token-ca-cert-hash` takes.
    pub fn pin(&self) -> CaPin {
        CaPin::of(&self.0.public_key_info)
    }

    /// Whether `key` is this certificate's private key.
    pub fn matches_key(&self, key: &PrivateKey) -> bool {
        self.0.public_key_bits == key.public_key_bits()
    }

    /// Whether a TLS client that dials `name`, a DNS name or an IP address, accepts this certificate's names.
    pub fn covers(&self, name: &str) -> bool {
        let spec = self.spec();
        match name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(address) => spec.ip_addresses.iter().any(|own| own.to_canonical() == address.to_canonical()),
            Err(_) => spec.dns_names.iter().any(|pattern| dns_name_matches(pattern, name)),
        }
    }

    /// Checks that `ca` signed this certificate. Dates are left to the caller: see [`Self::validity`].
    pub fn verify_signed_by(&self, ca: &Self) -> Result<()> {
        if !ca.is_ca() {
            return Err(Error::NotAuthority(ca.subject().into()));
        }
        let not_signed = || Error::NotSignedBy(ca.subject().into());
        if self.0.issuer != ca.0.subject {
            return Err(not_signed());
        }
        let verified = verifiers(self.0.signature_algorithm)?.into_iter().any(|algorithm| {
            UnparsedPublicKey::new(algorithm, &ca.0.public_key_bits).verify(&self.0.signed, &self.0.signature).is_ok()
        });
        if verified { Ok(()) } else { Err(not_signed()) }
    }

    /// Checks that signatures lead from this certificate to one of `roots`, through any of `intermediates`.
    ///
    /// Dates, path lengths and name constraints are not checked: this finds mixed-up files, and is no TLS verifier.
    pub fn verify_chain(&self, intermediates: &[Self], roots: &[Self]) -> Result<()> {
        let mut unused: Vec<&Self> = intermediates.iter().collect();
        let mut reached = vec![self];
        while let Some(current) = reached.pop() {
            if roots.iter().any(|root| current.verify_signed_by(root).is_ok()) {
                return Ok(());
            }
            reached.extend(unused.extract_if(.., |issuer| current.verify_signed_by(issuer).is_ok()));
        }
        // Checking against the first root once more gives the most telling error.
        self.verify_signed_by(roots.first().ok_or(Error::Missing("certificate"))?)
    }

    pub(crate) fn subject_der(&self) -> &[u8] {
        &self.0.subject
    }

    pub(crate) fn extension(&self, oid: ObjectIdentifier) -> Option<&Extension> {
        self.0.extensions.iter().find(|extension| extension.extn_id == oid)
    }

    pub(crate) fn key_id(&self) -> Option<&[u8]> {
        self.0.key_id.as_deref()
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").field("spec", self.spec()).field("validity", &self.validity()).finish()
    }
}

fn dns_name_matches(pattern: &str, name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(domain), Some((label, rest))) => !label.is_empty() && domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(name),
    }
}

/// The ways in which a signature of this algorithm may verify: the OID names neither the curve nor PSS's digest.
pub(crate) fn verifiers(algorithm: ObjectIdentifier) -> Result<Vec<&'static dyn VerificationAlgorithm>> {
    use signature::*;
    Ok(match algorithm {
        asn1::RSA_SHA256 => vec![&RSA_PKCS1_2048_8192_SHA256],
        asn1::RSA_SHA384 => vec![&RSA_PKCS1_2048_8192_SHA384],
        asn1::RSA_SHA512 => vec![&RSA_PKCS1_2048_8192_SHA512],
        asn1::RSA_PSS => vec![&RSA_PSS_2048_8192_SHA256, &RSA_PSS_2048_8192_SHA384, &RSA_PSS_2048_8192_SHA512],
        asn1::ED25519 => vec![&ED25519],
        asn1::ECDSA_SHA256 => vec![&ECDSA_P256_SHA256_ASN1, &ECDSA_P384_SHA256_ASN1, &ECDSA_P521_SHA256_ASN1],
        asn1::ECDSA_SHA384 => vec![&ECDSA_P256_SHA384_ASN1, &ECDSA_P384_SHA384_ASN1, &ECDSA_P521_SHA384_ASN1],
        asn1::ECDSA_SHA512 => vec![&ECDSA_P256_SHA512_ASN1, &ECDSA_P384_SHA512_ASN1, &ECDSA_P521_SHA512_ASN1],
        other => return Err(crate::Error::SignatureAlgorithm(other.to_string())),
    })
}
