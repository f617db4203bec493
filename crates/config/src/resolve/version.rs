//! Which Kubernetes version a configuration means. Nothing is looked up on the network.

use crate::{
    Release, Version,
    text::{is_digits, quote},
};

pub(super) fn choose(written: Option<&str>, kubelet: Option<&Version>) -> Result<Version, String> {
    let kubelet = kubelet.map(Version::upstream);
    let (version, whose) = match (written, kubelet) {
        (None, None) => return Ok(Release::newest().kubeadm()),
        (None, Some(kubelet)) => (kubelet, ", the installed kubelet's version,"),
        (Some(text), _) if text.starts_with("ci/") || text.starts_with("ci-cross/") => {
            return Err(format!("{} is a CI build, which would have to be looked up; write a release", quote(text)));
        }
        (Some(text), kubelet) => {
            let text = text.strip_prefix("release/").unwrap_or(text);
            match Label::parse(text) {
                None => (text.parse::<Version>().map_err(|error| error.0)?, ""),
                Some(label) => (label.resolve(text, kubelet)?, ", the installed kubelet's version,"),
            }
        }
    };
    // A minor version that is newer than the table gets its newest row, and a warning.
    if version.major() != 1 || version.minor() < Release::of(&version).minor {
        return Err(format!("{version}{whose} is not supported; the supported versions are {}", Release::supported()));
    }
    Ok(version)
}

/// `stable`, `stable-1`, `stable-1.34`, and the same with `latest`.
struct Label<'a> {
    is_stable: bool,
    series: Option<&'a str>,
}

impl<'a> Label<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (channel, series) = text.split_once('-').map_or((text, None), |(channel, series)| (channel, Some(series)));
        let is_label =
            matches!(channel, "stable" | "latest") && series.is_none_or(|series| series.split('.').all(is_digits));
        is_label.then_some(Self { is_stable: channel == "stable", series })
    }

    fn resolve(&self, text: &str, kubelet: Option<Version>) -> Result<Version, String> {
        let why = match kubelet {
            Some(kubelet) if self.fits(&kubelet) => return Ok(kubelet),
            Some(kubelet) => format!("that is {kubelet}"),
            None => "none was found".to_owned(),
        };
        Err(format!(
            "{} is not looked up and can only mean the installed kubelet's version, but {why}; write a version such as {}",
            quote(text),
            Release::newest().kubeadm()
        ))
    }

    fn fits(&self, version: &Version) -> bool {
        !(self.is_stable && version.is_pre_release())
            && self.series.is_none_or(|series| version.to_string().starts_with(&format!("v{series}.")))
    }
}
