//! The grammars of names that Kubernetes and registries accept.

use std::net::Ipv6Addr;

use crate::text::is_digits;

pub(crate) fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// A lower-case RFC 1123 subdomain. Like Kubernetes, this limits the whole and not each label.
pub(crate) fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(|label| is_joined(label, is_lower_alphanumeric, "-"))
}

/// A label's value, or the part of its key after the prefix.
pub(crate) fn is_label_part(text: &str) -> bool {
    text.len() <= 63 && is_joined(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Starts and ends with a `letter`, and has only letters and `joiners` between.
fn is_joined(text: &str, letter: fn(char) -> bool, joiners: &str) -> bool {
    text.starts_with(letter) && text.ends_with(letter) && text.chars().all(|c| letter(c) || joiners.contains(c))
}

/// `[host[:port]/]path`, to which `/name:tag` can be added, by the grammar of image references.
pub(crate) fn is_image_repository(text: &str) -> bool {
    let mut parts = text.split('/');
    parts.next().is_some_and(|first| is_registry(first) || is_path_component(first)) && parts.all(is_path_component)
}

fn is_registry(text: &str) -> bool {
    let host = text.rsplit_once(':').filter(|(_, port)| is_digits(port)).map_or(text, |(host, _)| host);
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_subdomain(&host.to_ascii_lowercase()),
    }
}

fn is_path_component(text: &str) -> bool {
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    is_joined(text, is_lower_alphanumeric, "._-") && text.split(is_lower_alphanumeric).all(is_separator)
}

/// A group that a bootstrap token may authenticate as.
pub(crate) fn is_bootstrap_group(text: &str) -> bool {
    text.strip_prefix("system:bootstrappers:").is_some_and(|name| {
        name.len() <= 256
            && name.ends_with(is_lower_alphanumeric)
            && name.chars().all(|c| is_lower_alphanumeric(c) || ":-".contains(c))
    })
}

/// The end of a message, with the valid name that `typo` was most likely meant to be. Empty if none is close.
pub(crate) fn did_you_mean<'a>(typo: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typo, names).map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

fn nearest<'a>(typo: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typo = Some(typo).filter(|typo| typo.len() <= 64)?.to_lowercase();
    let distances = names.into_iter().map(|name| (strsim::damerau_levenshtein(&typo, &name.to_lowercase()), name));
    let (distance, name) = distances.min()?;
    (distance <= name.len().div_ceil(3)).then_some(name)
}
