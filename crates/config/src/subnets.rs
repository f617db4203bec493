//! The one or two subnets of pods or Services.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;

use crate::{
    address,
    text::{ParseError, quote, serde_as_text},
};

/// One subnet, or one of each family, written with a comma between. The first is the cluster's primary family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnets {
    primary: IpNet,
    secondary: Option<IpNet>,
}

impl Subnets {
    /// The first subnet.
    pub fn primary(&self) -> IpNet {
        self.primary
    }

    /// Each subnet, in the written order.
    pub fn iter(&self) -> impl Iterator<Item = IpNet> + use<> {
        [self.primary].into_iter().chain(self.secondary)
    }

    /// Whether there is one of each family.
    pub fn is_dual_stack(&self) -> bool {
        self.secondary.is_some()
    }

    /// The address `index` places into the primary subnet. Validation sees to it that the first eleven exist.
    pub(crate) fn address(&self, index: u8) -> IpAddr {
        match self.primary.network() {
            IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits().saturating_add(index.into())).into(),
            IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits().saturating_add(index.into())).into(),
        }
    }
}

impl FromStr for Subnets {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let subnet = |part: &str| {
            let wrong = || ParseError(format!("{} is not a subnet such as 10.244.0.0/16 or fd00::/56", quote(part)));
            address::subnet(part.trim()).ok_or_else(wrong)
        };
        match *text.splitn(4, ',').take(3).map(subnet).collect::<Result<Vec<_>, _>>()?.as_slice() {
            [primary] => Ok(Self { primary, secondary: None }),
            [primary, other] if primary.addr().is_ipv4() != other.addr().is_ipv4() => {
                Ok(Self { primary, secondary: Some(other) })
            }
            _ => Err(ParseError(format!("{} must be one subnet, or one IPv4 and one IPv6 subnet", quote(text)))),
        }
    }
}

impl fmt::Display for Subnets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.primary)?;
        self.secondary.map_or(Ok(()), |other| write!(f, ",{other}"))
    }
}

serde_as_text!(Subnets, to_string);
