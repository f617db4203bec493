//! Whether Kubernetes would send cluster traffic to a proxy.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Problem;
use crate::proxy::Proxies;

pub struct Settings(Proxies);

impl Settings {
    pub fn from_environment() -> Self {
        Self(Proxies::from_environment())
    }

    pub fn check_host(&self, host: &str) -> Option<Problem> {
        self.check(host, host)
    }

    pub fn check_subnet(&self, address: IpAddr, length: u8) -> Option<Problem> {
        let subnet = IpNet::new(address, length).ok()?.trunc();
        let first = subnet.hosts().find(|host| *host != subnet.network()).unwrap_or(address);
        self.check(&first.to_string(), &subnet.to_string())
    }

    fn check(&self, host: &str, target: &str) -> Option<Problem> {
        // An exception for one port would not cover the cluster's others.
        let url = self.0.choose("https", host, None)?;
        // What comes before an @ is a user name and password.
        let proxy = url.rsplit('@').next().unwrap_or_default();
        let fix = format!("unless that is intended, add {target} to NO_PROXY");
        Some(Problem::warning(format!("connection to {target:?} uses proxy {proxy:?}"), fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(exceptions: &str) -> Settings {
        Settings(Proxies::from_variables(|name| {
            Some(if name == "NO_PROXY" { exceptions } else { "http://user:secret@proxy:3128" }.to_owned())
        }))
    }

    #[test]
    fn a_subnet_is_judged_by_its_first_address_and_the_password_stays_out() {
        let subnet = IpAddr::from([10, 96, 0, 0]);
        assert!(settings("10.96.0.1").check_subnet(subnet, 12).is_none());
        let message = settings("10.96.0.1:443").check_subnet(subnet, 12).unwrap().message;
        assert_eq!(message, r#"connection to "10.96.0.0/12" uses proxy "proxy:3128""#);
    }
}
