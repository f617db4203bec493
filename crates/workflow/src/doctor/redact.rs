//! Removes secrets from text that will be shared.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

const MARK: &str = "[REDACTED]";

/// Each pattern's first group stays, and the rest of its match goes.
const SECRETS: [&str; 7] = [
    // A log may be cut before the key's end.
    r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?-----END [A-Z ]*PRIVATE KEY-----|[\w\s+/=\\]*)",
    // The same in base64, as in a kubeconfig.
    r"()LS0tLS1CRUdJTi[\w+/=]+",
    // A bootstrap token, whose id is public.
    r"(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b",
    r"()\beyJ[\w-]+\.[\w-]+\.[\w-]*",
    r"(://)[^/\s@]+@",
    r#"(?i)(\b(?:bearer|basic) )[\w+/=.-]{12,}"#,
    // The value of a key such as `token` or `password`, unless it is a path or a boolean.
    r#"(?i)((?:token|secret|password|passwd|certificate-?key)\\?"?(?:=|: ?)\\?"?)[^/\s"\\][^\s"\\]{5,}"#,
];

pub fn text(text: &str) -> String {
    static PATTERNS: LazyLock<Option<Vec<Regex>>> =
        LazyLock::new(|| SECRETS.iter().map(|it| Regex::new(it).ok()).collect());
    let Some(patterns) = &*PATTERNS else { return MARK.to_owned() };
    let redact = |text: String, pattern: &Regex| {
        let replace = |found: &Captures| {
            let (whole, kept) = (&found[0], &found[1]);
            let after = found.get(0).and_then(|whole| text.get(whole.end()..)).unwrap_or_default();
            let is_prose = is_prose(kept, whole.strip_prefix(kept).unwrap_or_default(), after);
            if is_prose { whole.to_owned() } else { format!("{kept}{MARK}") }
        };
        pattern.replace_all(&text, replace).into_owned()
    };
    patterns.iter().fold(text.to_owned(), redact)
}

/// Whether a supposed secret is a word in a sentence, as in "failed to list *core.Secret: unable to transform key".
/// After "password" even a word goes, since people choose words.
fn is_prose(before: &str, value: &str, after: &str) -> bool {
    let is_word = value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_lowercase());
    let goes_on = after.strip_prefix(' ').is_some_and(|next| next.starts_with(|c: char| c.is_ascii_alphabetic()));
    is_word && goes_on && before.ends_with(' ') && !before.to_lowercase().contains("passw")
}

/// Blanks the value of each of a pod's environment variables, which can be anything.
pub fn environment(pod: &mut serde_json::Value) {
    for list in ["/spec/containers", "/spec/initContainers"] {
        for container in pod.pointer_mut(list).and_then(|list| list.as_array_mut()).into_iter().flatten() {
            let variables = container.get_mut("env").and_then(|list| list.as_array_mut()).into_iter().flatten();
            variables.filter_map(|variable| variable.get_mut("value")).for_each(|value| *value = MARK.into());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_go_and_the_rest_stays() {
        for (text, expected) in [
            ("a -----BEGIN RSA PRIVATE KEY-----\nMII\n-----END RSA PRIVATE KEY----- b", "a # b"),
            ("-----BEGIN PRIVATE KEY-----\nMII", "#"),
            ("client-key-data: LS0tLS1CRUdJTiBSU0E=", "client-key-data: #"),
            ("--token abcdef.0123456789abcdef,", "--token abcdef.#,"),
            ("jwt eyJhbGci.eyJzdWIi.c2ln.", "jwt #."),
            ("http://user:pw@proxy:3128/a@b", "http://#proxy:3128/a@b"),
            ("Authorization: Bearer 0123456789abcdef", "Authorization: Bearer #"),
            (
                r#"--oidc-client-secret=hunter22 {"password":"hunter22"}"#,
                r##"--oidc-client-secret=# {"password":"#"}"##,
            ),
            ("failed to list *core.Secret: unable to transform key", ""),
            ("basic authentication is off; cannot get token: context deadline exceeded", ""),
            ("password: swordfish is wrong; secret: swordfish", "password: # is wrong; secret: #"),
            ("--enable-bootstrap-token-auth=true --token-auth-file=/a token: /b/c/d/e", ""),
        ] {
            assert_eq!(super::text(text).replace(super::MARK, "#"), if expected.is_empty() { text } else { expected });
        }
    }
}
