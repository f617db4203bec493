//! The flags that the kubelet gets from its unit's environment files.

use std::net::IpAddr;

use host::files;
use render::{paths::KUBELET_FLAGS_ENV, pods::last_flag};

use crate::Result;

/// What the packages' unit reads besides the files that we write.
pub const USER_FLAGS: [&str; 2] = ["/etc/default/kubelet", "/etc/sysconfig/kubelet"];

/// The one variable of `kubeadm-flags.env`.
const VARIABLE: &str = "KUBELET_KUBEADM_ARGS";
const QUOTES: [char; 2] = ['"', '\''];

/// The last value of `--name`.
pub fn flag(name: &str) -> Result<Option<String>> {
    flag_in_files([KUBELET_FLAGS_ENV].into_iter().chain(USER_FLAGS), name)
}

/// The addresses that the kubelet is given with `--node-ip`.
pub fn node_ips() -> Result<Vec<IpAddr>> {
    Ok(flag("node-ip")?.unwrap_or_default().split(',').filter_map(|address| address.parse().ok()).collect())
}

/// The words in the values of a systemd environment file, without their quotes.
pub fn words(text: &str) -> Vec<String> {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let values =
        lines.map(|line| line.split_once('=').filter(|(name, _)| !name.contains('-')).map_or(line, |(_, value)| value));
    let words = values.flat_map(str::split_whitespace).map(|word| word.replace(['"', '\'', '\\'], ""));
    words.filter(|word| !word.is_empty()).collect()
}

/// `kubeadm-flags.env` with `flag` before the others, however its variable is quoted.
pub fn with_flag(text: &str, flag: &str) -> String {
    let mut lines = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    let assigns = |line: &&mut String| line.split_once('=').is_some_and(|(name, _)| name.trim() == VARIABLE);
    // The last assignment takes effect.
    let Some(line) = lines.iter_mut().rfind(assigns) else { return format!("{VARIABLE}=\"{flag}\"\n{text}") };
    let value = line.split_once('=').map_or("", |(_, value)| value.trim_start_matches([' ', '\t']));
    let start = line.len() - value.strip_prefix(QUOTES).unwrap_or(value).len();
    line.insert_str(start, &format!("{flag} "));
    lines.concat()
}

/// An environment file without any `--name=value`.
pub fn without_flag(text: &str, name: &str) -> String {
    let flag = format!("--{name}=");
    let mut parts = text.split(&flag);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (value, after) = part.split_at(part.find(char::is_whitespace).unwrap_or(part.len()));
        // A quote with no partner in the value closes the whole assignment.
        let closing = QUOTES.into_iter().find(|quote| value.matches(*quote).count() % 2 == 1);
        if !kept.ends_with(|c: char| c.is_whitespace() || QUOTES.contains(&c) || c == '=') {
            kept.extend([&flag, part]);
        } else if let (None, Some(others)) = (closing, after.strip_prefix(' ')) {
            kept += others;
        } else {
            kept.truncate(kept.trim_end_matches(' ').len());
            kept.extend(closing.into_iter().chain(after.chars()));
        }
    }
    kept
}

fn flag_in_files<'a>(paths: impl IntoIterator<Item = &'a str>, name: &str) -> Result<Option<String>> {
    let texts = paths.into_iter().map(files::read_optional).collect::<Result<Vec<_>, _>>()?;
    Ok(texts.iter().flatten().filter_map(|bytes| flag_in(&String::from_utf8_lossy(bytes), name)).next_back())
}

fn flag_in(text: &str, name: &str) -> Option<String> {
    last_flag(words(text).iter().map(String::as_str), name).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_file_wins_and_only_a_missing_one_is_skipped() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second, missing, unreadable] =
            ["first", "second", "missing", ""].map(|name| directory.path().join(name).display().to_string());
        host::files::write(&first, "A=--v=1", host::files::PRIVATE).unwrap();
        host::files::write(&second, "B=--v=2", host::files::PRIVATE).unwrap();
        assert_eq!(super::flag_in_files([&*first, &second, &missing], "v").unwrap().unwrap(), "2");
        let error = super::flag_in_files([&*first, &unreadable], "v").unwrap_err();
        assert!(error.to_string().contains(&unreadable), "{error}");
    }

    #[test]
    fn flags_are_found_in_any_quoting_and_not_in_comments() {
        let mut words = super::words("# A=--old\nA=--a=1 --b\nB=\"--c 'x' \\\n  --d=2\"\n");
        words.retain(|word| word.starts_with('-'));
        assert_eq!(words, ["--a=1", "--b", "--c", "--d=2"]);
    }

    #[test]
    fn a_flag_is_added_to_the_assignment_that_takes_effect() {
        for (text, expected) in [
            ("V=\"--a\"\n", "V=\"--new --a\"\n"),
            ("V='--a'\r\n", "V='--new --a'\r\n"),
            (" V = --a=b", " V = --new --a=b"),
            ("V=\n", "V=--new \n"),
            ("#V=\"--old\"\nV=\"--a\"\n; V=\n", "#V=\"--old\"\nV=\"--new --a\"\n; V=\n"),
            ("V=--old\nV=\"--a \\\n  --b=c\"\n", "V=--old\nV=\"--new --a \\\n  --b=c\"\n"),
            ("OTHER_ARGS=\"--a\"", "V=\"--new\"\nOTHER_ARGS=\"--a\""),
        ] {
            let [text, expected] = [text, expected].map(|it| it.replace('V', super::VARIABLE));
            assert_eq!(super::with_flag(&text, "--new"), expected);
        }
    }

    #[test]
    fn a_flag_is_removed_and_the_quotes_stay() {
        for (text, expected) in [
            ("A=\"--x=1 --a --x=2\"\n", "A=\"--a\"\n"),
            ("A='--x=1'\n", "A=''\n"),
            (r#"A="--x='1' --a --x=\"2\"""#, r#"A="--a""#),
            ("A='--a --x=1'\r\n", "A='--a'\r\n"),
            ("A=--a--x=1 --x=2\nB=--b", "A=--a--x=1\nB=--b"),
            ("A=\"--a \\\n\t--x=1\"", "A=\"--a \\\n\t\""),
        ] {
            assert_eq!(super::without_flag(text, "x"), expected);
        }
    }

    #[test]
    fn a_flag_is_found_in_any_quoting_and_by_its_whole_name() {
        for (text, expected) in [
            ("A=--config=a --b", Some("a")),
            ("A=\"--config=a --config 'b'\"", Some("b")),
            ("A=\"--b \\\r\n  --config=\\\"a<1,b<2\\\"\"\r\n", Some("a<1,b<2")),
            ("A=--config= --b", Some("")),
            ("A=--config --b", Some("true")),
            ("A=--config-dir=/etc/kubelet.d", None),
            ("# A=--config=a\n ; --config=b\nA=--v=1", None),
        ] {
            assert_eq!(super::flag_in(text, "config").as_deref(), expected, "{text}");
        }
    }
}
