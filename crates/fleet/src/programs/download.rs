//! Downloads, each checked against its published SHA-256 before it enters the cache.

use std::{path::PathBuf, time::Duration};

use host::files::{self, Pending};
use node::{Failure, Result};

/// Stands for `https://` in every URL, so a mirror has a directory for each upstream host.
const MIRROR_VARIABLE: &str = "KUBEWRIGHT_MIRROR";
const MOST_SUMS_BYTES: usize = 1 << 20;

/// The cached copy of the file at `https://PATH`. The file at `sums` lists its digest.
pub async fn file(path: &str, sums: &str) -> Result<PathBuf> {
    let (cached, name) = (cache()?.join(path), path.rsplit('/').next().unwrap_or(path));
    if files::exists(&cached)? {
        return Ok(cached);
    }
    let mut listing = Vec::new();
    get(sums, |piece| {
        listing.extend(piece);
        (listing.len() <= MOST_SUMS_BYTES)
            .then_some(())
            .ok_or_else(|| Failure::new("it is too large for a list of sums"))
    })
    .await?;
    let unlisted = || Failure::new(format!("{} has no SHA-256 for {name}", url(sums)));
    let published = published(&String::from_utf8_lossy(&listing), name).ok_or_else(unlisted)?;
    let (mut file, mut digest) = (Pending::create(&cached, 0o755)?, pki::Sha256::default());
    get(path, |piece| {
        digest.update(piece);
        Ok(file.append(piece)?)
    })
    .await?;
    let computed = hex::encode(digest.finish());
    if computed != published {
        return Err(Failure::new(format!("{} does not match its published SHA-256", url(path)))
            .line(format!("published {published}, computed {computed}")));
    }
    file.commit()?;
    Ok(cached)
}

/// The directory with the content of a gzipped tar archive that [`file`] gets.
pub async fn archive(path: &str, sums: &str) -> Result<PathBuf> {
    let (directory, partial) =
        (cache()?.join(format!("{path}.d")), cache()?.join(format!("{path}.{}", std::process::id())));
    if !files::exists(&directory)? {
        let (packed, to) = (file(path, sums).await?, partial.clone());
        let unpack = move || tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(packed)?)).unpack(to);
        let unpacked = tokio::task::spawn_blocking(unpack).await?;
        unpacked.map_err(|error| Failure::new(format!("could not unpack {}: {error}", url(path))))?;
        // A power cut must not leave a directory of empty files under the final name.
        rustix::fs::syncfs(std::fs::File::open(&partial)?)?;
        files::rename(partial, &directory)?;
    }
    Ok(directory)
}

fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let base = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.ok_or_else(|| Failure::new("there is no directory for downloads: set XDG_CACHE_HOME"))?.join("kubewright"))
}

/// The URL for messages, without a mirror's address, which may hold a password.
fn url(path: &str) -> String {
    if mirror().is_some() { format!("${MIRROR_VARIABLE}/{path}") } else { format!("https://{path}") }
}

fn mirror() -> Option<String> {
    std::env::var(MIRROR_VARIABLE).ok().filter(|base| !base.is_empty())
}

async fn get(path: &str, mut sink: impl FnMut(&[u8]) -> Result) -> Result {
    let cause = |error: reqwest::Error| Failure::new(cluster::root_cause(&error.without_url()));
    let fetch = async {
        let silence = Duration::from_secs(60);
        let client = reqwest::Client::builder().connect_timeout(silence).read_timeout(silence);
        let client = client.https_only(mirror().is_none()).build().map_err(cause)?;
        let base = mirror().map_or("https:/".to_owned(), |base| base.trim_end_matches('/').to_owned());
        let answer = client.get(format!("{base}/{path}")).send().await.and_then(reqwest::Response::error_for_status);
        let mut answer = answer.map_err(cause)?;
        while let Some(piece) = answer.chunk().await.map_err(cause)? {
            sink(&piece)?;
        }
        Ok::<_, Failure>(())
    };
    fetch.await.map_err(|why| Failure::new(format!("could not download {}: {why}", url(path))))
}

/// Reads a bare digest, or the line for `name` in the output of `sha256sum`, which may be signed.
fn published(listing: &str, name: &str) -> Option<String> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next().filter(|word| word.len() == 64 && word.chars().all(|c| c.is_ascii_hexdigit()))?;
        words.next().is_none_or(|file| file.rsplit(['/', '*']).next() == Some(name)).then(|| digest.to_lowercase())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_projects_form_of_sums_is_read() {
        let (a, b) = ("a".repeat(64), "b".repeat(64));
        let signed = format!("-----BEGIN PGP SIGNED MESSAGE-----\n\n{a}  runc.arm64\r\n{b} *runc.amd64\n");
        assert_eq!(published(&signed, "runc.amd64"), Some(b));
        assert_eq!(published(&a.to_uppercase(), "kubelet"), Some(a));
        assert_eq!(published(&signed, "amd64"), None);
        assert_eq!(published("<html>", "kubelet"), None);
    }
}
