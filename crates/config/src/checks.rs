//! The rules for single text values. Each gives the value in its normal form, or says what is wrong with it.

use std::{fmt::Display, net::IpAddr, str::FromStr};

use crate::{Duration, Endpoint, address, names, text::quote};

pub(crate) type Verdict = Result<String, String>;

fn require(ok: bool, text: &str, what: &str) -> Verdict {
    if ok { Ok(text.to_owned()) } else { Err(format!("{} is not {what}", quote(text))) }
}

pub(crate) fn any(text: &str) -> Verdict {
    Ok(text.to_owned())
}

/// With v1beta3's mapping, people repeat a flag by writing part of its value into the name, after `=`.
pub(crate) fn flag_name(text: &str) -> Verdict {
    let mut name = text.chars().take_while(|c| *c != '=');
    require(name.all(|c| c.is_ascii_graphic()), text, "a flag's name, which is ASCII with no spaces")
}

pub(crate) fn parses<T: FromStr<Err: Display>>(text: &str) -> Verdict {
    text.parse::<T>().map(|_| text.to_owned()).map_err(|error| error.to_string())
}

pub(crate) fn duration(text: &str) -> Verdict {
    let duration = text.parse::<Duration>().map_err(|error| error.0)?;
    require(duration >= Duration::ZERO, text, "zero or more")
}

pub(crate) fn period(text: &str) -> Verdict {
    let duration = text.parse::<Duration>().map_err(|error| error.0)?;
    require(duration >= Duration::from_secs(1), text, "a second or more")
}

pub(crate) fn time(text: &str) -> Verdict {
    require(text.parse::<jiff::Timestamp>().is_ok(), text, "a time such as 2030-01-31T12:00:00Z")
}

pub(crate) fn absolute_path(text: &str) -> Verdict {
    require(text.starts_with('/') && !text.contains(char::is_control), text, "an absolute path")
}

pub(crate) fn ca_cert_path(text: &str) -> Verdict {
    require(absolute_path(text)?.ends_with(".crt"), text, "a path that ends in .crt")
}

pub(crate) fn dns_name(text: &str) -> Verdict {
    require(names::is_subdomain(text), text, "a DNS name of at most 253 lower-case letters, digits, '-' and '.'")
}

pub(crate) fn node_name(text: &str) -> Verdict {
    dns_name(&text.trim().to_ascii_lowercase())
}

pub(crate) fn san(text: &str) -> Verdict {
    let name = address::ip(text).map_or_else(|| text.to_ascii_lowercase(), |address| address.to_string());
    let ok = name.parse::<IpAddr>().is_ok() || names::is_subdomain(name.strip_prefix("*.").unwrap_or(&name));
    require(ok && name.len() <= 253, &name, "an IP address, a DNS name or a wildcard such as *.example.com")
}

pub(crate) fn advertise_address(text: &str) -> Verdict {
    let address = address::ip(text).ok_or_else(|| format!("{} is not an IP address", quote(text)))?.to_canonical();
    let is_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    let usable = !(is_local || address.is_loopback() || address.is_multicast() || address.is_unspecified());
    require(usable, &address.to_string(), "an address at which other hosts can reach this one; write one that is")
}

pub(crate) fn endpoint_with_port(text: &str) -> Verdict {
    match text.parse::<Endpoint>().map_err(|error| error.0)?.port() {
        Some(_) => Ok(text.to_owned()),
        None => Err("needs a port, as in HOST:6443".to_owned()),
    }
}

pub(crate) fn image_repository(text: &str) -> Verdict {
    let what = "an image repository such as mirror.example.com:5000/k8s, with no scheme, tag or final '/'";
    require(names::is_image_repository(text), text, what)
}

pub(crate) fn image_tag(text: &str) -> Verdict {
    // A digest may follow the tag.
    require(text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-@:+".contains(c)), text, "an image tag")
}

pub(crate) fn cri_socket(text: &str) -> Verdict {
    let path = text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")).unwrap_or(text);
    let ok = !path.is_empty() && !path.contains("://") && !path.contains(char::is_control);
    require(ok, text, "a socket such as unix:///var/run/containerd/containerd.sock").map(|_| format!("unix://{path}"))
}

pub(crate) fn bootstrap_group(text: &str) -> Verdict {
    require(names::is_bootstrap_group(text), text, "of the form system:bootstrappers:[a-z0-9:-]{0,255}[a-z0-9]")
}

pub(crate) fn path_type(text: &str) -> Verdict {
    let types = ["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"];
    require(types.contains(&text), text, &format!("one of {}", types.join(", ")))
}

/// `ssh` takes a word that starts with a dash for an option, and puts the others into a `ProxyCommand` unquoted.
fn is_ssh_word(text: &str, others: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

pub(crate) fn ssh_address(text: &str) -> Verdict {
    let ok = is_ssh_word(text, "-_.") || text.parse::<IpAddr>().is_ok();
    require(ok, text, "a host's name, address or SSH alias; a user and a port go under ssh")
}

pub(crate) fn ssh_user(text: &str) -> Verdict {
    require(is_ssh_word(text, "-_.@"), text, "a user's name")
}

pub(crate) fn node_ips(text: &str) -> Verdict {
    match &text.split(',').map(|one| advertise_address(one.trim())).collect::<Result<Vec<_>, _>>()?[..] {
        [one] => Ok(one.clone()),
        [one, other] if one.contains(':') != other.contains(':') => Ok(format!("{one},{other}")),
        _ => Err("must be one address, or one of each family".to_owned()),
    }
}

pub(crate) fn label_key(text: &str) -> Verdict {
    let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
    require(names::is_subdomain(prefix) && names::is_label_part(name), text, "a key such as zone or example.com/zone")
}

pub(crate) fn label_value(text: &str) -> Verdict {
    let what = "a label's value: at most 63 letters, digits, '-', '_' and '.'";
    require(text.is_empty() || names::is_label_part(text), text, what)
}

pub(crate) fn file_path(text: &str) -> Verdict {
    let is_plain = absolute_path(text)?.split('/').skip(1).all(|part| !["", ".", ".."].contains(&part));
    require(is_plain, text, "a file's full path, with no '//', '.', '..' or final '/'")
}

pub(crate) fn file_mode(text: &str) -> Verdict {
    require(u32::from_str_radix(text, 8).is_ok_and(|mode| mode <= 0o777), text, "a mode such as \"0644\"")
}

pub(crate) fn count_or_percentage(text: &str) -> Verdict {
    let (number, most) = text.strip_suffix('%').map_or((text, u32::MAX), |number| (number, 100));
    let ok = number.parse().is_ok_and(|number: u32| (1..=most).contains(&number));
    require(ok, text, "a number from 1, or a percentage from 1% to 100%")
}

// The rules below quote nothing: a URL may hold a password, and a pin is easily swapped with the certificate key.

pub(crate) fn ca_pin(text: &str) -> Verdict {
    let pin = text.to_ascii_lowercase();
    match pin.strip_prefix("sha256:") {
        Some(hash) if hash.len() == 64 && hash.chars().all(|c| c.is_ascii_hexdigit()) => Ok(pin),
        _ => Err("a CA pin must be sha256: and 64 hex digits".to_owned()),
    }
}

pub(crate) fn etcd_url(text: &str) -> Verdict {
    let (scheme, rest) = text.split_once(':').unwrap_or_default();
    let ok = match &*scheme.to_ascii_lowercase() {
        "http" | "https" => {
            rest.strip_prefix("//").is_some_and(|rest| !rest.is_empty() && !rest.starts_with(['/', ':']))
        }
        "unix" | "unixs" => !rest.trim_start_matches('/').is_empty(),
        _ => false,
    };
    if ok && !text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        Ok(text.to_owned())
    } else {
        Err("must be a URL with its scheme, such as https://192.0.2.21:2379".to_owned())
    }
}

pub(crate) fn discovery_file(text: &str) -> Verdict {
    match text.split_once("://") {
        None | Some(("https", _)) => Ok(text.to_owned()),
        Some(("file", path)) if path.starts_with('/') => Ok(path.to_owned()),
        Some(_) => Err("must be a path or an https:// URL".to_owned()),
    }
}

pub(crate) fn backup_place(text: &str) -> Verdict {
    let bucket = text.strip_prefix("s3://").and_then(|rest| rest.split('/').next());
    let is_bucket = bucket.is_some_and(|it| !it.is_empty() && !it.contains(['@', ':'])) && !text.contains(['?', '#']);
    match is_bucket || text == crate::Snapshots::NOWHERE || absolute_path(text).is_ok() {
        true => Ok(text.to_owned()),
        false => Err("must be an absolute path, s3://BUCKET/PREFIX with no credentials in it, or none".to_owned()),
    }
}

/// An API server takes any name in its encryption configuration, so a misspelt one would leave its objects in the clear.
pub(crate) fn resource(text: &str) -> Verdict {
    const CORE: &str = "configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims persistentvolumes \
                        pods podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services";
    let is_stored = match text.split_once('.') {
        Some((_, "extensions" | "events.k8s.io" | "v1" | "core")) => false,
        Some(_) => dns_name(text).is_ok() && text == text.to_lowercase(),
        None => CORE.split(' ').any(|name| name == text),
    };
    require(is_stored, text, "a resource in the form of secrets, deployments.apps or widgets.example.com")
}

pub(crate) fn age_recipient(text: &str) -> Verdict {
    crate::age_recipient(text).map(|_| text.trim().to_owned()).map_err(|error| error.0)
}
