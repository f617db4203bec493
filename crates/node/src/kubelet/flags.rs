//! The flags that the kubelet gets from its unit's environment files.

use std::net::IpAddr;

use host::files;
use render::{paths::KUBELET_FLAGS_ENV, pods::last_flag};

use crate::Result;

/// What the packages' unit reads besides the files that we write.
pub const USER_FLAGS: [&str; 2] = ["/etc/default/kubelet", "/etc/sysconfig/kubelet"];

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
