//! Reading a signing request that someone else made, who may be hostile.

use aws_lc_rs::signature::UnparsedPublicKey;
use x509_cert::der::asn1::{ObjectIdentifier, UintRef};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, SubjectAltName};
use x509_cert::request::CertReq;

use crate::certificate::verifiers;
use crate::x509::{attributes, ip_address};
use crate::{CertSpec, asn1, pem_text};

const RSA_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const FEWEST_RSA_BITS: usize = 2048;

/// A PKCS#10 request with a strong key and a valid signature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SigningRequest {
    /// Its subject, DNS names and addresses. A request names no usages.
    pub spec: CertSpec,
    /// Its key, as a DER SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    /// Whether it has alternative names of other kinds, such as URIs.
    pub has_other_names: bool,
    /// Whether it asks to sign certificates.
    pub wants_ca: bool,
}

/// Why a signing request cannot be trusted to say what it seems to.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum RequestError {
    #[error("it is not one well-formed PEM certificate request")]
    Malformed,
    #[error("it has more than one {0}")]
    Repeated(&'static str),
    #[error("its RSA key has {0} bits, fewer than {FEWEST_RSA_BITS}")]
    WeakKey(usize),
    #[error("its signature is wrong, or was made with a weak or unknown curve or digest")]
    Signature,
}

impl From<der::Error> for RequestError {
    fn from(_: der::Error) -> Self {
        Self::Malformed
    }
}

impl SigningRequest {
    /// Reads and verifies one. Whatever the signer's parser could read in another way is refused.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self, RequestError> {
        let blocks = pem_text::blocks(text.as_ref());
        let bytes = match (blocks.as_slice(), pem_text::count_beginnings(text.as_ref())) {
            ([block], 1) if block.label == "CERTIFICATE REQUEST" => &block.der,
            _ => return Err(RequestError::Malformed),
        };
        let request = CertReq::from_der(bytes)?;
        verify(&request, asn1::members(bytes)?.first().ok_or(RequestError::Malformed)?)?;

        let subject = &request.info.subject.to_der()?;
        let mut spec = CertSpec {
            common_name: at_most_one("common name", attributes(subject, asn1::COMMON_NAME)?)?.unwrap_or_default(),
            organizations: attributes(subject, asn1::ORGANIZATION)?,
            ..CertSpec::default()
        };
        let lists = request.info.attributes.iter().filter(|attribute| attribute.oid == asn1::EXTENSION_REQUEST);
        let list = at_most_one("list of extensions", lists.flat_map(|attribute| attribute.values.iter()))?;
        let extensions: Vec<Extension> = list.map(|list| list.decode_as()).transpose()?.unwrap_or_default();
        let find = |oid| {
            let same = extensions.iter().filter(|extension| extension.extn_id == oid);
            at_most_one("extension of one kind", same.map(|extension| extension.extn_value.as_bytes()))
        };

        let mut has_other_names = false;
        let names = find(SubjectAltName::OID)?.map(SubjectAltName::from_der).transpose()?;
        for name in names.into_iter().flat_map(|names| names.0) {
            match name {
                GeneralName::DnsName(name) => spec.dns_names.push(name.to_string()),
                GeneralName::IpAddress(octets) => {
                    spec.ip_addresses.push(ip_address(octets.as_bytes()).ok_or(RequestError::Malformed)?);
                }
                _ => has_other_names = true,
            }
        }
        let constraints = find(BasicConstraints::OID)?.map(BasicConstraints::from_der).transpose()?;
        let usage = find(KeyUsage::OID)?.map(KeyUsage::from_der).transpose()?;
        let wants_ca = constraints.is_some_and(|it| it.ca) || usage.is_some_and(|it| it.key_cert_sign());
        Ok(Self { spec, public_key: request.info.public_key.to_der()?, has_other_names, wants_ca })
    }
}

/// No verifier takes a weak key or digest. RSA's size is looked at only to give the better reason.
fn verify(request: &CertReq, signed: &[u8]) -> Result<(), RequestError> {
    let key = request.info.public_key.subject_public_key.raw_bytes();
    if request.info.public_key.algorithm.oid == RSA_KEY {
        let modulus = UintRef::from_der(asn1::members(key)?.first().ok_or(RequestError::Malformed)?)?;
        let unused = modulus.as_bytes().first().map_or(0, |byte| byte.leading_zeros() as usize);
        let bits = modulus.as_bytes().len().saturating_mul(8).saturating_sub(unused);
        if bits < FEWEST_RSA_BITS {
            return Err(RequestError::WeakKey(bits));
        }
    }
    let ways = verifiers(request.algorithm.oid).unwrap_or_default();
    let holds = |way| UnparsedPublicKey::new(way, key).verify(signed, request.signature.raw_bytes()).is_ok();
    if ways.into_iter().any(holds) { Ok(()) } else { Err(RequestError::Signature) }
}

fn at_most_one<T>(what: &'static str, items: impl IntoIterator<Item = T>) -> Result<Option<T>, RequestError> {
    let mut items = items.into_iter();
    let first = items.next();
    if items.next().is_some() { Err(RequestError::Repeated(what)) } else { Ok(first) }
}
