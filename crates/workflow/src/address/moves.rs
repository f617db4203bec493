//! Old addresses and the new ones that replace them. No I/O.

use std::{collections::BTreeMap, net::IpAddr};

use node::{Failure, Result};

/// No new address is also an old one, so applying these twice is applying them once.
pub struct Moves(BTreeMap<IpAddr, IpAddr>);

impl Moves {
    pub fn new(pairs: impl IntoIterator<Item = (IpAddr, IpAddr)>) -> Result<Self> {
        let mut moves = BTreeMap::new();
        for (old, new) in pairs {
            if old.is_ipv4() != new.is_ipv4() {
                return Err(Failure::new(format!("{old} cannot become {new}, which is of the other family")));
            } else if moves.insert(old, new).is_some_and(|other| other != new) {
                return Err(Failure::new(format!("{old} is given two new addresses")));
            }
        }
        match moves.values().find(|new| moves.contains_key(new)) {
            Some(both) => Err(Failure::new(format!("{both} is one node's old address and another's new one"))
                .line("move the nodes to unused addresses first")),
            None => Ok(Self(moves)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (IpAddr, IpAddr)> {
        self.0.iter().map(|(old, new)| (*old, *new))
    }

    pub fn address(&self, address: IpAddr) -> IpAddr {
        self.0.get(&address).copied().unwrap_or(address)
    }

    pub fn text(&self, text: &str) -> String {
        self.iter().fold(text.to_owned(), |text, (old, new)| readdress(&text, old, new))
    }
}

/// Replaces an address where it stands whole, and not as part of a longer one.
pub fn readdress(text: &str, from: IpAddr, to: IpAddr) -> String {
    let within = |c: char| c.is_ascii_hexdigit() || c == '.' || c == ':' && from.is_ipv6();
    let replace = |piece: &str| {
        let (word, end) = piece.split_at(piece.find(|c| !within(c)).unwrap_or(piece.len()));
        if word.parse() == Ok(from) { format!("{to}{end}") } else { piece.to_owned() }
    };
    text.split_inclusive(|c| !within(c)).map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moves_that_could_not_be_repeated_are_refused() {
        let moves = |pairs: &[(&str, &str)]| {
            Moves::new(pairs.iter().map(|(old, new)| (old.parse().unwrap(), new.parse().unwrap())))
        };
        let plain = moves(&[("10.0.0.1", "10.0.1.1"), ("10.0.0.2", "10.0.1.2")]).unwrap();
        assert_eq!(
            plain.text("a=https://10.0.0.1:2380,10.0.0.12,10.0.0.2"),
            "a=https://10.0.1.1:2380,10.0.0.12,10.0.1.2"
        );
        assert!(moves(&[("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.3")]).is_err());
        assert!(moves(&[("10.0.0.1", "10.0.0.2"), ("10.0.0.1", "10.0.0.3")]).is_err());
        assert!(moves(&[("10.0.0.1", "fd00::1")]).is_err());
    }
}
