//! Getting images onto the host through CRI.

use std::time::Instant;

use config::PullPolicy;
use futures::{StreamExt, stream};
use host::cri::Runtime;

use crate::Report;

/// A request for images.
pub struct Pull<'a> {
    /// The runtime that stores them.
    pub runtime: &'a Runtime,
    /// Which of them to fetch.
    pub policy: PullPolicy,
    /// Whether to fetch one at a time.
    pub serial: bool,
    /// What lines of output begin with, such as `[preflight]`.
    pub tag: &'a str,
    /// Where output goes.
    pub report: &'a dyn Report,
}

impl Pull<'_> {
    /// Pulls what the policy asks for, and returns every failure.
    pub async fn all(&self, images: &[String]) -> Vec<host::Error> {
        let at_once = if self.serial { 1 } else { images.len().max(1) };
        let results = stream::iter(images).map(|image| self.one(image)).buffer_unordered(at_once);
        results.collect::<Vec<_>>().await.into_iter().filter_map(Result::err).collect()
    }

    async fn one(&self, image: &str) -> host::Result<()> {
        match self.policy {
            PullPolicy::Never => return Ok(()),
            PullPolicy::IfNotPresent if self.runtime.has_image(image).await? => return Ok(()),
            _ => {}
        }
        let (tag, start) = (self.tag, Instant::now());
        self.report.warn(&format!("{tag} Pulling {image}"));
        let _spinner = self.report.busy(image);
        self.runtime.pull_image(image).await?;
        tracing::info!("pulled {image} in {:.1?}", start.elapsed());
        self.report.say(&format!("{tag} Pulled {image}"));
        Ok(())
    }
}
