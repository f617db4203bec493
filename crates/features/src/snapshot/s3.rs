//! A prefix in an S3 bucket. Its credentials and endpoint are this host's own, never the cluster's.

use std::{collections::BTreeMap, path::Path, time::Duration};

use host::files;
use jiff::Timestamp;
use node::{Failure, Result};
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    path::Path as Key,
};
use serde::Serialize;
use tokio::io::AsyncReadExt;

pub const SCHEME: &str = "s3://";
/// Lines of `AWS_NAME=VALUE`, for the agent, which has no shell. A variable of the environment wins.
const VARIABLES_FILE: &str = "/etc/kubewright/s3.env";
/// At most two of these are in memory. S3 takes 10,000 parts.
const PART: usize = 8 << 20;
const PART_TIMEOUT: Duration = Duration::from_mins(5);

/// One snapshot in a place.
#[derive(Serialize)]
pub struct Entry {
    /// Its file name.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// When it was written there.
    pub modified: Timestamp,
}

/// A prefix in a bucket.
pub struct Bucket {
    store: AmazonS3,
    prefix: Key,
    url: String,
}

impl Bucket {
    pub(super) fn open(url: &str) -> Result<Self> {
        let rest = url.trim_start_matches(SCHEME);
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || bucket.contains(['@', ':']) {
            return Err(Failure::new("an S3 URL is s3://BUCKET/PREFIX, with no credentials in it"));
        }
        let (variables, mut builder) = (variables()?, AmazonS3Builder::new());
        if ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].iter().any(|name| !variables.contains_key(*name)) {
            return Err(Failure::new(format!("there are no credentials for {url}"))
                .line(format!("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or write them in {VARIABLES_FILE}")));
        }
        let is_plain =
            variables.iter().any(|(name, value)| name.starts_with("AWS_ENDPOINT") && value.starts_with("http://"));
        builder =
            builder.with_client_options(ClientOptions::new().with_timeout(PART_TIMEOUT).with_allow_http(is_plain));
        for (name, value) in variables {
            if let Ok(key) = name.to_lowercase().parse::<AmazonS3ConfigKey>() {
                builder = builder.with_config(key, value);
            }
        }
        let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
        let store = builder.with_bucket_name(bucket).with_retry(retry).build();
        let store = store.map_err(|error| Failure::new(format!("{url}: {error}")))?;
        Ok(Self { store, prefix: Key::parse(prefix)?, url: url.trim_end_matches('/').to_owned() })
    }

    pub(super) async fn list(&self) -> Result<Vec<Entry>> {
        let listed = self.store.list_with_delimiter(Some(&self.prefix)).await.map_err(self.failed("list"))?;
        let entry = |object: object_store::ObjectMeta| {
            let modified = Timestamp::from_second(object.last_modified.timestamp()).ok()?;
            Some(Entry { name: object.location.filename()?.to_owned(), bytes: object.size, modified })
        };
        Ok(listed.objects.into_iter().filter_map(entry).collect())
    }

    /// Returns the digest of what the store has afterwards. A multipart upload is no object until it is completed.
    pub(super) async fn put(&self, name: &str, source: &Path) -> Result<Vec<u8>> {
        let (mut file, mut buffer) = (tokio::fs::File::open(source).await?, vec![0; 1 << 20]);
        let upload = self.store.put_multipart(&self.key(name)).await.map_err(self.failed("write to"))?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, PART);
        let send = async {
            loop {
                upload.wait_for_capacity(1).await.map_err(self.failed("write to"))?;
                match file.read(&mut buffer).await? {
                    0 => return Ok::<_, Failure>(()),
                    length => upload.write(&buffer[..length]),
                }
            }
        };
        if let Err(failure) = send.await {
            upload.abort().await.ok();
            return Err(failure);
        }
        upload.finish().await.map_err(self.failed("write to"))?;
        let mut digest = pki::Sha256::default();
        self.get(name, |piece| {
            digest.update(piece);
            Ok(())
        })
        .await?;
        Ok(digest.finish())
    }

    pub(super) async fn get(&self, name: &str, mut sink: impl FnMut(&[u8]) -> Result) -> Result {
        let key = self.key(name);
        let size = self.store.head(&key).await.map_err(self.failed("read from"))?.size;
        for start in (0..size).step_by(PART) {
            let range = start..size.min(start + PART as u64);
            sink(&self.store.get_range(&key, range).await.map_err(self.failed("read from"))?)?;
        }
        Ok(())
    }

    pub(super) async fn delete(&self, name: &str) -> Result {
        self.store.delete(&self.key(name)).await.map_err(self.failed("delete from"))
    }

    fn key(&self, name: &str) -> Key {
        self.prefix.parts().chain([name.into()]).collect()
    }

    fn failed(&self, verb: &str) -> impl FnOnce(object_store::Error) -> Failure {
        move |error| {
            // The rest of a refusal may repeat the request's credentials.
            let cause = cluster::root_cause(&error);
            Failure::new(format!(
                "could not {verb} {}: {}",
                self.url,
                cause.split("</Message>").next().unwrap_or_default()
            ))
        }
    }
}

fn variables() -> Result<BTreeMap<String, String>> {
    let text = String::from_utf8_lossy(&files::read_optional(VARIABLES_FILE)?.unwrap_or_default()).into_owned();
    let of_process =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Ok(assignments(&text)
        .chain(of_process)
        .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
        .collect())
}

fn assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = text
        .trim_start_matches('\u{feff}')
        .lines()
        .filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
    pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().trim_matches(['"', '\'']).to_owned()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_are_read_as_people_write_them() {
        let found = Vec::from_iter(super::assignments("\u{feff}export A='b=='\r\n\nC = \"d\"\r\n"));
        assert_eq!(found, [("A".to_owned(), "b==".to_owned()), ("C".to_owned(), "d".to_owned())]);
    }
}
