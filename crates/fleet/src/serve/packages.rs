//! Changing a program that apt or dnf owns, through them.

use std::path::Path;

use config::Version;
use host::{command, files};
use node::{Failure, Result};

/// What precedes the minor version in the URL of Kubernetes' own repositories, each of which has only that version.
const REPOSITORY: &str = "/core:/stable:/v1.";
const SOURCES: [&str; 2] = ["/etc/apt/sources.list.d", "/etc/yum.repos.d"];
const APT: [&str; 5] = [
    "DEBIAN_FRONTEND=noninteractive",
    "apt-get",
    "--yes",
    "--option=DPkg::Lock::Timeout=600",
    "--option=DPkg::Options::=--force-confold",
];

pub enum Package {
    Deb(String),
    Rpm(String),
}

impl Package {
    pub fn owning(path: &Path) -> Option<Self> {
        let path = path.to_str()?;
        let deb = || Some(command::output("dpkg-query", &["--search", path]).ok()?.split_once(':')?.0.to_owned());
        let rpm = || command::output("rpm", &["--query", "--queryformat=%{NAME}", "--file", path]).ok();
        deb().filter(|name| !name.contains(' ')).map(Self::Deb).or_else(|| rpm().map(Self::Rpm))
    }

    /// Installs a version, or with `only_download` makes sure that it can be. A hold on the package stays.
    pub fn install(&self, version: &Version, only_download: bool) -> Result {
        select_repository(version)?;
        let number = format!("{}.{}.{}", version.major(), version.minor(), version.patch());
        let (Self::Deb(name) | Self::Rpm(name)) = self;
        let installed = match self {
            Self::Deb(_) => apt(name, &number, only_download),
            Self::Rpm(_) => {
                // Kubernetes' instructions exclude its packages, as a hold.
                let (wanted, unheld) = (format!("{name}-{number}"), "--setopt=disable_excludes=*");
                let words = ["install", "--assumeyes", "--refresh", unheld, &wanted].into_iter();
                command::output("dnf", &Vec::from_iter(words.chain(only_download.then_some("--downloadonly"))))
                    .map(drop)
            }
        };
        installed.map_err(|error| {
            Failure::new(format!("could not get {number} of the package {name}"))
                .line(error)
                .line("check that this host's repositories have it")
        })
    }
}

fn apt(name: &str, number: &str, only_download: bool) -> host::Result<()> {
    // One broken repository fails the update, and need not be ours.
    command::output("env", &[&APT[..], &["update"]].concat()).ok();
    let was_held = command::output("apt-mark", &["showhold", name])?.trim() == name;
    let wanted = format!("{name}={number}-*");
    let words = APT.into_iter().chain(["--allow-downgrades", "--allow-change-held-packages", "install", &wanted]);
    let installed = command::output("env", &Vec::from_iter(words.chain(only_download.then_some("--download-only"))));
    if was_held {
        command::output("apt-mark", &["hold", name])?;
    }
    installed.map(drop)
}

fn select_repository(version: &Version) -> Result {
    let all = SOURCES.iter().flat_map(files::list).flatten().chain(["/etc/apt/sources.list".into()]);
    let in_use = all.filter(|path| path.extension().is_some_and(|it| it == "list" || it == "sources" || it == "repo"));
    let sources =
        Vec::from_iter(in_use.filter_map(|path| Some((String::from_utf8(files::read(&path).ok()?).ok()?, path))));
    let wanted = format!("{REPOSITORY}{}/", version.minor());
    let is_active = |line: &str| !line.trim_start().starts_with('#') && line.contains(&wanted);
    if !sources.iter().any(|(text, _)| text.lines().any(is_active)) {
        for (text, path) in sources {
            files::write(path, for_minor(&text, version.minor()), files::PUBLIC)?;
        }
    }
    Ok(())
}

fn for_minor(text: &str, minor: u64) -> String {
    let mut parts = text.split(REPOSITORY);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, rest| {
        format!("{text}{REPOSITORY}{minor}{}", rest.trim_start_matches(|c: char| c.is_ascii_digit()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_minor_version_of_kubernetes_own_repository_changes() {
        let repo = |minor| {
            format!(
                "baseurl=https://example.com/core:/stable:/v1.{minor}/rpm/\ngpgkey=x/core:/stable:/v1.{minor}/k\nv1.33/"
            )
        };
        assert_eq!(for_minor(&repo(33), 34), repo(34));
        assert_eq!(
            for_minor("deb https://example.com/cri-o:/stable:/v1.33/ /", 34),
            "deb https://example.com/cri-o:/stable:/v1.33/ /"
        );
    }
}
