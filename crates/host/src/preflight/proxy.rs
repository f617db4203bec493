//! Whether Go programs, which is all of Kubernetes, would send cluster traffic to a proxy.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Problem;

pub struct Settings {
    proxy: String,
    exceptions: String,
}

impl Settings {
    pub fn from_environment() -> Self {
        let first_set = |names: [&str; 2]| {
            names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty())).unwrap_or_default()
        };
        Self { proxy: first_set(["HTTPS_PROXY", "https_proxy"]), exceptions: first_set(["NO_PROXY", "no_proxy"]) }
    }

    pub fn check_host(&self, host: &str) -> Option<Problem> {
        self.is_proxied(host).then(|| self.warning(host))
    }

    pub fn check_subnet(&self, address: IpAddr, length: u8) -> Option<Problem> {
        let subnet = IpNet::new(address, length).ok()?.trunc();
        let first = subnet.hosts().find(|host| *host != subnet.network()).unwrap_or(address);
        self.is_proxied(&first.to_string()).then(|| self.warning(&subnet.to_string()))
    }

    fn warning(&self, target: &str) -> Problem {
        // What comes before an @ is a user name and password.
        let proxy = self.proxy.rsplit('@').next().unwrap_or_default();
        let fix = format!("unless that is intended, add {target} to NO_PROXY");
        Problem::warning(format!("connection to {target:?} uses proxy {proxy:?}"), fix)
    }

    fn is_proxied(&self, host: &str) -> bool {
        let host = host.to_ascii_lowercase();
        let address = host.parse::<IpAddr>().ok();
        let local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
        let exceptions = self.exceptions.to_ascii_lowercase();
        !self.proxy.is_empty() && !local && !exceptions.split(',').any(|entry| exempts(entry.trim(), &host, address))
    }
}

/// An entry with a port matches nothing here, since it would not exempt the cluster's other ports.
fn exempts(entry: &str, host: &str, address: Option<IpAddr>) -> bool {
    match address {
        _ if entry == "*" => true,
        Some(address) => entry.parse() == Ok(address) || entry.parse::<IpNet>().is_ok_and(|net| net.contains(&address)),
        None => match entry.strip_prefix("*.").or_else(|| entry.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => !entry.is_empty() && (host == entry || host.ends_with(&format!(".{entry}"))),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(exceptions: &str) -> Settings {
        Settings { proxy: "http://user:secret@proxy:3128".into(), exceptions: exceptions.into() }
    }

    #[test]
    fn exceptions_follow_gos_rules() {
        for (exceptions, host, proxied) in [
            ("", "10.0.0.1", true),
            ("", "127.0.0.1", false),
            ("*", "10.0.0.1", false),
            ("a, 10.0.0.0/8", "10.0.0.1", false),
            ("10.0.0.*", "10.0.0.1", true),
            ("FD00:0::1", "fd00::1", false),
            ("example.com", "API.example.com", false),
            ("example.com", "badexample.com", true),
            (".example.com", "example.com", true),
            ("*.example.com", "a.example.com", false),
        ] {
            assert_eq!(settings(exceptions).is_proxied(host), proxied, "{host} with {exceptions:?}");
        }
    }

    #[test]
    fn a_subnet_is_judged_by_its_first_address_and_the_password_stays_out() {
        let subnet = IpAddr::from([10, 96, 0, 0]);
        assert!(settings("10.96.0.1").check_subnet(subnet, 12).is_none());
        let message = settings("").check_subnet(subnet, 12).unwrap().message;
        assert_eq!(message, r#"connection to "10.96.0.0/12" uses proxy "proxy:3128""#);
    }
}
