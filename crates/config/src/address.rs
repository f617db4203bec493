//! IP addresses as Kubernetes reads them, which allows leading zeros and takes them for decimal.

use std::net::IpAddr;

use ipnet::IpNet;

pub(crate) fn ip(text: &str) -> Option<IpAddr> {
    without_leading_zeros(text).parse().ok()
}

pub(crate) fn subnet(text: &str) -> Option<IpNet> {
    without_leading_zeros(text).parse().ok()
}

fn without_leading_zeros(text: &str) -> String {
    fn trim(mut part: &str) -> &str {
        while let Some(rest) = part.strip_prefix('0').filter(|rest| rest.starts_with(|c: char| c.is_ascii_hexdigit())) {
            part = rest;
        }
        part
    }
    text.split_inclusive(['.', ':', '/']).map(trim).collect()
}
