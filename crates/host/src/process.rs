//! Other processes of the host.

use std::{fs, path::Path};

/// Whether any process has a file open in `directory` or below it.
pub fn has_file_open_under(directory: impl AsRef<Path>) -> bool {
    let Ok(directory) = fs::canonicalize(directory) else { return false };
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut descriptors = entries(Path::new("/proc")).flat_map(|process| entries(&process.join("fd")));
    descriptors.any(|descriptor| fs::read_link(descriptor).is_ok_and(|file| file.starts_with(&directory)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn sees_an_open_file_until_it_is_closed() {
        let directory = tempfile::tempdir().unwrap();
        let file = std::fs::File::create(directory.path().join("db")).unwrap();
        assert!(super::has_file_open_under(directory.path()));
        drop(file);
        assert!(!super::has_file_open_under(directory.path()));
    }
}
