//! Directories that are built once and shared by all sandboxes.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::error::At;
use crate::{Progress, Result, files, tool};

pub struct Cache {
    pub dir: PathBuf,
    pub progress: Progress,
}

impl Cache {
    /// The directory that `build` fills, which it is asked to do only if none was finished for this `recipe`.
    ///
    /// A directory gets its name when it is complete, so a build that fails or is killed is simply done again.
    pub fn entry(&self, name: &str, recipe: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let entry = self.dir.join(format!("{name}-{}", tool::fingerprint(recipe)?));
        if entry.is_dir() {
            return Ok(entry);
        }
        let waiting = || self.progress.say(&format!("Waiting for another sandbox to finish building {name}"));
        let _lock = files::lock(&entry.with_added_extension("lock"), waiting)?;
        if entry.is_dir() {
            return Ok(entry);
        }
        let partial = entry.with_added_extension("partial");
        files::remove(&partial)?;
        files::create_dir(&partial)?;
        if let Err(error) = build(&partial) {
            // The next build would clear it too; the reason for this failure matters more.
            files::remove(&partial).ok();
            return Err(error);
        }
        rustix::fs::syncfs(File::open(&partial).at("open", &partial)?).at("sync", &partial)?;
        std::fs::rename(&partial, &entry).at("create", &entry)?;
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::progress::in_parallel;

    fn cache(dir: &tempfile::TempDir) -> Cache {
        Cache { dir: dir.path().into(), progress: Progress(|_| ()) }
    }

    #[test]
    fn each_recipe_is_built_once_however_many_ask() {
        let dir = tempfile::tempdir().unwrap();
        let builds = AtomicUsize::new(0);
        in_parallel(&["a", "b", "a", "b", "a", "b"], |recipe| {
            let entry = cache(&dir).entry("thing", recipe, |dir| {
                builds.fetch_add(1, Ordering::Relaxed);
                std::thread::sleep(std::time::Duration::from_millis(100));
                files::write(&dir.join("made"), recipe)
            })?;
            assert_eq!(files::read(&entry.join("made"))?.as_deref(), Some(*recipe));
            Ok(())
        })
        .unwrap();
        assert_eq!(builds.into_inner(), 2);
    }

    #[test]
    fn a_build_that_died_halfway_leaves_nothing_in_the_next() {
        let dir = tempfile::tempdir().unwrap();
        let died = std::panic::catch_unwind(|| {
            cache(&dir).entry("thing", "a", |dir| {
                files::write(&dir.join("half"), "")?;
                panic!("no clean-up runs")
            })
        });
        assert!(died.is_err());

        let entry = cache(&dir).entry("thing", "a", |dir| files::write(&dir.join("whole"), "")).unwrap();
        assert_eq!(files::list(&entry).unwrap(), [entry.join("whole")]);
    }
}
