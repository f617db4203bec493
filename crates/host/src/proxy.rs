//! Which proxy the environment names for a connection, by the rules of Go, which all of Kubernetes follows.

use std::net::IpAddr;

use ipnet::IpNet;

/// The values of `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. It has no `Debug`, as they may hold a password.
#[derive(Clone, Default)]
pub struct Proxies {
    https: String,
    http: String,
    exceptions: String,
}

impl Proxies {
    /// Those of this process.
    pub fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Those that `variable` gives. A name in lower case counts where the one in capitals is empty.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let value = |name: &str| {
            let set = |name: &str| variable(name).filter(|value| !value.is_empty());
            set(name).or_else(|| set(&name.to_lowercase())).unwrap_or_default()
        };
        Self { https: value("HTTPS_PROXY"), http: value("HTTP_PROXY"), exceptions: value("NO_PROXY").to_lowercase() }
    }

    /// The URL of the proxy for a request, if it takes one. With no `port`, an exception for one port does not count.
    pub fn choose(&self, scheme: &str, host: &str, port: Option<u16>) -> Option<String> {
        let proxy = if scheme == "http" { &self.http } else { &self.https };
        let host = unbracketed(host).to_ascii_lowercase();
        let address = host.parse().ok().map(|address: IpAddr| address.to_canonical());
        let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
        let is_exempt = self.exceptions.split(',').any(|entry| exempts(entry.trim(), &host, address, port));
        if proxy.is_empty() || is_local || is_exempt {
            return None;
        }
        Some(if proxy.contains("://") { proxy.clone() } else { format!("http://{proxy}") })
    }
}

fn exempts(entry: &str, host: &str, address: Option<IpAddr>, port: Option<u16>) -> bool {
    if entry == "*" {
        return true;
    } else if let Ok(subnet) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| subnet.contains(&address));
    }
    let (name, only_port) = match entry.rsplit_once(':') {
        Some((name, port)) if !name.contains(':') || name.ends_with(']') => (unbracketed(name), port),
        _ => (entry, ""),
    };
    let is_named = match (name.parse::<IpAddr>(), name.strip_prefix("*.").or_else(|| name.strip_prefix('.'))) {
        (Ok(exempt), _) => address == Some(exempt.to_canonical()),
        _ if address.is_some() || name.is_empty() => false,
        (_, Some(domain)) => host.ends_with(&format!(".{domain}")),
        (_, None) => host == name || host.ends_with(&format!(".{name}")),
    };
    is_named && (only_port.is_empty() || port.is_some_and(|port| only_port == port.to_string()))
}

fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxies(variables: &[(&str, &str)]) -> Proxies {
        Proxies::from_variables(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    #[test]
    fn exceptions_follow_gos_rules() {
        for (exceptions, host, proxied) in [
            ("", "10.0.0.1", true),
            ("", "127.0.0.2", false),
            ("", "[::1]", false),
            ("", "LOCALHOST", false),
            ("a,*", "10.0.0.1", false),
            (",a,, 10.0.0.0/8,", "10.0.0.1", false),
            (",a,,", "b", true),
            ("10.0.0.*", "10.0.0.1", true),
            (".0.1", "10.0.0.1", true),
            ("FD00:0::1", "[fd00::1]", false),
            ("fd00::/8", "[fd00::1]", false),
            ("[fd00::1]:6443", "[fd00::1]", false),
            ("10.0.0.1:6443", "10.0.0.1", false),
            ("10.0.0.1:443", "10.0.0.1", true),
            ("example.com", "API.example.com", false),
            ("example.com:6443", "example.com", false),
            ("example.com", "badexample.com", true),
            (".example.com", "example.com", true),
            ("*.example.com", "a.example.com", false),
        ] {
            let proxies = proxies(&[("HTTPS_PROXY", "http://proxy"), ("NO_PROXY", exceptions)]);
            assert_eq!(proxies.choose("https", host, Some(6443)).is_some(), proxied, "{host} with {exceptions:?}");
        }
    }

    #[test]
    fn each_scheme_has_its_variable_in_either_case() {
        let proxies = proxies(&[("HTTPS_PROXY", ""), ("https_proxy", "one:3128"), ("HTTP_PROXY", "socks5://two")]);
        assert_eq!(proxies.choose("https", "a", None).unwrap(), "http://one:3128");
        assert_eq!(proxies.choose("http", "a", None).unwrap(), "socks5://two");
    }
}
