//! A set as a tree, a cloud-config or an Ignition config.
//!
//! Contents are not put in base64, which would take a control plane's keys past the 16 KiB that some clouds allow.

use config::yaml;
use serde_json::{Value, json};

use super::{File, Set, units};

/// Flatcar, Fedora CoreOS and openSUSE MicroOS all read it.
const IGNITION_VERSION: &str = "3.3.0";

/// A set as plain files.
pub struct Tree {
    /// Directories with mode 0700, each after its parent. Some are empty.
    pub private_directories: Vec<String>,
    /// Every file.
    pub files: Vec<File>,
}

impl Set {
    /// The files to lay over the host's root before it boots.
    pub fn tree(&self) -> Tree {
        let files = self
            .files_and_units()
            .chain((!self.units.is_empty()).then(|| units::wanted_at_boot(&self.units)))
            .collect();
        Tree { private_directories: self.private_directories(), files }
    }

    /// User data for cloud-init.
    pub fn cloud_config(&self) -> String {
        let entry = |file: File| json!({"path": file.path, "permissions": format!("{:04o}", file.mode()), "content": file.text});
        let directories = self.private_directories();
        let directories: Vec<_> = directories.iter().map(String::as_str).collect();
        let names: Vec<_> = self.units.iter().map(|unit| unit.name).collect();
        // cloud-init quotes each word of a command that is given as a list.
        let commands = [
            [&["install", "-d", "-m", "0700"], &directories[..]].concat(),
            vec!["systemctl", "daemon-reload"],
            [&["systemctl", "enable"], &names[..]].concat(),
            // An image may have started the kubelet before its drop-in was there.
            [&["systemctl", "restart", "--no-block"], &names[..]].concat(),
        ];
        let files: Vec<_> = self.files_and_units().map(entry).collect();
        format!("#cloud-config\n{}", yaml::to_string(&json!({"write_files": files, "runcmd": commands})))
    }

    /// A config for Ignition.
    pub fn ignition(&self) -> String {
        let file = |file: &File| {
            let contents = json!({"source": data_url(&file.text)});
            json!({"path": file.path, "mode": file.mode(), "overwrite": true, "contents": contents})
        };
        let directory = |path: String| json!({"path": path, "mode": 0o700});
        let unit = |unit: &super::Unit| match &unit.text {
            Some(text) => json!({"name": unit.name, "enabled": true, "contents": text}),
            None => json!({"name": unit.name, "enabled": true}),
        };
        let config = json!({
            "ignition": {"version": IGNITION_VERSION},
            "storage": {
                "directories": self.private_directories().into_iter().map(directory).collect::<Value>(),
                "files": self.files.iter().map(file).collect::<Value>(),
            },
            "systemd": {"units": self.units.iter().map(unit).collect::<Value>()},
        });
        format!("{config}\n")
    }

    fn files_and_units(&self) -> impl Iterator<Item = File> {
        let unit_files = self
            .units
            .iter()
            .filter_map(|unit| Some(File::public(format!("{}/{}", units::UNIT_DIR, unit.name), unit.text.as_ref()?)));
        self.files.iter().cloned().chain(unit_files)
    }
}

/// RFC 2397.
fn data_url(text: &str) -> String {
    let mut url = String::from("data:,");
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            url.push(byte.into());
        } else {
            url.push_str(&format!("%{byte:02X}"));
        }
    }
    url
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_data_url_escapes_every_byte_that_means_something() {
        assert_eq!(data_url("a-1 +%41#?,\n\u{e9}"), "data:,a-1%20%2B%2541%23%3F%2C%0A%C3%A9");
    }

    #[test]
    fn only_our_own_directories_are_closed_to_others() {
        let keys = ["/etc/kubernetes/ssl/ca.key", "/etc/ssl/ca.key", "/etc/kubernetes2/ca.key", "/ca.key"];
        let set = Set::control_plane(String::new(), keys.map(|path| File::private(path, "")).into());
        let closed = ["/etc/kubernetes/manifests", "/etc/kubernetes/ssl", "/etc/kubewright", "/var/lib/kubelet"];
        assert_eq!(set.private_directories(), closed);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_text_stays_one_value_of_a_cloud_config(
            name in "[ a-z#:$%'\"\n;-]{1,12}",
            text in "(\n|\r|\t| |---|runcmd:|- |#|'|\"|\\PC){0,30}",
        ) {
            let directory = format!("/etc/kubernetes/{name}");
            let path = format!("{directory}/ca.key");
            let set = Set::control_plane(String::new(), vec![File::private(&path, &text)]);
            let read = yaml::from_slice(set.cloud_config().as_bytes()).unwrap();
            prop_assert_eq!(&read["write_files"][0], &json!({"path": path, "permissions": "0600", "content": text}));
            prop_assert_eq!(read["runcmd"].as_array().unwrap().len(), 4);
            prop_assert!(read["runcmd"][0].as_array().unwrap().contains(&json!(directory)));
        }
    }
}
