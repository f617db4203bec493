//! The grammars of names that Kubernetes and registries accept.

pub(crate) fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// A lower-case RFC 1123 subdomain. Like Kubernetes, this limits the whole and not each label.
pub(crate) fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(|label| is_joined(label, is_lower_alphanumeric, "-"))
}

/// Starts and ends with a `letter`, and has only letters and `joiners` between.
fn is_joined(text: &str, letter: fn(char) -> bool, joiners: &str) -> bool {
    text.starts_with(letter) && text.ends_with(letter) && text.chars().all(|c| letter(c) || joiners.contains(c))
}
